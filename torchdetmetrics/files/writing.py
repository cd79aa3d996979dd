"""Writes COCO's results format, for an evaluation server or another tool."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from os import PathLike
from typing import Any

import msgspec
import torch

from ..config.settings import Settings
from ..geometry import Geometry
from ..inputs.mask_sizes import sized
from ..inputs.parse import read_side
from ..masks.export import encoded_masks
from ..masks.forms import size_of
from ..ops.arguments import as_category_ids
from ..ops.atomic_write import write_atomically
from ..ops.devices import CPU, no_grad_no_autocast
from ..structures.box_formats import is_relative, to_xywh
from ..structures.instances import Instances

_SHAPE_KINDS = ("boxes", "masks", "keypoints")
_BATCH_IMAGES = 8  # Only the masks of so many images are held at a time.


def write_coco_results(
    path: str | PathLike[str],
    preds: Any,
    image_ids: Iterable[int | str],
    *,
    iou_type: str | Geometry | Sequence[str | Geometry] = "bbox",
    box_format: str = "xyxy",
    category_ids: Sequence[int] | Mapping[int, int] | None = None,
    mask_threshold: float = 0.5,
) -> None:
    """Write predictions as one JSON list. If anything is wrong with them, no file is touched.

    Args:
        preds: In any form that ``update()`` takes, or a generator of per-image dicts, so that masks need not pile up.
        image_ids: One for each image.
        iou_type: What to write: ``"bbox"``, ``"segm"``, ``"keypoints"`` or several. COCO takes a mask's area from its
            box if both are there.
        box_format: A pixel format.
        category_ids: The COCO id of each label, if they differ.
    """
    settings = Settings(iou_type=iou_type, box_format=box_format, mask_threshold=mask_threshold)
    if others := [plan.geometry.name for plan in settings.plans if plan.geometry.shape_kind not in _SHAPE_KINDS]:
        raise ValueError(f"iou_type: COCO's results hold boxes, masks and keypoints, found {others[0]!r}.")
    ids = [each.item() if hasattr(each, "item") else each for each in image_ids]
    mapping = None if category_ids is None else as_category_ids("category_ids", category_ids)
    parts, seen = [], 0
    with no_grad_no_autocast():
        for batch in _batches(preds):
            side = read_side("preds", batch, settings.input_spec).to(CPU)
            own_ids = ids[seen : seen + len(side)]
            seen += len(side)
            if seen <= len(ids) and (records := _records(side, own_ids, mapping, mask_threshold)):
                parts.append(msgspec.json.encode(records)[1:-1])
    if seen != len(ids):
        raise ValueError(f"image_ids: expected one for each of the {seen} images, found {len(ids)}.")
    write_atomically(path, b"[" + b",".join(parts) + b"]")


def _batches(preds: Any) -> Iterator[Any]:
    if isinstance(preds, (Instances, Mapping)):
        yield preds
        return
    images = iter(preds)
    while batch := list(islice(images, _BATCH_IMAGES)):
        yield batch


def _records(side: Instances, ids: list[Any], mapping: dict[int, int] | None, threshold: float) -> list[dict[str, Any]]:
    """Return one COCO result per row that is no padding."""
    if not side.row_count:
        return []
    image, labels = side.image_of_rows(), side.columns["labels"].long()
    numbers = {"score": side.columns["scores"].double()}
    if "boxes" in side.columns and side.box_format is not None:
        if is_relative(side.box_format):
            raise ValueError(
                f"COCO's results are in pixels, found {side.box_format} boxes. Scale them by the image size."
            )
        numbers["bbox"] = to_xywh(side.columns["boxes"], side.box_format).T
    if "keypoints" in side.columns:
        points = side.columns["keypoints"].double()
        numbers["keypoints"] = torch.nn.functional.pad(points, (0, 3 - points.shape[2]), value=1).flatten(1)
    for key, values in numbers.items():
        if len(bad := image[~values.reshape(len(values), -1).isfinite().all(1) & (labels >= 0)]):
            raise ValueError(
                f"preds of image {ids[bad[0]]!r}: JSON cannot hold the NaN or infinite {key!r}. Drop that row."
            )
    if mapping is not None and (unknown := set(labels.tolist()) - {-1, *mapping}):
        raise ValueError(f"category_ids: expected an id for every label, found none for {min(unknown)}.")

    columns = {
        "image_id": [ids[number] for number in image.tolist()],
        "category_id": [label if mapping is None or label < 0 else int(mapping[label]) for label in labels.tolist()],
        **{key: values.tolist() for key, values in numbers.items()},
    }
    if side.masks is not None:
        columns["segmentation"] = []
        for number, (masks, own) in enumerate(zip(side.masks, labels.split(side.counts))):
            place = f"preds[{number}]"
            masks = sized(masks, size_of(masks), place)
            columns["segmentation"] += encoded_masks(masks, threshold, f"{place}['masks']", (own >= 0).numpy())
    return [dict(zip(columns, row)) for row, label in zip(zip(*columns.values()), labels.tolist()) if label >= 0]
