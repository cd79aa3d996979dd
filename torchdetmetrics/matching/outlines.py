"""What diagnostics keep of each row beside its outcome: its place in the input, and a box around its shape."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from ..geometry.base import Geometry
from ..geometry.units import is_relative_side
from ..ops.devices import upload
from ..ops.indexing import ranks_in_runs, take
from ..structures.box_formats import UPRIGHT_FORMATS, VOLUME_FORMAT, to_corners, to_xywh
from ..structures.instances import CANVAS_SIZE, MASK_BOX, MASK_SIZE, Batch, Instances
from .matches import Matches

_PLACE = "place in the input"


def with_places(batch: Batch) -> Batch:
    """Number each image's rows as they were passed, so that the numbers follow them from here on."""

    def numbered(side: Instances) -> Instances:
        places = ranks_in_runs(side.image_of_rows(), upload(side.counts, side.device).long())
        return side.with_columns(**{_PLACE: places.int()})

    return replace(batch, preds=numbered(batch.preds), targets=numbered(batch.targets))


def with_outlines(matches: Matches, batch: Batch, geometry: Geometry) -> Matches:
    """Return the matches of a chunk with the places and outlines of its rows, and the frames that these lie in."""
    frame = batch.targets.image_column(MASK_SIZE) if geometry.shape_kind == "masks" else batch.targets.sizes()
    # Keypoints are in pixels, also beside relative boxes.
    if geometry.shape_kind not in ("masks", "keypoints") and any(map(is_relative_side, (batch.preds, batch.targets))):
        frame = frame.nan_to_num(1.0)
    elif geometry.shape_kind != "masks":
        frame = torch.where(frame.isnan(), batch.targets.image_column(CANVAS_SIZE), frame)
    detections, objects = (
        {"place": side.columns[_PLACE], "outline": _outlines(side, geometry, frame)}
        for side in (batch.preds, batch.targets)
    )
    return replace(
        matches,
        images=replace(matches.images, frame=frame),
        detections=replace(matches.detections, **detections),
        objects=replace(matches.objects, **objects),
    )


def _outlines(side: Instances, geometry: Geometry, frame: Tensor) -> Tensor:
    """Return float64 ``[N, 4]`` upright boxes, ``[N, 6]`` 3-D ones or ``[N, 8]`` corners. NaN is an unknown one."""
    columns, kind = side.columns, geometry.shape_kind
    width = 8 if kind == "rotated boxes" else 6 if geometry.box_formats == (VOLUME_FORMAT,) else 4
    unknown = torch.full((side.row_count, width), torch.nan, dtype=torch.float64, device=side.device)
    if not side.row_count or kind == "masks":
        return columns[MASK_BOX].double() if side.row_count and MASK_BOX in columns else unknown
    if kind in ("keypoints", "points") and (points := columns.get("keypoints", columns.get("points"))) is not None:
        points = points.double().view(len(points), -1, points.shape[-1])
        hidden = None
        if kind == "keypoints":  # Some models put the points that they cannot see at the origin.
            labeled = points.shape[2] == 3 and "scores" not in columns
            hidden = points[:, :, 2:] <= 0 if labeled else (points[:, :, :2] == 0).all(2, keepdim=True)
        return _around(points[:, :, :2], hidden)
    if side.box_format is None:
        return unknown
    if side.box_format == VOLUME_FORMAT:
        return columns["boxes"].double()
    if width == 4 and side.box_format in UPRIGHT_FORMATS:
        corners = columns["boxes"].double()
        if not side.box_format.endswith("xyxy"):
            boxes = to_xywh(corners, side.box_format)
            corners = torch.cat([boxes[:2], boxes[:2] + boxes[2:]]).T
        corners = corners.reshape(-1, 2, 2)
    else:
        corners = to_corners(columns["boxes"], side.box_format).permute(2, 1, 0)
    if is_relative_side(side):
        corners = corners * take(frame, side.image_of_rows()).flip(1).unsqueeze(1)
    return corners.flatten(1) if 2 * corners.shape[1] == width else _around(corners, None)


def _around(points: Tensor, hidden: Tensor | None) -> Tensor:
    """Return the ``[N, 4]`` boxes around ``points [N, P, 2]``, without those that are ``hidden [N, P, 1]``."""
    if hidden is None:
        return torch.cat([points.amin(1), points.amax(1)], 1)
    boxes = torch.cat(
        [points.masked_fill(hidden, torch.inf).amin(1), points.masked_fill(hidden, -torch.inf).amax(1)], 1
    )
    return boxes.masked_fill_(boxes.isinf(), torch.nan)
