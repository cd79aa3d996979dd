"""TIDE's six kinds of error (Bolya et al., ECCV 2020), and the AP that fixing each kind alone would gain."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..ops.indexing import positions, stable_sort, take, tally, where
from ..statistics.average_precision import RecallCells, Steps, average_precision
from ..statistics.match_index import FALSE, HIT, IGNORED, Ranking
from ..structures.rows import Edges
from .confusion import diagnostic_edges, missed_objects
from .table import ShownAsTable, Table

KINDS = {
    "class": "on an object of another class",
    "localization": "right class, badly placed",
    "both": "wrong class and badly placed",
    "duplicate": "on an object already found",
    "background": "near no object",
    "missed": "objects that no fix above would find",
}
_CLASS, _LOCALIZATION, _BOTH, _DUPLICATE, _BACKGROUND = range(5)


@dataclass(frozen=True, eq=False, repr=False)
class Errors(ShownAsTable):
    """``counts`` and ``ap_lost`` by kind, and the ``ap`` they start from, at one threshold and over all scores."""

    counts: dict[str, int]
    ap_lost: dict[str, float]
    ap: float
    iou_threshold: float

    def table(self) -> Table:
        columns = {
            "error": KINDS,
            "count": self.counts.values(),
            "AP lost": self.ap_lost.values(),
            "meaning": KINDS.values(),
        }
        title = f"Errors at threshold {self.iou_threshold:g}, where AP is {self.ap:.3f}"
        return Table({name: list(values) for name, values in columns.items()}, title)


def errors(ranking: Ranking, lane: int) -> Errors:
    edges = diagnostic_edges(ranking, "The error breakdown")
    within_cap = ranking.matches.detections.tier < max(len(ranking.plan.caps), 1)
    verdicts = ranking.verdicts(lane) * within_cap
    missed = missed_objects(ranking, edges, lane, within_cap)
    counted = ranking.counted[:, 0].bool()
    edges = Edges(edges.detection, edges.object, edges.similarity)
    edges = edges.select(where(take(verdicts == FALSE, edges.detection) & take(counted, edges.object)))
    kinds, near = _classify(ranking, edges, lane, verdicts)

    # Of the wrong-class and badly placed detections on a missed object, the best scored is the one to be fixed.
    near = near.select(where(take(missed, near.object)))
    first = torch.full_like(ranking.object_class, len(kinds)).scatter_reduce_(0, near.object, near.detection, "amin")
    fixable = where(first < len(kinds))
    fixes = take(first, fixable)
    missed.index_fill_(0, fixable, False)

    classes, objects = ranking.detection_class, ranking.objects[0]
    base = _mean_ap(ranking, verdicts, None, objects)
    after = []
    for kind in range(_BACKGROUND + 1):
        own = where(take(kinds, fixes) == kind)
        rows = take(fixes, own)
        fixed = verdicts.masked_fill(kinds == kind, IGNORED).index_fill_(0, rows, HIT)
        true = take(ranking.object_class, take(fixable, own)).to(classes.dtype)
        after.append(_mean_ap(ranking, fixed, classes.index_copy(0, rows, true) if kind == _CLASS else None, objects))
    after.append(_mean_ap(ranking, verdicts, None, objects - tally(ranking.object_class, ranking.size, missed)))
    counts = [*torch.bincount(kinds, minlength=len(KINDS))[: _BACKGROUND + 1].tolist(), int(missed.sum())]
    lost = (torch.stack(after) - base).clamp_(min=0).tolist()
    return Errors(dict(zip(KINDS, counts)), dict(zip(KINDS, lost)), float(base), ranking.plan.thresholds[lane])


def _classify(ranking: Ranking, edges: Edges, lane: int, verdicts: Tensor) -> tuple[Tensor, Edges]:
    """Each detection's kind of error (5 for none), and the edge that explains each class or localization error."""
    floor = float(ranking.plan.lanes.floors[lane])
    same = take(ranking.detection_class, edges.detection) == take(ranking.object_class, edges.object)
    own, other = (_closest(edges.select(where(flags))) for flags in (same, ~same))
    misplaced = own.select(where(own.similarity <= floor))
    confused = other.select(where(other.similarity >= floor))

    kinds = torch.full_like(verdicts, _BACKGROUND + 1).masked_fill_(verdicts == FALSE, _BACKGROUND)
    # TIDE's tests from the last to the first, so that an earlier one overrides a later one.
    kinds.index_fill_(0, take(other.detection, where(other.similarity > ranking.plan.conventions.floor)), _BOTH)
    kinds.index_fill_(0, own.detection, _DUPLICATE)
    kinds.index_fill_(0, confused.detection, _CLASS)
    kinds.index_fill_(0, misplaced.detection, _LOCALIZATION)
    return kinds, Edges.concat([misplaced, confused.select(where(take(kinds, confused.detection) == _CLASS))])


def _closest(edges: Edges) -> Edges:
    """Each detection's first edge, which in greedy order is its best."""
    return edges.select(where(edges.detection.diff(prepend=edges.detection.new_full((1,), -1))))


def _mean_ap(ranking: Ranking, verdicts: Tensor, classes: Tensor | None, objects: Tensor) -> Tensor:
    """mAP with these verdicts, and these classes if they differ from the real ones.

    As in TIDE, a class that loses all its objects to a fix stays in the mean, with 0, if it has detections.
    """
    if not ranking.size:
        return objects.double().mean()
    rows, bounds = ranking.by_class.rows, ranking.by_class.bounds
    if classes is not None:
        ordered, order = stable_sort(take(classes, ranking.by_score[1]))
        rows, bounds = (
            take(ranking.by_score[1], order),
            torch.searchsorted(ordered.long(), positions(len(bounds), rows)),
        )
    ranked = take(verdicts, rows)
    hits = where(ranked >> 1)
    running = torch.nn.functional.pad(ranked.clamp(max=1), (1, 0)).cumsum(0, dtype=torch.int32)
    segment = take(ranking.detection_class if classes is None else classes, take(rows, hits)).long()
    seen = take(running[1:], hits) - take(take(running, bounds), segment)
    ones = torch.ones_like(hits, dtype=torch.int16)
    ap = average_precision(Steps(segment, ones, ones, seen), 1, RecallCells(objects, ranking.plan.protocol))[0][0]
    return ap.masked_fill_((objects == 0) & (ranking.objects[0] > 0) & (take(running, bounds).diff() > 0), 0).nanmean()
