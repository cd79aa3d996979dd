"""``MaskSet``: one side's masks in a batch, whatever their form, as rows of pixels that are made on demand."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import budget, hand_over
from .forms import size_of
from .words import pixel_counts, word_sums


class Strips(NamedTuple):
    """Stretches of whole rows of pixels, image after image. The three arrays have one entry for each."""

    mask: np.ndarray
    first: np.ndarray
    rows: np.ndarray

    def parts(self, sizes: Sequence[int]) -> Iterator[Strips]:
        """Yield the same rows in order, so many at a time."""
        stops = np.cumsum(self.rows)
        starts = stops - self.rows
        for low, high in pairwise(accumulate(sizes, initial=0)):
            own = slice(np.searchsorted(stops, low, "right"), np.searchsorted(starts, high))
            begin, end = np.maximum(starts[own], low), np.minimum(stops[own], high)
            yield Strips(self.mask[own], self.first[own] + begin - starts[own], end - begin)


class MaskSet(ABC):
    """The N masks of some images, all in one form. An image without masks is an empty list.

    Args:
        places: How an error names each image's masks.
        device: Where pixels are wanted.
        sizes: Another number and length of rows to cut each image's pixels into, for the forms that allow it.

    Attributes:
        image: ``[N]`` the image of each mask.
        bounds: ``[I + 1]`` where each image's masks begin.
        sizes: ``[I, 2]`` the number and length of rows. They may be 0 for an image without masks.
        suspicions: 0-d flags, to be downloaded along with something else. If one is set, call :meth:`refuse`.
    """

    def __init__(
        self, images: Sequence[Any], places: Sequence[str], device: torch.device, sizes: np.ndarray | None = None
    ) -> None:
        self.images, self.places, self.device = images, places, device
        counts = list(map(len, images))
        self.image, self.bounds = np.repeat(np.arange(len(images)), counts), np.cumsum([0, *counts])
        self.sizes = image_sizes(images) if sizes is None else sizes
        self.suspicions: list[Tensor] = []

    def __len__(self) -> int:
        return len(self.image)

    @abstractmethod
    def survey(self) -> Sequence[Tensor | np.ndarray]:
        """Return the integers that :meth:`extents` needs, which the caller downloads along with others."""

    def extents(self, survey: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return for each mask a first row and a number of rows, outside of which it has no pixel."""
        first, stop = survey[0]
        return np.minimum(first, stop), np.maximum(stop - first, 0)

    @abstractmethod
    def pixels(self, strips: Strips, width: int, sizes: Sequence[int]) -> Iterator[Tensor]:
        """Yield the strips' rows in parts of ``sizes``, as uint8 zeros and ones, padded with zeros to ``width``.

        The caller may change a part, and the next one may overwrite it.
        """

    def row_counts(self, strips: Strips, width: int) -> Tensor:
        """Return the float64 number of pixels in each of the strips' rows, of which there is at least one."""
        return pixel_counts(list(map(word_sums, self.pixels(strips, width, self.part_sizes(strips, width)))))

    def marks(self) -> Tensor | None:
        """Return for each mask a number that changes when the mask moves, or ``None`` if that takes its pixels."""
        return None

    def refuse(self, real: np.ndarray) -> None:  # noqa: B027
        """Raise for the first image whose ``real [N]`` masks, those that are no padding, hold something else."""

    def rows_by_image(self, strips: Strips) -> list[int]:
        """Return how many of the strips' rows each image has."""
        return np.bincount(self.image[strips.mask], strips.rows, len(self.images)).astype(np.int64).tolist()

    def part_sizes(self, strips: Strips, width: int) -> list[int]:
        """Return how many of the strips' rows to ask :meth:`pixels` for at a time."""
        return part_sizes(self.rows_by_image(strips), width, self.device)


def image_sizes(images: Sequence[Any]) -> np.ndarray:
    """Return ``[I, 2]``: the height and width of each image's masks, or 0 where it has none."""
    return np.array([size_of(masks) if len(masks) else (0, 0) for masks in images], dtype=np.int64).reshape(-1, 2)


def part_sizes(rows_by_image: Sequence[int], width: int, device: torch.device) -> list[int]:
    """Return how many rows to take at a time. Large images are cut evenly, and only small ones are joined."""
    limit, sizes, joinable = max(budget(device).pixels // width, 1), list[int](), False
    for rows in filter(None, rows_by_image):
        small, cuts = rows <= limit // 8, -(-rows // limit)
        if small and joinable and sizes[-1] + rows <= limit:
            sizes[-1] += rows
        else:
            sizes += [(rows + cut) // cuts for cut in range(cuts)]
        joinable = small
    return sizes


def outermost(flags: Tensor) -> Tensor:
    """Return ``[2, N]`` for uint8 ``flags [N, L]``: how far the first is from the end, and the last from the start.

    Both count the flag itself, and are 0 if none is set. This is much faster on a CPU than two ``argmax``.
    """
    length = flags.shape[1]
    ramp = np.arange(1, length + 1, dtype=np.int16 if length < 1 << 15 else np.int32)
    return (flags * hand_over(np.stack([ramp[::-1], ramp])[:, None], flags.device)).amax(2)
