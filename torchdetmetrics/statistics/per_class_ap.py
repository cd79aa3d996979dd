"""AP and recall for each class, area range and threshold, with every image counted once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from ..ops.devices import budget
from ..ops.indexing import concatenated, narrowest, nonzero_rows, positions, take, take_columns
from .average_precision import CurvePoints, RecallCells, average_precision
from .match_index import MatchIndex


class PerClassAP:
    """Computes AP and recall from the M matched detections. A cap, by default the largest, leaves some out."""

    def __init__(self, index: MatchIndex, cap: int | None = None) -> None:
        self.index = index
        matches, order = index.matches, index.by_class
        area_bin, matched = matches.detections.area_bin, matches.detections.matched
        within = index.within_cap(cap) if cap is not None or matches.findings.may_exceed_cap else None
        if within is not None:
            area_bin = area_bin * within  # Multiplying by False gives IGNORED_BIN.
        # Both columns are ordered as one.
        both = order.arrange(torch.add(matched, area_bin.to(narrowest(2 * len(index.plan.lanes.inside))), alpha=2))
        self._area_bin = both >> 1
        self._places = nonzero_rows(both & 1, len(matches.matched_lanes))  # [M] places in the class order
        self.rows = order.rows_at(self._places)  # [M] rows of the detections
        self.matched_lanes = matches.matched_lanes.select(matches.matched_lane_rows(self.rows))
        if within is not None:
            counts = take(within, self.rows).unsqueeze(1)
            self.matched_lanes = self.matched_lanes.map(lambda fields: fields * counts)
        self.classes = take(index.detection_class, self.rows).long()

    @cached_property
    def unweighted(self) -> tuple[Tensor, Tensor]:
        """Return AP and recall ``[T, A, 1, K]`` with every image counted once."""
        return self.ap_and_recall(range(self.index.plan.lanes.areas))

    def ap_and_recall(self, areas: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Return AP and recall ``[T, len(areas), 1, K]`` in consecutive area ranges. They are NaN without objects."""
        index, lanes = self.index, self.index.plan.lanes
        objects = index.objects[areas[0] : areas[-1] + 1].unsqueeze(1)
        if not index.class_count:
            nothing = objects.double().expand(len(lanes.min_similarities), *objects.shape)
            return nothing, nothing
        cells = RecallCells(objects.flatten(), index.plan.interpolation)
        groups = [average_precision(points, width, cells) for points, width in self.curve_points(areas)]
        ap, true_positives = (concatenated(parts).view(-1, *objects.shape) for parts in zip(*groups))
        return ap, true_positives / objects.double()

    def curve_points(self, areas: Sequence[int]) -> Iterator[tuple[CurvePoints, int]]:
        """Yield the points and the size of each group of thresholds. A segment is an area range and a class."""
        index, lanes, first, stop = self.index, self.index.plan.lanes, areas[0], areas[-1] + 1
        step = max(budget(index.device).cells // max(len(self._area_bin), 1), 1)
        parts = [self._in_range(slice(area, min(area + step, stop))) for area in range(first, stop, step)]
        in_range, so_far = (concatenated(each) for each in zip(*parts))
        has_objects = take_columns(index.objects[first:stop].bool(), self.classes)  # [areas, M]
        segment = torch.add(self.classes, positions(stop - first, self.rows).unsqueeze(1), alpha=index.class_count)
        for group, width in enumerate(lanes.widths):
            fields = slice(group * lanes.areas + first, group * lanes.areas + stop)
            true_positive = has_objects * self.matched_lanes.true_positive[:, fields].T
            matched_in_range = (in_range & has_objects) * self.matched_lanes.matched[:, fields].T
            rows = nonzero_rows((true_positive | matched_in_range).reshape(-1))
            columns = {
                "segment": segment,
                "true_positive": true_positive,
                "matched_in_range": matched_in_range,
                "in_range_so_far": so_far,
            }
            yield CurvePoints(**{name: take(column.reshape(-1), rows) for name, column in columns.items()}), width

    def _in_range(self, areas: slice) -> tuple[Tensor, Tensor]:
        """Return ``[areas, M]`` flags for the matched detections in range, and running counts of that shape.

        A count is of all detections of the class in that range, matched or not, up to and with this one.
        """
        inside = self.index.plan.lanes.within_each(self._area_bin, areas)
        running = inside.new_empty(len(inside), inside.shape[1] + 1, dtype=torch.int32)
        running[:, :1].zero_()
        running[:, 1:].copy_(inside)
        # CUDA scans a flat tensor in parallel, and an outer dimension serially. Earlier rows cancel in the difference.
        running.view(-1).cumsum_(0)
        before = take_columns(take_columns(running, self.index.by_class.bounds), self.classes)
        return take_columns(inside, self._places), take_columns(running[:, 1:], self._places).sub_(before)
