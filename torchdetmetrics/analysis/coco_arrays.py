"""The whole arrays that pycocotools keeps, for ``MeanAveragePrecision(extended_summary=True)``."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..ops.devices import upload
from ..ops.indexing import nonzero_rows, positions, stable_sort, starts, take, tally
from ..statistics.average_precision import RecallCells
from ..statistics.match_index import MatchIndex
from ..statistics.per_class_ap import PerClassAP


def coco_grids(
    index: MatchIndex, thresholds: Sequence[float], caps: Sequence[int], recall_grid: Sequence[float]
) -> dict[str, Tensor]:
    """Return ``precision`` and ``scores``, both ``[T, R, K, A, caps]``, and ``recall [T, K, A, caps]``.

    They are on the CPU, and -1 without objects.
    """
    order = [index.plan.thresholds.index(threshold) for threshold in thresholds]
    precision, recall, scores = (
        torch.stack(parts, -1).cpu()[order] for parts in zip(*(_at_cap(index, cap, recall_grid) for cap in caps))
    )
    return {
        "precision": precision.permute(0, 3, 2, 1, 4).contiguous(),
        "recall": recall.transpose(1, 2).contiguous(),
        "scores": scores.permute(0, 3, 2, 1, 4).contiguous(),
    }


def _at_cap(index: MatchIndex, cap: int, recall_grid: Sequence[float]) -> tuple[Tensor, Tensor, Tensor]:
    """Return precision ``[T, A, K, R]``, recall ``[T, A, K]`` and scores ``[T, A, K, R]`` under one cap."""
    plan, objects = index.plan, index.objects
    grid = upload(recall_grid, index.device, np.float64)
    precision = grid.new_full((len(plan.thresholds), *objects.shape, len(grid)), -1)
    if not objects.any():
        return precision, precision[..., 0], precision
    per_class_ap, cells = PerClassAP(index, cap), RecallCells(objects.flatten(), plan.interpolation)
    parts = [
        (cells.at_grid(envelope), totals)
        for points, width in per_class_ap.curve_points(range(plan.lanes.areas))
        for envelope, totals in cells.envelopes(points, width)
    ]
    precision[:, objects > 0] = torch.cat([at_grid for at_grid, _ in parts])
    true_positives = torch.cat([totals for _, totals in parts]).view(-1, *objects.shape)
    recall = (true_positives / objects.double()).masked_fill_(objects == 0, -1)
    return precision, recall, _scores(per_class_ap, grid, true_positives).masked_fill_((objects == 0).unsqueeze(2), -1)


def _scores(per_class_ap: PerClassAP, grid: Tensor, true_positives: Tensor) -> Tensor:
    """Return the score of the first detection that reaches each recall, or else 0. At recall 0 it is the best one."""
    index = per_class_ap.index
    objects = index.objects.unsqueeze(2).clamp(min=1).double()
    # Count the true positives that each recall needs. The product is rounded, so correct it by dividing again.
    needed = (grid * objects).ceil_()
    needed = (needed - ((needed - 1) / objects >= grid).double() + (needed / objects < grid).double()).long()
    all_scores, order = index.matches.detections.score.double(), index.by_class
    best = take(pad(take(all_scores, order.rows), (0, 1)), order.bounds[:-1]).masked_fill_(order.bounds.diff() == 0, 0)
    matched_scores = take(all_scores, per_class_ap.rows)
    result = []
    for threshold_index, area in product(range(len(true_positives)), range(len(objects))):
        flags = index.plan.lanes.is_set(per_class_ap.matched_lanes.true_positive, threshold_index, area)
        scores = pad(take(matched_scores, nonzero_rows(flags)), (1, 0))
        counts = true_positives[threshold_index, area].long()
        place = (starts(counts).unsqueeze(1) + needed[area]).masked_fill_(needed[area] > counts.unsqueeze(1), 0)
        result.append(torch.where(needed[area] == 0, best.unsqueeze(1), scores[place]))
    return torch.stack(result).view(*true_positives.shape, len(grid))


def overlap_matrices(index: MatchIndex) -> dict[tuple[int, int], Tensor | list[float]]:
    """Return, by (image position, class id), the float32 IoU of capped detections, best first, with objects."""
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

    keys = list(product(range(len(matches.images)), index.class_ids))
    result: dict[tuple[int, int], Tensor | list[float]] = {key: [] for key in keys}
    filled = nonzero_rows(sizes)
    parts = flat.cpu().split(take(sizes, filled).tolist()) if len(filled) else ()
    for group_index, part, width in zip(filled.tolist(), parts, take(columns, filled).tolist()):
        result[keys[group_index]] = part.view(-1, width) if len(part) > 1 else part.squeeze()  # as torchmetrics does
    return result


def _places(group: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """Return each row's place within its group, and the size of each group."""
    counts, (ordered, order) = tally(group, groups), stable_sort(group)
    places = positions(len(group), group) - take(starts(counts), ordered)
    return torch.empty_like(group).scatter_(0, order, places), counts
