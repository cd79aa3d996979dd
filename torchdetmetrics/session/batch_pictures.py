"""Finds the pictures in a data loader's batch, tells them apart, and cuts off their padding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..report.drawing import channels_last

_KEYS = ("pixel_values", "images", "image", "img")
_STRIDE = 4  # A picture is known by every fourth pixel of every fourth row.
_SOLID = 0.9  # of the pixels differ from the padding in a photograph, unlike in objects on a plain background
_ASPECT_SLACK = 2  # pixels by which a resize may miss the aspect of the original


def pictures_in(outputs: Any, batch: Any, count: int) -> tuple[list[Tensor], Any]:
    """Return ``count`` views ``[height, width, channels]``, and any ``[count, height, width]`` masks of what is real.

    What the step has returned under ``"images"`` goes before the batch.
    """
    holder = outputs["images"] if isinstance(outputs, Mapping) and "images" in outputs else batch
    if holder is batch and isinstance(batch, (list, tuple)) and batch:
        one_dict_each = len(batch) == count and all(map(_key_in, batch)) and _is_one_picture(_value_in(batch[0]))
        holder = list(map(_value_in, batch)) if one_dict_each else batch[0]
    given, masks = holder, None
    if isinstance(holder, Mapping):
        given, masks = _value_in(holder), holder.get("pixel_mask")
    elif hasattr(holder, "tensors"):  # torchvision's ImageList, or DETR's NestedTensor, whose mask marks the padding
        given, masks = holder.tensors, ~holder.mask if hasattr(holder, "mask") else None
    stacked = isinstance(given, (Tensor, np.ndarray)) and given.ndim in (3, 4)
    if not (stacked or isinstance(given, (list, tuple))) or len(given) != count or not all(map(_is_one_picture, given)):
        raise ValueError(
            f"log_images: expected the batch's {count} images as its first item, or under one of the keys {_KEYS}, "
            f"found {_described(holder)}. Return them from the step, as in {{'preds': preds, 'images': images}}."
        )
    return list(map(channels_last, given)), masks


def _key_in(holder: Any) -> str | None:
    return next((key for key in _KEYS if key in holder), None) if isinstance(holder, Mapping) else None


def _value_in(holder: Mapping[Any, Any]) -> Any:
    return holder.get(_key_in(holder))


def _is_one_picture(value: Any) -> bool:
    return isinstance(value, Image.Image) or (isinstance(value, (Tensor, np.ndarray)) and value.ndim in (2, 3))


def _described(value: Any) -> str:
    if isinstance(value, Mapping):
        key = _key_in(value)
        return f"{_described(value[key])} under {key!r}" if key else f"the keys {list(value)!r:.200}"
    if isinstance(value, (list, tuple)) and value:
        return f"{len(value)} of type {type(value[0]).__name__}"
    return f"shape {list(value.shape)}" if hasattr(value, "shape") else f"a {type(value).__name__}"


def contents(pictures: Sequence[Tensor]) -> list[bytes]:
    """Return for each picture bytes that stay the same however it is padded with zeros. This is one host sync."""
    sums = []
    for picture in pictures:
        bits = picture[::_STRIDE, ::_STRIDE].float().contiguous().view(torch.int32)  # Integers add up in any order.
        sums += [bits.sum((1, 2)), bits.sum((0, 2))]
    parts = [np.trim_zeros(each.numpy(), "b").tobytes() for each in torch.cat(sums).cpu().split(list(map(len, sums)))]
    return [rows + columns for rows, columns in zip(parts[::2], parts[1::2])]


def within_mask(picture: Tensor, mask: Any) -> Tensor:
    """Return the part of a picture that its pixel mask shows to be real. The padding is below and to the right."""
    mask = torch.as_tensor(mask)
    if mask.shape != picture.shape[:2] or not mask[0, 0]:
        return picture
    return picture[: int(mask[:, 0].count_nonzero()), : int(mask[0].count_nonzero())]


def within_border(picture: Tensor, frame: Sequence[float]) -> Tensor:
    """Return a picture without its border of one color, if it then has the size or the aspect of the ``frame``.

    That undoes padding and letterboxing. Any other picture was resized as a whole.
    """
    filled = (picture != picture[-1, -1]).any(2)
    rows, columns = (filled.any(axis).nonzero().view(-1).tolist() for axis in (1, 0))
    if not rows or picture.shape[:2] == tuple(frame):
        return picture
    padded = picture[: rows[-1] + 1, : columns[-1] + 1]
    if padded.shape[:2] == tuple(frame):
        return padded
    solid = filled.sum() >= _SOLID * padded.shape[0] * padded.shape[1]
    parts = [padded, picture] if solid and rows[0] == columns[0] == 0 else [picture, padded]

    def has_aspect(part: Tensor) -> bool:
        return abs(part.shape[0] * frame[1] - part.shape[1] * frame[0]) <= _ASPECT_SLACK * max(frame)

    return next(filter(has_aspect, (*parts, padded[rows[0] :, columns[0] :])), picture)
