"""TIDE's six kinds of error (Bolya et al., ECCV 2020), and the AP that fixing each kind alone would gain."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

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
_CLASS, _LOCALIZATION, _BOTH, _DUPLICATE, _BACKGROUND, NO_ERROR = range(6)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Errors(ShownAsTable):
    """The ``counts`` and ``ap_lost`` of each kind of error, and the ``ap`` with all of them, at one threshold."""

    counts: dict[str, int]
    ap_lost: dict[str, float]
    ap: float
    iou_threshold: float

    def table(self) -> Table:
        """Return one row per kind of error."""
        columns: dict[str, list] = {
            "error": list(KINDS),
            "count": list(self.counts.values()),
            "AP lost": list(self.ap_lost.values()),
            "meaning": list(KINDS.values()),
        }
        return Table(columns, f"Errors at threshold {self.iou_threshold:g}, where AP is {self.ap:.3f}")


class Verdicts(NamedTuple):
    """The outcome of each detection and object among some kept detections, and the kind of each error."""

    outcomes: Tensor  # [D] IGNORED unless kept
    missed: Tensor  # [G] bool
    kinds: Tensor  # [D] a place in KINDS for a false positive, and else NO_ERROR
    causes: Edges  # for each false positive that is not on the background, the object that explains its kind
    fixes: Edges  # for each missed object that has one, the best detection that a better class or box would make match


def verdicts(index: MatchIndex, threshold_index: int, kept: Tensor) -> Verdicts:
    """Return the verdicts if only the ``kept [D]`` detections count. The plan must keep the near edges."""
    outcomes, missed = index.outcomes(threshold_index) * kept, missed_objects(index, threshold_index, kept)
    edges = replace(index.near_edges("The kind of an error"), matched_in=None)
    counted = index.counted[:, 0].bool()
    edges = edges.where(take(outcomes == FALSE_POSITIVE, edges.detection) & take(counted, edges.object))
    kinds, causes = _classify(index, edges, threshold_index, outcomes)
    near = causes.where((take(kinds, causes.detection) <= _LOCALIZATION) & take(missed, causes.object))
    first = torch.full_like(index.object_class, len(kinds)).scatter_reduce_(0, near.object, near.detection, "amin")
    return Verdicts(outcomes, missed, kinds, causes, near.where(take(first, near.object) == near.detection))


def errors(index: MatchIndex, iou: float | None = None) -> Errors:
    """Return the errors at one threshold, over all scores."""
    threshold_index = index.plan.threshold_index(iou)
    index.near_edges("The error breakdown")
    outcomes, missed, kinds, _, fixing = verdicts(index, threshold_index, index.within_cap())
    fixable, fixes = fixing.object, fixing.detection
    missed.index_fill_(0, fixable, False)

    classes, objects = index.detection_class, index.objects[0]
    ap = _mean_ap(index, outcomes, None, objects)
    fixed_aps = []
    for kind in range(NO_ERROR):
        of_kind = nonzero_rows(take(kinds, fixes) == kind)
        rows = take(fixes, of_kind)
        fixed = outcomes.masked_fill(kinds == kind, IGNORED).index_fill_(0, rows, TRUE_POSITIVE)
        true_class = take(index.object_class, take(fixable, of_kind)).to(classes.dtype)
        fixed_classes = classes.index_copy(0, rows, true_class) if kind == _CLASS else None
        fixed_aps.append(_mean_ap(index, fixed, fixed_classes, objects))
    fixed_aps.append(_mean_ap(index, outcomes, None, objects - tally(index.object_class, index.class_count, missed)))
    counts = [*torch.bincount(kinds, minlength=len(KINDS))[:NO_ERROR].tolist(), int(missed.sum())]
    lost = (torch.stack(fixed_aps) - ap).clamp_(min=0).tolist()
    return Errors(
        counts=dict(zip(KINDS, counts)),
        ap_lost=dict(zip(KINDS, lost)),
        ap=float(ap),
        iou_threshold=index.plan.thresholds[threshold_index],
    )


def _classify(index: MatchIndex, edges: Edges, threshold_index: int, outcomes: Tensor) -> tuple[Tensor, Edges]:
    """Return each detection's ``[D]`` kind of error, and the edge that explains it, if one does."""
    min_similarity = float(index.plan.lanes.min_similarities[threshold_index])
    same = take(index.detection_class, edges.detection) == take(index.object_class, edges.object)
    # A detection's first edge is the one that it prefers.
    same_class, other_class = (each.select(run_heads(each.detection)) for each in map(edges.where, (same, ~same)))
    misplaced = same_class.where(same_class.similarity <= min_similarity)
    confused = other_class.where(other_class.similarity >= min_similarity)

    kinds = torch.full_like(outcomes, NO_ERROR).masked_fill_(outcomes == FALSE_POSITIVE, _BACKGROUND)
    # Apply TIDE's tests from the last to the first, so that an earlier one overrides a later one.
    touching = nonzero_rows(other_class.similarity > index.plan.measurement.min_similarity)
    kinds.index_fill_(0, take(other_class.detection, touching), _BOTH)
    kinds.index_fill_(0, same_class.detection, _DUPLICATE)
    kinds.index_fill_(0, confused.detection, _CLASS)
    kinds.index_fill_(0, misplaced.detection, _LOCALIZATION)
    of_same, of_other = take(kinds, same_class.detection), take(kinds, other_class.detection)
    causes = same_class.where((of_same == _LOCALIZATION) | (of_same == _DUPLICATE))
    return kinds, Edges.concat([causes, other_class.where((of_other == _CLASS) | (of_other == _BOTH))])


def _mean_ap(index: MatchIndex, outcomes: Tensor, classes: Tensor | None, objects: Tensor) -> Tensor:
    """Return the mAP with these outcomes, and with these classes if they differ from the predicted ones.

    As in TIDE, a class that loses all its objects to a fix stays in the mean, with 0, if it has detections.
    """
    if not index.class_count:
        return objects.double().mean()
    rows, bounds = index.by_class.rows, index.by_class.bounds
    if classes is not None:
        ordered, order = stable_sort(take(classes, index.by_score[1]))
        rows = take(index.by_score[1], order)
        bounds = torch.searchsorted(ordered.long(), positions(len(bounds), rows))
    ranked = take(outcomes, rows)
    tp_places = nonzero_rows(ranked == TRUE_POSITIVE)
    running = torch.nn.functional.pad(ranked.clamp(max=1), (1, 0)).cumsum(0, dtype=torch.int32)  # those not ignored
    segment = take(index.detection_class if classes is None else classes, take(rows, tp_places)).long()
    so_far = take(running[1:], tp_places) - take(take(running, bounds), segment)
    ones = torch.ones_like(tp_places, dtype=torch.int16)
    points = CurvePoints(segment=segment, true_positive=ones, matched_in_range=ones, in_range_so_far=so_far)
    ap = average_precision(points, 1, RecallCells(objects, index.plan.interpolation))[0][0]
    return ap.masked_fill_((objects == 0) & (index.objects[0] > 0) & (take(running, bounds).diff() > 0), 0).nanmean()
