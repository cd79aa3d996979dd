"""CrowdHuman's AP, which takes no envelope of the precision."""

from __future__ import annotations

import torch
from torch import Tensor

from ..matching.plan import Plan
from .base import Statistic
from .query import Query


class RawAP(Statistic):
    """``raw_ap``: the trapezoid area under the raw precision-recall points, of which none lies at recall 0."""

    name = "raw_ap"

    def keys(self, plan: Plan) -> list[str]:
        return [self.name]

    def compute(self, query: Query) -> dict[str, Tensor]:
        ranking = query.ranking()
        copies, false = ranking.copies(query.weights), ranking.false_before(query.weights)
        last = ranking.running(copies) + false  # the detections up to and with the last copy
        before = last - copies

        # At the n-th detection, precision is 1 - false / n. Over the copies, 1 / n adds up to a difference of digammas.
        def summed_precision(offset: int) -> Tensor:
            harmonic = (last + offset).clamp_(min=1).digamma_() - (before + offset).clamp_(min=1).digamma_()
            return copies - false * harmonic

        area = (summed_precision(0) + summed_precision(1)) / 2
        area -= ((before == 0) & (copies > 0)).to(torch.float64)  # The first detection has no point before it.
        return {self.name: (ranking.total(area) / ranking.objects(query.weights)).nanmean(-1)}
