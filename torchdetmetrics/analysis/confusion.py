"""The confusion matrix, built on the same matches as the counts so that the two agree."""

from __future__ import annotations

import torch
from torch import Tensor

from ..matching.greedy import Matcher
from ..ops.indexing import positions, starts, take, tally, where
from ..statistics.match_index import FALSE, HIT, Ranking
from ..structures.rows import Edges


def diagnostic_edges(ranking: Ranking, purpose: str) -> Edges:
    if ranking.matches.edges is None:
        raise ValueError(
            f"{purpose} needs the overlaps between classes, which were not kept. Pass diagnostics=True to the metric."
        )
    return ranking.matches.edges


def missed_objects(ranking: Ranking, edges: Edges, lane: int, kept: Tensor) -> Tensor:
    """``[G]`` bool: objects that count, and that none of the ``kept`` detections is a match for."""
    assert edges.won is not None
    matches = edges.select(where(ranking.plan.lanes.lane(edges.won, lane)))
    found = take(matches.object, where(take(kept, matches.detection)))
    return ranking.counted[:, 0].bool().index_fill_(0, found, False)


def confusion_matrix(ranking: Ranking, lane: int, score: float | Tensor) -> Tensor:
    """Hits lie on the diagonal. False alarms then take missed objects of other classes, greedily and each once."""
    edges, size = diagnostic_edges(ranking, "The confusion matrix"), ranking.size
    kept = ranking.reaching(score)
    verdicts = ranking.verdicts(lane) * kept
    missed = missed_objects(ranking, edges, lane, kept)

    edges = edges.select(where(take(verdicts == FALSE, edges.detection) & take(missed, edges.object)))
    predicted, true = take(ranking.detection_class, edges.detection).long(), take(ranking.object_class, edges.object)
    rows = where((predicted != true) & (edges.similarity >= ranking.plan.lanes.floors[lane]))
    first = starts(ranking.matches.images.detections.long())
    turn = positions(len(kept), first).sub_(take(first, ranking.detection_image))
    matcher = Matcher(torch.ones_like(ranking.object_class), torch.zeros_like(missed), turn)
    rows = take(
        rows, where(matcher.match(take(edges.detection, rows), take(edges.object, rows), torch.ones_like(rows)))
    )

    matrix = tally(take(true * (size + 1) + predicted, rows), (size + 1) ** 2).view(size + 1, size + 1)
    judged = where(verdicts)
    by_verdict = tally(take(ranking.detection_class, judged).long() * 3 + take(verdicts, judged), 3 * size).view(
        size, 3
    )
    false, misses = (
        by_verdict[:, FALSE] - matrix.sum(0)[:size],
        tally(ranking.object_class, size, missed) - matrix.sum(1)[:size],
    )
    matrix[size, :size], matrix[:size, size] = false, misses
    matrix.diagonal()[:size] = by_verdict[:, HIT]
    return matrix.cpu()
