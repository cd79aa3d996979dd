"""Mean average precision: over all thresholds, at named ones, in each area range and in LVIS's frequency groups."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ..matching.plan import Plan
from ..ops.devices import upload
from ..protocols import FREQUENCY_GROUPS
from .base import Statistic
from .query import Query


class MeanAP(Statistic):
    """``map``, ``map_50``, ``map_small`` and so on. A class without objects enters no mean."""

    name = "map"

    def keys(self, plan: Plan) -> list[str]:
        areas = [f"map_{name}" for name in plan.area_names]
        return ["map", *_named_thresholds(plan), *areas, *frequency_keys("map", plan)]

    def class_keys(self, plan: Plan) -> list[str]:
        return ["map", "map_50"] if "map_50" in _named_thresholds(plan) else ["map"]

    def compute(self, query: Query) -> dict[str, Tensor]:
        thresholds = _named_thresholds(query.plan)
        areas = {f"map_{name}": area for area, name in enumerate(query.plan.area_names, 1)}
        areas = {key: area for key, area in areas.items() if key in query.wanted}
        if not query.wanted.isdisjoint(("map", *thresholds, *frequency_keys("map", query.plan))):
            areas = {"map": 0} | areas
        ap = query.ap_and_recall(list(areas.values()))[0]
        values = dict(zip(areas, ap.mean(0).nanmean(-1)))
        if "map" in areas:
            by_threshold = ap[:, 0].nanmean(-1)
            values |= {key: by_threshold[index] for key, index in thresholds.items()}
            values |= frequency_means("map", ap[:, 0].mean(0), query) if query.plan.class_groups else {}
        return values

    def compute_per_class(self, query: Query) -> dict[str, Tensor]:
        ap, at_50 = query.ap_and_recall([0])[0][:, 0], _named_thresholds(query.plan).get("map_50")
        return {"map": ap.mean(0)} | ({} if at_50 is None else {"map_50": ap[at_50]})


def _named_thresholds(plan: Plan) -> dict[str, int]:
    """Return the index of each threshold that has a key of its own."""
    if plan.geometry.own_thresholds():
        return {f"map_within_{distance:g}": index for index, distance in reversed(list(enumerate(plan.thresholds)))}
    indexes = {"map_50": plan.find(0.5), "map_75": plan.find(0.75)}
    return {key: index for key, index in indexes.items() if index is not None}


def frequency_keys(prefix: str, plan: Plan) -> list[str]:
    """Return keys such as ``map_rare``, if the protocol groups its classes by frequency."""
    return [f"{prefix}_{name}" for name in FREQUENCY_GROUPS.values()] if plan.class_groups else []


def frequency_means(prefix: str, values: Tensor, query: Query) -> dict[str, Tensor]:
    """Return for each of :func:`frequency_keys` the mean of ``values [V, K]`` over the classes of that group."""
    if not (keys := frequency_keys(prefix, query.plan)):
        return {}
    groups = np.array([query.plan.class_groups.get(class_id, "") for class_id in query.index.class_ids], dtype=str)
    return {
        key: torch.where(upload(groups == letter, values.device), values, torch.nan).nanmean(-1)
        for key, letter in zip(keys, FREQUENCY_GROUPS)
    }
