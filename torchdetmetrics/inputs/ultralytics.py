"""Read Ultralytics' ``Results``. They are recognized by their attributes, and the package is never imported."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ..structures.instances import Instances, NamedIds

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


def raise_for_other_images(results: Any, targets: Instances) -> None:
    """Raise if a result is of one picture, and its target has the name of another in the same folder.

    Ultralytics goes through a folder in the order of the names, and a data set need not.
    """
    if not (targets.image_ids and isinstance(results, Sequence) and results and is_result(results[0])):
        return
    if not all(isinstance(run, list) for run in targets.image_ids):  # Tensors hold no names.
        return
    names = (each for run in targets.image_ids for each in (run.file_names if isinstance(run, NamedIds) else run))
    for image, (result, expected) in enumerate(zip(results, names)):
        own = Path(getattr(result, "path", None) or "")  # For arrays it makes up a name, without a folder.
        name = Path(expected).name if isinstance(expected, str) else own.name
        if name in (own.stem, own.name) or not own.is_absolute():
            continue
        if any(os.path.isfile(own.parent / each) for each in (name, name + own.suffix)):
            raise ValueError(
                f"preds[{image}]: expected the result for the target's image {expected!r:.80}, found that for "
                f"{own.name!r:.80}. Predict the images in the targets' order, which for those of read() is that of "
                "files.file_names. Or put the targets in the results' order, with files.targets.by_id()."
            )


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
