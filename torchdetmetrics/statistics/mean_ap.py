"""Mean average precision: over all thresholds, at named ones, in each area range and in LVIS's frequency groups."""

from __future__ import annotations

from collections.abc import Mapping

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
        return ["map", *_named_thresholds(plan), *(f"map_{name}" for name in plan.area_names)]

    def class_keys(self, plan: Plan) -> list[str]:
        return ["map", "map_50"] if "map_50" in _named_thresholds(plan) else ["map"]

    def compute(self, query: Query) -> dict[str, Tensor]:
        thresholds = _named_thresholds(query.plan)
        areas = {f"map_{name}": area for area, name in enumerate(query.plan.area_names, 1)}
        areas = {key: area for key, area in areas.items() if key in query.wanted}
        if not query.wanted.isdisjoint(("map", *thresholds)):
            areas = {"map": 0} | areas
        ap = query.ap_and_recall(list(areas.values()))[0]
        values = dict(zip(areas, ap.mean(0).nanmean(-1)))
        if "map" in areas:
            by_threshold = ap[:, 0].nanmean(-1)
            values |= {key: by_threshold[index] for key, index in thresholds.items()}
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


class FrequencyGroups(Statistic):
    """``map_rare``, ``map_common`` and ``map_frequent``, given each class id's group as ``"r"``, ``"c"`` or ``"f"``."""

    name = "frequency_groups"

    def __init__(self, frequencies: Mapping[int, str]) -> None:
        self.frequencies = frequencies

    def keys(self, plan: Plan) -> list[str]:
        return [f"map_{name}" for name in FREQUENCY_GROUPS.values()]

    def compute(self, query: Query) -> dict[str, Tensor]:
        ap = query.ap_and_recall([0])[0][:, 0].mean(0)
        groups = np.array([self.frequencies.get(class_id, "") for class_id in query.index.class_ids], dtype=str)
        return {
            key: torch.where(upload(groups == letter, ap.device), ap, torch.nan).nanmean(-1)
            for key, letter in zip(self.keys(query.plan), FREQUENCY_GROUPS)
        }
