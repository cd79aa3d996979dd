"""Writes COCO's results format, for an evaluation server or another tool."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, compress, islice, repeat
from os import PathLike
from typing import Any, cast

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
from ..ops.collector import collector_paused
from ..ops.devices import CPU, no_grad_no_autocast
from ..structures.box_formats import is_relative, to_xywh
from ..structures.instances import Instances

_SHAPE_KINDS = ("boxes", "masks", "keypoints")
_BATCH_IMAGES = 64
_BATCH_IMAGES_WITH_MASKS = 8  # Only the masks of so many images are held at a time.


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
    text, seen, encoder = bytearray(), 0, msgspec.json.Encoder()
    has_masks = any(plan.geometry.shape_kind == "masks" for plan in settings.plans)
    with no_grad_no_autocast():
        for batch in _batches(preds, _BATCH_IMAGES_WITH_MASKS if has_masks else _BATCH_IMAGES):
            side = read_side("preds", batch, settings.input_spec).to(CPU)
            own_ids = ids[seen : seen + len(side)]
            seen += len(side)
            if seen <= len(ids) and (records := _records(side, own_ids, mapping, mask_threshold)):
                end = len(text)
                encoder.encode_into(records, text, max(end - 1, 0))
                if end:  # The new list has begun on the last one's closing bracket, and continues it.
                    text[end - 1] = ord(",")
    if seen != len(ids):
        raise ValueError(f"image_ids: expected one for each of the {seen} images, found {len(ids)}.")
    write_atomically(path, cast(bytes, text or b"[]"))


def _batches(preds: Any, size: int) -> Iterator[Any]:
    if isinstance(preds, (Instances, Mapping)):
        yield preds
        return
    images = iter(preds)
    while batch := list(islice(images, size)):
        yield batch


@collector_paused()
def _records(side: Instances, ids: list[Any], mapping: dict[int, int] | None, threshold: float) -> list[Any]:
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
    categories = labels.tolist()
    if mapping is not None:
        if unknown := set(categories) - {-1, *mapping}:
            raise ValueError(f"category_ids: expected an id for every label, found none for {min(unknown)}.")
        categories = list(map({label: int(each) for label, each in mapping.items()}.get, categories))

    columns: dict[str, Any] = {
        "image_id": chain.from_iterable(map(repeat, ids, side.counts)),
        "category_id": categories,
        **{key: zip(*values.T.tolist()) if values.ndim == 2 else values.tolist() for key, values in numbers.items()},
    }
    if side.masks is not None:
        columns["segmentation"] = []
        for number, (masks, own) in enumerate(zip(side.masks, labels.split(side.counts))):
            place = f"preds[{number}]"
            masks = sized(masks, size_of(masks), place)
            columns["segmentation"] += encoded_masks(masks, threshold, f"{place}['masks']", (own >= 0).numpy())
    records = map(_record_type(tuple(columns)), *columns.values())
    return list(records if labels.min() >= 0 else compress(records, (labels >= 0).tolist()))


@cache
def _record_type(keys: tuple[str, ...]) -> type:
    """Return a struct with these fields. It is made and encoded faster than a dict."""
    return msgspec.defstruct("Result", keys, gc=False)
