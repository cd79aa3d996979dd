"""The whole arrays that pycocotools keeps, for its stand-ins and ``MeanAveragePrecision(extended_summary=True)``."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..matching.lanes import unpack
from ..ops.collector import collector_paused
from ..ops.devices import upload
from ..ops.indexing import nonzero_rows, positions, stable_sort, starts, take, tally
from ..rules.interpolation import ExactArea
from ..statistics.average_precision import RecallCells
from ..statistics.match_index import MatchIndex
from ..statistics.per_class_ap import PerClassAP
from .deferred import DeferredDict

_LONE_HIT = 1 / (1 + np.spacing(1))  # pycocotools adds this spacing to the detections, which changes only 1 / 1.


class CocoArrays:
    """Reads precision, scores and recall at any ``thresholds`` of the plan, ``class_ids`` and ``recall_grid``.

    Each method takes indexes of the plan's area ranges and some of its caps. The results are float64 on the CPU, and
    -1 without objects.
    """

    def __init__(
        self, index: MatchIndex, thresholds: Sequence[float], class_ids: Sequence[int], recall_grid: Sequence[float]
    ) -> None:
        self._index, self._recall_grid = index, list(recall_grid)
        self._thresholds = upload(list(map(index.plan.thresholds.index, thresholds)), index.device, np.int64)
        known = {class_id: class_index for class_index, class_id in enumerate(index.class_ids)}
        classes = upload([known.get(class_id, -1) for class_id in class_ids], index.device, np.int64).unsqueeze(1)
        # A class that does not occur reads a last segment without objects.
        self._objects = pad(index.objects.flatten(), (0, 1))
        segments = classes + positions(index.plan.lanes.areas, classes) * index.class_count
        self._segments = segments.masked_fill_(classes < 0, len(self._objects) - 1)  # [K, A]
        self._curves: dict[int, _Curves] = {}

    def precision(self, areas: Sequence[int], caps: Sequence[int]) -> Tensor:
        """Return the envelope of precision, ``[T, R, K, areas, caps]``."""
        return self._at_grid([self._under(cap).envelope for cap in caps], areas, caps)

    def scores(self, areas: Sequence[int], caps: Sequence[int]) -> Tensor:
        """Return the score of the first detection that reaches each recall, or else 0, ``[T, R, K, areas, caps]``."""
        return self._at_grid([self._under(cap).scores() for cap in caps], areas, caps)

    def recall(self, areas: Sequence[int], caps: Sequence[int]) -> Tensor:
        """Return ``[T, K, areas, caps]``."""
        segments = self._in(areas)
        objects = self._objects[segments].unsqueeze(2)
        return (self._true_positives(segments, caps) / objects.double()).masked_fill_(objects == 0, -1).cpu()

    def whole(self, areas: Sequence[int], caps: Sequence[int]) -> dict[str, Tensor]:
        """Return all three arrays by name."""
        return {array.__name__: array(areas, caps) for array in (self.precision, self.recall, self.scores)}

    @cached_property
    def _cells(self) -> RecallCells:
        return RecallCells(self._objects, ExactArea())  # This rule gives each slot a cell.

    def _under(self, cap: int) -> _Curves:
        if cap not in self._curves:
            self._curves[cap] = _Curves(PerClassAP(self._index, cap), self._objects, self._cells)
        return self._curves[cap]

    def _in(self, areas: Sequence[int]) -> Tensor:
        return self._segments.index_select(1, upload(areas, self._index.device, np.int64))

    def _true_positives(self, segments: Tensor, caps: Sequence[int]) -> Tensor:
        return take(torch.stack([self._under(cap).true_positives for cap in caps], 2), self._thresholds)[:, segments]

    def _at_grid(self, tables: list[Tensor], areas: Sequence[int], caps: Sequence[int]) -> Tensor:
        """Look up ``[T, slots]`` tables, one for each cap, in the layout of the result."""
        segments = self._in(areas)
        objects, grid = self._objects[segments], upload(self._recall_grid, segments.device, np.float64).view(-1, 1, 1)
        # Count the true positives that each recall needs. The product is rounded, so correct it by dividing again.
        count = objects.clamp(min=1).double()
        needed = (grid * count).ceil_()
        needed = (needed - ((needed - 1) / count >= grid).double() + (needed / count < grid).double()).long()
        width, ends = tables[0].shape[1], upload([[0.0, -1.0]] * len(tables[0]), segments.device)
        slot = (starts(self._objects + 1)[segments] + needed.clamp_(min=0)).masked_fill_(needed > objects, width)
        column = slot.masked_fill_(objects == 0, width + 1).unsqueeze(3) + positions(len(caps), slot) * (width + 2)
        table = take(torch.cat([part for own in tables for part in (own, ends)], 1), self._thresholds)
        values = table.gather(1, column.view(1, -1).expand(len(table), -1)).view(len(table), *column.shape)
        if self._recall_grid != sorted(self._recall_grid):  # pycocotools stops at the first recall that is not reached.
            so_far = (needed.cummax(0).values * (objects > 0)).unsqueeze(3)
            values.masked_fill_(so_far > self._true_positives(segments, caps).unsqueeze(1), 0)
        return values.cpu()


class _Curves:
    """The curves under one cap, as tables with a slot for each of 0 to n true positives of each segment.

    Attributes:
        envelope: ``[T, slots]`` the best precision from there on, which is 0 for a slot that is not reached.
        true_positives: ``[T, segments]`` totals.
    """

    def __init__(self, per_class_ap: PerClassAP, objects: Tensor, cells: RecallCells) -> None:
        self._per_class_ap, self._first_slot = per_class_ap, starts(objects + 1)
        groups = per_class_ap.curve_points(range(per_class_ap.index.plan.lanes.areas))
        parts = [part for points, width in groups for part in cells.envelopes(points, width)]
        envelope, self.true_positives = (torch.cat(each) for each in zip(*parts))
        self.envelope = envelope.flip(1)
        # Where precision is 1 after one true positive and not after two, it is that of a lone detection.
        segment = nonzero_rows(objects)
        first = take(self._first_slot, segment)
        after_one, after_two = self.envelope[:, first + 1], self.envelope[:, first + 2]
        lone = (after_one == 1) & ((after_two < 1) | (take(objects, segment) == 1))
        self.envelope[:, first] = self.envelope[:, first + 1] = after_one.masked_fill_(lone, _LONE_HIT)

    def scores(self) -> Tensor:
        """Return ``[T, slots]``: the score of each true positive, and in slot 0 the best score of the class."""
        per_class_ap, index = self._per_class_ap, self._per_class_ap.index
        lanes, all_scores, order = index.plan.lanes, index.matches.detections.score, index.by_class
        table, first = torch.zeros_like(self.envelope), 0
        before = self._first_slot - (self.true_positives.cumsum(1) - self.true_positives)
        for group, width in enumerate(lanes.widths):
            fields = per_class_ap.matched_lanes.true_positive[:, group * lanes.areas : (group + 1) * lanes.areas].T
            area, row = fields.nonzero().unbind(1)
            segment = torch.add(take(per_class_ap.classes, row), area, alpha=index.class_count)
            flags, own = unpack(fields[area, row], 0, width), slice(first, first + width)
            slot = flags.cumsum(1).add_(before[own].gather(1, segment.expand(width, -1))).mul_(flags)  # or else slot 0
            table[own].scatter_(1, slot, take(all_scores, take(per_class_ap.rows, row)).double().expand(width, -1))
            first += width
        present = nonzero_rows(order.bounds.diff())
        best = table.new_zeros(index.class_count)
        best[present] = take(all_scores, take(order.rows, take(order.bounds, present))).double()
        table[:, self._first_slot[:-1]] = best.repeat(lanes.areas)
        return table


def overlap_matrices(index: MatchIndex) -> dict[tuple[int, int], Tensor | list[float]]:
    """Return, by (image position, class id), the float32 IoU of capped detections, best first, with objects.

    The values go to the CPU at once. The entries, one for each image and class, are made when they are first read.
    """
    matches, size = index.matches, index.class_count
    groups = len(matches.images) * size
    detection_group = index.detection_image * size + index.detection_class
    object_group = index.object_image * size + index.object_class
    (row, rows), (column, columns) = _places(detection_group, groups), _places(object_group, groups)
    sizes = rows.clamp_(max=index.plan.caps.limits[-1]) * columns

    edges = index.near_edges("The IoU matrices")
    group, row = take(detection_group, edges.detection), take(row, edges.detection)
    kept = nonzero_rows((group == take(object_group, edges.object)) & (row < index.plan.caps.limits[-1]))
    cell = take(starts(sizes), group) + row * take(columns, group) + take(column, edges.object)
    flat = torch.zeros(int(sizes.sum()), dtype=torch.float32, device=index.device)
    flat.index_copy_(0, take(cell, kept), take(edges.similarity, kept).float())

    filled = nonzero_rows(sizes)
    layout = torch.stack([filled, take(sizes, filled), take(columns, filled)]).cpu()
    return DeferredDict.of(partial(_by_image_and_class, len(matches.images), index.class_ids, flat.cpu(), layout))


@collector_paused()
def _by_image_and_class(images: int, class_ids: list[int], flat: Tensor, layout: Tensor) -> dict[tuple[int, int], Any]:
    """Cut ``flat`` into matrices, of which ``layout [3, N]`` holds the group, the size and the width."""
    keys, (groups, sizes, widths) = list(product(range(images), class_ids)), layout.tolist()
    result: dict[tuple[int, int], Any] = {key: [] for key in keys}
    for group, part, width in zip(groups, flat.split(sizes) if sizes else (), widths):
        result[keys[group]] = part.view(-1, width) if len(part) > 1 else part.squeeze()  # as torchmetrics does
    return result


def _places(group: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """Return each row's place within its group, and the size of each group."""
    counts, (ordered, order) = tally(group, groups), stable_sort(group)
    places = positions(len(group), group) - take(starts(counts), ordered)
    return torch.empty_like(group).scatter_(0, order, places), counts
