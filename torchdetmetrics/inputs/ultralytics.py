"""Read Ultralytics' ``Results``. They are recognized by their attributes, and the package is never imported."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

_RESIZED_PIXELS = 1 << 24  # So many are held as floats at a time.


def is_result(sample: Any) -> bool:
    """Return whether this is the ``Results`` of one image."""
    return hasattr(sample, "orig_shape") and hasattr(sample, "boxes")


def from_result(result: Any, rotated: bool, masks: bool) -> dict[str, Any]:
    """Return one image's shapes in its own pixels. ``rotated`` and ``masks`` say whether the metric reads those."""
    boxes = result.boxes if result.obb is None else result.obb
    if boxes is None:
        return {}
    corners = rotated and result.obb is not None
    has_masks = masks and result.masks is not None
    return {
        "boxes": boxes.xyxyxyxy if corners else boxes.xyxy,
        "box_format": "xyxyxyxy" if corners else "xyxy",
        "scores": boxes.conf,
        "labels": boxes.cls,
        "masks": _without_letterbox(torch.as_tensor(result.masks.data), *result.orig_shape) if has_masks else None,
        "keypoints": None if result.keypoints is None else result.keypoints.data,
        "image_size": result.orig_shape,
    }


def _without_letterbox(masks: Tensor, height: int, width: int) -> Tensor:
    """Return masks at the image's size. Without ``retina_masks`` they show it scaled, centered and padded."""
    _, rows, columns = masks.shape
    if (rows, columns) == (height, width):
        return masks
    scale = min(rows / height, columns / width)
    shown_rows, shown_columns = (max(round(side * scale), 1) for side in (height, width))
    top, left = (rows - shown_rows) // 2, (columns - shown_columns) // 2
    shown = masks[:, None, top : top + shown_rows, left : left + shown_columns]
    resized = masks.new_empty((len(masks), 1, height, width), dtype=torch.bool)
    step = max(_RESIZED_PIXELS // (height * width), 1)
    for part, out in zip(shown.split(step), resized.split(step)):
        out.copy_(interpolate(part.float(), (height, width), mode="bilinear") > 0.5)
    return resized[:, 0]
