"""Reads the arguments of ``update()``: maps of (category, instance), or maps of ids with lists of their segments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..inputs.fields import as_numbers, as_tensor
from ..inputs.hugging_face import is_segmentation_batch
from ..inputs.image_fields import as_ids
from ..ops.devices import download
from ..ops.indexing import positions

_FORMS = "a tensor [batch, *spatial, 2], or a list of dicts with 'segmentation' and 'segments_info'"
_WITHOUT_ARITHMETIC = (torch.bool, torch.uint16, torch.uint32, torch.uint64)


@dataclass(frozen=True, eq=False)
class Maps:
    """One side of a batch.

    Attributes:
        values: For each image ``[*spatial, 2]`` categories and instances, or with ``listed`` ``[*spatial, 1]`` ids.
        listed: ``[6, segments]``: the image, id, category and crowd flag of each listed segment, whether it is merged
            with others if it is stuff, and the area that stands in for the count of its pixels, or -1.
        place: Names an image in errors.
    """

    values: list[Tensor]
    listed: np.ndarray | None
    place: Callable[[int], str]


def read_maps(side: str, given: Any) -> Maps:
    """Return the ``preds`` or the ``target`` of ``update()``."""

    def place(image: int) -> str:
        return f"{side}[{image}]"

    if is_segmentation_batch(given):
        given = list(map(_painted, given["mask_labels"], given["class_labels"]))
    if isinstance(given, (Tensor, np.ndarray)):
        return Maps(list(_pairs(given, side, 3)), None, place)
    if not isinstance(given, (list, tuple)):
        raise TypeError(f"{side}: expected {_FORMS}, found {type(given).__name__}.")
    if not any(isinstance(each, Mapping) for each in given):
        return Maps([_pairs(each, place(image), 2) for image, each in enumerate(given)], None, place)
    for image, each in enumerate(given):
        if not isinstance(each, Mapping) or "segmentation" not in each or "segments_info" not in each:
            found = f"the keys {list(each)}" if isinstance(each, Mapping) else type(each).__name__
            raise ValueError(f"{place(image)}: expected a dict with 'segmentation' and 'segments_info', found {found}.")
    values = [_integers(each["segmentation"], f"{place(n)}['segmentation']")[..., None] for n, each in enumerate(given)]
    return Maps(values, read_lists([each["segments_info"] for each in given], place), place)


def read_lists(lists: Sequence[Any], place: Callable[[int], str], with_areas: bool = False) -> np.ndarray:
    """Return ``Maps.listed`` for each image's ``segments_info``, as COCO or as transformers writes it."""
    rows: list[tuple[int, ...]] = []
    for image, segments in enumerate(lists):
        try:
            own = [
                (
                    image,
                    int(each["id"]),
                    int(each["category_id"] if "category_id" in each else each["label_id"]),
                    bool(each.get("iscrowd")),
                    "category_id" not in each,
                    int(each.get("area", -1)) if with_areas else -1,
                )
                for each in segments
            ]
        except (KeyError, TypeError, ValueError, AttributeError):
            raise ValueError(
                f"{place(image)}: expected 'segments_info' to be a list of dicts with the integers 'id' and "
                f"'category_id' (or 'label_id'), found {segments!r:.120}."
            ) from None
        rows += own if len({row[1] for row in own}) == len(own) else _each_id_once(own, segments, place(image))
    return np.array(rows, dtype=np.int64).reshape(-1, 6).T


def _each_id_once(rows: list[Any], segments: Sequence[Mapping[str, Any]], place: str) -> list[Any]:
    """Transformers lists a fused segment once for each of its parts."""
    by_id: dict[int, Any] = {}
    for row, segment in zip(rows, segments):
        if row[1] in by_id and not (segment.get("was_fused") and by_id[row[1]] == row):
            fix = "Give each segment an id of its own."
            if "was_fused" in segment:
                fix = "transformers reuses ids after fusing. Pass it label_ids_to_fuse=set(): stuff is merged here."
            raise ValueError(f"{place}: expected one segment for each id, found several with the id {row[1]}. {fix}")
        by_id[row[1]] = row
    return list(by_id.values())


def read_image_ids(target: Any) -> list[int | str] | None:
    """Return the targets' ``image_id``, if each has one."""
    if not isinstance(target, (list, tuple)):
        return None
    values = [each.get("image_id") if isinstance(each, Mapping) else None for each in target]
    if any(value is None for value in values):
        return None
    (ids,) = as_ids(values, lambda image: f"target[{image}]['image_id']")
    return download([ids])[0].tolist() if isinstance(ids, Tensor) else ids


def _painted(masks: Tensor, labels: Tensor) -> dict[str, Any]:
    """Return the labels of MaskFormer's processors as a map. Their masks are disjoint, and padded with other values."""
    ids = positions(len(masks), masks).add_(1).view(-1, 1, 1)
    segments = [{"id": number, "label_id": label} for number, label in enumerate(labels.tolist(), 1)]
    painted = ((masks == 1) * ids.int()).amax(0) if segments else ids.new_zeros(masks.shape[1:])
    return {"segmentation": painted, "segments_info": segments}


def _pairs(given: Any, place: str, least_axes: int) -> Tensor:
    values = _integers(given, place)
    if values.ndim < least_axes or values.shape[-1] != 2:
        raise ValueError(
            f"{place}: expected at least one spatial dimension and exactly 2 channels (category, instance) in the "
            f"last, found the shape {list(values.shape)}. Pass {_FORMS}."
        )
    return values


def _integers(given: Any, place: str) -> Tensor:
    """Floats are taken if they are whole, since transformers returns those for an image without segments."""
    values = as_tensor(as_numbers(given, place))
    if values.is_floating_point() and bool((values.frac() != 0).any()):
        raise ValueError(f"{place}: expected whole ids, found fractions. Resize maps with mode='nearest'.")
    return values.long() if values.is_floating_point() or values.dtype in _WITHOUT_ARITHMETIC else values
