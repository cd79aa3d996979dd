"""Matches one image for a drawing, and gives each of its shapes a role."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..analysis.checks import checked_results
from ..analysis.match_tables import diagnose
from ..config.settings import Settings
from ..inputs.mask_sizes import with_mask_sizes
from ..inputs.parse import read_side
from ..masks.export import dense_masks
from ..ops.devices import CPU, no_grad_no_autocast
from ..state.accumulator import Accumulator
from ..structures.box_formats import FORMATS, is_relative, to_corners
from ..structures.instances import Batch, Instances, OneImage

_DETECTION_ROLES, _OBJECT_ROLES = ("ignored", "false alarm", "hit"), ("ignored", "miss", "object")  # by outcome


@dataclass(frozen=True, eq=False, kw_only=True)
class DrawnShapes:
    """N detections or objects, in the pixels of the image. A geometry has some of corners, points and masks."""

    roles: list[str]  # "hit", "false alarm" or "ignored"; "object" (a matched one), "miss" or "ignored"
    names: list[str]
    scores: list[str]  # empty for objects
    extents: np.ndarray  # [N, 2, 2] the lowest and the highest x and y
    corners: np.ndarray | None  # [N, 4, 2]
    points: np.ndarray | None  # [N, P, 2], NaN where unlabeled
    masks: np.ndarray | None  # [N, height, width] bool, at their own resolution


def matched_shapes(
    pred: Any, target: Any, size: tuple[int, ...], score: Any, settings: Settings
) -> tuple[DrawnShapes, DrawnShapes]:
    """Return the detections that reach ``score``, and the objects, of an image of ``size`` (height, width)."""
    with no_grad_no_autocast():
        preds, targets = (
            read_side(name, side if isinstance(side, (Instances, OneImage)) else [side], settings.input_spec).to(CPU)
            for name, side in (("preds", pred), ("targets", target))
        )
        if targets.image_sizes is None:
            targets = replace(targets, image_sizes=torch.tensor([size]))
        if settings.input_spec.masks:
            batch = with_mask_sizes(Batch(preds=preds, targets=targets))
            preds, targets = batch.preds, batch.targets
        accumulator = Accumulator(settings)
        accumulator.add(preds, targets)
        results = checked_results(accumulator.matches(), settings)[0]
        index = results.index
        if isinstance(score, Mapping):  # most classes do not occur in one image
            score = {key: value for key, value in score.items() if key in (*index.class_ids, *index.class_keys)}
        diagnosis = diagnose(results, "A drawing", score)
        detections, objects = diagnosis.detections, diagnosis.objects
        roles = (
            np.array(_DETECTION_ROLES)[detections.outcome[detections.kept]],
            np.array(_OBJECT_ROLES)[objects.outcome],
        )
        rows = torch.from_numpy(detections.place[detections.kept]), torch.from_numpy(objects.place)
        return (
            _shapes(preds, rows[0], roles[0].tolist(), size, settings),
            _shapes(targets, rows[1], roles[1].tolist(), size, settings),
        )


def _shapes(
    side: Instances, rows: torch.Tensor, roles: list[str], size: tuple[int, ...], settings: Settings
) -> DrawnShapes:
    """Return these rows of one side in the pixels of the image."""
    columns, frame = {key: column[rows] for key, column in side.columns.items()}, np.array(size[::-1])
    geometry = settings.plans[0].geometry
    corners = points = masks = None
    outline = np.zeros((0, 1, 2))
    if not len(rows):
        pass
    elif geometry.shape_kind == "masks":
        masks = (
            dense_masks((side.masks or [])[0], getattr(geometry, "threshold", settings.mask_threshold))
            .cpu()[rows]
            .numpy()
        )
        outline = np.stack([_span(masks.any(1)), _span(masks.any(2))], 2) * frame
    elif (given := columns.get("keypoints", columns.get("points"))) is not None:
        outline = points = given.double().view(len(rows), -1, given.shape[-1])[:, :, :2].numpy().copy()
        if "scores" not in columns and given.shape[2:] == (3,):
            points[given[:, :, 2] <= 0] = np.nan
    elif side.box_format in FORMATS:
        corners = to_corners(columns["boxes"], side.box_format).permute(2, 1, 0).numpy()
        outline = corners = corners * (frame if is_relative(side.box_format) else 1)
    else:
        raise ValueError(f"Expected boxes, masks, keypoints or points to draw, found iou_type {geometry.name!r}.")
    extents = np.stack([np.fmin.reduce(outline, 1), np.fmax.reduce(outline, 1)], 1)
    names = [
        "" if settings.class_agnostic else settings.names.get(class_id, str(class_id))
        for class_id in columns["labels"].long().tolist()
    ]
    scores = [f"{score:.2f}" for score in columns["scores"].tolist()] if "scores" in columns else [""] * len(rows)
    return DrawnShapes(
        roles=roles, names=names, scores=scores, extents=extents, corners=corners, points=points, masks=masks
    )


def _span(flags: Any) -> np.ndarray:
    """Return ``[N, 2]`` where the set ``flags [N, length]`` begin and end, in 0..1, or NaN if none is set."""
    ends = np.stack([flags.argmax(1), flags.shape[1] - flags[:, ::-1].argmax(1)], 1) / flags.shape[1]
    return np.where(flags.any(1, keepdims=True), ends, np.nan)
