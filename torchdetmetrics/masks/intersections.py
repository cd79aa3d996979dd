"""Counts the pixels of masks, and those that pairs of masks share. The host plans, and the device does the work."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import budget, hand_over, slices_within
from ..ops.indexing import host_ranges, take, tally
from ..structures.rows import join
from .base import MaskSet, Strips
from .gathering import shared_buffer
from .words import column_sums, pixel_counts, segment_sums, word_sums

_KEPT_PARTS, _MOST_KEPT_PIXELS = 4, 1 << 27


class CountedMasks:
    """A set of masks with the number of pixels in each row of their extents, ``first [N]`` and ``rows [N]``.

    Attributes:
        areas: ``[N]`` float64.
        marks: With ``marked``, for each mask a number that changes when the mask moves.
    """

    def __init__(self, masks: MaskSet, first: np.ndarray, rows: np.ndarray, width: int, marked: bool) -> None:
        self.masks, self.first, self.stop, self.width = masks, first, first + rows, width
        self._origin = np.cumsum(rows) - self.stop  # where each mask's row 0 would lie among all counted rows
        strips, total = Strips(np.arange(len(masks)), first, rows), int(rows.sum())
        self._kept, self.marks = None, masks.marks() if marked else None
        if not total:
            self._counts = torch.zeros(0, dtype=torch.float64, device=masks.device)
        elif total * width <= min(_KEPT_PARTS * budget(masks.device).pixels, _MOST_KEPT_PIXELS):
            (self._kept,) = masks.pixels(
                strips, width, [total]
            )  # So few pixels are kept, so as not to make them twice.
            self._counts = pixel_counts([word_sums(self._kept)])
        else:
            self._counts = masks.row_counts(strips, width)
        self.areas = segment_sums(self._counts, rows) if total else self._counts.new_zeros(len(masks))
        if marked and self.marks is None:
            self.marks = self._marks(strips) if total else self.areas.long()

    def _marks(self, strips: Strips) -> Tensor:
        """Sum the places of each mask's pixels in the flattened image, which do not depend on the length of rows."""
        masks, mask = self.masks, np.repeat(strips.mask, strips.rows)
        parts = [self._kept] if self._kept is not None else self.pixels(strips, masks.part_sizes(strips, self.width))
        columns = join(list(map(column_sums, parts)))
        before = host_ranges(strips.first, strips.rows) * masks.sizes[masks.image[mask], 1]
        index, weight = hand_over(np.stack([mask, before]), masks.device)
        return tally(index, len(masks), weight.mul_(self._counts.long()).add_(columns))

    def counts(self, strips: Strips) -> Tensor:
        """Return the number of pixels in each row of strips that lie within the extents."""
        return take(self._counts, self._rows(strips))

    def pixels(self, strips: Strips, sizes: Sequence[int]) -> Iterator[Tensor]:
        """Yield the pixels of such strips, as :meth:`MaskSet.pixels` does."""
        if (kept := self._kept) is None:
            return self.masks.pixels(strips, self.width, sizes)
        parts = zip(self._rows(strips).split(list(sizes)), shared_buffer(kept, sizes, self.width))
        return (torch.index_select(kept, 0, rows, out=part) for rows, part in parts)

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
        bounds = []
        for part in slices_within(self._strips.rows, budget(self._device).pairs):
            pair, first, rows = (column[part] for column in self._strips)
            a, b = (side.counts(Strips(mask[pair], first, rows)) for side, mask in self._sides)
            bounds.append(segment_sums(torch.minimum(a, b), rows))
        return join(bounds) if bounds else torch.zeros(0, dtype=torch.float64, device=self._device)

    def intersections(self) -> Tensor:
        """Return the float64 number of pixels that each pair shares."""
        _, first, rows = self._strips
        if not rows.any():
            return torch.zeros(len(rows), dtype=torch.float64, device=self._device)
        one, mask = self._sides[0]
        sizes = one.masks.part_sizes(Strips(mask, first, rows), one.width)
        own, others = (side.pixels(Strips(mask, first, rows), sizes) for side, mask in self._sides)
        sums = [word_sums(a.bitwise_and_(b)) for a, b in zip(own, others)]
        return segment_sums(pixel_counts(sums), self._strips.rows)
