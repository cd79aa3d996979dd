"""Turns the option ``ground_truth`` into the targets that a metric looks up by image id."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..config.settings import Settings
from ..geometry.units import is_relative_side
from ..inputs.parse import read_side
from ..ops.arguments import as_category_ids
from ..protocols import Protocol
from ..state.ground_truth import GroundTruth
from ..structures.box_formats import is_relative
from ..structures.instances import Instances
from .reading import read
from .records import preview
from .result import Files


def read_ground_truth(given: Any, settings: Settings, protocol: str | Protocol | None) -> Files | Instances:
    """Return the shapes of all geometries of the settings, given whatever ``read()`` takes or returns."""
    if isinstance(given, (Files, Instances)):
        return given
    options: dict[str, Any] = {"protocol": protocol, "class_agnostic": settings.class_agnostic}
    if settings.iou_type is None:
        return read(given, **options)
    # The geometries as they were given, since the file may imply a protocol with its own version of one.
    stated: Any = settings.iou_type if isinstance(settings.iou_type, (list, tuple)) else [settings.iou_type]
    by_kind = {plan.geometry.shape_kind: iou_type for plan, iou_type in zip(settings.plans, stated)}
    # Reading boxes also derives them from other shapes where a file has none, so those columns are merged last.
    kinds = sorted(by_kind, key=lambda kind: (kind != "masks", kind != "keypoints"))
    first, *others = (read(given, iou_type=by_kind[kind], **options) for kind in kinds)
    for other in others:
        targets = replace(first.targets.with_columns(**other.targets.columns), box_format=other.targets.box_format)
        first = replace(first, targets=targets)
    return first


def load_ground_truth(loaded: Files | Instances, settings: Settings, category_ids: Any = None) -> GroundTruth:
    """Return the ground truth as a metric with these settings reads it."""
    targets = loaded.targets if isinstance(loaded, Files) else loaded
    if targets.image_ids is None:
        raise ValueError("ground_truth: expected images with ids, found predictions. Pass the targets of read().")
    mapping = None if category_ids is None else as_category_ids("category_ids", category_ids)
    known = {*targets.columns["labels"].unique().tolist(), *(loaded.class_names if isinstance(loaded, Files) else ())}
    if mapping and known and known.isdisjoint(mapping.values()):
        raise ValueError(
            f"category_ids: expected ids of the ground truth ({preview(sorted(known))}), found none of them "
            f"({preview(mapping.values())})."
        )
    checked = read_side("targets", targets.to("cpu"), settings.input_spec)
    if is_relative_side(checked) and not is_relative(settings.input_spec.box_format) and not settings.input_spec.masks:
        unsized = checked.sizes().isnan().any(1)[checked.image_of_rows()]
        if unsized.any():
            raise ValueError(
                "ground_truth: its boxes are relative and predictions are in pixels, which needs each image's size; "
                "found none. Pass ground_truth=read(path, image_sizes=...), or a 'rel_' box_format."
            )
    if settings.input_spec.sized and checked.sizes().isnan().any(1)[checked.image_of_rows()].any():
        raise ValueError(
            "ground_truth: the protocol needs each image's size, and the file lacks some. "
            "Pass ground_truth=read(path, image_sizes=...)."
        )
    return GroundTruth(checked, None if settings.class_agnostic else mapping)
