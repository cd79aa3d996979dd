"""The confusion matrix, built on the same matches as the counts so that the two agree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..matching.greedy import Matcher
from ..ops.devices import download
from ..ops.indexing import nonzero_rows, take, tally
from ..statistics.match_index import FALSE_POSITIVE, TRUE_POSITIVE, MatchIndex
from .results import Results, Score
from .table import Table


def missed_objects(index: MatchIndex, threshold_index: int, kept: Tensor) -> Tensor:
    """Return ``[G]`` bool: the objects that count, and that none of the ``kept`` detections is a match for."""
    matches = index.matched_edges(threshold_index)
    taken = take(matches.object, nonzero_rows(take(kept, matches.detection)))
    return index.counted[:, 0].bool().index_fill_(0, taken, False)


@dataclass(frozen=True, eq=False, kw_only=True)
class Confusions:
    """The cells of the confusion matrix that are not 0, row by row. Class index K is the background."""

    true: np.ndarray
    predicted: np.ndarray
    count: np.ndarray
    class_keys: Sequence[str | int]

    @property
    def between_classes(self) -> np.ndarray:
        """Return which cells lie off the diagonal and outside the background."""
        return (self.true != self.predicted) & (np.maximum(self.true, self.predicted) < len(self.class_keys))

    def matrix(self) -> Tensor:
        """Return the ``[K + 1, K + 1]`` counts on the CPU, by true class and then predicted class."""
        matrix = np.zeros((len(self.class_keys) + 1,) * 2, dtype=np.int64)
        matrix[self.true, self.predicted] = self.count
        return torch.from_numpy(matrix)

    def table(self) -> Table:
        """Return the pairs of classes that are confused, the most frequent first."""
        cells, keys = np.flatnonzero(self.between_classes), np.array(self.class_keys, dtype=object)
        cells = cells[np.argsort(-self.count[cells], kind="stable")]
        columns = {"true class": keys[self.true[cells]], "taken for": keys[self.predicted[cells]]}
        columns["count"] = self.count[cells]
        return Table({name: column.tolist() for name, column in columns.items()}, "Confused classes")


def confusions(results: Results, score: Score = None, iou: float | None = None) -> Confusions:
    """Count what is taken for what. False positives take missed objects of other classes, greedily and each once."""
    index, threshold_index = results.index, results.plan.threshold_index(iou)
    edges, size = index.near_edges("The confusion matrix"), index.class_count
    kept = index.above_threshold(results.score_thresholds(score))
    outcomes = index.outcomes(threshold_index) * kept
    missed = missed_objects(index, threshold_index, kept)

    edges = edges.where(take(outcomes == FALSE_POSITIVE, edges.detection) & take(missed, edges.object))
    predicted, true = take(index.detection_class, edges.detection).long(), take(index.object_class, edges.object)
    rows = nonzero_rows((predicted != true) & (edges.similarity >= index.plan.lanes.min_similarities[threshold_index]))
    matcher = Matcher(torch.ones_like(index.object_class), torch.zeros_like(missed), image=index.detection_image)
    matched_in = matcher.match(take(edges.detection, rows), take(edges.object, rows), torch.ones_like(rows))
    rows = take(rows, nonzero_rows(matched_in))

    true, predicted, counted = take(true, rows), take(predicted, rows), nonzero_rows(outcomes)
    cell = take(index.detection_class, counted).long() * 3 + take(outcomes, counted)
    by_outcome = tally(cell, 3 * size).view(size, 3)
    # The last row and column are the background, which gets the errors that no confusion explains.
    false_positives = by_outcome[:, FALSE_POSITIVE] - tally(predicted, size)
    false_negatives = tally(index.object_class, size, missed) - tally(true, size)
    pairs, *by_class = download(
        [true * (size + 1) + predicted, by_outcome[:, TRUE_POSITIVE], false_positives, false_negatives]
    )
    pairs, times = np.unique(pairs, return_counts=True)
    classes = np.arange(size)
    cells = np.concatenate([pairs, classes * (size + 2), size * (size + 1) + classes, classes * (size + 1) + size])
    counts = np.concatenate([times, *by_class])
    kept_cells = np.flatnonzero(counts)[np.argsort(cells[counts > 0])]
    row, column = np.divmod(cells[kept_cells], size + 1)
    return Confusions(true=row, predicted=column, count=counts[kept_cells], class_keys=index.class_keys)
