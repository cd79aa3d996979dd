"""Turn other libraries' result objects into plain dicts. They are recognized by their attributes, never imported."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..structures.instances import ABSENT
from .masks import MAP_IDS
from .ultralytics import from_result, is_result

_ANNOTATION_KEYS = ("iscrowd", "area", "ignore", "difficult")  # supervision's loaders put them into ``data``.
_OWN_KEYS = {"labels", "class_labels", "boxes", "masks"}  # A dict with any of them is read by those.
_COCO_KEYS = {"category_id": "labels", "bbox": "boxes", "score": "scores"}
_COCO_KEYS |= {key: key for key in ("segmentation", "keypoints", *_ANNOTATION_KEYS)}


def as_dict(sample: Any, place: str, rotated: bool, masks: bool) -> Mapping[str, Any]:
    """Return one image's input as a dict. ``rotated`` and ``masks`` say whether the metric reads those shapes."""
    if isinstance(sample, Mapping):
        segmented = {"segmentation", "segments_info"} <= sample.keys() and _OWN_KEYS.isdisjoint(sample)
        return _from_segments(sample, place) if segmented else sample
    if isinstance(sample, (list, tuple)) and all(
        isinstance(each, Mapping) and "category_id" in each for each in sample
    ):
        converted = _from_annotations(sample)
    elif is_result(sample):
        converted = from_result(sample, rotated, masks)
    elif hasattr(sample, "xyxy") and hasattr(sample, "class_id"):
        converted = _from_supervision(sample, place, rotated, masks)
    else:
        raise TypeError(
            f"{place}: expected a dict, a list of COCO annotations, Ultralytics Results or supervision Detections, "
            f"found {type(sample).__name__}. "
            "Pass one dict per image, such as {'boxes': ..., 'labels': ...}."
        )
    return {key: value for key, value in converted.items() if value is not None}


def _from_annotations(annotations: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Read one image's COCO annotations, as torchvision's ``CocoDetection`` gives them, or its COCO results."""
    present = set().union(*annotations)
    columns = {
        key: [each.get(name, ABSENT[key] if key in _ANNOTATION_KEYS else None) for each in annotations]
        for name, key in _COCO_KEYS.items()
        if name in present
    }
    return columns | {"box_format": "xywh", "image_id": annotations[0].get("image_id") if annotations else None}


def _from_segments(result: Mapping[str, Any], place: str) -> dict[str, Any]:
    """Read a result of Hugging Face's ``post_process_instance_segmentation``: one map, or one mask per segment."""
    segmentation, segments = result["segmentation"], result["segments_info"]
    if isinstance(segmentation, list):
        raise ValueError(
            f"{place}['segmentation']: expected a tensor, found run lengths, which do not say the image's size. "
            "Post-process with return_binary_maps=True in place of return_coco_annotation=True."
        )
    if not all("label_id" in each for each in segments):
        raise ValueError(f"{place}['segments_info']: expected a 'label_id' in each. Pass 'instance_map' and 'labels'.")
    converted = {key: value for key, value in result.items() if key not in ("segmentation", "segments_info")}
    if getattr(segmentation, "ndim", None) == 2:
        segments = list({each["id"]: each for each in reversed(segments)}.values())[::-1]  # Fused ones share an id.
        converted |= {"instance_map": segmentation, MAP_IDS: [each["id"] for each in segments]}
    elif segmentation is not None:
        converted["masks"] = segmentation
    if all("score" in each for each in segments):
        converted["scores"] = [each["score"] for each in segments]
    return converted | {"labels": [each["label_id"] for each in segments]}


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
