"""The pair of COCO files that torchmetrics' ``tm_to_coco`` writes and its ``coco_to_tm`` reads."""

from __future__ import annotations

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..masks.decoding import checked_areas
from ..masks.export import unpacked
from ..masks.polygons import encode_shapes
from ..masks.rle import codec
from ..ops.atomic_write import write_atomically
from ..ops.devices import CPU
from ..registries import GEOMETRIES
from ..structures.box_formats import is_relative, to_xywh
from ..structures.instances import Batch, Instances
from .formats.coco_annotations import read_annotations
from .formats.coco_results import read_results
from .records import Records

Sample = dict[str, Tensor]


def write_pair(name: str | PathLike[str], batches: Sequence[Batch]) -> None:
    """Write ``<name>_preds.json`` and ``<name>_target.json``. Images are numbered from 0 as they were added."""
    images: list[dict[str, int]] = []
    preds: list[dict[str, Any]] = []
    objects: list[dict[str, Any]] = []
    for batch in batches:
        first, batch = len(images), batch.to(CPU)
        images += [{"id": first + number} for number in range(len(batch))]
        for records, side in ((preds, batch.preds), (objects, batch.targets)):
            for record in _annotations(side, first):
                records.append({"id": len(records) + 1} | record)
                if "segmentation" in record:
                    images[record["image_id"]] |= dict(zip(("height", "width"), record["segmentation"]["size"]))
    labels = sorted({row["category_id"] for row in preds + objects})
    categories = [{"id": label, "name": str(label)} for label in labels]
    document = {"images": images, "annotations": objects, "categories": categories, "info": {}}
    for ending, content in (("preds", json.dumps(preds)), ("target", json.dumps(document))):
        write_atomically(f"{name}_{ending}.json", content.encode())


def _annotations(side: Instances, first_image: int) -> list[dict[str, Any]]:
    if not side.row_count:
        return []
    columns, labels = side.columns, side.columns["labels"].long()
    values: dict[str, Any] = {"image_id": side.image_of_rows() + first_image, "category_id": labels}
    values["iscrowd"] = columns.get("iscrowd", torch.zeros_like(labels)).long()
    if side.box_format is not None:
        if is_relative(side.box_format):
            raise ValueError(f"tm_to_coco writes pixels, found {side.box_format} boxes. Scale them by the image size.")
        values["bbox"] = to_xywh(columns["boxes"], side.box_format).T
    area = columns["segm.area"] if "segm.area" in columns else values["bbox"][:, 2] * values["bbox"][:, 3]
    if "area" in columns:
        area = torch.where(columns["area"].isfinite(), columns["area"].double(), area)
    values["area"] = area
    if "scores" in columns:
        values["score"] = columns["scores"].double()
    values = {key: column.tolist() for key, column in values.items()}
    if "segm.area" in columns:
        if side.masks is None:
            raise ValueError(
                "tm_to_coco needs the masks of every image, but they took more than max_kept_mask_bytes, or the metric "
                "was stored without them. Pass a larger max_kept_mask_bytes to the metric, and update it again."
            )
        values["segmentation"] = [mask for masks in side.masks for mask in unpacked(masks)]
    return [dict(zip(values, row)) for row, label in zip(zip(*values.values()), values["category_id"]) if label >= 0]


def read_pair(
    preds: str | PathLike[str], target: str | PathLike[str], iou_types: Sequence[str]
) -> tuple[list[Sample], ...]:
    """Return one dict per image for each side, with xywh boxes and dense masks.

    The images with objects come in the order of their first annotation, and then those that have only detections.
    The categories are not held against the labels, since torchmetrics may list only id 0 whatever the labels are.
    """
    kinds = [GEOMETRIES[iou_type].shape_kind for iou_type in iou_types]
    objects = {kind: read_annotations(Path(target), kind) for kind in kinds}
    detections = {kind: read_results(Path(preds), kind) for kind in kinds}
    annotations, results = objects[kinds[0]], detections[kinds[0]]
    numbers = {str(image_id): number for number, image_id in enumerate(annotations.images)}
    image = np.array([numbers.get(str(image_id), -1) for image_id in results.images], dtype=np.int64)[results.image]
    results.raise_for(image < 0, lambda row: f"expected an image_id that {target} lists, found another.")
    order = list(dict.fromkeys([*annotations.image.tolist(), *image.tolist()]))
    assert annotations.sizes is not None
    return (
        _samples(detections, image, order, annotations.sizes, ["scores"]),
        _samples(objects, annotations.image, order, annotations.sizes, ["iscrowd", "area"]),
    )


def _samples(
    by_kind: dict[str, Records], image: np.ndarray, order: list[int], sizes: np.ndarray, keys: list[str]
) -> list[Sample]:
    """Return one dict for each image in ``order``, with the labels, the shapes and the columns ``keys``."""
    records = by_kind.get("masks") or by_kind["boxes"]
    columns = {"labels": records.labels} | {key: records.columns.get(key, np.ones(len(image))) for key in keys}
    if "boxes" in by_kind:
        columns["boxes"] = by_kind["boxes"].columns["boxes"]
    tensors = {
        key: torch.tensor(column, dtype=torch.int32 if key in ("labels", "iscrowd") else torch.float32)
        for key, column in columns.items()
    }
    rows = np.split(np.argsort(image, kind="stable"), np.cumsum(np.bincount(image, minlength=len(sizes))))
    samples = [{key: column[rows[number]] for key, column in tensors.items()} for number in order]
    if "masks" in by_kind:
        encoded = encode_shapes(records.shapes or [], sizes[image], False, records.place_of)
        checked_areas(encoded, records.place_of)  # pycocotools would crash on a damaged one.
        for sample, number in zip(samples, order):
            sample["masks"] = torch.tensor(np.array([codec().decode(encoded[row]) for row in rows[number]], np.uint8))
    return samples
