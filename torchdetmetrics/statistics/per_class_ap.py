"""AP and recall for each class, area range and threshold, with images weighted or not."""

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
    def _ranked_image(self) -> Tensor:
        return take(self.index.detection_image.int(), self.index.by_class.rows)

    @cached_property
    def unweighted(self) -> tuple[Tensor, Tensor]:
        """Return AP and recall ``[T, A, 1, K]`` with every image counted once."""
        return self.ap_and_recall(range(self.index.plan.lanes.areas))

    def ap_and_recall(self, areas: Sequence[int], weights: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return AP and recall ``[T, len(areas), V, K]``, which are NaN without objects.

        Args:
            areas: The indexes of consecutive area ranges.
            weights: ``[I, V]`` int32, how often each image counts. By default V is 1 and each counts once.
        """
        index, lanes = self.index, self.index.plan.lanes
        if weights is None:
            objects = index.objects[areas[0] : areas[-1] + 1].unsqueeze(1)
        else:
            objects = torch.stack([index.weighted_objects(area, weights) for area in areas])
        if not index.class_count:
            nothing = objects.double().expand(len(lanes.min_similarities), *objects.shape)
            return nothing, nothing
        cells = RecallCells(objects.flatten(), index.plan.interpolation)
        groups = [average_precision(points, width, cells) for points, width in self.curve_points(areas, weights)]
        ap, true_positives = (concatenated(parts).view(-1, *objects.shape) for parts in zip(*groups))
        return ap, true_positives / objects.double()

    def curve_points(self, areas: Sequence[int], weights: Tensor | None = None) -> Iterator[tuple[CurvePoints, int]]:
        """Yield the points and the size of each group of thresholds. A segment is an (area, weighting, class)."""
        index, lanes, first, stop = self.index, self.index.plan.lanes, areas[0], areas[-1] + 1
        step = max(budget(index.device).cells // max(len(self._area_bin), 1), 1) if weights is None else 1
        parts = [self._in_range(slice(area, min(area + step, stop)), weights) for area in range(first, stop, step)]
        in_range, so_far = (concatenated(each) for each in zip(*parts))
        copies = None if weights is None else take(weights, take(index.detection_image, self.rows)).T.contiguous()
        has_objects = take_columns(index.objects[first:stop].bool(), self.classes)  # [areas, M]
        shape = stop - first, 1 if weights is None else weights.shape[1], len(self.rows)
        curves = positions(shape[0] * shape[1], self.rows).view(*shape[:2], 1)
        segment = torch.add(self.classes, curves, alpha=index.class_count)
        for group, width in enumerate(lanes.widths):
            fields = slice(group * lanes.areas + first, group * lanes.areas + stop)
            true_positive = (has_objects * self.matched_lanes.true_positive[:, fields].T).unsqueeze(1)
            matched_in_range = ((in_range & has_objects) * self.matched_lanes.matched[:, fields].T).unsqueeze(1)
            is_point = true_positive | matched_in_range
            rows = nonzero_rows((is_point if copies is None else is_point * copies.bool()).reshape(-1))
            columns = {
                "segment": segment,
                "true_positive": true_positive,
                "matched_in_range": matched_in_range,
                "in_range_so_far": so_far.view(shape),
            } | ({} if copies is None else {"weight": copies})
            yield CurvePoints(**{k: take(v.expand(shape).reshape(-1), rows) for k, v in columns.items()}), width

    def _in_range(self, areas: slice, weights: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return ``[areas, M]`` flags for the matched detections in range, and ``[areas * V, M]`` running counts.

        A count is of all detections of the class in that range, matched or not, up to and with this one. With
        ``weights`` there is one area range.
        """
        inside = self.index.plan.lanes.within_each(self._area_bin, areas)
        curves = len(inside) if weights is None else weights.shape[1]
        running = inside.new_empty(curves, inside.shape[1] + 1, dtype=torch.int32)
        running[:, :1].zero_()
        if weights is None:
            running[:, 1:].copy_(inside)
        else:
            torch.mul(take(weights, self._ranked_image).T, inside, out=running[:, 1:])
        # CUDA scans a flat tensor in parallel, and an outer dimension serially. Earlier rows cancel in the difference.
        running.view(-1).cumsum_(0)
        before = take_columns(take_columns(running, self.index.by_class.bounds), self.classes)
        return take_columns(inside, self._places), take_columns(running[:, 1:], self._places).sub_(before)
