"""AP and recall for each class, area range and threshold, with images weighted or not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from ..ops.indexing import nonzero_rows, take
from .average_precision import CurvePoints, RecallCells, average_precision
from .match_index import MatchIndex


class PerClassAP:
    """Computes AP and recall from the M matched detections that a cap, by default the largest, lets in."""

    def __init__(self, index: MatchIndex, cap: int | None = None) -> None:
        self.index = index
        matches, order = index.matches, index.by_class
        within = index.within_cap(cap)
        # Multiplying by False gives IGNORED_BIN.
        area_bin, matched = matches.detections.area_bin * within, matches.detections.matched & within
        self._area_bin = take(area_bin, order.rows)
        self._places = nonzero_rows(take(matched, order.rows))  # [M] places in the class order
        self.rows = take(order.rows, self._places)  # [M] rows of the detections
        self.matched_lanes = matches.matched_lanes.select(matches.matched_lane_rows(self.rows))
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
        ap, true_positives = (torch.cat(parts).view(-1, *objects.shape) for parts in zip(*groups))
        return ap, (true_positives / objects.double()).masked_fill_(objects == 0, torch.nan)

    def curve_points(self, areas: Sequence[int], weights: Tensor | None = None) -> Iterator[tuple[CurvePoints, int]]:
        """Yield the points and the size of each group of thresholds. A segment is an (area, weighting, class)."""
        index, lanes = self.index, self.index.plan.lanes
        in_range, so_far = (torch.stack(parts) for parts in zip(*(self._in_range(area, weights) for area in areas)))
        copies = None if weights is None else take(weights, take(index.detection_image, self.rows)).T.contiguous()
        has_objects = torch.stack([take(index.objects[area], self.classes) for area in areas]) > 0  # [areas, M]
        size, weightings = len(self.rows), so_far.shape[1]
        for group, width in enumerate(lanes.widths):
            true_positive, matched = (
                torch.stack([lanes.field(fields, group, area) for area in areas])
                for fields in (self.matched_lanes.true_positive, self.matched_lanes.matched)
            )
            true_positive, matched_in_range = true_positive * has_objects, matched * (in_range & has_objects)
            is_point = (true_positive | matched_in_range).bool().unsqueeze(1)  # [areas, 1, M]
            area, weighting, row = (is_point if copies is None else is_point & copies.bool()).nonzero().unbind(1)
            # Flat indexes into [areas, M] and into [areas, V].
            area_row, area_weighting = torch.add(row, area, alpha=size), torch.add(weighting, area, alpha=weightings)
            points = CurvePoints(
                segment=torch.add(take(self.classes, row), area_weighting, alpha=index.class_count),
                true_positive=take(true_positive.view(-1), area_row),
                matched_in_range=take(matched_in_range.view(-1), area_row),
                in_range_so_far=take(so_far.view(-1), torch.add(row, area_weighting, alpha=size)),
                weight=None if copies is None else take(copies.view(-1), torch.add(row, weighting, alpha=size)),
            )
            yield points, width

    def _in_range(self, area: int, weights: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return ``[M]`` flags for the matched detections in an area range, and ``[V, M]`` weighted running counts.

        A count is of all detections of the class in that range, matched or not, up to and with this one.
        """
        inside = self.index.plan.lanes.within(self._area_bin, area)
        running = inside.new_empty(1 if weights is None else weights.shape[1], len(inside) + 1, dtype=torch.int32)
        running[:, :1].zero_()
        if weights is None:
            running[0, 1:].copy_(inside)
        else:
            torch.mul(take(weights, self._ranked_image).T, inside, out=running[:, 1:])
        # CUDA scans a flat tensor in parallel, and an outer dimension serially. Earlier rows cancel in the difference.
        running.view(-1).cumsum_(0)
        before = running.index_select(1, self.index.by_class.bounds).index_select(1, self.classes)
        return take(inside, self._places), running.index_select(1, self._places + 1).sub_(before)
