"""Masks that are held as the ends of their runs: COCO's run-length encoding, and maps of instances."""

from __future__ import annotations

import zlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import hand_over, upload
from ..ops.indexing import host_ranges, take
from . import rle
from .base import MaskSet, Strips
from .words import drawn


class RunMasks(MaskSet):
    """Masks that are drawn from their *steps*: the places along each row where a run begins (1) or has ended (-1)."""

    @abstractmethod
    def steps(self) -> tuple[Tensor, np.ndarray]:
        """Return ``[S, 3]`` row, column and step, mask after mask, and ``[N + 1]`` where each mask's begin."""

    def pixels(self, strips: Strips, width: int, sizes: Sequence[int]) -> Iterator[Tensor]:
        return (self._drawn(part, width) for part in strips.parts(sizes))

    def _drawn(self, strips: Strips, width: int) -> Tensor:
        steps, bounds = self.steps()
        counts, stop = bounds[strips.mask + 1] - bounds[strips.mask], np.cumsum(strips.rows) * width
        start = stop - strips.rows * width
        frames = np.repeat([start - strips.first * width, start, stop], counts, axis=1)
        index, origin, low, high = hand_over(np.vstack([host_ranges(bounds[strips.mask], counts), frames]), self.device)
        row, column, step = take(steps, index).unbind(1)
        # Both steps of a run outside of its strip fall on one place, and cancel.
        position = torch.add(column, row, alpha=width).add_(origin).clamp_(low, high)
        return drawn(position, step, int(strips.rows.sum()), width)


class EncodedMasks(RunMasks):
    """Lists of RLE in either form."""

    def __init__(self, images: Sequence[Any], places: Sequence[str], device: torch.device) -> None:
        self._encoded = list(chain.from_iterable(map(rle.of_one_image, images, places)))
        super().__init__(images, places, device)

    def runs(self, masks: np.ndarray) -> rle.Runs:
        """Return the runs of some masks, down each column in turn."""
        texts, pixels = (
            [self._encoded[mask]["counts"] for mask in masks.tolist()],
            self.sizes[self.image[masks]].prod(1),
        )
        return rle.decode(texts, pixels, lambda number: self.places[self.image[masks[number]]])

    def marks(self) -> Tensor:
        return upload([zlib.crc32(rle.counts_of(mask)) for mask in self._encoded], self.device, np.int64)

    def survey(self) -> list[np.ndarray]:
        steps, bounds = self._host_steps
        extents, filled = np.zeros((2, len(self)), np.int64), np.flatnonzero(np.diff(bounds))
        extents[0, filled] = np.minimum.reduceat(steps[:, 0], bounds[filled])
        extents[1, filled] = np.maximum.reduceat(steps[:, 0], bounds[filled]) + 1
        return [extents]

    def steps(self) -> tuple[Tensor, np.ndarray]:
        return self._device_steps, self._host_steps[1]

    @cached_property
    def _device_steps(self) -> Tensor:
        return hand_over(self._host_steps[0], self.device)

    @cached_property
    def _host_steps(self) -> tuple[np.ndarray, np.ndarray]:
        """A row steps wherever a column differs from the one before it, so each mask is set against itself, shifted."""
        runs, (height, width) = self.runs(np.arange(len(self))), self.sizes[self.image].T
        origin = np.cumsum(np.append(0, height * (width + 1) + 1))
        ends = runs.ends + np.repeat(origin[:-1], runs.counts)[:, None]
        merged = np.concatenate([ends, ends + np.repeat(height, runs.counts)[:, None]]).ravel()
        order = np.argsort(merged, kind="stable")
        merged = merged[order]
        difference = np.cumsum(np.where((order & 1) == (order >= ends.size), 1, -1))
        differing = np.flatnonzero(difference)
        lengths = merged[differing + 1] - merged[differing]
        position = host_ranges(merged[differing], lengths)
        bounds = np.searchsorted(position, origin)
        column, row = np.divmod(position - np.repeat(origin[:-1], np.diff(bounds)), np.repeat(height, np.diff(bounds)))
        return np.stack([row, column, np.repeat(difference[differing], lengths)], 1), bounds
