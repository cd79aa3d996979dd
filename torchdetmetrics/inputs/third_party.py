"""Turn other libraries' result objects into plain dicts. They are recognized by their attributes, never imported."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_ANNOTATION_KEYS = ("iscrowd", "area", "ignore", "difficult")  # supervision's loaders put them into ``data``.


def as_dict(sample: Any, place: str, rotated: bool, masks: bool) -> Mapping[str, Any]:
    """Return one image's input as a dict. ``rotated`` and ``masks`` say whether the metric reads those shapes."""
    if isinstance(sample, Mapping):
        return sample
    if hasattr(sample, "orig_shape") and hasattr(sample, "boxes"):
        converted = _from_ultralytics(sample, rotated)
    elif hasattr(sample, "xyxy") and hasattr(sample, "class_id"):
        converted = _from_supervision(sample, place, rotated, masks)
    else:
        raise TypeError(
            f"{place}: expected a dict, Ultralytics Results or supervision Detections, found {type(sample).__name__}. "
            "Pass one dict per image, such as {'boxes': ..., 'labels': ...}."
        )
    return {key: value for key, value in converted.items() if value is not None}


def _from_ultralytics(result: Any, rotated: bool) -> dict[str, Any]:
    boxes = result.boxes if result.obb is None else result.obb
    if boxes is None:
        return {}
    corners = rotated and result.obb is not None
    return {
        "boxes": boxes.xyxyxyxy if corners else boxes.xyxy,
        "box_format": "xyxyxyxy" if corners else "xyxy",
        "scores": boxes.conf,
        "labels": boxes.cls,
        "masks": None if result.masks is None else result.masks.data,
        "keypoints": None if result.keypoints is None else result.keypoints.data,
        "image_size": result.orig_shape,
    }


def _from_supervision(detections: Any, place: str, rotated: bool, masks: bool) -> dict[str, Any]:
    corners = rotated and "xyxyxyxy" in detections.data
    mask: Any = detections.mask if masks else None
    return {
        "boxes": detections.data["xyxyxyxy"] if corners else detections.xyxy,
        "box_format": "xyxyxyxy" if corners else "xyxy",
        "scores": detections.confidence,
        "labels": detections.class_id,
        "masks": mask.to_dense() if hasattr(mask, "to_dense") else mask,
        **{key: detections.data.get(key) for key in (_ANNOTATION_KEYS if place.startswith("targets") else ())},
    }
