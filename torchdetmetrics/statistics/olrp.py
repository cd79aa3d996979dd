"""Optimal LRP: the least localization-recall-precision error along each class's curve."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..matching.plan import Plan
from ..ops.indexing import positions, take, take_columns
from .base import Statistic
from .mean_ap import frequency_keys, frequency_means
from .query import Query

_PARTS = ("olrp", "olrp_localization", "olrp_false_positive", "olrp_false_negative")


class OptimalLRP(Statistic):
    """``olrp``, its three parts, and ``olrp_small`` and so on. Lower is better.

    A class without a true positive has an error and a false negative part of 1, and no other part. Each class also has
    ``olrp_score_threshold``, the score at which its error is least. A geometry without an IoU has none of these keys.
    """

    name = "olrp"
    needs_similarities = True

    def keys(self, plan: Plan) -> list[str]:
        keys = [*_PARTS, *(f"olrp_{name}" for name in plan.area_names), *frequency_keys("olrp", plan)]
        return [] if plan.geometry.own_thresholds() else keys

    def class_keys(self, plan: Plan) -> list[str]:
        return [] if plan.geometry.own_thresholds() else [*_PARTS, "olrp_score_threshold"]

    def compute(self, query: Query) -> dict[str, Tensor]:
        by_class = self.compute_per_class(query)
        for area, name in enumerate(query.plan.area_names, 1):
            if f"olrp_{name}" in query.wanted:
                by_class[f"olrp_{name}"] = _optimum(query, area)["olrp"]
        means = {key: values.nanmean(-1) for key, values in by_class.items()}
        return means | frequency_means("olrp", by_class["olrp"], query)

    def compute_per_class(self, query: Query) -> dict[str, Tensor]:
        return _optimum(query, 0)


def _optimum(query: Query, area: int) -> dict[str, Tensor]:
    """Return ``[V, K]`` values. A false positive never lowers the error, so the optimum lies at a true positive."""
    index, threshold_index, ranking = query.index, query.selection.threshold_index, query.ranking(area)
    copies, objects = ranking.copies(query.weights), ranking.objects(query.weights)
    true, false = ranking.running(copies), ranking.false_before(query.weights)
    misplaced = ranking.running(copies * (1 - index.similarities(ranking.rows, threshold_index, area)))
    own_objects, allowed = take_columns(objects, ranking.curve), 1 - query.plan.lanes.min_similarities[threshold_index]
    error = (misplaced / float(allowed) + false + (own_objects - true)) / (own_objects + false)
    error.masked_fill_(copies == 0, torch.inf)

    curve, none = ranking.curve.expand_as(error), len(ranking.rows)
    least = torch.ones_like(objects).scatter_reduce_(1, curve, error, "amin", include_self=False)
    places = torch.where((error == least.gather(1, curve)) & (copies > 0), positions(none, curve), none)
    first = torch.full_like(objects, none, dtype=torch.int64).scatter_reduce_(1, curve, places, "amin")

    def at_optimum(values: Tensor) -> Tensor:
        return pad(values, (0, 1), value=torch.nan).gather(1, first)

    true, false = at_optimum(true), at_optimum(false)
    missed = 1 - true.nan_to_num() / objects
    parts = (
        torch.where(first < none, least, missed),
        at_optimum(misplaced) / true,
        false / (true + false),
        missed,
        at_optimum(take(index.matches.detections.score, ranking.rows).double().expand_as(error)),
    )
    keys = (*_PARTS, "olrp_score_threshold")
    return {key: values.masked_fill(objects.isnan(), torch.nan) for key, values in zip(keys, parts)}
