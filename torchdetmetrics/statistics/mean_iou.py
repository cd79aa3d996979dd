"""How well the true positives are placed."""

from __future__ import annotations

from torch import Tensor

from ..matching.plan import Plan
from .base import Statistic
from .query import Query


class MeanIoU(Statistic):
    """``mean_iou``: the mean similarity of all true positives of the counts, whatever their class.

    A geometry with thresholds of its own, such as centers, has no IoU and so no such key.
    """

    name = "mean_iou"
    needs_similarities = True

    def keys(self, plan: Plan) -> list[str]:
        return [] if plan.geometry.own_thresholds() else [self.name]

    def compute(self, query: Query) -> dict[str, Tensor]:
        matches = query.true_positives
        assert matches.similarity is not None
        return {self.name: query.total(matches.similarity, matches.image) / query.counts.pooled().true_positives}
