"""Precision, recall and F1 as the score threshold falls, and how well scores predict true positives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from ..ops.arguments import as_integer, as_list, as_number
from ..ops.devices import move, upload
from ..ops.indexing import nonzero_rows, stable_order, take, tally
from ..statistics.counts import Counts, ThresholdedDetections
from ..statistics.match_index import FALSE_POSITIVE, TRUE_POSITIVE, MatchIndex
from .table import ShownAsTable, Table
from .thresholds import candidates


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Curve(ShownAsTable):
    """A curve as CPU tensors, with one value per score threshold in ``score``. Precision is raw, not its envelope."""

    score: Tensor
    precision: Tensor
    recall: Tensor
    f1: Tensor
    true_positives: Tensor
    false_positives: Tensor

    def table(self) -> Table:
        """Return one row per score threshold."""
        return Table({column.name: getattr(self, column.name).tolist() for column in fields(Curve)})


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScoreCurves(Curve):
    """The curve of all classes together. ``per_class`` holds each class's curve at the same scores."""

    per_class: dict[str | int, Curve]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FrocCurve(ShownAsTable):
    """Recall, which medicine calls sensitivity, against false positives per image, for each threshold in ``score``."""

    score: Tensor
    false_positives_per_image: Tensor
    recall: Tensor
    miss_rate: Tensor

    def table(self) -> Table:
        """Return one row per score threshold."""
        return Table({column.name: getattr(self, column.name).tolist() for column in fields(self)})


def _curve_columns(score: Tensor, counts: Counts) -> dict[str, Tensor]:
    return {each.name: (score if each.name == "score" else getattr(counts, each.name)).cpu() for each in fields(Curve)}


def pr_curve(index: MatchIndex, label: str | int | None, iou: float | None) -> Curve:
    """Return one point for each distinct score, of one class or of all together."""
    class_index = 0 if label is None else index.class_index(label)
    points = index.cached(candidates, index.plan.threshold_index(iou), label is not None, True)
    rows = nonzero_rows(points.curve == class_index)
    return Curve(**_curve_columns(take(points.score, rows), points.counts.map(lambda counts: take(counts, rows))))


def froc_curve(index: MatchIndex, label: str | int | None, iou: float | None) -> FrocCurve:
    """Return the points of :func:`pr_curve`, with false positives counted per image."""
    curve = pr_curve(index, label, iou)
    per_image = curve.false_positives.double() / len(index.matches.images)
    return FrocCurve(
        score=curve.score, false_positives_per_image=per_image, recall=curve.recall, miss_rate=1 - curve.recall
    )


def scores_are_probabilities(index: MatchIndex) -> bool:
    """Return whether all scores lie in [0, 1]."""
    return score_grid(index, 2).tolist() == [0, 1]


def score_grid(index: MatchIndex, points: int = 201) -> np.ndarray:
    """Return evenly spaced scores over 0..1, widened to the range of the detections' scores."""
    scores = index.matches.detections.score.nan_to_num(posinf=0.0, neginf=0.0)
    low, high = torch.stack(scores.aminmax()).tolist() if len(scores) else (0, 1)
    return np.linspace(min(low, 0), max(high, 1), points)


def score_curves(index: MatchIndex, at: Sequence[float] | None, iou: float | None) -> ScoreCurves:
    """Return the curves at these score thresholds in ascending order, or by default at ``score_grid``."""
    grid = score_grid(index) if at is None else np.sort([as_number("scores", score) for score in as_list(at)])
    threshold_index = index.plan.threshold_index(iou)
    scores, thresholds = index.matches.detections.score, upload(grid, index.device, np.float64)
    ordered, rows = index.by_score
    # Scores are sorted already, so finding the few thresholds among them beats looking each score up.
    ascending = take(scores, rows).neg_().double()

    def leaving_out(dtype: torch.dtype) -> Tensor:
        """Return how many thresholds, from the top, leave each detection out."""
        kept = torch.searchsorted(ascending, -thresholds.to(dtype).double(), right=True)
        return tally(kept, len(ordered) + 1)[: len(ordered)].cumsum_(0)

    left_out = index.in_own_precision(leaving_out, rows)
    cell = take(index.detection_class, rows).long().mul_(3).add_(take(index.outcomes(threshold_index), rows))
    totals = tally(left_out.add_(cell, alpha=len(grid) + 1), index.class_count * 3 * (len(grid) + 1))
    totals = totals.view(index.class_count, 3, len(grid) + 1).cumsum(2)[:, :, :-1].flip(2)
    objects = index.objects[0].unsqueeze(1)
    counts = Counts(true_positives=totals[:, TRUE_POSITIVE], false_positives=totals[:, FALSE_POSITIVE], objects=objects)
    by_class = _curve_columns(thresholds.repeat(index.class_count, 1), counts)
    per_class = [Curve(**dict(zip(by_class, columns))) for columns in zip(*by_class.values())]
    pooled = _curve_columns(thresholds, counts.map(lambda each: each.sum(0)))
    return ScoreCurves(**pooled, per_class=dict(zip(index.class_keys, per_class)))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Calibration(ShownAsTable):
    """The reliability curve, as CPU tensors with one value per bin (NaN if empty), and its expected error ``ece``."""

    edges: Tensor
    detections: Tensor
    mean_score: Tensor
    precision: Tensor
    ece: float

    def table(self) -> Table:
        """Return one row per bin."""
        columns = self.edges[:-1], self.edges[1:], self.detections, self.mean_score, self.precision
        names = "from", "to", "detections", "mean score", "precision"
        title = f"Calibration, ECE {self.ece:.3f}"
        return Table({name: column.tolist() for name, column in zip(names, columns)}, title)


def calibration(index: MatchIndex, bins: int = 10, min_score: float = 0.0, iou: float | None = None) -> Calibration:
    """Return the reliability curve of the detections from ``min_score`` up."""
    bins, min_score = as_integer("bins", bins), as_number("min_score", min_score)
    grid = score_grid(index, 2)
    if grid[0] < 0 or grid[1] > 1:
        raise ValueError(
            f"Calibration needs scores in [0, 1], found some from {grid[0]:.4g} to {grid[1]:.4g}. Apply a sigmoid."
        )
    kept = ThresholdedDetections(index, index.plan.threshold_index(iou), min_score)
    scores = take(index.matches.detections.score, kept.rows).double()
    edges = upload(np.arange(bins + 1) / bins, index.device)
    score_bin = index.in_own_precision(
        lambda dtype: torch.bucketize(scores, edges[1:-1].to(dtype).double(), right=True), kept.rows
    )
    counts = tally(score_bin, bins).cpu()
    true_positives = tally(score_bin, bins, kept.outcomes == TRUE_POSITIVE).cpu().double()
    # On a GPU a scatter adds floats in another order on every run, and a reduction by segments does not.
    by_bin = take(scores, stable_order(score_bin, bins))
    sums = torch.segment_reduce(by_bin, "sum", lengths=move(counts, index.device), unsafe=True).cpu()
    error = float((sums - true_positives).abs().sum() / counts.sum())
    return Calibration(
        edges=edges.cpu(), detections=counts, mean_score=sums / counts, precision=true_positives / counts, ece=error
    )
