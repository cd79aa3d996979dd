"""Masks that are held as the ends of their runs: COCO's run-length encoding, and maps of instances."""

from __future__ import annotations

import zlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import hand_over, upload
from ..ops.indexing import host_ranges, take_columns
from . import rle
from .base import MaskSet, Strips, image_sizes
from .decoding import RunLengths, Runs, decode
from .words import drawn


class RunMasks(MaskSet):
    """Masks that are drawn from their *steps*: the places along each row where a run begins (1) or has ended (-1)."""

    @abstractmethod
    def steps(self) -> tuple[Tensor, np.ndarray]:
        """Return ``[3, S]`` row, column and step, mask after mask, and ``[N + 1]`` where each mask's begin."""

    def pixels(self, strips: Strips, width: int, sizes: Sequence[int]) -> Iterator[Tensor]:
        return (self._drawn(part, width) for part in strips.parts(sizes))

    def _drawn(self, strips: Strips, width: int) -> Tensor:
        steps, bounds = self.steps()
        counts, stop = bounds[strips.mask + 1] - bounds[strips.mask], np.cumsum(strips.rows) * width
        start = stop - strips.rows * width
        frames = np.repeat([start - strips.first * width, start, stop], counts, axis=1)
        index, origin, low, high = hand_over(np.vstack([host_ranges(bounds[strips.mask], counts), frames]), self.device)
        row, column, step = take_columns(steps, index).unbind()
        # Both steps of a run outside of its strip fall on one place, and cancel.
        position = torch.add(column, row, alpha=width).add_(origin).clamp_(low, high)
        return drawn(position, step, int(strips.rows.sum()), width)


class EncodedMasks(RunMasks):
    """Lists of RLE in either form."""

    def __init__(
        self, images: Sequence[Any], places: Sequence[str], device: torch.device, sizes: np.ndarray | None = None
    ) -> None:
        self._encoded = list(chain.from_iterable(map(rle.of_one_image, images, places)))
        super().__init__(images, places, device, sizes)
        self._image_sizes = self.sizes if sizes is None else image_sizes(images)

    def decoded(self, masks: np.ndarray) -> RunLengths:
        """Return the run lengths of some masks, down each column in turn."""
        texts = list(map(itemgetter("counts"), map(self._encoded.__getitem__, masks.tolist())))
        pixels = self.sizes.prod(1)[self.image[masks]]
        return decode(texts, pixels, lambda number: self.places[self.image[masks[number]]])

    def marks(self) -> Tensor:
        return upload([zlib.crc32(rle.counts_of(mask)) for mask in self._encoded], self.device, np.int64)

    def survey(self) -> list[np.ndarray]:
        steps, bounds = self._host_steps
        extents, filled = np.zeros((2, len(self)), np.int64), np.flatnonzero(np.diff(bounds))
        extents[:, filled] = steps[0, bounds[filled]], steps[0, bounds[filled + 1] - 1] + 1
        return [extents]

    def steps(self) -> tuple[Tensor, np.ndarray]:
        return self._device_steps, self._host_steps[1]

    @cached_property
    def _device_steps(self) -> Tensor:
        return hand_over(self._host_steps[0], self.device)

    @cached_property
    def _host_steps(self) -> tuple[np.ndarray, np.ndarray]:
        (rows, length), (height, width) = self.sizes[self.image].T, self._image_sizes[self.image].T
        origin = np.cumsum(np.append(0, height * (width + 1) + 1))
        ends = _ends_along_rows(self.decoded(np.arange(len(self))).runs(), height, width, origin)
        if (length % width).any():  # A run that leaves its long row is ended there, and begun anew in the next.
            cuts = host_ranges(np.ones_like(rows), rows - 1) * np.repeat(length, rows - 1)
            cuts += np.repeat(origin[:-1], rows - 1)
            places = np.searchsorted(ends, cuts, "right")
            within = (places & 1).astype(bool) & (ends[places - 1] < cuts) if len(ends) else places > 0
            ends = np.insert(ends, np.repeat(places[within], 2), np.repeat(cuts[within], 2))
        bounds = np.searchsorted(ends, origin)
        counts, steps = np.diff(bounds), np.empty((3, len(ends)), np.int64)
        ends, length = ends - np.repeat(origin[:-1], counts), np.repeat(length, counts)
        steps[0, ::2] = steps[0, 1::2] = ends[::2] / length[::2]  # Integer division is not vectorized.
        np.subtract(ends, length * steps[0], out=steps[1])
        steps[2, ::2], steps[2, 1::2] = 1, -1
        return steps, bounds


def _ends_along_rows(runs: Runs, height: np.ndarray, width: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Return where runs along the rows begin and have ended, with each mask flattened row by row from its ``origin``.

    A row steps wherever a column differs from the one before it, so each mask is set against itself, shifted.
    """
    ends = runs.ends.ravel() + np.repeat(origin[:-1], 2 * runs.counts)
    differing = np.concatenate([ends, ends + np.repeat(height, 2 * runs.counts)])
    differing.sort(kind="stable")
    position = host_ranges(differing[::2], differing[1::2] - differing[::2])
    dtype = np.int32 if origin[-1] < 1 << 31 else np.int64  # Narrow integers are sorted three times as fast.
    counts = np.diff(np.searchsorted(position, origin))
    start, height, width = np.repeat(np.array([origin[:-1], height, width], dtype), counts, axis=1)
    position = position.astype(dtype) - start
    column = (position / height).astype(dtype)
    return np.sort((position - column * height) * width + column + start)
