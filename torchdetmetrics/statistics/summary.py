"""The keys of ``compute()``. Each function gives ``[V]`` values, one for each weighting of the images."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import upload
from ..protocols import FREQUENCY_GROUPS
from .counts import Counts
from .match_index import MatchIndex

Values = dict[str, Tensor]
COUNT_KEYS = ("precision", "recall", "f1", "true_positives", "false_positives", "false_negatives")
MACRO_KEYS = ("macro_precision", "macro_recall", "macro_f1")


def _of_classes(index: MatchIndex, name: str, values: Tensor) -> Values:
    return dict(zip((f"{name}/{key}" for key in index.class_keys), values.unbind(-1)))


def named_thresholds(index: MatchIndex) -> dict[str, int]:
    """The thresholds that have a key of their own."""
    plan = index.plan
    if plan.geometry.own_thresholds():
        return {f"map_within_{distance:g}": place for place, distance in reversed(list(enumerate(plan.thresholds)))}
    found = {"map_50": plan.find(0.5), "map_75": plan.find(0.75)}
    return {key: place for key, place in found.items() if place is not None}


def precision_values(index: MatchIndex, ap: Tensor, areas: Sequence[int], per_class: bool) -> Values:
    """From ``ap [T, len(areas), V, K]``. An undefined value never enters a mean."""
    names = ("map", *(f"map_{name}" for name in index.plan.area_names))
    by_class = ap.mean(0)
    by_area = dict(zip((names[area] for area in areas), by_class.nanmean(-1)))
    if areas[0] != 0:
        return by_area
    by_threshold, thresholds = ap[:, 0].nanmean(-1), named_thresholds(index)
    values = {"map": by_area["map"]} | {key: by_threshold[place] for key, place in thresholds.items()} | by_area
    if frequencies := index.plan.protocol.class_frequencies:
        groups = np.array([frequencies.get(label, "") for label in index.class_ids], dtype=str)
        for letter, name in FREQUENCY_GROUPS.items():
            values[f"map_{name}"] = torch.where(upload(groups == letter, ap.device), by_class[0], torch.nan).nanmean(-1)
    if per_class:
        values |= _of_classes(index, "map", by_class[0])
        if "map_50" in thresholds:
            values |= _of_classes(index, "map_50", ap[thresholds["map_50"], 0])
    return values


def cap_keys(index: MatchIndex) -> list[str]:
    return [f"mar_{cap}" for cap in index.plan.caps] or ["mar"]


def capped_values(index: MatchIndex, recall: Tensor) -> Values:
    """From ``recall [caps, V, K]``."""
    return dict(zip(cap_keys(index), recall.nanmean(-1)))


def recall_values(index: MatchIndex, recall: Tensor, areas: Sequence[int]) -> Values:
    """From ``recall [T, len(areas), V, K]``."""
    by_area = recall.mean(0).nanmean(-1)
    return {f"mar_{index.plan.area_names[area - 1]}": value for area, value in zip(areas, by_area) if area}


def count_values(index: MatchIndex, counts: Counts, per_class: bool) -> Values:
    """From ``[V, K]`` counts."""
    total = counts.pooled()
    values = dict(
        zip(
            COUNT_KEYS,
            (
                total.precision,
                total.recall,
                total.f1,
                total.true_positives,
                total.false_positives,
                total.false_negatives,
            ),
        )
    )
    rates = torch.stack([counts.precision, counts.recall, counts.f1])
    values |= dict(zip(MACRO_KEYS, rates.nanmean(-1)))
    if per_class:
        for name, rate in zip(COUNT_KEYS, rates):
            values |= _of_classes(index, name, rate)
    return values
