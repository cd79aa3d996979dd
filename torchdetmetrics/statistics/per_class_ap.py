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
    """The matched detections that a cap (by default the largest) lets in, in the order of their classes' curves."""

    def __init__(self, index: MatchIndex, cap: int | None = None) -> None:
        self.index = index
        matches, order = index.matches, index.by_class
        within = index.within_cap(cap)
        # Multiplying by False gives IGNORED_BIN.
        area_bin, matched = matches.detections.area_bin * within, matches.detections.matched & within
        self._area_bin = take(area_bin, order.rows)
        self._places = nonzero_rows(take(matched, order.rows))
        self.rows = take(order.rows, self._places)
        self.matched_lanes = matches.matched_lanes.select(matches.matched_lane_rows(self.rows))
        self.classes = take(index.detection_class, self.rows).long()
        self._ranked_image: Tensor | None = None

    @cached_property
    def unweighted(self) -> tuple[Tensor, Tensor]:
        """AP and recall ``[T, A, 1, K]`` with every image counted once."""
        return self.ap_and_recall(range(self.index.plan.lanes.areas))

    def ap_and_recall(self, areas: Sequence[int], weights: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """AP and recall ``[T, len(areas), V, K]``, NaN without objects, for ``weights [images, V]`` (default V = 1)."""
        index, lanes = self.index, self.index.plan.lanes
        if weights is None:
            objects = index.objects[areas[0] : areas[-1] + 1].unsqueeze(1)
        else:
            objects = torch.stack([index.weighted_objects(area, weights) for area in areas])
        if not index.class_count:
            nothing = objects.double().expand(len(lanes.min_similarities), *objects.shape)
            return nothing, nothing
        cells = RecallCells(objects.flatten(), index.plan.interpolation)
        blocks = [average_precision(steps, width, cells) for steps, width in self.steps(areas, weights)]
        ap, found = (torch.cat(parts).view(-1, *objects.shape) for parts in zip(*blocks))
        return ap, (found / objects.double()).masked_fill_(objects == 0, torch.nan)

    def steps(self, areas: Sequence[int], weights: Tensor | None = None) -> Iterator[tuple[CurvePoints, int]]:
        """For each block of thresholds, the steps of segments (area, weighting, class), and the block's width."""
        index, lanes = self.index, self.index.plan.lanes
        inside, seen = (torch.stack(parts) for parts in zip(*(self._seen(area, weights) for area in areas)))
        copies = None if weights is None else take(weights, take(index.detection_image, self.rows)).T.contiguous()
        counts = torch.stack([take(index.objects[area], self.classes) for area in areas]) > 0
        size, variants = len(self.rows), seen.shape[1]
        for block, width in enumerate(lanes.widths):
            true_positive, matched = (
                torch.stack([lanes.field(fields, block, area) for area in areas])
                for fields in (self.matched_lanes.true_positive, self.matched_lanes.matched)
            )
            true_positive, matched_in_range = true_positive * counts, matched * (inside & counts)  # [areas, M]
            matters = (true_positive | matched_in_range).bool().unsqueeze(1)
            area, variant, row = (matters if copies is None else matters & copies.bool()).nonzero().unbind(1)
            of_area, curve = torch.add(row, area, alpha=size), torch.add(variant, area, alpha=variants)
            steps = CurvePoints(
                segment=torch.add(take(self.classes, row), curve, alpha=index.class_count),
                true_positive=take(true_positive.view(-1), of_area),
                matched_in_range=take(matched_in_range.view(-1), of_area),
                seen=take(seen.view(-1), torch.add(row, curve, alpha=size)),
                weight=None if copies is None else take(copies.view(-1), torch.add(row, variant, alpha=size)),
            )
            yield steps, width

    def _seen(self, area: int, weights: Tensor | None) -> tuple[Tensor, Tensor]:
        """Which matched detections lie in an area range ``[M]``, and how many of the class do up to each ``[V, M]``."""
        inside = self.index.plan.lanes.within(self._area_bin, area)
        running = inside.new_empty(1 if weights is None else weights.shape[1], len(inside) + 1, dtype=torch.int32)
        running[:, :1].zero_()
        if weights is None:
            running[0, 1:].copy_(inside)
        else:
            if self._ranked_image is None:
                self._ranked_image = take(self.index.detection_image.int(), self.index.by_class.rows)
            torch.mul(take(weights, self._ranked_image).T, inside, out=running[:, 1:])
        # CUDA scans a flat tensor in parallel, and an outer dimension serially. Earlier rows cancel in the difference.
        running.view(-1).cumsum_(0)
        before = running.index_select(1, self.index.by_class.bounds).index_select(1, self.classes)
        return take(inside, self._places), running.index_select(1, self._places + 1).sub_(before)
