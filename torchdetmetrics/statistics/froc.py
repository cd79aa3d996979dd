"""The free-response ROC score of lesion detection."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..matching.plan import Plan
from .base import Statistic
from .query import Query


@dataclass(frozen=True, kw_only=True)
class Froc(Statistic):
    """``froc``: the mean sensitivity, which is recall, at some numbers of false positives per image, as in ``froc_2``.

    All classes share one curve. It has a point for each distinct score, and is linear between them.

    Attributes:
        rates: The numbers of false positives per image. The default is that of LUNA16, whose name for the mean is CPM.
    """

    rates: tuple[float, ...] = (0.125, 0.25, 0.5, 1, 2, 4, 8)

    name = "froc"

    def keys(self, plan: Plan) -> list[str]:
        return [self.name, *(f"froc_{rate:g}" for rate in self.rates)]

    def compute(self, query: Query) -> dict[str, Tensor]:
        ranking = query.ranking(pooled=True)
        copies, objects = ranking.copies(query.weights), ranking.objects(query.weights)[:, 0]
        higher, as_high = ranking.false_around_ties(query.weights)

        def sensitivity(allowed: float) -> Tensor:
            """A true positive that ties with false ones counts by the share of them that are allowed."""
            share = torch.where(
                as_high <= allowed, 1.0, (allowed - higher).clamp_(min=0) / (as_high - higher).clamp_(min=1)
            )
            return (share * copies).sum(1) / objects

        values = torch.stack([sensitivity(rate * query.images) for rate in self.rates])
        return dict(zip(self.keys(query.plan), [values.mean(0), *values]))
