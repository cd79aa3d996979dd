"""TIDE's six kinds of error (Bolya et al., ECCV 2020), and the AP that fixing each kind alone would gain."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..ops.indexing import nonzero_rows, positions, run_heads, stable_sort, take, tally
from ..statistics.average_precision import CurvePoints, RecallCells, average_precision
from ..statistics.match_index import FALSE_POSITIVE, IGNORED, TRUE_POSITIVE, MatchIndex
from ..structures.edges import Edges
from .confusion import missed_objects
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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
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


def errors(index: MatchIndex, iou: float | None = None) -> Errors:
    """Return the errors at one threshold, over all scores."""
    threshold_index = index.plan.threshold_index(iou)
    edges, within_cap = index.near_edges("The error breakdown"), index.within_cap()
    outcomes = index.outcomes(threshold_index) * within_cap
    missed = missed_objects(index, threshold_index, within_cap)
    counted = index.counted[:, 0].bool()
    edges = replace(edges, matched_in=None)
    edges = edges.select(nonzero_rows(take(outcomes == FALSE_POSITIVE, edges.detection) & take(counted, edges.object)))
    kinds, near = _classify(index, edges, threshold_index, outcomes)

    # Of the wrong-class and badly placed detections on a missed object, the best scored is the one to be fixed.
    near = near.select(nonzero_rows(take(missed, near.object)))
    first = torch.full_like(index.object_class, len(kinds)).scatter_reduce_(0, near.object, near.detection, "amin")
    fixable = nonzero_rows(first < len(kinds))
    fixes = take(first, fixable)
    missed.index_fill_(0, fixable, False)

    classes, objects = index.detection_class, index.objects[0]
    base = _mean_ap(index, outcomes, None, objects)
    after = []
    for kind in range(_BACKGROUND + 1):
        own = nonzero_rows(take(kinds, fixes) == kind)
        rows = take(fixes, own)
        fixed = outcomes.masked_fill(kinds == kind, IGNORED).index_fill_(0, rows, TRUE_POSITIVE)
        true = take(index.object_class, take(fixable, own)).to(classes.dtype)
        after.append(_mean_ap(index, fixed, classes.index_copy(0, rows, true) if kind == _CLASS else None, objects))
    after.append(_mean_ap(index, outcomes, None, objects - tally(index.object_class, index.class_count, missed)))
    counts = [*torch.bincount(kinds, minlength=len(KINDS))[: _BACKGROUND + 1].tolist(), int(missed.sum())]
    lost = (torch.stack(after) - base).clamp_(min=0).tolist()
    return Errors(
        counts=dict(zip(KINDS, counts)),
        ap_lost=dict(zip(KINDS, lost)),
        ap=float(base),
        iou_threshold=index.plan.thresholds[threshold_index],
    )


def _classify(index: MatchIndex, edges: Edges, threshold_index: int, outcomes: Tensor) -> tuple[Tensor, Edges]:
    """Each detection's kind of error (5 for none), and the edge that explains each class or localization error."""
    min_similarity = float(index.plan.lanes.min_similarities[threshold_index])
    same = take(index.detection_class, edges.detection) == take(index.object_class, edges.object)
    own, other = (_closest(edges.select(nonzero_rows(flags))) for flags in (same, ~same))
    misplaced = own.select(nonzero_rows(own.similarity <= min_similarity))
    confused = other.select(nonzero_rows(other.similarity >= min_similarity))

    kinds = torch.full_like(outcomes, _BACKGROUND + 1).masked_fill_(outcomes == FALSE_POSITIVE, _BACKGROUND)
    # TIDE's tests from the last to the first, so that an earlier one overrides a later one.
    kinds.index_fill_(
        0, take(other.detection, nonzero_rows(other.similarity > index.plan.measurement.min_similarity)), _BOTH
    )
    kinds.index_fill_(0, own.detection, _DUPLICATE)
    kinds.index_fill_(0, confused.detection, _CLASS)
    kinds.index_fill_(0, misplaced.detection, _LOCALIZATION)
    return kinds, Edges.concat([misplaced, confused.select(nonzero_rows(take(kinds, confused.detection) == _CLASS))])


def _closest(edges: Edges) -> Edges:
    """Return each detection's first edge, which is the one that it prefers."""
    return edges.select(run_heads(edges.detection))


def _mean_ap(index: MatchIndex, outcomes: Tensor, classes: Tensor | None, objects: Tensor) -> Tensor:
    """mAP with these verdicts, and these classes if they differ from the real ones.

    As in TIDE, a class that loses all its objects to a fix stays in the mean, with 0, if it has detections.
    """
    if not index.class_count:
        return objects.double().mean()
    rows, bounds = index.by_class.rows, index.by_class.bounds
    if classes is not None:
        ordered, order = stable_sort(take(classes, index.by_score[1]))
        rows, bounds = (
            take(index.by_score[1], order),
            torch.searchsorted(ordered.long(), positions(len(bounds), rows)),
        )
    ranked = take(outcomes, rows)
    hits = nonzero_rows(ranked == TRUE_POSITIVE)
    running = torch.nn.functional.pad(ranked.clamp(max=1), (1, 0)).cumsum(0, dtype=torch.int32)
    segment = take(index.detection_class if classes is None else classes, take(rows, hits)).long()
    seen = take(running[1:], hits) - take(take(running, bounds), segment)
    ones = torch.ones_like(hits, dtype=torch.int16)
    ap = average_precision(
        CurvePoints(segment=segment, true_positive=ones, matched_in_range=ones, seen=seen),
        1,
        RecallCells(objects, index.plan.interpolation),
    )[0][0]
    return ap.masked_fill_((objects == 0) & (index.objects[0] > 0) & (take(running, bounds).diff() > 0), 0).nanmean()
