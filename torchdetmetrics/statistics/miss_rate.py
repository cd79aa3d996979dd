"""The log-average miss rate of pedestrian detection."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..matching.plan import Plan
from .base import Statistic
from .query import Query


@dataclass(frozen=True, kw_only=True)
class MissRate(Statistic):
    """``miss_rate``: the geometric mean of the share of missed objects at nine rates of false positives per image.

    It is computed for each class and then averaged. Lower is better. The defaults are those of Caltech's toolbox.

    Attributes:
        rates: The numbers of false positives per image at which the curve is read.
        first_reaching: Read the first point that reaches a rate, and not the last that stays within it.
        floor: A lower share is raised to this.
    """

    rates: tuple[float, ...] = tuple(10 ** (step / 4 - 2) for step in range(9))
    first_reaching: bool = False
    floor: float = 1e-10

    name = "miss_rate"

    def keys(self, plan: Plan) -> list[str]:
        return [self.name]

    def class_keys(self, plan: Plan) -> list[str]:
        return [self.name]

    def compute(self, query: Query) -> dict[str, Tensor]:
        return {self.name: self.compute_per_class(query)[self.name].nanmean(-1)}

    def compute_per_class(self, query: Query) -> dict[str, Tensor]:
        ranking, within = query.ranking(), torch.lt if self.first_reaching else torch.le
        copies, per_image = ranking.copies(query.weights), ranking.false_before(query.weights) / query.images
        found = torch.stack([ranking.total(copies * within(per_image, rate)) for rate in self.rates])
        missed = 1 - found / ranking.objects(query.weights)
        return {self.name: missed.clamp_(min=self.floor).log_().mean(0).exp_()}
