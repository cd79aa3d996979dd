"""Checks the whole data set before numbers are given out. Every rank raises or warns alike."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from ..config.settings import Settings
from ..exceptions import warn
from ..geometry.units import UnitStats
from ..matching.matches import Matches
from ..ops.devices import no_grad_no_autocast
from ..ops.indexing import take
from ..statistics.match_index import MatchIndex
from .class_numbering import numbering_hint
from .misplaced_boxes import misplacement_hint
from .results import Results

_CAP_SHARE = 0.01  # Warn if more than this share of the objects is matched only beyond the cap.


def checked_results(merged: Sequence[Matches], settings: Settings, warn_of_caps: bool = True) -> list[Results]:
    """Return the results of each geometry's matches, unless the input cannot be what the options say."""
    units = [matches.findings.units for matches in merged]
    _check_units(next((each for each in units if each.objects), units[0]), settings.plans[0].assumes_pixels)
    with no_grad_no_autocast(inference=True):
        results = [Results(matches, settings, plan_index) for plan_index, matches in enumerate(merged)]
        cap_warnings = (_cap_warning(each.index) for each in results if warn_of_caps)
        bad_boxes = _broken_warning(merged) or next(filter(None, map(misplacement_hint, merged, settings.plans)), None)
        messages = [*map(_angle_warning, units), bad_boxes, _rounding_warning(merged[0])]
        messages += [numbering_hint(merged[0]), next(filter(None, cap_warnings), None)]
        for message in filter(None, messages):
            warn(message)
    return results


def _check_units(units: UnitStats, assumes_pixels: bool) -> None:
    """Raise or warn if predictions and targets seem to be in other units than their formats say."""
    half = units.detections / 2
    if units.pixel_detections_stated_relative > half:
        raise ValueError(
            "box_format says that predictions are relative (0..1), but most are plainly in pixels. "
            "Pass a box_format without 'rel_', and the targets' format as target_box_format."
        )
    if units.objects_look_relative and units.pixel_detections_beside_unit_objects > half:
        raise ValueError(
            "Every target box lies in 0..1, but the predictions are in pixels, so nothing could match. If the "
            "targets are relative, pass a 'rel_' target_box_format such as 'rel_cxcywh', and give each target "
            "its 'image_size'."
        )
    if units.objects_look_relative and not assumes_pixels:
        warn(
            "Every target box lies in 0..1 although the format says pixels, so the size metrics are NaN. "
            "If the boxes are relative, pass a 'rel_' box_format such as 'rel_xyxy'."
        )
    elif units.chunks_of_large_objects and units.detections and not units.chunks_of_pixel_detections:
        warn(
            "Every predicted box lies in about 0..1 while the targets are in pixels. The model may have collapsed; "
            "if it predicts relative coordinates, pass a 'rel_' box_format and give each target its 'image_size'."
        )


def _angle_warning(units: UnitStats) -> str | None:
    for side, option, angles, count in (
        ("preds", "box_format", units.detection_angles, units.detections),
        ("targets", "target_box_format", units.object_angles, units.objects),
    ):
        if angles.degrees_like_radians and not angles.degrees_beyond_a_turn:
            return (
                f"The format of the {side} says degrees, but no angle is beyond 6.29, so they look like radians. "
                f"For clockwise radians, as in Ultralytics and mmrotate, pass {option}='cxcywha'."
            )
        if angles.radians_beyond_a_turn > count / 2:
            return (
                f"The format of the {side} says radians, but most angles are beyond 6.29, so they look like degrees. "
                f"For counter-clockwise degrees, as in torchvision, pass {option}='cxcywhr'."
            )
    return None


def _broken_warning(merged: Sequence[Matches]) -> str | None:
    broken = max(int(matches.images.broken.sum()) if matches.findings.may_have_broken else 0 for matches in merged)
    if not broken:
        return None
    return (
        f"{broken} of {len(merged[0].detections)} predictions are broken (NaN, infinite, or of negative size) "
        "and count as false positives. If the model has not diverged, check box_format."
    )


def _rounding_warning(matches: Matches) -> str | None:
    if not matches.findings.rounded_targets:
        return None
    return (
        "The targets' coordinates went through float16 or bfloat16, which has already rounded them. Lightning and "
        "Fabric cast the whole batch under a '-true' precision and under DeepSpeed, and FSDP casts a step's "
        "arguments. Keep the targets in NumPy arrays, or let DetectionMetricsCallback take them from the batch "
        "unchanged: it recovers the originals."
    )


def _cap_warning(index: MatchIndex) -> str | None:
    """Return what to tell a user whose ``max_detections`` holds AP down."""
    plan, matches = index.plan, index.matches
    if not matches.findings.may_exceed_cap:
        return None
    beyond = ~plan.caps.within(take(matches.detections.caps_exceeded, index.matched_rows))
    true_positive = plan.lanes.is_set(matches.matched_lanes.true_positive, plan.threshold_index(None))
    lost, objects = torch.stack([(beyond & true_positive).sum(), index.objects[0].sum()]).tolist()
    if lost <= _CAP_SHARE * objects:
        return None
    if plan.caps.per == "data set":
        return None  # Such a cap is the protocol's very point, and says nothing about dense scenes.
    scope = "of a class in an image" if plan.caps.per == "class" else "in an image"
    return (
        f"{lost} of {objects} objects were found only by detections beyond the best {plan.caps.limits[-1]} {scope}, "
        "which AP and AR leave out, as the protocol says. If your scenes are this dense, raise max_detections."
    )
