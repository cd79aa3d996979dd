"""Choosing a score threshold. Only the scores of hits are candidates: any other keeps more false alarms for nothing."""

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
from ..statistics.match_index import FALSE_POSITIVE, MatchIndex


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidates:
    """Thresholds by curve and then descending, each with what it keeps. A threshold never splits equal scores."""

    curve: Tensor  # the class, or 0 if classes are pooled
    score: Tensor  # float64
    counts: Counts


def candidates(index: MatchIndex, threshold_index: int, per_class: bool, every_score: bool = False) -> Candidates:
    """One for each hit; with ``every_score``, one for each distinct score that some hit or false alarm has."""
    scores = index.matches.detections.score
    if per_class:
        rows, bounds, objects = index.by_class.rows, index.by_class.bounds, index.objects[0]
        keys = take(descending_keys(scores), rows)
        changes = pad(keys[1:] != keys[:-1], (1, 1)).index_fill_(0, bounds.clamp(max=len(rows)), True)
        keys = changes[: len(rows)].cumsum(0, dtype=torch.int32)
    else:
        keys, rows = index.by_score
        bounds, objects = positions(2, rows) * len(rows), index.objects[0].sum(0, keepdim=True)
    outcomes = take(index.outcomes(threshold_index), rows)
    hits = nonzero_rows(outcomes >> 1)
    false = pad(outcomes & FALSE_POSITIVE, (1, 0)).cumsum(0, dtype=torch.int32)
    places = hits
    if every_score:
        places = nonzero_rows(outcomes)
        places = take(places, nonzero_rows(take(keys, places).long().diff(prepend=take(keys, places[:1]).long() ^ 1)))
    # A threshold keeps all equal scores. Searching for the last is slow, so it is done only where there are any.
    ends, own = places + 1, take(keys, places)
    tied = nonzero_rows(take(keys, ends.clamp(max=len(keys) - 1)) == own)
    ends.index_copy_(0, tied, torch.searchsorted(keys, take(own, tied), right=True))
    if every_score:
        found = torch.searchsorted(hits, ends)
    else:
        found = positions(len(hits), hits).add_(1).index_copy_(0, tied, torch.searchsorted(hits, take(ends, tied)))
    false_alarms, curve = take(false, ends).long(), torch.zeros_like(places)
    if per_class:
        curve = take(index.detection_class, take(rows, places)).long()
        found -= take(torch.searchsorted(hits, bounds), curve)
        false_alarms -= take(take(false, bounds), curve)
    counts = Counts(true_positives=found, false_positives=false_alarms, objects=take(objects, curve))
    return Candidates(curve=curve, score=take(scores, take(rows, places)).double(), counts=counts)


def best_f1_threshold(index: MatchIndex, threshold_index: int) -> Tensor:
    """The highest threshold with the best F1. If nothing is a hit, the lowest score, so that all false alarms show."""
    options = candidates(index, threshold_index, per_class=False)
    if len(options.score):
        return take(options.score, options.counts.f1.argmax(0, keepdim=True)).squeeze(0)
    scores = index.matches.detections.score.double().nan_to_num(neginf=math.inf, posinf=math.inf)
    return pad(scores, (0, 1), value=math.inf).min().nan_to_num(posinf=0.0)


@dataclass(frozen=True, kw_only=True)
class Goal:
    """What to maximise, and under which constraints."""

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
        return {name: value for name, value in vars(self).items() if name != "beta" and value is not None}


def best_thresholds(index: MatchIndex, threshold_index: int, goal: Goal, per_class: bool) -> Tensor:
    """``[K]`` thresholds, or one as a 0-d tensor. Raises ``ValueError`` with what is reachable if the goal is not.

    Where no hit can be kept within a limit on false alarms alone, the threshold is infinite: keep nothing. A class
    without objects says nothing about its own threshold, and gets that of all classes together.
    """
    if goal.beta == 1 and not goal.constraints() and not per_class:
        return best_f1_threshold(index, threshold_index)
    options = candidates(index, threshold_index, per_class)
    counts, curves = options.counts, index.class_count if per_class else 1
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
    merit = counts.f_beta(goal.beta)
    for flags in met.values():
        merit.masked_fill_(~flags, -1)
    top = merit.new_full((curves,), -1).scatter_reduce_(0, options.curve, merit, "amax")
    tied = (merit >= take(top, options.curve) * (1 - 1e-14)) & (merit >= 0)
    chosen = top.new_full((curves,), -math.inf)
    chosen.scatter_reduce_(0, options.curve, options.score.masked_fill(~tied, -math.inf), "amax")
    if goal.min_recall or goal.min_precision:
        needed = index.objects[0] > 0 if per_class else torch.ones_like(top, dtype=torch.bool)
        if failing := nonzero_rows(needed & (top < 0)).tolist():
            raise ValueError(_unreachable(index, goal, failing, options, measures, met, per_class))
    chosen.masked_fill_(top < 0, math.inf)
    if not per_class:
        return chosen.squeeze(0)
    absent = index.objects[0] == 0
    return torch.where(absent, _pooled_threshold(index, threshold_index, goal), chosen) if absent.any() else chosen


def _pooled_threshold(index: MatchIndex, threshold_index: int, goal: Goal) -> Tensor:
    """Return the threshold of all classes together, without the constraints if only single classes can meet them."""
    try:
        return best_thresholds(index, threshold_index, goal, per_class=False)
    except ValueError:
        return best_thresholds(index, threshold_index, Goal(beta=goal.beta), per_class=False)


def _unreachable(
    index: MatchIndex,
    goal: Goal,
    failing: list[int],
    options: Candidates,
    measures: dict[str, Tensor],
    met: dict[str, Tensor],
    per_class: bool,
) -> str:
    lines = []
    for curve in failing[:5]:
        own, reachable = options.curve == curve, []
        for name in met:
            others = [flags for other, flags in met.items() if other != name]
            rows, condition = (
                nonzero_rows(torch.stack([own, *others]).all(0)),
                " within the other limits" if others else "",
            )
            if not len(rows):
                rows, condition = nonzero_rows(own), " on its own"
            if len(rows):
                values = take(measures[name], rows)
                best = int(values.argmax() if name.startswith("min") else values.argmin())
                score = float(options.score[rows[best]])
                reachable.append(f"{name}{condition} can be {float(values[best]):.4g} (score {score:.4g})")
        subject = f"For {index.class_keys[curve]!r}, " if per_class else "At best, "
        lines.append(subject + ("; ".join(reachable) or "recall is 0, as no detection is a hit") + ".")
    wanted = ", ".join(f"{name}={value:g}" for name, value in goal.constraints().items())
    more = (
        f" {len(failing) - 5} more classes fall short too; subset(classes=...) leaves them out." if failing[5:] else ""
    )
    return f"No score threshold gives {wanted}. {' '.join(lines)}{more}"
