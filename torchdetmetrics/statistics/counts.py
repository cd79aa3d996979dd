"""Counts true positives, false positives and false negatives at a score threshold, and derives the rates."""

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
    """The outcomes at a score threshold, as integer tensors that broadcast together.

    A rate is NaN without objects, and 0 with objects but no detection, so whether it is defined depends on the
    targets alone.
    """

    true_positives: Tensor
    false_positives: Tensor
    objects: Tensor

    @property
    def false_negatives(self) -> Tensor:
        """Return the number of objects that no detection matched."""
        return self.objects - self.true_positives

    @property
    def precision(self) -> Tensor:
        """Return the share of the detections that are true positives."""
        return self._rate((self.true_positives + self.false_positives).clamp_(min=1))

    @property
    def recall(self) -> Tensor:
        """Return the share of the objects that are matched."""
        return self._rate(self.objects)

    @property
    def f1(self) -> Tensor:
        """Return the harmonic mean of precision and recall."""
        return self._rate(self.true_positives + self.false_positives + self.objects).mul_(2)

    def f_beta(self, beta: float) -> Tensor:
        """Return the F-score that weights recall ``beta`` times as much as precision."""
        detections = self.true_positives + self.false_positives
        return self._rate(self.objects.double() * beta**2 + detections).mul_(1 + beta**2)

    def _rate(self, denominator: Tensor) -> Tensor:
        return self._true_positives_or_nan / denominator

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
        """Return the counts summed over the last axis, which is that of the classes."""
        return self.map(lambda counts: counts.sum(-1))


class ThresholdedDetections:
    """The detections that are not ignored and reach a score threshold, which may be one per class."""

    def __init__(self, index: MatchIndex, threshold_index: int, score: float | Tensor) -> None:
        self._index = index
        outcomes = index.outcomes(threshold_index)
        self.rows = nonzero_rows(outcomes * index.above_threshold(score))
        self.outcomes = take(outcomes, self.rows)

    def by_class(self, weights: Tensor | None = None) -> Counts:
        """Return ``[V, K]`` counts for ``weights [I, V]``. By default V is 1 and each image counts once."""
        index = self._index
        classes = take(index.detection_class, self.rows)
        if weights is None:
            return self._tally(classes, index.objects[:1], self.rows.new_ones(1, 1).expand(1, len(self.rows)))
        copies = take(weights, take(index.detection_image, self.rows)).T.long()
        return self._tally(classes, index.weighted_objects(0, weights), copies)

    def by_image(self) -> Counts:
        """Return ``[1, I]`` counts."""
        index = self._index
        objects = self.rows.new_zeros(len(index.matches.images))
        objects.scatter_add_(0, index.object_image, index.counted[:, 0])
        ones = self.rows.new_ones(1, 1).expand(1, len(self.rows))
        return self._tally(take(index.detection_image, self.rows), objects.unsqueeze(0), ones)

    def _tally(self, place: Tensor, objects: Tensor, copies: Tensor) -> Counts:
        """Sum the detections' ``copies [V, N]`` by outcome and by ``place``, which is a class or an image."""
        weightings, size = objects.shape
        cell = torch.add(place.long(), self.outcomes, alpha=size).expand(weightings, -1)
        totals = copies.new_zeros(weightings, 3 * size).scatter_add_(1, cell, copies).view(weightings, 3, size)
        return Counts(
            true_positives=totals[:, TRUE_POSITIVE], false_positives=totals[:, FALSE_POSITIVE], objects=objects
        )
