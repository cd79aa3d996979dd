"""AP from the matched detections alone.

Precision peaks at hits, and the false positives before a hit are the detections seen so far less the matched ones. So
no array over all detections and thresholds is ever made. Many curves are averaged at once: each is a *segment*, such
as one class in one area range, or in one bootstrap resample.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..matching.lanes import unpack
from ..ops.devices import budget
from ..ops.indexing import nonzero_rows, owners, positions, starts, take
from ..rules.interpolation import Interpolation
from ..structures.rows import Rows


@dataclass(frozen=True, eq=False, kw_only=True)
class CurvePoints(Rows):
    """Matched detections, by segment and then by rank. One bit stands for one threshold."""

    segment: Tensor  # int64
    true_positive: Tensor  # int16 bits
    matched_in_range: Tensor  # int16 bits: it is among those seen, but is matched and so no false positive
    seen: Tensor  # int32: the segment's detections so far, this one included, that would be false if unmatched
    weight: Tensor | None = None  # int32: how many copies of it there are


class RecallCells:
    """The stretches of recall over which a protocol reads one value of the precision envelope.

    A segment with n objects has a *slot* for 0, 1, ... n hits. A cell begins at each slot that is the first to reach
    some point of the recall grid, so there are at most as many cells as objects or grid points, whichever is fewer.
    Cells are laid out last to first, which makes the envelope a running maximum.
    """

    def __init__(self, objects: Tensor, interpolation: Interpolation) -> None:
        self._objects, self._segments = objects, len(objects)
        self._first_slot = starts(objects + 1)
        segment = owners(objects + 1, int(objects.sum()) + len(objects))
        hits = positions(len(segment), segment).sub_(take(self._first_slot, segment))
        reached, self._total = (
            interpolation.weight_reached(hits, take(objects, segment)),
            interpolation.total_weight(objects),
        )
        weight = (reached - pad(reached[:-1], (1, 0))).clamp_(min=0)
        begins = (weight > 0) | (hits == 0)
        first = nonzero_rows(begins).flip(0)
        self._size = len(first)
        self._cell_of_slot = begins.cumsum(0).neg_().add_(self._size)
        self._weight = take(weight, first)
        backwards = self._segments - 1 - take(segment, first)
        self._lengths = torch.searchsorted(backwards, positions(self._segments + 1, first)).diff()
        self._bits = 61 - self._segments.bit_length()
        self._offset = backwards << (self._bits + 1)

    def envelopes(self, steps: CurvePoints, lanes: int) -> Iterator[tuple[Tensor, Tensor]]:
        """For a few thresholds at a time, the best precision from each cell on ``[t, C]``, and the hits ``[t, S]``."""
        bounds = torch.searchsorted(steps.segment, positions(self._segments + 1, steps.segment))
        first_slot = take(self._first_slot, steps.segment).int()
        together = max(budget(bounds.device).cells // max(len(steps), self._size, 1), 1)
        for first in range(0, lanes, together):
            true_positive, matched_in_range = (
                unpack(bits, first, min(first + together, lanes))
                for bits in (steps.true_positive, steps.matched_in_range)
            )
            hits, found = _running(true_positive, steps, bounds)
            judged = _running(true_positive.sub_(matched_in_range), steps, bounds)[0].add_(steps.seen).clamp_(min=1)
            precision = hits.double().div_(judged.double())
            cell = take(self._cell_of_slot, hits.add_(first_slot).view(-1)).view_as(precision)
            best = precision.new_zeros(len(true_positive), self._size).scatter_reduce_(1, cell, precision, "amax")
            # Fixed point with the segment in the top bits keeps the running maximum within each segment.
            source = (best * 2.0**self._bits).long().add_(self._offset).cummax(1).indices
            yield best.gather(1, source), found

    def average(self, envelope: Tensor) -> Tensor:
        """``[t, S]`` AP; NaN without objects. Unlike a scatter, this sum is the same on every run on a GPU."""
        lengths = self._lengths.repeat(len(envelope))
        sums = torch.segment_reduce((envelope * self._weight).view(-1), "sum", lengths=lengths, unsafe=True)
        return (sums.view(len(envelope), -1).flip(1) / self._total).masked_fill_(self._objects == 0, torch.nan)

    def at_grid(self, envelope: Tensor) -> Tensor:
        """``[t, segments with objects, R]`` the precision at each grid point, under the rule ``"points"``."""
        points = envelope.repeat_interleave(self._weight.long(), dim=1).flip(1)
        return points.view(len(envelope), -1, int(self._total)) if points.numel() else points.unsqueeze(2)


def _running(values: Tensor, steps: CurvePoints, bounds: Tensor) -> tuple[Tensor, Tensor]:
    """The running sums of ``values [t, R]`` within each segment, and each segment's total."""
    lanes, size = values.shape
    work = values.new_empty(lanes * size + 1, dtype=torch.int32)
    work[:1].zero_()
    body = work[1:].view(lanes, size).copy_(values)
    if steps.weight is not None:
        body *= steps.weight
    # One flat sum serves all lanes. Taking each segment's total off the next one's first element restarts it there.
    at = bounds + positions(lanes, bounds).mul_(size).unsqueeze(1)
    totals = take(work.cumsum(0, dtype=torch.int32), at.view(-1)).view_as(at).diff()
    restart = (at[:, 1:] + 1).view(-1)
    work.scatter_add_(0, restart.clamp(max=lanes * size), (totals.view(-1) * (restart <= lanes * size)).neg_())
    work.cumsum_(0)
    return body, totals


def average_precision(steps: CurvePoints, lanes: int, cells: RecallCells) -> tuple[Tensor, Tensor]:
    """AP and the number of hits, each ``[lanes, S]``."""
    parts = [(cells.average(envelope), found) for envelope, found in cells.envelopes(steps, lanes)]
    return torch.cat([ap for ap, _ in parts]), torch.cat([found for _, found in parts])
