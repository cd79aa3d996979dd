"""Convert the box formats to the two layouts that the geometries work on: xywh columns and corners."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

_UPRIGHT = ("xyxy", "xywh", "cxcywh")
UPRIGHT_FORMATS = (*_UPRIGHT, *(f"rel_{name}" for name in _UPRIGHT))
ROTATED_FORMATS = ("xywhr", "cxcywhr", "cxcywha", "xyxyxyxy", "rel_xyxyxyxy")
FORMATS = UPRIGHT_FORMATS + ROTATED_FORMATS
VOLUME_FORMAT = "xyzxyz"  # the only one of 3-D boxes
ALL_FORMATS = (*FORMATS, VOLUME_FORMAT)


def own_format(boxes: Any) -> str | None:
    """Return the format that a ``tv_tensors.BoundingBoxes`` brings, and ``None`` for any other boxes."""
    return boxes.format.name.lower() if hasattr(boxes, "canvas_size") else None


def is_relative(box_format: str) -> bool:
    """Return whether a format's coordinates are fractions of the image's size."""
    return box_format.startswith("rel_")


def width_of(box_format: str) -> int:
    """Return how many numbers a box of this format has."""
    if box_format in ROTATED_FORMATS:
        return 8 if box_format.endswith("xyxyxyxy") else 5
    return 6 if box_format == VOLUME_FORMAT else 4


def columns_of(rows: Tensor) -> Tensor:
    """Return ``rows [N, C]`` as a new float64 ``[C, N]``, so that arithmetic runs on contiguous columns."""
    return rows.new_empty(rows.shape[::-1], dtype=torch.float64).copy_(rows.T)


def to_xywh(boxes: Tensor, box_format: str) -> Tensor:
    """Return upright ``boxes [N, 4]`` as float64 ``[4, N]`` left, top, width and height, as pycocotools has them."""
    columns = columns_of(boxes)
    if box_format.endswith("xyxy"):
        columns[2:].sub_(columns[:2])
    elif box_format.endswith("cxcywh"):
        columns[:2].sub_(columns[2:], alpha=0.5)
    return columns


def to_corners(boxes: Tensor, box_format: str) -> Tensor:
    """Return boxes of any format as float64 ``[2, 4, N]``: x and y of the four corners, in order around the box."""
    if width_of(box_format) == 8:
        return columns_of(boxes).view(4, 2, len(boxes)).transpose(0, 1).contiguous()
    if box_format in UPRIGHT_FORMATS:
        x, y, width, height = to_xywh(boxes, box_format)
        angle = torch.zeros_like(x)
    else:
        x, y, width, height, angle = columns_of(boxes)
    angle = -angle if box_format == "cxcywha" else angle.deg2rad()  # Ultralytics' radians turn clockwise.
    cos, sin = angle.cos(), angle.sin()
    along = torch.stack([width * cos, -width * sin])  # torchvision turns counterclockwise, and y points down.
    across = torch.stack([height * sin, height * cos])
    origin = torch.stack([x, y])
    if box_format.startswith("cxcywh") and box_format in ROTATED_FORMATS:
        origin -= (along + across) / 2
    origin.masked_fill_((width < 0) | (height < 0), torch.nan)  # Corners alone would hide a negative size.
    return torch.stack([origin, origin + along, origin + along + across, origin + across], 1)
