"""The keys of ``compute()``. Each function gives ``[V]`` values, one for each weighting of the images."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import upload
from ..protocols import FREQUENCY_GROUPS
from .counts import Counts
from .match_index import Ranking

Values = dict[str, Tensor]
COUNT_KEYS = ("precision", "recall", "f1", "true_positives", "false_positives", "false_negatives")
MACRO_KEYS = ("macro_precision", "macro_recall", "macro_f1")


def _of_classes(ranking: Ranking, name: str, values: Tensor) -> Values:
    return dict(zip((f"{name}/{key}" for key in ranking.class_keys), values.unbind(-1)))


def named_thresholds(ranking: Ranking) -> dict[str, int]:
    """The thresholds that have a key of their own."""
    plan = ranking.plan
    if plan.geometry.own_thresholds():
        return {f"map_within_{distance:g}": index for index, distance in reversed(list(enumerate(plan.thresholds)))}
    found = {"map_50": plan.find(0.5), "map_75": plan.find(0.75)}
    return {key: index for key, index in found.items() if index is not None}


def precision_values(ranking: Ranking, ap: Tensor, areas: Sequence[int], per_class: bool) -> Values:
    """From ``ap [T, len(areas), V, K]``. An undefined value never enters a mean."""
    names = ("map", *(f"map_{name}" for name in ranking.plan.area_names))
    by_class = ap.mean(0)
    by_area = dict(zip((names[area] for area in areas), by_class.nanmean(-1)))
    if areas[0] != 0:
        return by_area
    by_threshold, thresholds = ap[:, 0].nanmean(-1), named_thresholds(ranking)
    values = {"map": by_area["map"]} | {key: by_threshold[index] for key, index in thresholds.items()} | by_area
    if frequencies := ranking.plan.protocol.class_frequencies:
        groups = np.array([frequencies.get(label, "") for label in ranking.class_ids], dtype=str)
        for letter, name in FREQUENCY_GROUPS.items():
            values[f"map_{name}"] = torch.where(upload(groups == letter, ap.device), by_class[0], torch.nan).nanmean(-1)
    if per_class:
        values |= _of_classes(ranking, "map", by_class[0])
        if "map_50" in thresholds:
            values |= _of_classes(ranking, "map_50", ap[thresholds["map_50"], 0])
    return values


def cap_keys(ranking: Ranking) -> list[str]:
    return [f"mar_{cap}" for cap in ranking.plan.caps] or ["mar"]


def capped_values(ranking: Ranking, recall: Tensor) -> Values:
    """From ``recall [caps, V, K]``."""
    return dict(zip(cap_keys(ranking), recall.nanmean(-1)))


def recall_values(ranking: Ranking, recall: Tensor, areas: Sequence[int]) -> Values:
    """From ``recall [T, len(areas), V, K]``."""
    by_area = recall.mean(0).nanmean(-1)
    return {f"mar_{ranking.plan.area_names[area - 1]}": value for area, value in zip(areas, by_area) if area}


def count_values(ranking: Ranking, counts: Counts, per_class: bool) -> Values:
    """From ``[V, K]`` counts."""
    total = counts.pooled()
    values = dict(zip(COUNT_KEYS, (total.precision, total.recall, total.f1, total.hits, total.false, total.misses)))
    rates = torch.stack([counts.precision, counts.recall, counts.f1])
    values |= dict(zip(MACRO_KEYS, rates.nanmean(-1)))
    if per_class:
        for name, rate in zip(COUNT_KEYS, rates):
            values |= _of_classes(ranking, name, rate)
    return values
