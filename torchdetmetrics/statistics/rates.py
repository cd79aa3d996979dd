"""The statistics that are read at a score threshold: counts, precision, recall and F1."""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor

from ..matching.plan import Plan
from .base import Statistic
from .query import Query
from .smoothed_f1 import smoothed_rates

RATES = ("precision", "recall", "f1")
COUNTS = ("true_positives", "false_positives", "false_negatives")


class Rates(Statistic):
    """Precision, recall and F1 of all classes together, and the counts that they come from."""

    name = "rates"

    def keys(self, plan: Plan) -> tuple[str, ...]:
        return (*RATES, *COUNTS)

    def class_keys(self, plan: Plan) -> tuple[str, ...]:
        return RATES

    def compute(self, query: Query) -> dict[str, Tensor]:
        pooled = query.counts.pooled()
        return {key: getattr(pooled, key) for key in (*RATES, *COUNTS)}

    def compute_per_class(self, query: Query) -> dict[str, Tensor]:
        return {key: getattr(query.counts, key) for key in RATES}


class MacroRates(Statistic):
    """The means of precision, recall and F1 over the classes that have objects."""

    name = "macro_rates"

    def keys(self, plan: Plan) -> list[str]:
        return [f"macro_{key}" for key in RATES]

    def compute(self, query: Query) -> dict[str, Tensor]:
        rates = torch.stack([getattr(query.counts, key) for key in RATES])
        return dict(zip(self.keys(query.plan), rates.nanmean(-1)))


class SmoothedMacroRates(MacroRates):
    """The macro rates that Ultralytics prints, unless the user has named a threshold.

    A bootstrap holds the score at which they are read, and takes the plain rates there.
    """

    def compute(self, query: Query) -> dict[str, Tensor]:
        selection = query.selection
        if selection.chosen_by_user:
            return super().compute(query)
        rates, score = query.index.cached(smoothed_rates, selection.threshold_index)
        if query.weights is None:
            return dict(zip(self.keys(query.plan), rates.unsqueeze(1)))
        return super().compute(replace(query, selection=replace(selection, score=float(score))))


class ScoreThreshold(Statistic):
    """The score threshold itself. The best one is undefined without objects, and so is one that differs by class."""

    name = "score_threshold"
    has_interval = False

    def keys(self, plan: Plan) -> list[str]:
        return [self.name]

    def compute(self, query: Query) -> dict[str, Tensor]:
        objects, score = query.counts.objects.sum(1), query.selection.score
        value = torch.full_like(objects, math.nan if isinstance(score, Tensor) else score, dtype=torch.float64)
        return {self.name: value if query.selection.chosen_by_user else value.masked_fill_(objects == 0, math.nan)}
