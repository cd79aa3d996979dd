"""Where the true positives stand among the false ones, for the statistics that are read along a whole curve."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..ops.indexing import nonzero_rows, positions, take, take_columns
from .match_index import FALSE_POSITIVE, TRUE_POSITIVE, MatchIndex
from .stretches import Sums


class Ranking:
    """The M true positives at one threshold, in one area range and under the largest cap, curve by curve.

    There is a curve for each class or, if ``pooled``, one for all. Within a curve the best score comes first.
    Methods take ``weights [I, V]`` as a :class:`Query` has them, and return float64.

    Attributes:
        rows: ``[M]`` the detections' rows.
        curve: ``[M]`` the ascending number of each one's curve.
    """

    def __init__(self, index: MatchIndex, threshold_index: int, area: int, pooled: bool) -> None:
        self._index, self._area, self._pooled = index, area, pooled
        outcomes = index.outcomes(threshold_index, area) * index.within_cap()
        order = index.by_score[1] if pooled else index.by_class.rows
        bounds = positions(2, order) * len(order) if pooled else index.by_class.bounds
        outcomes = take(outcomes, order)
        true, false = nonzero_rows(outcomes == TRUE_POSITIVE), nonzero_rows(outcomes == FALSE_POSITIVE)
        self.rows, self._false_rows = take(order, true), take(order, false)
        self.curve, self.curves = torch.searchsorted(bounds, true, right=True) - 1, len(bounds) - 1
        self._true_bounds, self._false_bounds = torch.searchsorted(true, bounds), torch.searchsorted(false, bounds)
        self._false_places = torch.searchsorted(false, true)

    def copies(self, weights: Tensor | None) -> Tensor:
        """Return ``[V, M]`` how often each true positive counts."""
        if weights is None:
            return torch.ones_like(self.rows, dtype=torch.float64).unsqueeze(0)
        return take(weights, take(self._index.detection_image, self.rows)).T.double().contiguous()

    def objects(self, weights: Tensor | None) -> Tensor:
        """Return the ``[V, curves]`` numbers of objects, NaN for none."""
        index, area = self._index, self._area
        objects = index.objects[area : area + 1] if weights is None else index.weighted_objects(area, weights)
        objects = objects.sum(1, keepdim=True) if self._pooled else objects
        return objects.double().masked_fill_(objects == 0, torch.nan)

    def running(self, values: Tensor) -> Tensor:
        """Return the sums of ``values [V, M]`` along each curve, up to and with each true positive."""
        sums = pad(values, (1, 0)).cumsum_(1)
        return sums[:, 1:] - take_columns(sums, take(self._true_bounds, self.curve))

    def total(self, values: Tensor) -> Tensor:
        """Return the ``[V, curves]`` sums of ``values [V, M]``."""
        if not len(self.rows):
            return values.new_zeros(len(values), self.curves)
        lengths = self._true_bounds.diff().repeat(len(values))
        return torch.segment_reduce(values.reshape(-1), "sum", lengths=lengths, unsafe=True).view(len(values), -1)

    def false_before(self, weights: Tensor | None) -> Tensor:
        """Return ``[V, M]`` how many false positives of its curve come before each true positive."""
        before_curve = take_columns(self._false_until(self._false_bounds, weights), self.curve)
        return self._false_until(self._false_places, weights) - before_curve

    def false_around_ties(self, weights: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return ``[V, M]`` how many false positives score higher than each true one, and how many at least as high.

        The ranking must be pooled.
        """
        higher, as_high = (self._false_until(places, weights) for places in self._places_around_ties)
        return higher, as_high

    @cached_property
    def _places_around_ties(self) -> list[Tensor]:
        scores = self._index.matches.detections.score
        true, false = (take(scores, rows).double().neg_() for rows in (self.rows, self._false_rows))
        return [torch.searchsorted(false, true, right=right) for right in (False, True)]

    @cached_property
    def _false_images(self) -> Tensor:
        return take(self._index.detection_image, self._false_rows)

    def _false_until(self, places: Tensor, weights: Tensor | None) -> Tensor:
        """Return the weight of the false positives before each of these ascending places among them."""
        if weights is None:
            return places.double().unsqueeze(0)
        return Sums(self._false_images, pad(places, (1, 0))).of(weights.double())[:-1].T.contiguous().cumsum_(1)
