"""Average recall under each cap and in each area range."""

from __future__ import annotations

import torch
from torch import Tensor

from ..matching.plan import Plan
from ..ops.indexing import take
from .base import Statistic
from .match_index import MatchIndex
from .query import Query


class MeanRecall(Statistic):
    """``mar_1``, ``mar_100``, ``mar_small`` and so on: recall, averaged over the thresholds and the classes."""

    name = "mar"

    def keys(self, plan: Plan) -> list[str]:
        return [*_cap_keys(plan), *_area_keys(plan)]

    def compute(self, query: Query) -> dict[str, Tensor]:
        keys, recalls = [], []
        if not query.wanted.isdisjoint(cap_keys := _cap_keys(query.plan)):
            keys += cap_keys
            recalls.append(recall_under_caps(query.index, query.weights))
        if areas := {key: area for key, area in _area_keys(query.plan).items() if key in query.wanted}:
            keys += areas
            recalls.append(query.ap_and_recall(list(areas.values()))[1].mean(0))
        return dict(zip(keys, torch.cat(recalls).nanmean(-1).unbind())) if keys else {}


def _cap_keys(plan: Plan) -> list[str]:
    return [f"mar_{limit}" for limit in plan.caps.limits] or ["mar"]


def _area_keys(plan: Plan) -> dict[str, int]:
    return {f"mar_{name}": area for area, name in enumerate(plan.area_names, 1)}


def recall_under_caps(index: MatchIndex, weights: Tensor | None = None) -> Tensor:
    """Return ``[caps, V, K]`` recall, averaged over the thresholds. Without caps there is one row, for no cap."""
    lanes, matches, rows, classes = index.plan.lanes, index.matches, index.matched_rows, index.class_count
    true_positives, objects = lanes.count(matches.matched_lanes.true_positive).long().unsqueeze(0), index.objects[:1]
    if weights is not None:
        true_positives = true_positives * take(weights, take(index.detection_image, rows)).T
        objects = index.weighted_objects(0, weights)
    caps = len(index.plan.caps.limits)
    caps_exceeded = take(matches.detections.caps_exceeded, rows)
    cell = torch.add(take(index.detection_class, rows).long(), caps_exceeded, alpha=classes)
    totals = true_positives.new_zeros(len(true_positives), (caps + 1) * classes)
    totals.scatter_add_(1, cell.expand_as(true_positives), true_positives)
    totals = totals.view(len(totals), caps + 1, classes).cumsum(1)[:, : max(caps, 1)].transpose(0, 1)
    return totals / (objects * len(index.plan.thresholds)).double()
