"""What a model does at a score threshold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..statistics.counts import Counts, ThresholdedDetections
from ..statistics.rates import COUNTS, RATES
from .results import Results
from .table import ShownAsTable, Table


class ClassPoint(NamedTuple):
    """One class's part of an :class:`OperatingPoint`."""

    score_threshold: float
    true_positives: int
    false_positives: int
    false_negatives: int
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OperatingPoint(ShownAsTable):
    """Counts and rates over all classes, as plain numbers. ``per_class`` is keyed by name, or by id if unnamed."""

    score_threshold: float | dict[str | int, float]
    iou_threshold: float
    true_positives: int
    false_positives: int
    false_negatives: int
    precision: float
    recall: float
    f1: float
    false_positives_per_image: float
    per_class: dict[str | int, ClassPoint]
    evaluation: Any  # the Evaluation that it was read from, which compare() resamples

    def table(self) -> Table:
        """Return the counts and rates of all classes together, and of each class that has any."""
        shared = self.score_threshold if isinstance(self.score_threshold, float) else None
        total = (shared, *(getattr(self, name) for name in (*COUNTS, *RATES)))
        shown = {key: point for key, point in self.per_class.items() if any(getattr(point, name) for name in COUNTS)}
        rows = [("all", *total), *((key, *point) for key, point in shown.items())]
        names = ("class", "score", "hits", "false alarms", "misses", "P", "R", "F1")
        title = f"At {self.evaluation.threshold_name} {self.iou_threshold:g}, "
        title += f"{self.false_positives_per_image:.3g} false alarms per image"
        return Table(dict(zip(names, zip(*rows))), title)


def operating_point(results: Results, threshold_index: int, score: float | Tensor, evaluation: Any) -> OperatingPoint:
    """Return the operating point at one score threshold, or at ``[K]`` of them."""
    index = results.index
    counts = ThresholdedDetections(index, threshold_index, score).by_class()
    scores = score.tolist() if isinstance(score, Tensor) else [score] * index.class_count
    total = {name: column[0] for name, column in _on_host(counts.pooled()).items()}
    by_class = _on_host(counts) | {"score_threshold": scores}
    return OperatingPoint(
        score_threshold=dict(zip(index.class_keys, scores)) if isinstance(score, Tensor) else score,
        iou_threshold=index.plan.thresholds[threshold_index],
        **total,
        false_positives_per_image=total["false_positives"] / max(len(index.matches.images), 1),
        per_class=dict(zip(index.class_keys, map(ClassPoint, *(by_class[name] for name in ClassPoint._fields)))),
        evaluation=evaluation,
    )


def _on_host(counts: Counts) -> dict[str, list[Any]]:
    """Return each count and rate as a list, in two host syncs."""
    columns: dict[str, list[Any]] = {}
    for names in (COUNTS, RATES):
        columns |= dict(zip(names, torch.stack([getattr(counts, name) for name in names]).flatten(1).tolist()))
    return columns
