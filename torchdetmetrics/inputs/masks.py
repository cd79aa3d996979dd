"""Read each image's masks from whichever key holds them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..masks.forms import WHOLE, InstanceMap, Logits, Outlines, PaddedPlanes, Size
from ..masks.instance_maps import read_maps
from ..masks.rle import CheckedMasks
from ..ops.arguments import as_python
from .fields import as_numbers, as_tensor
from .source import Source, length_of

MAP_IDS = "instance_map.ids"  # A private key: the ids in ``instance_map`` that the rows stand for, in their order.
_KEYS = {
    "preds": ("masks", "mask_logits", "instance_map", "segmentation"),
    "targets": ("masks", "mask_labels", "instance_map", "segmentation"),
}


def read_masks(source: Source) -> list[Any]:
    """Return each image's masks in one of the forms of ``masks/forms.py``. No pixels are copied."""
    keys = [key for key in _KEYS[source.side] if key in source.keys] or ["masks"]
    values = [source.per_image(key) for key in keys]
    masks: list[Any] = []
    maps: dict[int, Tensor] = {}
    for image, given in enumerate(zip(*values)):
        key, value = next(((key, value) for key, value in zip(keys, given) if value is not None), ("masks", []))
        place = source.place(image, key)
        if key == "instance_map":
            maps[image] = _as_map(value, place)
        elif key == "mask_logits":
            value = _as_logits(value, source, image)
        elif key == "mask_labels":
            value = PaddedPlanes(planes) if isinstance(planes := _as_planes(value, place), Tensor) else planes
        elif not isinstance(value, (Logits, PaddedPlanes, InstanceMap, Outlines)):
            value = as_masks(
                value, place, True if key == "segmentation" else None if source.side == "targets" else False
            )
        if isinstance(value, (Logits, Outlines)) and source.side == "preds" and "image_size" in source.keys:
            value = replace(value, size=as_size(as_python(source.per_image("image_size")[image])))
        masks.append(value)
    if maps:
        ids: Any = source.per_image(MAP_IDS)
        places = [source.place(image, "instance_map") for image in maps]
        for image, own in zip(maps, read_maps(list(maps.values()), [ids[image] for image in maps], places)):
            masks[image] = own
    return masks


def with_counts(masks: list[Any], source: Source, labels: Tensor) -> list[Any]:
    """Return the masks once each image is known to have one for each row. A map may leave out rows of padding."""
    checked, stop = [], 0
    for image, (own, count) in enumerate(zip(masks, source.counts)):
        stop += count
        if isinstance(own, InstanceMap) and len(own) < count and (labels[stop - count + len(own) : stop] < 0).all():
            own = replace(own, count=count)
        if len(own) != count:
            key = next((key for key in _KEYS[source.side] if source.per_image(key)[image] is not None), None)
            if key is None:
                raise source.missing(image, "masks")
            if isinstance(own, InstanceMap):
                raise ValueError(
                    f"{source.place(image, key)}: expected {count} ids above 0, one for each label, found {len(own)}. "
                    "Labels and scores go with the ids in ascending order, so drop those of ids that have no pixel."
                )
            raise ValueError(
                f"{source.place(image, key)}: expected {count} masks, found {len(own)}. "
                "Give every key one row per instance."
            )
        checked.append(own)
    return checked


def as_masks(value: Any, place: str, outlines: bool | None = False) -> Any:
    """Return one image's masks as a tensor, a list of RLE, or polygons. With ``outlines=None``, the numbers decide."""
    if isinstance(value, (list, tuple)) and all(isinstance(each, dict) for each in value):
        return value if isinstance(value, CheckedMasks) else list(value)
    if outlines is False or not (outlines or isinstance(value, (list, tuple))):
        return _as_planes(value, place)
    pixels = None
    if not outlines and (array := _rectangular(value)) is not None:
        like_points = array.ndim == 2 or (array.ndim == 3 and (array.shape[2] == 2 or not hasattr(value[0], "shape")))
        if not like_points or array.shape[-1] % 2 or ((array <= 1) | (array == 255)).all():
            return _as_planes(value, place)
        pixels = as_tensor(as_numbers(array, place)) if array.ndim == 3 else None
    if length_of(value) is None or (outlines and _holds_pixels(value)):
        raise TypeError(
            f"{place}: expected each object's polygons or RLE, found {value!r:.40}. Pass pixels under the key 'masks', "
            "or a map of ids under 'instance_map'."
        )
    return Outlines([_as_polygons(each, place) for each in value], pixels)


def _holds_pixels(value: Any) -> bool:
    """Return whether these are arrays with rows of other than two numbers, or of booleans."""
    arrays = [value] if hasattr(value, "shape") else [each for each in value if hasattr(each, "shape")]
    return any("bool" in str(each.dtype) or (each.ndim > 1 and each.shape[-1] != 2 and len(each)) for each in arrays)


def _rectangular(value: Sequence[Any]) -> np.ndarray | None:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        return None
    return array if array.dtype.kind in "biuf" else None


def _as_polygons(shape: Any, place: str) -> Any:
    """Return an object's outline as a list of flat polygons, given that, one flat polygon, or ``[points, 2]``."""
    if isinstance(shape, Mapping):
        return dict(shape)
    try:
        parts = [np.asarray(as_python(part), dtype=np.float64) for part in shape]
    except (TypeError, ValueError):
        parts = [np.zeros((1, 1))]
    if parts and all(part.shape in ((), (2,)) for part in parts):
        parts = [np.concatenate([part.ravel() for part in parts])]
    if any(part.shape[1:] not in ((), (2,)) for part in parts):
        raise ValueError(f"{place}: expected RLE, or polygons as lists of x, y, x, y, ..., found {shape!r:.60}.")
    return [part.ravel().tolist() for part in parts]


def _as_planes(value: Any, place: str) -> Tensor | list[Any]:
    planes = as_tensor(as_numbers(value, place))
    if planes.ndim == 4 and planes.shape[1] == 1:
        planes = planes.squeeze(1)
    if planes.ndim == 3 and min(planes.shape[1:]) > 0:
        return planes
    if planes.ndim and not len(planes):
        return []
    raise ValueError(
        f"{place}: expected shape [N, height, width] or [N, 1, height, width], found {list(planes.shape)}. "
        "Give one mask per instance, or a map of ids under the key 'instance_map'."
    )


def _as_map(value: Any, place: str) -> Tensor:
    ids = as_tensor(as_numbers(value, place))
    ids = ids[0] if ids.ndim == 3 and len(ids) == 1 else ids
    if ids.ndim != 2 or not ids.numel():
        raise ValueError(
            f"{place}: expected shape [height, width], found {list(ids.shape)}. "
            "Pass one mask per instance under the key 'masks'."
        )
    return ids.to(torch.uint8) if ids.dtype == torch.bool else ids


def _as_logits(value: Any, source: Source, image: int) -> Any:
    place = source.place(image, "mask_logits")
    if not isinstance(values := _as_planes(value, place), Tensor) or not len(values):
        return []
    if not values.is_floating_point():
        raise TypeError(f"{place}: expected floats, found {values.dtype}. Pass binary masks under the key 'masks'.")
    region = as_python(source.per_image("mask_region")[image])
    try:
        left, top, right, bottom = region = tuple(map(float, WHOLE if region is None else region))
    except (TypeError, ValueError):
        left = top = right = bottom = 0
    if not (0 <= left < right <= 1 + 1e-6 and 0 <= top < bottom <= 1 + 1e-6):
        raise ValueError(
            f"{source.place(image, 'mask_region')}: expected (x0, y0, x1, y1) in 0..1, found {region!r:.80}. "
            "Divide the image's corners in the padded input by that input's width and height."
        )
    return Logits(values, region)


def as_size(size: Any) -> Size | None:
    """Return a height and a width as integers, or ``None`` if they are not known."""
    known = length_of(size) == 2 and all(1 <= float(length) < math.inf for length in size)
    return (int(size[0]), int(size[1])) if known else None
