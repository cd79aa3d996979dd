"""Hits, false alarms and misses at a score threshold, and the rates that follow from them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..ops.indexing import nonzero_rows, take
from .match_index import FALSE_POSITIVE, TRUE_POSITIVE, MatchIndex


@dataclass(frozen=True, eq=False, kw_only=True)
class Counts:
    """Integer tensors that broadcast together.

    A rate is NaN without objects, and 0 with objects but no detection, so whether it is defined depends on the
    targets alone.
    """

    true_positives: Tensor
    false_positives: Tensor
    objects: Tensor

    @property
    def false_negatives(self) -> Tensor:
        return self.objects - self.true_positives

    @property
    def precision(self) -> Tensor:
        return self._rate((self.true_positives + self.false_positives).clamp_(min=1))

    @property
    def recall(self) -> Tensor:
        return self._rate(self.objects)

    @property
    def f1(self) -> Tensor:
        return self._rate(self.true_positives + self.false_positives + self.objects).mul_(2)

    def f_beta(self, beta: float) -> Tensor:
        return self._rate(self.objects.double() * beta**2 + (self.true_positives + self.false_positives)).mul_(
            1 + beta**2
        )

    def _rate(self, of: Tensor) -> Tensor:
        return self._true_positives_or_nan / of

    @cached_property
    def _true_positives_or_nan(self) -> Tensor:
        return self.true_positives.double().masked_fill_(self.objects == 0, torch.nan)

    def map(self, function: Callable[[Tensor], Tensor]) -> Counts:
        """Return the counts with ``function`` applied to each of the three."""
        return Counts(
            true_positives=function(self.true_positives),
            false_positives=function(self.false_positives),
            objects=function(self.objects),
        )

    def pooled(self) -> Counts:
        """Summed over the last axis, which is the classes'."""
        return self.map(lambda counts: counts.sum(-1))


class ThresholdedDetections:
    """The detections that reach a score threshold, or one for each class, and are not ignored."""

    def __init__(self, index: MatchIndex, threshold_index: int, score: float | Tensor) -> None:
        self._index = index
        outcomes = index.outcomes(threshold_index)
        self.rows = nonzero_rows(outcomes * index.above_threshold(score))
        self.outcomes = take(outcomes, self.rows)

    def by_class(self, weights: Tensor | None = None) -> Counts:
        """``[V, K]`` counts for image ``weights [images, V]`` (default V = 1)."""
        index = self._index
        classes = take(index.detection_class, self.rows)
        if weights is None:
            return self._tally(classes, index.objects[:1], self.rows.new_ones(1, 1).expand(1, len(self.rows)))
        copies = take(weights, take(index.detection_image, self.rows)).T.long()
        return self._tally(classes, index.weighted_objects(0, weights), copies)

    def by_image(self) -> Counts:
        """``[1, images]`` counts."""
        index = self._index
        objects = self.rows.new_zeros(len(index.matches.images))
        objects.scatter_add_(0, index.object_image, index.counted[:, 0])
        ones = self.rows.new_ones(1, 1).expand(1, len(self.rows))
        return self._tally(take(index.detection_image, self.rows), objects.unsqueeze(0), ones)

    def _tally(self, place: Tensor, objects: Tensor, copies: Tensor) -> Counts:
        variants, size = objects.shape
        cell = torch.add(place.long(), self.outcomes, alpha=size).expand(variants, -1)
        totals = copies.new_zeros(variants, 3 * size).scatter_add_(1, cell, copies).view(variants, 3, size)
        return Counts(
            true_positives=totals[:, TRUE_POSITIVE], false_positives=totals[:, FALSE_POSITIVE], objects=objects
        )
