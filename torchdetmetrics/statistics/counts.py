"""Hits, false alarms and misses at a score threshold, and the rates that follow from them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..ops.indexing import take, where
from .match_index import FALSE, HIT, Ranking


@dataclass(frozen=True, eq=False)
class Counts:
    """Integer tensors that broadcast together.

    A rate is NaN without objects, and 0 with objects but no detection, so whether it is defined depends on the
    targets alone.
    """

    hits: Tensor
    false: Tensor
    objects: Tensor

    @property
    def misses(self) -> Tensor:
        return self.objects - self.hits

    @property
    def precision(self) -> Tensor:
        return self._rate((self.hits + self.false).clamp_(min=1))

    @property
    def recall(self) -> Tensor:
        return self._rate(self.objects)

    @property
    def f1(self) -> Tensor:
        return self._rate(self.hits + self.false + self.objects).mul_(2)

    def f_beta(self, beta: float) -> Tensor:
        return self._rate(self.objects.double() * beta**2 + (self.hits + self.false)).mul_(1 + beta**2)

    def _rate(self, of: Tensor) -> Tensor:
        return self._hits_or_nan / of

    @cached_property
    def _hits_or_nan(self) -> Tensor:
        return self.hits.double().masked_fill_(self.objects == 0, torch.nan)

    def pooled(self) -> Counts:
        """Summed over the last axis, which is the classes'."""
        return Counts(self.hits.sum(-1), self.false.sum(-1), self.objects.sum(-1))


class Kept:
    """The detections that reach a score threshold, or one for each class, and are not ignored."""

    def __init__(self, ranking: Ranking, lane: int, score: float | Tensor) -> None:
        self._ranking = ranking
        verdicts = ranking.verdicts(lane)
        self.rows = where(verdicts * ranking.reaching(score))
        self.verdicts = take(verdicts, self.rows)

    def by_class(self, weights: Tensor | None = None) -> Counts:
        """``[V, K]`` counts for image ``weights [images, V]`` (default V = 1)."""
        ranking = self._ranking
        classes = take(ranking.detection_class, self.rows)
        if weights is None:
            return self._tally(classes, ranking.objects[:1], self.rows.new_ones(1, 1).expand(1, len(self.rows)))
        copies = take(weights, take(ranking.detection_image, self.rows)).T.long()
        return self._tally(classes, ranking.weighted_objects(0, weights), copies)

    def by_image(self) -> Counts:
        """``[1, images]`` counts."""
        ranking = self._ranking
        objects = self.rows.new_zeros(len(ranking.matches.images))
        objects.scatter_add_(0, ranking.object_image, ranking.counted[:, 0])
        ones = self.rows.new_ones(1, 1).expand(1, len(self.rows))
        return self._tally(take(ranking.detection_image, self.rows), objects.unsqueeze(0), ones)

    def _tally(self, index: Tensor, objects: Tensor, copies: Tensor) -> Counts:
        variants, size = objects.shape
        cell = torch.add(index.long(), self.verdicts, alpha=size).expand(variants, -1)
        totals = copies.new_zeros(variants, 3 * size).scatter_add_(1, cell, copies).view(variants, 3, size)
        return Counts(totals[:, HIT], totals[:, FALSE], objects)
