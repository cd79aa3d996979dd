"""Turns one image's masks of any form into pixels, RLE, or run lengths that are cheap to keep."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import CPU, download, hand_over, working_device
from ..ops.indexing import host_ranges, take
from . import rle
from .base import MaskSet, Strips, part_sizes
from .decoding import checked_areas
from .dense import DEFAULT_THRESHOLD
from .forms import size_of, tensor_of
from .sets import mask_set
from .words import nonzero_bytes, padded_width


def _surveyed(masks: Any, threshold: float, place: str = "masks") -> tuple[MaskSet, Strips, int]:
    """Return the set of one image's masks, their extents, and the padded width of their rows."""
    tensor = tensor_of(masks)
    own = mask_set([masks], [place], CPU if tensor is None else working_device(tensor.device), threshold)
    return own, Strips(np.arange(len(own)), *own.extents(download(own.survey()))), padded_width(int(own.sizes[0, 1]))


def _planes(masks: Any, threshold: float, place: str, real: np.ndarray) -> Iterator[Tensor]:
    """Yield the uint8 pixels of a few whole masks at a time, and raise if the ``real`` ones hold something else."""
    own, extents, width = _surveyed(masks, threshold, place)
    height = int(own.sizes[0, 0])
    whole = Strips(extents.mask, np.zeros_like(extents.first), np.full_like(extents.rows, height))
    for pixels in own.pixels(whole, width, [n * height for n in part_sizes([len(own)], height * width, own.device)]):
        yield pixels.view(-1, height, width)[:, :, : own.sizes[0, 1]]
    if any(download(own.suspicions)):
        own.refuse(real)


def dense_masks(masks: Any, threshold: float = DEFAULT_THRESHOLD) -> Tensor:
    """Return one image's masks, in any form of ``Instances.masks``, as bool ``[N, height, width]``."""
    if not len(masks):
        return torch.zeros(0, *size_of(masks) or (0, 0), dtype=torch.bool)
    return torch.cat([part.bool() for part in _planes(masks, threshold, "masks", np.zeros(len(masks), bool))])


def encoded_masks(masks: Any, threshold: float, place: str, real: np.ndarray) -> list[dict[str, Any]]:
    """Return one image's checked masks in COCO's run-length encoding, with ``counts`` as text."""
    if isinstance(masks, list) or not len(masks):
        encoded = rle.of_one_image(masks if len(masks) else [], place)
        checked_areas(encoded, lambda _: place)
    else:
        parts = (planes.mT.contiguous().cpu().numpy().T for planes in _planes(masks, threshold, place, real))
        encoded = [mask for part in parts for mask in rle.codec().encode(part)]
    return list(map(rle.as_text, encoded))


class PackedMasks(TypedDict):
    """This dict holds one image's masks on the host, read row by row and one after the other."""

    shape: list[int]
    steps: Tensor  # a stored key: the lengths of alternate background and foreground runs, but for the last


def packed(masks: Any, threshold: float) -> PackedMasks | list[dict[str, Any]]:
    """Return a lossless copy of one image's masks that is about as small as their run-length encoding."""
    if isinstance(masks, list):
        return [rle.as_text(rle.compressed(mask)) for mask in masks]
    own, extents, padded = _surveyed(masks, threshold)
    (height, width), ends = own.sizes[0].tolist(), [torch.zeros(0, dtype=torch.int64)]
    numbers = host_ranges(extents.mask * height + extents.first, extents.rows)
    sizes = part_sizes([len(numbers)], padded, own.device)
    for part, rows in zip(own.pixels(extents, padded + 8, sizes), hand_over(numbers, own.device).split(sizes)):
        pixels = part.view(-1)  # Each row ends with 0.
        changes = pixels.clone()
        changes[1:] ^= pixels[:-1]
        place = nonzero_bytes(changes)
        ends.append((take(rows, place // (padded + 8)) * width + place % (padded + 8)).cpu())
    places, uses = torch.cat(ends).unique_consecutive(return_counts=True)
    runs = places[uses == 1].diff(prepend=places.new_zeros(1))
    return PackedMasks(
        shape=[len(own), height, width], steps=runs.int() if len(own) * height * width < 1 << 31 else runs
    )


def packed_bytes(images: Sequence[Any] | None) -> int:
    """Return about how much memory the packed masks of some images take."""
    return sum(
        each["steps"].nbytes if isinstance(each, dict) else sum(len(mask["counts"]) for mask in each)
        for each in images or ()
    )


def unpacked(masks: PackedMasks | list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return packed masks in COCO's run-length encoding, with ``counts`` as text."""
    if not isinstance(masks, dict):
        return masks
    return [rle.as_text(rle.codec().encode(np.asfortranarray(mask))) for mask in unpacked_pixels(masks).view(np.uint8)]


def unpacked_pixels(masks: PackedMasks | list[dict[str, Any]]) -> np.ndarray:
    """Return packed masks as bool ``[N, height, width]``."""
    if not isinstance(masks, dict):
        return dense_masks(masks).numpy()
    stored = masks["steps"].numpy()
    runs = np.append(stored, np.prod(masks["shape"]) - stored.sum())
    return np.repeat(np.arange(len(runs)) % 2 > 0, runs).reshape(masks["shape"])
