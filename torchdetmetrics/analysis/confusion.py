"""The confusion matrix, built on the same matches as the counts so that the two agree."""

from __future__ import annotations

import torch
from torch import Tensor

from ..matching.greedy import Matcher
from ..ops.indexing import nonzero_rows, positions, starts, take, tally
from ..statistics.match_index import FALSE_POSITIVE, TRUE_POSITIVE, MatchIndex
from ..structures.rows import Edges


def diagnostic_edges(index: MatchIndex, purpose: str) -> Edges:
    if index.matches.edges is None:
        raise ValueError(
            f"{purpose} needs the overlaps between classes, which were not kept. Pass diagnostics=True to the metric."
        )
    return index.matches.edges


def missed_objects(index: MatchIndex, edges: Edges, threshold_index: int, kept: Tensor) -> Tensor:
    """``[G]`` bool: objects that count, and that none of the ``kept`` detections is a match for."""
    assert edges.matched_in is not None
    matches = edges.select(nonzero_rows(index.plan.lanes.is_set(edges.matched_in, threshold_index)))
    found = take(matches.object, nonzero_rows(take(kept, matches.detection)))
    return index.counted[:, 0].bool().index_fill_(0, found, False)


def confusion_matrix(index: MatchIndex, threshold_index: int, score: float | Tensor) -> Tensor:
    """Hits lie on the diagonal. False alarms then take missed objects of other classes, greedily and each once."""
    edges, size = diagnostic_edges(index, "The confusion matrix"), index.class_count
    kept = index.above_threshold(score)
    outcomes = index.outcomes(threshold_index) * kept
    missed = missed_objects(index, edges, threshold_index, kept)

    edges = edges.select(nonzero_rows(take(outcomes == FALSE_POSITIVE, edges.detection) & take(missed, edges.object)))
    predicted, true = take(index.detection_class, edges.detection).long(), take(index.object_class, edges.object)
    rows = nonzero_rows((predicted != true) & (edges.similarity >= index.plan.lanes.min_similarities[threshold_index]))
    first = starts(index.matches.images.detections.long())
    rank_in_image = positions(len(kept), first).sub_(take(first, index.detection_image))
    matcher = Matcher(torch.ones_like(index.object_class), torch.zeros_like(missed), rank_in_image)
    rows = take(
        rows, nonzero_rows(matcher.match(take(edges.detection, rows), take(edges.object, rows), torch.ones_like(rows)))
    )

    matrix = tally(take(true * (size + 1) + predicted, rows), (size + 1) ** 2).view(size + 1, size + 1)
    judged = nonzero_rows(outcomes)
    by_verdict = tally(take(index.detection_class, judged).long() * 3 + take(outcomes, judged), 3 * size).view(size, 3)
    false, misses = (
        by_verdict[:, FALSE_POSITIVE] - matrix.sum(0)[:size],
        tally(index.object_class, size, missed) - matrix.sum(1)[:size],
    )
    matrix[size, :size], matrix[:size, size] = false, misses
    matrix.diagonal()[:size] = by_verdict[:, TRUE_POSITIVE]
    return matrix.cpu()
