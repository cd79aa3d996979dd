"""Has a format read one side, and checks its boxes."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import torch

from ..geometry.base import ShapeKind
from ..structures.box_formats import UPRIGHT_FORMATS, to_xywh
from ..structures.validity import broken_boxes, not_finite
from .detect import Detected, raise_for_other_shapes
from .formats.base import ReadOptions
from .records import Records
from .spelling import option


def read_records(
    source: Detected, side: Literal["targets", "preds"], options: ReadOptions, box_format: str | None
) -> Records:
    """Return one side's records, with their boxes in the format that the user has stated."""
    format, stated = source.format, option("box_format" if side == "preds" else "truth_box_format", box_format)
    raise_for_other_shapes(source, options.shape_kind)
    if box_format not in (None, *UPRIGHT_FORMATS):
        raise ValueError(f"{stated}: expected one of {', '.join(UPRIGHT_FORMATS)}.")
    if box_format and not (format.takes_box_format and options.shape_kind in ("boxes", "points")):
        raise ValueError(
            f"{source.path}: {stated} does not apply to {options.shape_kind} in the {format.name} format. "
            f"For text files, give {option('columns' if side == 'preds' else 'truth_columns')}."
        )
    options = replace(options, document=source.document, box_format=box_format)
    records = (format.read_targets if side == "targets" else format.read_preds)(source.path, options)
    return format.in_box_format(records, box_format, side)


def raise_for_broken_boxes(objects: Records, shape_kind: ShapeKind) -> None:
    """Raise for an object whose box is not finite, or of negative size."""
    if shape_kind == "masks" or "boxes" not in objects.columns:
        return
    boxes, box_format = torch.from_numpy(objects.columns["boxes"]), objects.box_format or ""
    broken = broken_boxes(to_xywh(boxes, box_format)) if box_format in UPRIGHT_FORMATS else not_finite(boxes.T)
    if shape_kind == "keypoints":  # A pose needs no box.
        broken &= ~boxes.isnan().all(1)
    objects.raise_for(
        broken.numpy(), lambda row: f"expected a finite box of no negative size, found {boxes[row].tolist()}."
    )
