"""What a statistic is asked: the matches, the thresholds to read them at, and the weights of the images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from ..matching.plan import Plan
from ..ops.indexing import nonzero_rows, take
from .counts import Counts, ThresholdedDetections
from .match_index import TRUE_POSITIVE, MatchIndex
from .per_class_ap import PerClassAP
from .ranking import Ranking
from .weighted_ap import WeightedAP


@dataclass(frozen=True, eq=False, kw_only=True)
class TruePositives:
    """The N true positives of the counts: at one IoU threshold, from the score threshold up, and under no cap."""

    image: Tensor  # [N] int64 position of the image
    class_index: Tensor  # [N] int64, below K
    score: Tensor  # [N] float64
    similarity: Tensor | None  # [N] float64 IoU with the matched object, if some statistic has declared that need


@dataclass(frozen=True, eq=False, kw_only=True)
class Selection:
    """The thresholds at which counts are read, and what follows from them whatever the weights are.

    Attributes:
        score: One threshold, or ``[K]`` of them.
        chosen_by_user: Whether the user has named a threshold, so that a protocol may not pick its own.
    """

    index: MatchIndex
    per_class_ap: PerClassAP
    threshold_index: int
    score: float | Tensor
    chosen_by_user: bool

    @cached_property
    def detections(self) -> ThresholdedDetections:
        return ThresholdedDetections(self.index, self.threshold_index, self.score)

    @cached_property
    def true_positives(self) -> TruePositives:
        index, edges = self.index, self.index.matches.edges
        rows = take(self.detections.rows, nonzero_rows(self.detections.outcomes == TRUE_POSITIVE))
        return TruePositives(
            image=take(index.detection_image, rows),
            class_index=take(index.detection_class, rows).long(),
            score=take(index.matches.detections.score, rows).double(),
            similarity=None if edges is None else index.similarities(rows, self.threshold_index),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Query:
    """The matches of I images with K classes, under V weightings. Everything here is on the matches' device.

    Attributes:
        weights: ``[I, V]`` int32, how often each image counts. ``None`` stands for one weighting with every image once.
        wanted: The keys that are asked for.
    """

    selection: Selection
    weights: Tensor | None = None
    wanted: frozenset[str] = frozenset()
    _curves: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict, init=False)

    @property
    def index(self) -> MatchIndex:
        """The matches themselves, for what the members below do not offer."""
        return self.selection.index

    @property
    def plan(self) -> Plan:
        return self.index.plan

    @property
    def images(self) -> int:
        """I, which is also the total weight of every weighting."""
        return len(self.index.matches.images)

    @property
    def true_positives(self) -> TruePositives:
        """Each true positive once, whatever the weights. Add their values up with :meth:`total`."""
        return self.selection.true_positives

    @cached_property
    def counts(self) -> Counts:
        """The weighted ``[V, K]`` true positives, false positives and objects, with the rates that follow from them."""
        return self.selection.detections.by_class(self.weights)

    def total(self, values: Tensor, image: Tensor) -> Tensor:
        """Return the ``[V]`` float64 weighted sums of ``values [N]``, each of which belongs to an ``image [N]``."""
        if self.weights is None:
            return values.sum(0, keepdim=True, dtype=torch.float64)
        return (take(self.weights, image) * values.double().unsqueeze(1)).sum(0)

    def ranking(self, area: int = 0, pooled: bool = False) -> Ranking:
        """Return all true positives in the order of their curves, at the IoU threshold of the counts."""
        return self.index.cached(Ranking, self.selection.threshold_index, area, pooled)

    def ap_and_recall(self, areas: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Return AP and recall ``[T, len(areas), V, K]`` in these area ranges, NaN for a class without objects."""
        if self.weights is None:
            ap, recall = self.selection.per_class_ap.unweighted
            if list(areas) == list(range(areas[0], areas[-1] + 1)):
                return ap[:, areas[0] : areas[-1] + 1], recall[:, areas[0] : areas[-1] + 1]
            return ap[:, list(areas)], recall[:, list(areas)]
        for area in set(areas) - set(self._curves):
            self._curves[area] = self.index.cached(WeightedAP, area).ap_and_recall(self.weights)
        ap, recall = (torch.stack(parts, 1) for parts in zip(*(self._curves[area] for area in areas)))
        return ap, recall
