"""Counts the pixels in the *bands* of masks: those within some reach of the background, or of the image's border.

A band is the same along rows as along columns, so a mask's *lines* are whichever of them its form yields more easily.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import budget, hand_over, slices_within
from ..ops.indexing import host_ranges, take
from . import bits
from .base import MaskSet, Strips, part_sizes
from .runs import EncodedMasks
from .words import padded_width


class Lines(ABC):
    """N masks as bits. Each has ``count [N]`` lines from its ``first [N]`` on, of at most ``length`` pixels."""

    first: np.ndarray
    count: np.ndarray
    length: int

    @abstractmethod
    def write(self, masks: np.ndarray, words: Tensor) -> None:
        """Write the lines of some masks, in ascending order, into ``words`` of zeros."""


class Rows(Lines):
    """The rows within the extents of masks of any form."""

    def __init__(self, masks: MaskSet, extents: tuple[np.ndarray, np.ndarray]) -> None:
        self._masks, (self.first, self.count) = masks, extents
        self.length = padded_width(int(masks.sizes[:, 1].max()))

    def write(self, masks: np.ndarray, words: Tensor) -> None:
        strips = Strips(masks, self.first[masks], self.count[masks])
        sizes = part_sizes(self._masks.rows_by_image(strips), self.length, words.device)
        for pixels, part in zip(self._masks.pixels(strips, self.length, sizes), words.split(sizes)):
            bits.pack(pixels, part)


class Columns(Lines):
    """The columns of those encoded masks that are ``wanted``, straight from their runs. None of them may be empty."""

    def __init__(self, masks: EncodedMasks, wanted: np.ndarray) -> None:
        runs, self._heights = masks.runs(wanted), masks.sizes[masks.image, 0]
        self._ends, self.length = runs.ends, int(self._heights[wanted].max())
        self.first, self.count, self._first_run, self._runs = np.zeros((4, len(masks)), np.int64)
        first, last = (runs.extents() - [[0], [1]]) // self._heights[wanted]
        self.first[wanted], self.count[wanted] = first, last + 1 - first
        self._first_run[wanted], self._runs[wanted] = runs.first(), runs.counts

    def write(self, masks: np.ndarray, words: Tensor) -> None:
        runs, count = self._runs[masks], self.count[masks]
        ends = self._ends.take(host_ranges(self._first_run[masks], runs), axis=0).T.copy()
        height, origin = np.repeat([self._heights[masks], np.cumsum(count) - count - self.first[masks]], runs, axis=1)
        column = (ends[0] / height).astype(np.int64)  # Integer division is not vectorized.
        ends -= column * height
        column += origin
        if len(long := np.flatnonzero(ends[1] > height)):  # These go on in further columns, and are cut.
            more = (ends[1, long] - 1) // height[long]
            run, step = np.repeat(long, more), host_ranges(np.ones_like(more), more)
            rest = np.stack([0 * run, np.minimum(ends[1, run] - step * height[run], height[run])])
            ends, column = np.hstack([np.minimum(ends, height), rest]), np.append(column, column[run] + step)
        ends += column * (64 * words.shape[1])
        bits.draw(hand_over(ends, words.device), words)


def band_counts(sides: tuple[Lines, Lines], pairs: np.ndarray, reaches: np.ndarray, device: torch.device) -> Tensor:
    """Return ``[3, P]`` for ``pairs [2, P]`` of masks: the pixels that their bands share, and those of each band."""
    counts = torch.empty(3, len(reaches), dtype=torch.int64, device=device)
    width = max(side.length for side in sides) // 64 + 1
    lines = sides[0].count[pairs[0]] + sides[1].count[pairs[1]]
    for reach in np.unique(reaches).tolist():
        chosen = np.flatnonzero(reaches == reach)
        for part in slices_within(lines[chosen] * width, budget(device).cells):
            own = _counts(sides, pairs[:, chosen[part]], reach, width, device)
            counts.index_copy_(1, hand_over(chosen[part], device), own)
    return counts


def _counts(sides: tuple[Lines, Lines], pairs: np.ndarray, reach: int, width: int, device: torch.device) -> Tensor:
    """Lay out the lines of each mask once, and after them those that each pair shares."""
    (masks, own), (other_masks, others) = (np.unique(each, return_inverse=True) for each in pairs)
    places = np.stack([own, others + len(masks)])
    first = np.append(sides[0].first[masks], sides[1].first[other_masks])
    count = np.append(sides[0].count[masks], sides[1].count[other_masks])
    shared_first = first[places].max(0)
    shared = (first + count)[places].min(0) - shared_first
    bounds = np.cumsum(np.concatenate([[0], count, shared]))
    middle, end = bounds[len(masks)], bounds[len(count)]

    words = torch.zeros(bounds[-1], width, dtype=torch.int64, device=device)
    sides[0].write(masks, words[:middle])
    sides[1].write(other_masks, words[middle:end])
    device_bounds = hand_over(bounds, device)
    bits.remove_interiors(words[:end], device_bounds[1 : len(count) + 1] - 1, reach)
    starts = bounds[places] + shared_first - first[places]
    lines = take(words, hand_over(host_ranges(starts.ravel(), np.tile(shared, 2)), device))
    torch.bitwise_and(*lines.chunk(2), out=words[end:])
    wanted = np.append(np.arange(len(shared)) + len(count), places)
    return take(bits.bit_counts(words, device_bounds), hand_over(wanted, device)).view(3, -1)
