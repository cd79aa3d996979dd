"""Precision, recall and F1 as the score threshold falls, and how well scores predict hits."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..ops.arguments import as_integer, as_number
from ..ops.devices import move, upload
from ..ops.indexing import nonzero_rows, stable_order, take, tally
from ..statistics.counts import Counts, ThresholdedDetections
from ..statistics.match_index import FALSE_POSITIVE, TRUE_POSITIVE, MatchIndex
from .table import ShownAsTable, Table
from .thresholds import Candidates


@dataclass(frozen=True, eq=False, repr=False)
class Curve(ShownAsTable):
    """CPU tensors with one value for each threshold in ``score``. Precision is raw, not its envelope."""

    score: Tensor
    precision: Tensor
    recall: Tensor
    f1: Tensor
    true_positives: Tensor
    false_positives: Tensor

    @staticmethod
    def of(score: Tensor, counts: Counts) -> Curve:
        return Curve(
            *(
                c.cpu()
                for c in (
                    score,
                    counts.precision,
                    counts.recall,
                    counts.f1,
                    counts.true_positives,
                    counts.false_positives,
                )
            )
        )

    def table(self) -> Table:
        return Table({name: column.tolist() for name, column in vars(self).items()})


@dataclass(frozen=True, eq=False, repr=False)
class ScoreCurves(Curve):
    """The curve of all classes together, and ``per_class`` each class's at the same scores."""

    per_class: dict[str | int, Curve]

    def table(self) -> Table:
        return Curve(*list(vars(self).values())[:-1]).table()


def curve_of(options: Candidates, curve: int) -> Curve:
    rows, counts = nonzero_rows(options.curve == curve), options.counts
    return Curve.of(
        take(options.score, rows),
        Counts(*(take(c, rows) for c in (counts.true_positives, counts.false_positives, counts.objects))),
    )


def score_grid(index: MatchIndex, points: int = 201) -> np.ndarray:
    """Even steps over 0..1, or over the scores' range if they leave that."""
    scores = index.matches.detections.score.nan_to_num(posinf=0.0, neginf=0.0)
    low, high = torch.stack(scores.aminmax()).tolist() if len(scores) else (0, 1)
    return np.linspace(min(low, 0), max(high, 1), points)


def score_curves(index: MatchIndex, threshold_index: int, grid: np.ndarray) -> ScoreCurves:
    """At the ascending thresholds ``grid``."""
    scores, thresholds = index.matches.detections.score, upload(grid, index.device, np.float64)
    ordered, rows = index.by_score
    # Scores are sorted already, so finding the few thresholds among them beats looking each score up.
    ascending = take(scores, rows).neg_().double()

    def leaving_out(dtype: torch.dtype) -> Tensor:
        """Return how many thresholds, from the top, leave each detection out."""
        kept = torch.searchsorted(ascending, -thresholds.to(dtype).double(), right=True)
        return tally(kept, len(ordered) + 1)[: len(ordered)].cumsum_(0)

    step = index.in_own_precision(leaving_out, rows)
    cell = take(index.detection_class, rows).long().mul_(3).add_(take(index.outcomes(threshold_index), rows))
    totals = tally(step.add_(cell, alpha=len(grid) + 1), index.class_count * 3 * (len(grid) + 1))
    totals = totals.view(index.class_count, 3, len(grid) + 1).cumsum(2)[:, :, :-1].flip(2)
    counts = Counts(totals[:, TRUE_POSITIVE], totals[:, FALSE_POSITIVE], index.objects[0].unsqueeze(1))
    stacked = Curve.of(thresholds.expand(index.class_count, -1), counts)
    per_class = dict(zip(index.class_keys, map(Curve, *vars(stacked).values())))
    pooled = Curve.of(
        thresholds, Counts(counts.true_positives.sum(0), counts.false_positives.sum(0), counts.objects.sum(0))
    )
    return ScoreCurves(**vars(pooled), per_class=per_class)


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(ShownAsTable):
    """The reliability curve, as CPU tensors with one value a bin (NaN if empty), and its expected error ``ece``."""

    edges: Tensor
    detections: Tensor
    mean_score: Tensor
    precision: Tensor
    ece: float

    def table(self) -> Table:
        columns = self.edges[:-1], self.edges[1:], self.detections, self.mean_score, self.precision
        names = "from", "to", "detections", "mean score", "precision"
        return Table(
            {name: column.tolist() for name, column in zip(names, columns)}, f"Calibration, ECE {self.ece:.3f}"
        )


def calibration(index: MatchIndex, threshold_index: int, bins: int, min_score: float) -> Calibration:
    bins, min_score = as_integer("bins", bins), as_number("min_score", min_score)
    grid = score_grid(index, 2)
    if grid[0] < 0 or grid[1] > 1:
        raise ValueError(
            f"Calibration needs scores in [0, 1], found some from {grid[0]:.4g} to {grid[1]:.4g}. Apply a sigmoid."
        )
    kept = ThresholdedDetections(index, threshold_index, min_score)
    scores = take(index.matches.detections.score, kept.rows).double()
    edges = upload(np.arange(bins + 1) / bins, index.device)
    place = index.in_own_precision(
        lambda dtype: torch.bucketize(scores, edges[1:-1].to(dtype).double(), right=True), kept.rows
    )
    counts, hits = tally(place, bins).cpu(), tally(place, bins, kept.outcomes == TRUE_POSITIVE).cpu().double()
    # On a GPU a scatter adds floats in another order on every run, and a reduction by segments does not.
    by_bin = take(scores, stable_order(place, bins))
    sums = torch.segment_reduce(by_bin, "sum", lengths=move(counts, index.device), unsafe=True).cpu()
    return Calibration(
        edges.cpu(), counts, sums / counts, hits / counts, float((sums - hits).abs().sum() / counts.sum())
    )
