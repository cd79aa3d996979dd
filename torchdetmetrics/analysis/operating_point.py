"""What a model does at a score threshold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from ..statistics.counts import Counts, ThresholdedDetections
from .table import ShownAsTable, Table

if TYPE_CHECKING:
    from ..evaluation.evaluation import Evaluation


class ClassPoint(NamedTuple):
    """One class's part of an :class:`OperatingPoint`."""

    score_threshold: float
    true_positives: int
    false_positives: int
    false_negatives: int
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True, eq=False, repr=False)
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
    evaluation: Evaluation

    def table(self) -> Table:
        shared = self.score_threshold if isinstance(self.score_threshold, float) else None
        total = (shared, *(getattr(self, name) for name in ClassPoint._fields[1:]))
        rows = [("all", *total), *((key, *point) for key, point in self.per_class.items() if any(point[1:4]))]
        names = ("class", "score", "hits", "false alarms", "misses", "P", "R", "F1")
        title = f"At {self.evaluation.threshold_name} {self.iou_threshold:g}"
        return Table(
            dict(zip(names, zip(*rows))), f"{title}, {self.false_positives_per_image:.3g} false alarms an image"
        )


def _columns(counts: Counts) -> list[list]:
    whole = torch.stack([counts.true_positives, counts.false_positives, counts.false_negatives]).flatten(1).tolist()
    return whole + torch.stack([counts.precision, counts.recall, counts.f1]).flatten(1).tolist()


def operating_point(evaluation: Evaluation, threshold_index: int, score: float | Tensor) -> OperatingPoint:
    """At one threshold, or at ``[K]`` of them."""
    index = evaluation.index
    counts = ThresholdedDetections(index, threshold_index, score).by_class()
    scores = score.tolist() if isinstance(score, Tensor) else [score] * index.class_count
    hits, false, misses, precision, recall, f1 = (column[0] for column in _columns(counts.pooled()))
    return OperatingPoint(
        dict(zip(index.class_keys, scores)) if isinstance(score, Tensor) else score,
        index.plan.thresholds[threshold_index],
        hits,
        false,
        misses,
        precision,
        recall,
        f1,
        false / max(len(index.matches.images), 1),
        dict(zip(index.class_keys, map(ClassPoint, scores, *_columns(counts)))),
        evaluation,
    )
