"""Counts the pixels of masks, and those that pairs of masks share. The host plans, and the device does the work."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import budget, hand_over, slices_within
from ..ops.indexing import host_ranges, positions, take, tally
from .base import MaskSet, Strips
from .runs import EncodedMasks
from .words import pixel_counts, word_sums


def _segment_sums(values: Tensor, lengths: np.ndarray) -> Tensor:
    return torch.segment_reduce(values, "sum", lengths=hand_over(lengths, values.device), unsafe=True)


class CountedMasks:
    """A set of masks with the number of pixels in each row of their extents, ``first [N]`` and ``rows [N]``.

    Attributes:
        areas: ``[N]`` float64.
        marks: With ``marked``, for each mask a number that changes when the mask moves.
    """

    def __init__(self, masks: MaskSet, first: np.ndarray, rows: np.ndarray, width: int, marked: bool) -> None:
        self.masks, self.first, self.stop, self.width = masks, first, first + rows, width
        self._origin = np.cumsum(rows) - self.stop  # where each mask's row 0 would lie among all counted rows
        self.marks = masks.marks() if marked else None
        sums, hashes, pixels = [], [], None
        for strips in Strips(np.arange(len(masks)), first, rows).parts(width, masks.device):
            pixels = masks.pixels(strips, width)
            sums.append(word_sums(pixels))
            if marked and self.marks is None:
                words = pixels.view(torch.int64)
                hashes.append((words * positions(words.shape[1], words).mul_(2).add_(1)).sum(1))
        self._kept = pixels if len(sums) == 1 else None  # What fits the budget at once need not be read again.
        self._counts = pixel_counts(sums) if sums else torch.zeros(0, dtype=torch.float64, device=masks.device)
        self.areas = _segment_sums(self._counts, rows) if sums else self._counts.new_zeros(len(masks))
        if marked and self.marks is None:
            mask, row = hand_over(
                np.stack([np.repeat(np.arange(len(masks)), rows), host_ranges(first, rows)]), masks.device
            )
            hashed = torch.cat([*hashes, row[:0]])
            self.marks = tally(mask, len(masks), (hashed ^ (hashed >> 32)) * row.mul_(2).add_(0x9E37_79B1)) % (1 << 52)

    def counts(self, strips: Strips) -> Tensor:
        """Return the number of pixels in each row of strips that lie within the extents."""
        return take(self._counts, self._rows(strips))

    def pixels(self, strips: Strips) -> Tensor:
        """Return the pixels of such strips."""
        return self.masks.pixels(strips, self.width) if self._kept is None else take(self._kept, self._rows(strips))

    def _rows(self, strips: Strips) -> Tensor:
        return hand_over(host_ranges(self._origin[strips.mask] + strips.first, strips.rows), self.masks.device)


class Pairs:
    """Pairs of a mask of one set and one of another, each with the rows that their extents share."""

    def __init__(self, one: CountedMasks, other: CountedMasks, own: np.ndarray, others: np.ndarray) -> None:
        self._sides = (one, own), (other, others)
        first = np.maximum(one.first[own], other.first[others])
        rows = (np.minimum(one.stop[own], other.stop[others]) - first).clip(min=0)
        self._strips = Strips(np.arange(len(own)), first, rows)
        self._device = one.masks.device

    def upper_bounds(self) -> Tensor:
        """Return for each pair a number that its intersection cannot exceed, from the counts of the rows alone."""
        bounds = [torch.zeros(0, dtype=torch.float64, device=self._device)]
        for part in slices_within(self._strips.rows, budget(self._device).pairs):
            pair, first, rows = (column[part] for column in self._strips)
            a, b = (side.counts(Strips(mask[pair], first, rows)) for side, mask in self._sides)
            bounds.append(_segment_sums(torch.minimum(a, b), rows))
        return bounds[1] if len(bounds) == 2 else torch.cat(bounds)

    def intersections(self) -> Tensor:
        """Return the float64 number of pixels that each pair shares."""
        sums = []
        for pair, first, rows in self._strips.parts(self._sides[0][0].width, self._device):
            a, b = (side.pixels(Strips(mask[pair], first, rows)) for side, mask in self._sides)
            sums.append(word_sums(a.bitwise_and_(b)))
        if not sums:
            return torch.zeros(len(self._strips.rows), dtype=torch.float64, device=self._device)
        return _segment_sums(pixel_counts(sums), self._strips.rows)


def run_intersections(one: EncodedMasks, other: EncodedMasks, own: np.ndarray, others: np.ndarray) -> Tensor:
    """Return the pixels that pairs of encoded masks share, without drawing any. Only masks in a pair are decoded.

    The pixels that one mask has within a run of the other are those that it has before the run's end, less those
    before its start.
    """
    device, sums = one.device, [torch.zeros(0, dtype=torch.float64, device=one.device)]
    lengths = [
        np.array([len(side.encoded[mask]["counts"]) for mask in masks.tolist()])
        for side, masks in ((one, own), (other, others))
    ]
    for part in slices_within(lengths[0] + lengths[1], budget(device).pairs):
        (masks, mask), (other_masks, other_mask) = (
            np.unique(each[part], return_inverse=True) for each in (own, others)
        )
        runs, other_runs = one.runs(masks), other.runs(other_masks)
        ends = runs.ends + np.repeat(np.arange(len(masks)) << 32, runs.counts)[:, None]  # all masks on one line
        counts = other_runs.counts[other_mask]
        chosen = host_ranges((np.cumsum(other_runs.counts) - other_runs.counts)[other_mask], counts)
        queries = hand_over(other_runs.ends[chosen] + np.repeat(mask << 32, counts)[:, None], device).view(-1)

        start, stop = hand_over(np.vstack([ends, [[1 << 62] * 2]]).T.copy(), device)
        before = (stop - start).cumsum(0).sub_(stop)
        run = torch.bucketize(queries, stop)  # the first run that has not ended before the query
        covered = torch.maximum(queries, take(start, run)).add_(take(before, run))
        sums.append(_segment_sums((covered[1::2] - covered[::2]).double(), counts))
    return torch.cat(sums)
