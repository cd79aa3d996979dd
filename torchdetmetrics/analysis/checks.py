"""A last look at the whole data set before numbers are given out. Every rank raises or warns alike."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from ..config.settings import Settings
from ..evaluation.evaluation import Evaluation
from ..exceptions import warn
from ..geometry.units import check_units, warn_if_angle_units_differ
from ..matching.matches import Matches
from ..ops.devices import no_grad_no_autocast
from ..ops.indexing import take
from ..statistics.match_index import MatchIndex
from .class_numbering import numbering_hint

_CAP_SHARE = 0.01  # of the objects: finding more than this beyond the cap deserves a warning


def checked_results(merged: Sequence[Matches], settings: Settings, mind_caps: bool = True) -> list[Evaluation]:
    """The evaluation of each geometry's matches."""
    check_units(next((matches.evidence for matches in merged if matches.evidence["targets"]), merged[0].evidence))
    for matches in merged:
        warn_if_angle_units_differ(matches.evidence)
    with no_grad_no_autocast(inference=True):
        evaluations = [Evaluation(matches, settings, position) for position, matches in enumerate(merged)]
        broken = max(int(matches.images.broken.sum()) if matches.evidence["broken"] else 0 for matches in merged)
        if broken:
            warn(
                f"{broken} of {len(merged[0].detections)} predictions are broken (NaN, infinite, or of negative size) "
                "and count as false positives. If the model has not diverged, check box_format."
            )
        if merged[0].evidence["rounded targets"]:
            warn(
                "The targets' coordinates arrived as float16 or bfloat16, which has already rounded them. Lightning "
                "and Fabric cast the whole batch under a '-true' precision and under DeepSpeed, and FSDP casts a "
                "step's arguments. Keep the targets in NumPy arrays, or let DetectionMetricsCallback take them from "
                "the batch unchanged: it recovers the originals."
            )
        if message := numbering_hint(merged[0]):
            warn(message)
        if mind_caps and (message := next(filter(None, (_capped(each.index) for each in evaluations)), None)):
            warn(message)
    return evaluations


def _capped(index: MatchIndex) -> str | None:
    """What to tell a user whose ``max_detections`` holds AP down."""
    plan, matches = index.plan, index.matches
    if not matches.evidence["beyond cap"]:
        return None
    beyond = take(matches.detections.caps_exceeded, index.matched_rows) == len(plan.caps)
    hits = plan.lanes.is_set(matches.matched_lanes.true_positive, plan.threshold_index(None))
    lost, objects = torch.stack([(beyond & hits).sum(), index.objects[0].sum()]).tolist()
    if lost <= _CAP_SHARE * objects:
        return None
    scope = "of a class in an image" if plan.protocol.cap_per == "class" else "in an image"
    return (
        f"{lost} of {objects} objects were found only by detections beyond the best {plan.caps[-1]} {scope}, which AP "
        "and AR leave out, as the protocol says. If your scenes are this dense, raise max_detections."
    )
