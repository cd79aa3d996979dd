"""``Results``: one geometry's matches with the settings that they were made under. Every analysis starts from it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..config.settings import Settings
from ..matching.matches import Matches
from ..ops.arguments import as_number, as_python
from ..ops.devices import no_grad_no_autocast, upload
from ..statistics.counts import ThresholdedDetections
from ..statistics.match_index import MatchIndex
from ..statistics.per_class_ap import PerClassAP
from ..statistics.query import Selection
from ..statistics.summary import Summary
from .thresholds import best_f1_threshold

ClassKey = str | int
Score = float | Mapping[ClassKey, float] | None


class Results:
    """The inside of an :class:`~torchdetmetrics.Evaluation`. Its tensors are shared, and never handed to users."""

    def __init__(self, matches: Matches, settings: Settings, plan_index: int) -> None:
        self.matches, self.settings, self.plan_index = matches, settings, plan_index
        self.plan = settings.plans[plan_index]
        self.index = MatchIndex(matches, self.plan, settings.names)
        self.summary = Summary(self.index, settings.all_statistics)

    @cached_property
    def image_ids(self) -> np.ndarray:
        """Return the targets' ids or, unless each image had one, their positions."""
        return np.arange(len(self.matches.images)) if self.matches.ids is None else self.matches.ids

    @cached_property
    def score_threshold(self) -> float:
        """Return the metric's ``score_threshold``, or else the one with the best F1."""
        given = self.settings.score_threshold
        return best_f1_threshold(self.index, self.plan.threshold_index(None)) if given is None else given

    @cached_property
    def per_class_ap(self) -> PerClassAP:
        return PerClassAP(self.index)

    def with_threshold(self, score_threshold: float) -> Results:
        """Return the same matches with another default score threshold."""
        settings = replace(self.settings, score_threshold=as_number("score_threshold", score_threshold))
        return Results(self.matches, settings, self.plan_index)

    def score_thresholds(self, score: Score) -> float | Tensor:
        """Return a user's ``score`` argument as one number, or as ``[K]`` with one for each class."""
        if not isinstance(score, Mapping):
            return self.score_threshold if score is None else as_number("score", score)
        # Thresholds that were chosen on other data may be for class ids that do not occur here.
        index, ids = self.index, set(self.index.class_ids)
        given = {
            index.class_index(key): as_number(f"score[{key!r}]", value)
            for key, value in score.items()
            if type(as_python(key)) is not int or as_python(key) in ids
        }
        thresholds = np.array([given.get(class_index, math.nan) for class_index in range(index.class_count)])
        lacking = np.isnan(thresholds) & (index.by_class.bounds.diff() > 0).cpu().numpy()
        if lacking.any():
            key = index.class_keys[int(lacking.argmax())]
            raise ValueError(f"score: expected a threshold for each class with detections, found none for {key!r}.")
        return upload(thresholds, index.device)

    def detections_at(self, score: Score = None, iou: float | None = None) -> ThresholdedDetections:
        """Return the detections that count at a user's thresholds."""
        return ThresholdedDetections(self.index, self.plan.threshold_index(iou), self.score_thresholds(score))

    def selection(self, score: Score = None, iou: float | None = None) -> Selection:
        """Return a user's thresholds as statistics take them."""
        return Selection(
            index=self.index,
            per_class_ap=self.per_class_ap,
            threshold_index=self.plan.threshold_index(iou),
            score=self.score_thresholds(score),
            chosen_by_user=any(each is not None for each in (score, iou, self.settings.score_threshold)),
        )

    def values(self, keys: Sequence[str], score: Score = None, iou: float | None = None) -> dict[str, float]:
        """Return the values of keys that a user names, as Python numbers."""
        with no_grad_no_autocast():
            values = self.summary.values(self.summary.look_up(keys), self.selection(score, iou))
        return {key: value.item() for key, value in values.items()}

    def all_values(self) -> dict[str, Tensor]:
        """Return every key of ``compute()`` as a fresh 0-d tensor, which the caller may change."""
        keys = self.summary.overall | (self.summary.per_class if self.settings.per_class else {})
        with no_grad_no_autocast(inference=True):
            values = self.summary.values(keys, self.selection())
        for dtype in (torch.float64, torch.int64):
            own = {key: value for key, value in values.items() if value.dtype == dtype}
            values.update(zip(own, torch.cat(list(own.values())).unbind()))
        return values


def geometry_prefix(name: str, settings: Settings) -> str:
    """Return what stands before the keys of the geometry with this name: nothing, unless there are several."""
    return f"{name}_" if len(settings.plans) > 1 else ""


def summarize(results: Sequence[Results]) -> dict[str, Tensor]:
    """Return the keys of ``compute()`` for all geometries of a metric."""
    return {
        geometry_prefix(each.plan.geometry.name, each.settings) + key: value
        for each in results
        for key, value in each.all_values().items()
    }
