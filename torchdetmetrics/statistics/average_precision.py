"""Computes AP from the matched detections alone.

Precision peaks at true positives, and the false positives before one are the detections so far less the matched ones.
So no array over all detections and thresholds is ever made. Many curves are averaged at once: each is a *segment*,
such as one class in one area range.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..ops.devices import budget
from ..ops.indexing import concatenated, nonzero_rows, owners, positions, take, take_columns, tally
from ..rules.interpolation import Interpolation
from ..structures.rows import Rows


@dataclass(frozen=True, eq=False, kw_only=True)
class CurvePoints(Rows):
    """The matched detections, by segment and then best score first. One bit stands for one threshold."""

    segment: Tensor  # int64
    true_positive: Tensor  # int16 bits
    matched_in_range: Tensor  # int16 bits: in_range_so_far includes it, but it is matched and so no false positive
    in_range_so_far: Tensor  # int32: the segment's detections up to and with this one that would count if unmatched


class RecallCells:
    """The stretches of recall over which a protocol reads one value of the precision envelope.

    A segment with n objects has a *slot* for each of 0, 1, ... n true positives. A *cell* begins at slot 0 and at each
    slot that is the first to reach more of the interpolation's weight, so a recall grid bounds the number of cells.
    Cells are laid out last to first, which makes the envelope a running maximum.

    Args:
        objects: ``[segments]`` int64, the number of objects of each segment.
        interpolation: How the weight is spread over recall.
    """

    def __init__(self, objects: Tensor, interpolation: Interpolation) -> None:
        self._objects, self._segments = objects, len(objects)
        slots = objects + 1
        ends = slots.cumsum(0)
        self._first_slot = ends - slots
        segment = owners(slots, int(ends[-1]) if len(ends) else 0)
        true_positives = positions(len(segment), segment).sub_(take(self._first_slot, segment))
        reached = interpolation.weight_reached(true_positives, take(objects, segment))
        self._total_weight = interpolation.total_weight(objects)
        weight = (reached - reached.roll(1)).clamp_(min=0)  # No weight is reached at slot 0.
        begins_cell = (true_positives == 0).logical_or_(weight)
        cell_slots = nonzero_rows(begins_cell).flip(0)
        self._cell_count = len(cell_slots)
        self._cell_of_slot = self._cell_count - begins_cell.cumsum(0)
        self._weight = take(weight, cell_slots)
        reversed_segment = self._segments - 1 - take(segment, cell_slots)
        self._cells_per_segment = tally(reversed_segment, self._segments)
        self._precision_bits = 61 - self._segments.bit_length()
        self._offset = reversed_segment << (self._precision_bits + 1)

    def envelopes(self, points: CurvePoints, thresholds: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the envelope and the true positives, for as many of the ``thresholds`` at a time as the budget allows.

        The envelope, ``[thresholds, cells]``, is the best precision from each cell to the end of its segment. The true
        positives are the totals ``[thresholds, segments]``.
        """
        bounds = torch.searchsorted(points.segment, positions(self._segments + 1, points.segment))
        first_slot = take(self._first_slot, points.segment).int()
        # One int64 counts both the true positives, in its low half, and the matched in range. Column 0 stays empty.
        bits = pad(torch.add(points.true_positive, points.matched_in_range.long(), alpha=1 << 32), (1, 0))
        per_pass = max(budget(bounds.device).cells // max(len(points), self._cell_count, 1), 1)
        for first in range(0, thresholds, per_pass):
            shifts = torch.arange(first, min(first + per_pass, thresholds), device=bits.device)
            sums = (bits >> shifts.unsqueeze(1)).bitwise_and_(1 << 32 | 1)
            sums.view(-1).cumsum_(0)  # One flat sum serves all thresholds and segments, as earlier ones cancel.
            at_bounds = take_columns(sums, bounds)
            counts = take_columns(at_bounds, points.segment)
            torch.sub(sums[:, 1:], counts, out=counts)
            true_positives, matched_in_range = counts.int(), counts.bitwise_right_shift_(32).int()
            # The denominator is the true positives plus the false ones, which are those in range less the matched.
            detections = (true_positives - matched_in_range).add_(points.in_range_so_far).clamp_(min=1)
            precision = true_positives.double().div_(detections)
            cell = take(self._cell_of_slot, true_positives.add_(first_slot).view(-1)).view_as(precision)
            best = precision.new_zeros(len(sums), self._cell_count).scatter_reduce_(1, cell, precision, "amax")
            # Fixed point with the segment in the top bits keeps the running maximum within each segment.
            source = (best * 2.0**self._precision_bits).long().add_(self._offset).cummax(1).indices
            yield best.gather(1, source), at_bounds.diff().int()

    def average(self, envelope: Tensor) -> Tensor:
        """Return AP ``[thresholds, segments]``, which is NaN without objects."""
        lengths = self._cells_per_segment.repeat(len(envelope))
        # Unlike a scatter, this sum is the same on every run on a GPU.
        sums = torch.segment_reduce((envelope * self._weight).view(-1), "sum", lengths=lengths, unsafe=True)
        return (sums.view(len(envelope), -1).flip(1) / self._total_weight).masked_fill_(self._objects == 0, torch.nan)


def average_precision(points: CurvePoints, thresholds: int, cells: RecallCells) -> tuple[Tensor, Tensor]:
    """Return AP and the number of true positives, each ``[thresholds, segments]``. Bit 0 is the first threshold."""
    aps, totals = zip(*((cells.average(envelope), total) for envelope, total in cells.envelopes(points, thresholds)))
    return concatenated(aps), concatenated(totals)
