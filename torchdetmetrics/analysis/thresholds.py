"""Chooses score thresholds.

Only the scores of true positives are candidates, since any other keeps more false positives for nothing.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..ops.arguments import as_number
from ..ops.devices import upload
from ..ops.indexing import descending_keys, nonzero_rows, positions, take
from ..statistics.counts import Counts
from ..statistics.match_index import FALSE_POSITIVE, TRUE_POSITIVE, MatchIndex


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidates:
    """Score thresholds, by curve and then descending, with the counts at each. None splits equal scores."""

    curve: Tensor  # the class index, or 0 if classes are pooled
    score: Tensor  # float64
    counts: Counts


def candidates(index: MatchIndex, threshold_index: int, per_class: bool, every_score: bool = False) -> Candidates:
    """Return one candidate per true positive, on one curve per class or on one for all classes.

    With ``every_score``, return one per distinct score of the detections that are not ignored.
    """
    scores = index.matches.detections.score
    if per_class:
        rows, bounds, objects = index.by_class.rows, index.by_class.bounds, index.objects[0]
        keys = take(descending_keys(scores), rows)
        changes = pad(keys[1:] != keys[:-1], (1, 1)).index_fill_(0, bounds.clamp(max=len(rows)), True)
        keys = changes[: len(rows)].cumsum(0, dtype=torch.int32)
    else:
        keys, rows = index.by_score
        bounds, objects = positions(2, rows) * len(rows), index.objects[0].sum(0, keepdim=True)
    # Places are in the order of the curves, in which keys ascend and are equal for a curve's equal scores.
    outcomes = take(index.outcomes(threshold_index), rows)
    tp_places = nonzero_rows(outcomes >> 1)  # Of the outcomes, only TRUE_POSITIVE has bit 1.
    fp_before = pad(outcomes & FALSE_POSITIVE, (1, 0)).cumsum(0, dtype=torch.int32)  # [D + 1]
    places = tp_places
    if every_score:
        places = nonzero_rows(outcomes)
        counted_keys = take(keys, places).long()
        places = take(places, nonzero_rows(counted_keys.diff(prepend=counted_keys[:1] ^ 1)))  # the first of each key
    # A threshold keeps all equal scores. Searching for the last is slow, so it is done only where there are any.
    ends, place_keys = places + 1, take(keys, places)
    tied = nonzero_rows(take(keys, ends.clamp(max=len(keys) - 1)) == place_keys)
    ends.index_copy_(0, tied, torch.searchsorted(keys, take(place_keys, tied), right=True))
    if every_score:
        true_positives = torch.searchsorted(tp_places, ends)
    else:
        true_positives = positions(len(places), places).add_(1)
        true_positives.index_copy_(0, tied, torch.searchsorted(tp_places, take(ends, tied)))
    false_positives, curve = take(fp_before, ends).long(), torch.zeros_like(places)
    if per_class:  # Take off what belongs to earlier classes.
        curve = take(index.detection_class, take(rows, places)).long()
        true_positives -= take(torch.searchsorted(tp_places, bounds), curve)
        false_positives -= take(take(fp_before, bounds), curve)
    counts = Counts(true_positives=true_positives, false_positives=false_positives, objects=take(objects, curve))
    return Candidates(curve=curve, score=take(scores, take(rows, places)).double(), counts=counts)


def best_f1_threshold(index: MatchIndex, threshold_index: int) -> float:
    """Return the highest score threshold with the best F1.

    Without a true positive it is the lowest score, so that all false positives show. To save host syncs in every
    ``compute()``, it tries all matched detections, whose number is known, and not only :func:`candidates`.
    """
    detections, matched = index.matches.detections, len(index.matches.matched_lanes)
    if matched:
        keys, rows = index.by_score
        outcomes = take(torch.add(index.outcomes(threshold_index), detections.matched, alpha=4), rows)
        places = nonzero_rows(outcomes >> 2, matched)
        # Of equal scores the last has the whole count, and the others a lower F1 at the same threshold.
        true_positives = (take(outcomes, places) == 4 + TRUE_POSITIVE).cumsum(0, dtype=torch.float64)
        last = torch.searchsorted(keys, take(keys, places), right=True).sub_(1)
        false_positives = take(outcomes.bitwise_and_(FALSE_POSITIVE).cumsum(0, dtype=torch.int32), last)
        half_f1, best = (true_positives / (true_positives + false_positives + index.objects[0].sum())).max(0, True)
        found, score = torch.cat([half_f1, take(detections.score, take(rows, take(places, best)))]).tolist()
        if found > 0:
            return score
    scores = detections.score.double().nan_to_num(neginf=math.inf, posinf=math.inf)
    return float(pad(scores, (0, 1), value=math.inf).min().nan_to_num(posinf=0.0))


@dataclass(frozen=True, kw_only=True)
class Goal:
    """The F-score that a score threshold should maximize, and the constraints that it must meet."""

    beta: float = 1.0
    min_recall: float | None = None
    min_precision: float | None = None
    max_false_positives_per_image: float | None = None

    def __post_init__(self) -> None:
        vars(self)["beta"] = as_number("beta", self.beta)
        if not 0 < self.beta < math.inf:
            raise ValueError(f"beta: expected a positive number, found {self.beta}. Above 1 favours recall.")
        for name, high in (("min_recall", 1), ("min_precision", 1), ("max_false_positives_per_image", math.inf)):
            if (value := getattr(self, name)) is not None:
                vars(self)[name] = as_number(name, value, 0, high)

    def constraints(self) -> dict[str, float]:
        """Return the limits that are set, by name."""
        return {name: value for name, value in vars(self).items() if name != "beta" and value is not None}


def best_thresholds(index: MatchIndex, threshold_index: int, goal: Goal, per_class: bool) -> Tensor:
    """Return the ``[K]`` score thresholds that serve the goal best, or one for all classes as a 0-d tensor.

    Where no true positive can be kept within a limit on false positives alone, the threshold is infinite and keeps
    nothing. A class without objects says nothing about its own threshold, and gets that of all classes together.

    Raises:
        ValueError: A minimum recall or precision cannot be reached. The message says what can.
    """
    if goal.beta == 1 and not goal.constraints() and not per_class:
        return upload(best_f1_threshold(index, threshold_index), index.device, np.float64)
    choices = candidates(index, threshold_index, per_class)
    counts, curves = choices.counts, index.class_count if per_class else 1
    # CUDA multiplies by the reciprocal of a Python number, which would lift 3 / 10 above a limit of 0.3.
    images = upload(max(len(index.matches.images), 1), index.device, np.float64)
    measures = {
        "min_recall": counts.recall,
        "min_precision": counts.precision,
        "max_false_positives_per_image": counts.false_positives / images,
    }
    met = {
        name: measures[name] >= limit if name.startswith("min") else measures[name] <= limit
        for name, limit in goal.constraints().items()
    }
    f_score = counts.f_beta(goal.beta)
    for flags in met.values():
        f_score.masked_fill_(~flags, -1)
    best_f_score = f_score.new_full((curves,), -1).scatter_reduce_(0, choices.curve, f_score, "amax")
    tied = (f_score >= take(best_f_score, choices.curve) * (1 - 1e-14)) & (f_score >= 0)
    chosen = best_f_score.new_full((curves,), -math.inf)
    chosen.scatter_reduce_(0, choices.curve, choices.score.masked_fill(~tied, -math.inf), "amax")
    if goal.min_recall or goal.min_precision:
        needed = index.objects[0] > 0 if per_class else torch.ones_like(best_f_score, dtype=torch.bool)
        if failing := nonzero_rows(needed & (best_f_score < 0)).tolist():
            raise ValueError(_unreachable_message(index, goal, failing, choices, measures, met, per_class))
    chosen.masked_fill_(best_f_score < 0, math.inf)
    if not per_class:
        return chosen.squeeze(0)
    without_objects = index.objects[0] == 0
    if not without_objects.any():
        return chosen
    try:
        pooled = best_thresholds(index, threshold_index, goal, per_class=False)
    except ValueError:  # Only single classes can meet the constraints.
        pooled = best_thresholds(index, threshold_index, Goal(beta=goal.beta), per_class=False)
    return torch.where(without_objects, pooled, chosen)


def _unreachable_message(
    index: MatchIndex,
    goal: Goal,
    failing: list[int],
    choices: Candidates,
    measures: dict[str, Tensor],
    met: dict[str, Tensor],
    per_class: bool,
) -> str:
    """Return what the ``failing`` curves can reach, given each constraint's ``measures`` and where it is ``met``."""
    lines = []
    for curve in failing[:5]:
        own, reachable = choices.curve == curve, []
        for name in met:
            others = [flags for other, flags in met.items() if other != name]
            rows = nonzero_rows(torch.stack([own, *others]).all(0))
            condition = " within the other limits" if others else ""
            if not len(rows):
                rows, condition = nonzero_rows(own), " on its own"
            if len(rows):
                values = take(measures[name], rows)
                best = int(values.argmax() if name.startswith("min") else values.argmin())
                score = float(choices.score[rows[best]])
                reachable.append(f"{name}{condition} can be {float(values[best]):.4g} (score {score:.4g})")
        subject = f"For {index.class_keys[curve]!r}, " if per_class else "At best, "
        lines.append(subject + ("; ".join(reachable) or "recall is 0, as no detection is a true positive") + ".")
    wanted = ", ".join(f"{name}={value:g}" for name, value in goal.constraints().items())
    if len(failing) > 5:
        lines.append(f"{len(failing) - 5} more classes fall short too; subset(classes=...) leaves them out.")
    return f"No score threshold gives {wanted}. {' '.join(lines)}"
