"""Counts the pixels in the *bands* of masks: those within some reach of the background, or of the image's border.

A band is the same along rows as along columns, so a mask's *lines* are whichever of them its form yields more easily.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import budget, hand_over, slices_within
from ..ops.indexing import host_ranges, take
from . import bits
from .base import MaskSet, Strips
from .decoding import Runs
from .words import padded_width


class Lines(ABC):
    """N masks as bits.

    Attributes:
        first: ``[N]`` each mask's first line.
        count: ``[N]`` how many lines it has.
        span: ``[2, N]`` the words that hold a mask's pixels and a 0 after them: the first, and the one after the last.
    """

    first: np.ndarray
    count: np.ndarray
    span: np.ndarray

    @abstractmethod
    def write(self, masks: np.ndarray, skipped: np.ndarray, words: Tensor) -> None:
        """Write the lines of some masks, in ascending order and less their ``skipped`` first words, into zeros."""


class Rows(Lines):
    """The rows within the extents of masks of any form."""

    def __init__(self, masks: MaskSet, first: np.ndarray, count: np.ndarray) -> None:
        self._masks, self.first, self.count = masks, first, count
        self._length = padded_width(int(masks.sizes[:, 1].max()))
        self.span = np.repeat([[0], [self._length // 64 + 1]], len(masks), axis=1)

    def write(self, masks: np.ndarray, skipped: np.ndarray, words: Tensor) -> None:
        strips = Strips(masks, self.first[masks], self.count[masks])
        sizes = self._masks.part_sizes(strips, self._length)
        for pixels, part in zip(self._masks.pixels(strips, self._length, sizes), words.split(sizes)):
            bits.pack(pixels, part)


class Columns(Lines):
    """The columns of masks of these ``heights [N]``, straight from their runs."""

    def __init__(self, runs: Runs, heights: np.ndarray) -> None:
        self._runs, self._heights, self._first_run = runs, heights, runs.first()
        start, stop = runs.extents()
        self.first, self.span = start // heights, np.zeros((2, len(heights)), np.int64)
        self.count = -(-stop // heights) - self.first
        height, filled = np.repeat(heights.astype(np.int32), runs.counts), np.flatnonzero(runs.counts)
        self._column = (runs.ends[:, 0] / height).astype(np.int32)  # Integer division is not vectorized.
        above = np.multiply(self._column, height, out=height)
        self.span[0, filled] = np.minimum.reduceat(runs.ends[:, 0] - above, self._first_run[filled])
        self.span[1, filled] = np.maximum.reduceat(runs.ends[:, 1] - above, self._first_run[filled])
        self._wraps = self.span[1] > heights  # A run goes on in the next column.
        self.span = np.where(self._wraps, [0 * heights, heights], self.span) // 64 + [[0], [1]]

    def write(self, masks: np.ndarray, skipped: np.ndarray, words: Tensor) -> None:
        count, runs, stride = self.count[masks], self._runs.counts[masks], 64 * words.shape[1]
        index = host_ranges(self._first_run[masks], runs)
        origin = (np.cumsum(count) - count - self.first[masks]) * stride - 64 * skipped
        ends, column = self._runs.ends.take(index, axis=0).T, self._column.take(index)
        gap, origin = np.repeat([stride - self._heights[masks], origin], runs, axis=1)  # Columns are moved apart.
        places = np.add(ends, column * gap + origin, order="C")
        if self._wraps[masks].any():
            long = np.flatnonzero(ends[1] > (column + 1) * (stride - gap))
            height = stride - gap[long]
            more = (ends[1, long] - 1) // height - column[long]
            places[1, long] = origin[long] + column[long] * stride + height
            run, further, height = np.repeat(long, more), host_ranges(column[long] + 1, more), np.repeat(height, more)
            start = origin[run] + further * stride
            places = np.hstack([places, [start, start + np.minimum(ends[1, run] - further * height, height)]])
        bits.draw(hand_over(places, words.device), words)


def band_counts(sides: list[Lines], pairs: np.ndarray, reaches: np.ndarray, device: torch.device) -> Tensor:
    """Return ``[3, P]`` for ``pairs [2, P]`` of masks: the pixels that their bands share, and those of each band."""
    counts = torch.empty(3, len(reaches), dtype=torch.int64, device=device)
    spans = np.stack([side.span[:, masks] for side, masks in zip(sides, pairs)])
    skipped = spans[:, 0].min(0)
    widths = spans[:, 1].max(0) - skipped
    lines = sides[0].count[pairs[0]] + sides[1].count[pairs[1]]
    for part in _parts(reaches, widths, lines, budget(device).pixels // 8):
        own = _counts(sides, pairs[:, part], skipped[part], int(reaches[part[0]]), int(widths[part[0]]), device)
        counts.index_copy_(1, hand_over(part, device), own)
    return counts


def _parts(reaches: np.ndarray, widths: np.ndarray, lines: np.ndarray, limit: int) -> Iterator[np.ndarray]:
    """Yield pairs of one reach and similar widths, the widest first, whose lines have about ``limit`` words."""
    order = np.lexsort((-widths, reaches))
    for pairs in np.split(order, np.flatnonzero(np.diff(reaches[order])) + 1):
        while len(pairs):
            part = next(slices_within(lines[pairs], limit // widths[pairs[0]]))
            yield pairs[part]
            pairs = pairs[part.stop :]


def _counts(
    sides: list[Lines], pairs: np.ndarray, skipped: np.ndarray, reach: int, width: int, device: torch.device
) -> Tensor:
    """Lay out the lines of each mask, once if its pairs skip the same words, and then those that each pair shares."""
    (keys, own), (other_keys, others) = (np.unique(each << 32 | skipped, return_inverse=True) for each in pairs)
    (masks, skipped), (other_masks, other_skipped) = np.divmod(keys, 1 << 32), np.divmod(other_keys, 1 << 32)
    places = np.stack([own, others + len(masks)])
    first = np.append(sides[0].first[masks], sides[1].first[other_masks])
    count = np.append(sides[0].count[masks], sides[1].count[other_masks])
    shared_first = first[places].max(0)
    shared = (first + count)[places].min(0) - shared_first
    bounds = np.cumsum(np.concatenate([[0], count, shared]))
    middle, end = bounds[len(masks)], bounds[len(count)]

    words = torch.zeros(bounds[-1], width, dtype=torch.int64, device=device)
    sides[0].write(masks, skipped, words[:middle])
    sides[1].write(other_masks, other_skipped, words[middle:end])
    stops = hand_over(bounds[1:], device)
    bits.remove_interiors(words[:end], stops[: len(count)] - 1, reach)
    starts = bounds[places] + shared_first - first[places]
    lines = take(words, hand_over(host_ranges(starts.ravel(), np.tile(shared, 2)), device))
    torch.bitwise_and(*lines.chunk(2), out=words[end:])
    wanted = np.append(np.arange(len(shared)) + len(count), places)
    return take(bits.bit_counts(words, stops), hand_over(wanted, device)).view(3, -1)
