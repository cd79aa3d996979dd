"""Gives each shape of some matched images a role, and brings it into the pixels of its picture."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..analysis.match_tables import MatchedRows, diagnose
from ..analysis.results import Results, Score
from ..config.settings import Settings
from ..masks.export import unpacked_pixels
from ..ops.devices import CPU
from ..state.accumulator import Accumulator
from ..structures.box_formats import FORMATS, VOLUME_FORMAT
from ..structures.instances import Batch, Instances

_DETECTION_ROLES, _OBJECT_ROLES = (
    ("ignored", "false positive", "true positive"),
    ("ignored", "missed object", "found object"),
)  # by outcome


@dataclass(frozen=True, eq=False, kw_only=True)
class DrawnShapes:
    """N detections or objects, in the pixels of the picture. A geometry has one of corners, points and masks.

    They are the rows that the metric counts, so a protocol may have clipped them or repeated them under other classes.
    """

    roles: list[str]  # as the legend names them
    names: list[str]
    scores: list[str]  # empty for objects
    extents: np.ndarray  # [N, 2, 2] the lowest and the highest x and y
    corners: np.ndarray | None  # [N, 4, 2]
    points: np.ndarray | None  # [N, P, 2], NaN where unlabeled
    masks: np.ndarray | None  # [N, height, width] bool, at their own resolution


def drawing_settings(settings: Settings) -> Settings:
    """Return settings that match the first geometry as these do, and keep its shapes."""
    geometry = settings.plans[0].geometry
    if geometry.box_formats == (VOLUME_FORMAT,):
        raise ValueError(
            f"A drawing is flat, but iou_type {geometry.name!r} has 3-D boxes. Pass one slice and the boxes that cross "
            "it to draw_matches(), with iou_type='bbox'."
        )
    own_threshold = getattr(geometry, "threshold", None) if geometry.shape_kind == "masks" else None
    return replace(
        settings,
        iou_type=geometry,
        iou_thresholds=None if geometry.own_thresholds() else settings.iou_thresholds,
        mask_threshold=settings.mask_threshold if own_threshold is None else own_threshold,
        diagnostics=True,
        dataset_size=None,
        max_kept_mask_bytes=sys.maxsize,
    )


def kept_image(preds: Instances, targets: Instances, size: Sequence[int], settings: Settings) -> Batch:
    """Return a copy of one image's sides on the host, with packed masks. ``size`` stands in for an unknown one."""
    if targets.sizes().isnan().any():
        targets = replace(targets, image_sizes=torch.tensor([size]))
    batch = Accumulator(settings).read(preds, replace(targets, image_ids=None))[0].to(CPU)
    for side in (batch.preds, batch.targets):
        drawable = side.masks or side.box_format in FORMATS or side.columns.keys() & {"keypoints", "points"}
        if side.row_count and not drawable:
            name = settings.plans[0].geometry.name
            raise ValueError(f"Expected flat boxes, masks, keypoints or points to draw, found iou_type {name!r}.")
    return batch


def matched_shapes(
    results: Results, batches: Sequence[Batch], sizes: Sequence[Sequence[int]], score: Score
) -> list[tuple[DrawnShapes, DrawnShapes]]:
    """Return each image's detections that reach ``score``, and its objects, on a picture of its height and width.

    Args:
        results: Those of the ``batches``, each of which is from :func:`kept_image`.
    """
    index = results.index
    if isinstance(score, Mapping):  # most classes do not occur in a few images
        score = {key: value for key, value in score.items() if key in (*index.class_ids, *index.class_keys)}
    diagnosis = diagnose(results, "A drawing", score)
    scales = (np.array(sizes) / diagnosis.frames)[:, ::-1]
    return [
        (
            _shapes(results, diagnosis.detections, image, batch.preds, scale, diagnosis.scores),
            _shapes(results, diagnosis.objects, image, batch.targets, scale, None),
        )
        for image, (batch, scale) in enumerate(zip(batches, scales))
    ]


def _shapes(
    results: Results, matched: MatchedRows, image: int, side: Instances, scale: np.ndarray, scores: np.ndarray | None
) -> DrawnShapes:
    """Return one side of one image. Only objects have no ``scores``."""
    rows = np.flatnonzero(matched.kept & (matched.image == image))
    places, kind = matched.place[rows], results.plan.geometry.shape_kind
    given = side.columns.get("keypoints", side.columns.get("points")) if kind in ("keypoints", "points") else None
    corners = points = masks = None
    if not len(rows):
        pass
    elif side.masks:
        masks = unpacked_pixels(side.masks[0])[places]
    elif given is not None:
        values = given.double().view(len(given), -1, given.shape[-1]).numpy()[places]
        points = values[:, :, :2] * scale
        if scores is None and given.shape[2:] == (3,):
            points[values[:, :, 2] <= 0] = np.nan
    else:
        outline = matched.outline[rows]
        corners = (outline[:, [0, 1, 2, 1, 2, 3, 0, 3]] if outline.shape[1] == 4 else outline).reshape(-1, 4, 2) * scale
    keys, agnostic = results.index.class_keys, results.settings.class_agnostic
    return DrawnShapes(
        roles=np.array(_OBJECT_ROLES if scores is None else _DETECTION_ROLES)[matched.outcome[rows]].tolist(),
        names=["" if agnostic else str(keys[each]) for each in matched.class_index[rows]],
        scores=[""] * len(rows) if scores is None else [f"{score:.2f}" for score in scores[rows]],
        extents=matched.box[rows].reshape(-1, 2, 2) * scale,
        corners=corners,
        points=points,
        masks=masks,
    )
