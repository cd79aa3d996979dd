"""Counts true positives, false positives and false negatives at a score threshold, and derives the rates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..ops.indexing import narrowest, nonzero_rows, take, tally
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
        return self._rate(self._detections.clamp(min=1))

    @property
    def recall(self) -> Tensor:
        """Return the share of the objects that are matched."""
        return self._rate(self.objects)

    @property
    def f1(self) -> Tensor:
        """Return the harmonic mean of precision and recall."""
        return self._rate(self._detections + self.objects).mul_(2)

    def f_beta(self, beta: float) -> Tensor:
        """Return the F-score that weights recall ``beta`` times as much as precision."""
        return self._rate(self.objects.double() * beta**2 + self._detections).mul_(1 + beta**2)

    def _rate(self, denominator: Tensor) -> Tensor:
        return self._true_positives_or_nan / denominator

    @cached_property
    def _detections(self) -> Tensor:
        return self.true_positives + self.false_positives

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
        self._outcomes = index.outcomes(threshold_index) * index.above_threshold(score)  # IGNORED below it

    @cached_property
    def rows(self) -> Tensor:
        return nonzero_rows(self._outcomes)

    @cached_property
    def outcomes(self) -> Tensor:
        return take(self._outcomes, self.rows)

    def by_class(self, weights: Tensor | None = None) -> Counts:
        """Return ``[V, K]`` counts for ``weights [I, V]``. By default V is 1 and each image counts once."""
        index = self._index
        if weights is None:
            return self._tally(index.detection_class, index.objects[0])
        copies = take(weights, take(index.detection_image, self.rows)).T.long()
        cell = torch.add(take(index.detection_class, self.rows).long(), self.outcomes, alpha=index.class_count)
        totals = copies.new_zeros(len(copies), 3 * index.class_count).scatter_add_(1, cell.expand_as(copies), copies)
        return _counts(totals, index.weighted_objects(0, weights))

    def by_image(self) -> Counts:
        """Return ``[1, I]`` counts."""
        index = self._index
        objects = tally(index.object_image, len(index.matches.images), index.counted[:, 0])
        return self._tally(index.detection_image, objects)

    def _tally(self, place: Tensor, objects: Tensor) -> Counts:
        """Count the detections by outcome and by ``place``, which is a class or an image."""
        size = len(objects)
        cell = torch.add(place.to(narrowest(3 * size)), self._outcomes, alpha=size)
        return _counts(tally(cell, 3 * size), objects.unsqueeze(0))


def _counts(totals: Tensor, objects: Tensor) -> Counts:
    """Return the counts of ``objects [V, N]`` and of ``totals`` by weighting, outcome and place."""
    totals = totals.view(len(objects), 3, objects.shape[1])
    return Counts(true_positives=totals[:, TRUE_POSITIVE], false_positives=totals[:, FALSE_POSITIVE], objects=objects)
