"""Brings relative and pixel coordinates into one frame, and notices when a format cannot be what it claims.

The evidence is a set of counts, which add up over batches and ranks; the verdict comes once, on the total.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

import torch
from torch import Tensor

from ..exceptions import BadRow, warn
from ..ops.indexing import nonzero_rows
from ..structures.box_formats import is_relative, width_of
from ..structures.instances import Batch, Instances
from .base import raise_for_bad_targets
from .candidates import Pairing

_UNIT = 1 + 1e-6  # targets up to this look relative
OVERSHOOT = 2.0  # so do predictions, which models do not clip, up to this
_TURN = 2 * math.pi + 1e-3
_SLIGHT = 0.2  # Smaller angles are about 0 in either unit.


@dataclass(frozen=True)
class Frame:
    relative: bool  # some side came in a relative format
    evidence: Counter[str]


def _relative(side: Instances) -> bool:
    return bool(side.row_count) and side.box_format is not None and is_relative(side.box_format)


def into_pixels(
    batch: Batch, pairing: Pairing, found: Tensor, objects: Tensor, peaks: tuple[float, float], broken: int
) -> Frame:
    """Scale relative coordinates in place, in the images whose size is known.

    ``found`` and ``truth`` are ``[2, C, N]`` views, x before y, and ``peaks`` their largest values. The ``broken``
    predictions, which have been zeroed, are no evidence.
    """
    preds, targets = batch.preds, batch.targets
    found_relative, objects_relative = _relative(preds), _relative(targets)
    large_preds, large_targets = peaks[0] > OVERSHOOT, peaks[1] > _UNIT
    evidence = Counter({"preds": preds.row_count - broken, "targets": targets.row_count})
    if objects_relative and peaks[1] > OVERSHOOT:
        raise_for_bad_targets(
            (objects > OVERSHOOT).flatten(0, 1).any(0),
            targets,
            "boxes",
            f"relative coordinates in 0..1 ({targets.box_format})",
            "If they are pixels, pass a target_box_format without 'rel_'.",
        )
    if large_preds and (found_relative or not (large_targets or objects_relative)):
        in_pixels = int((found > OVERSHOOT).flatten(0, 1).any(0).sum())
        evidence["relative preds in pixels" if found_relative else "preds in pixels"] = in_pixels
    evidence["pixel targets"] = int(large_targets or objects_relative)
    evidence["pixel preds"] = int(large_preds or found_relative)
    evidence["large targets"] = int(peaks[1] > OVERSHOOT or objects_relative)
    if not found_relative and not objects_relative:
        return Frame(False, evidence)

    sizes = targets.sizes().flip(1).T  # [2, images] width and height
    known = sizes.isfinite().all(0)
    for coordinates, image, relative, side, other in (
        (found, pairing.detection_image, found_relative, "preds", targets),
        (objects, pairing.object_image, objects_relative, "targets", preds),
    ):
        if not relative:
            continue
        scale = sizes.index_select(1, image)
        if len(bad := nonzero_rows((scale <= 0).any(0))):
            raise BadRow(side, int(bad[0]), "image_size", "expected a positive height and width, found 0 or less.")
        if len(unsized := nonzero_rows(~known.index_select(0, image))):
            if other.box_format is not None and other.row_count and not is_relative(other.box_format):
                raise BadRow(
                    side,
                    int(unsized[0]),
                    "boxes",
                    "they are relative and the other side is in pixels, which needs the image's size; found none. "
                    "Add 'image_size': (height, width) to each target.",
                )
            evidence["unsized"] += 1
        coordinates.mul_(torch.where(known.index_select(0, image), scale, 1.0).unsqueeze(1))
    return Frame(True, evidence)


def _looks_relative(evidence: Counter[str]) -> bool:
    return bool(evidence["targets"]) and not evidence["pixel targets"]


def has_pixel_sizes(evidence: Counter[str]) -> bool:
    """Whether areas are in pixels, so that area ranges mean something."""
    return not evidence["unsized"] and not _looks_relative(evidence)


def taken_as_pixels(evidence: Counter[str]) -> Counter[str]:
    """The evidence with boxes in 0..1 on both sides counting as tiny pixel boxes, which they are to pycocotools."""
    return evidence if evidence["preds in pixels"] > evidence["preds"] / 2 else evidence + Counter({"pixel targets": 1})


def check_units(evidence: Counter[str]) -> None:
    """Raise or warn if predictions and targets seem to be in other units than their formats say."""
    most = evidence["preds"] / 2
    if evidence["relative preds in pixels"] > most:
        raise ValueError(
            "box_format says that predictions are relative (0..1), but most are plainly in pixels. "
            "Pass a box_format without 'rel_', and the targets' format as target_box_format."
        )
    if _looks_relative(evidence):
        if evidence["preds in pixels"] > most:
            raise ValueError(
                "Every target box lies in 0..1, but the predictions are in pixels, so nothing could match. If the "
                "targets are relative, pass a 'rel_' target_box_format such as 'rel_cxcywh', and give each target "
                "its 'image_size'."
            )
        warn(
            "Every target box lies in 0..1 although the format says pixels, so the size metrics are NaN. "
            "If the boxes are relative, pass a 'rel_' box_format such as 'rel_xyxy'."
        )
    elif evidence["large targets"] and evidence["preds"] and not evidence["pixel preds"]:
        warn(
            "Every predicted box lies in about 0..1 while the targets are in pixels. The model may have collapsed; "
            "if it predicts relative coordinates, pass a 'rel_' box_format and give each target its 'image_size'."
        )


def angle_evidence(batch: Batch) -> Counter[str]:
    """Count each side's angles that can only be degrees, and those that look like radians."""
    counts = {}
    for name, side in (("preds", batch.preds), ("targets", batch.targets)):
        if side.row_count and side.box_format is not None and width_of(side.box_format) == 5:
            angles, unit = (
                side.columns["boxes"][:, 4].double().abs(),
                "radians" if side.box_format == "cxcywha" else "degrees",
            )
            large = (angles > _TURN) & angles.isfinite()
            counts[f"{name} {unit} beyond a turn"] = large.sum()
            counts[f"{name} {unit} within a turn"] = (
                (angles > _SLIGHT) & (angles <= _TURN) & (angles.frac() != 0)
            ).sum()
    return Counter(dict(zip(counts, torch.stack(list(counts.values())).tolist())) if counts else {})


def warn_if_angle_units_differ(evidence: Counter[str]) -> None:
    """Warn if the angles of one side seem to be in the other unit than their format says."""
    for side, option in (("preds", "box_format"), ("targets", "target_box_format")):
        if evidence[f"{side} degrees within a turn"] and not evidence[f"{side} degrees beyond a turn"]:
            warn(
                f"The format of the {side} says degrees, but no angle is beyond 6.29, so they look like radians. "
                f"For clockwise radians, as in Ultralytics and mmrotate, pass {option}='cxcywha'."
            )
            return
        if evidence[f"{side} radians beyond a turn"] > evidence[side] / 2:
            warn(
                f"The format of the {side} says radians, but most angles are beyond 6.29, so they look like degrees. "
                f"For counter-clockwise degrees, as in torchvision, pass {option}='cxcywhr'."
            )
            return
