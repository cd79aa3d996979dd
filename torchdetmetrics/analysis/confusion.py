"""The confusion matrix, built on the same matches as the counts so that the two agree."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..matching.greedy import Matcher
from ..ops.indexing import nonzero_rows, take, tally
from ..statistics.match_index import FALSE_POSITIVE, TRUE_POSITIVE, MatchIndex
from .results import Results, Score
from .table import Table


def missed_objects(index: MatchIndex, threshold_index: int, kept: Tensor) -> Tensor:
    """Return ``[G]`` bool: the objects that count, and that none of the ``kept`` detections is a match for."""
    matches = index.matched_edges(threshold_index)
    taken = take(matches.object, nonzero_rows(take(kept, matches.detection)))
    return index.counted[:, 0].bool().index_fill_(0, taken, False)


def confusion_table(matrix: Tensor, class_keys: Sequence[str | int]) -> Table:
    """Return the pairs of classes that a confusion matrix has off its diagonal, the most frequent first."""
    counts = matrix[:-1, :-1].numpy()
    true, predicted = np.nonzero(counts * ~np.eye(len(counts), dtype=bool))
    order = np.argsort(-counts[true, predicted], kind="stable")
    true, predicted, keys = true[order], predicted[order], np.array(class_keys, dtype=object)
    columns = {"true class": keys[true], "taken for": keys[predicted], "count": counts[true, predicted]}
    return Table({name: column.tolist() for name, column in columns.items()}, "Confused classes")


def confusion_matrix(results: Results, score: Score = None, iou: float | None = None) -> Tensor:
    """Return ``[K + 1, K + 1]`` counts on the CPU, by true class and then predicted class.

    False positives take missed objects of other classes, greedily and each once.
    """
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

    matrix = tally(take(true * (size + 1) + predicted, rows), (size + 1) ** 2).view(size + 1, size + 1)
    counted = nonzero_rows(outcomes)
    cell = take(index.detection_class, counted).long() * 3 + take(outcomes, counted)
    by_outcome = tally(cell, 3 * size).view(size, 3)
    # The last row and column are the background, which gets the errors that no confusion explains.
    false_positives = by_outcome[:, FALSE_POSITIVE] - matrix.sum(0)[:size]
    false_negatives = tally(index.object_class, size, missed) - matrix.sum(1)[:size]
    matrix[size, :size], matrix[:size, size] = false_positives, false_negatives
    matrix.diagonal()[:size] = by_outcome[:, TRUE_POSITIVE]
    return matrix.cpu()
