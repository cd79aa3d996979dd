"""Pack masks into their run lengths, so that they can be kept and written out later."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor

from ..ops.indexing import nonzero_rows, take
from . import mask_rle
from .mask_pixels import Tiles


class PackedMasks(TypedDict):
    """This dict holds one image's dense masks on the host, read row by row and one after the other."""

    shape: list[int]
    steps: Tensor  # a stored key: the lengths of alternate background and foreground runs, but for the last


def packed(masks: Any, threshold: float) -> PackedMasks | list[dict[str, Any]]:
    """Return a lossless copy of one image's masks that is about as small as their run-length encoding."""
    if not isinstance(masks, Tensor):
        return [mask_rle.as_text(mask_rle.compressed(mask)) for mask in masks]
    tiles = Tiles(masks, threshold, assume_01=False, device=masks.device)
    filled = nonzero_rows(tiles.filled())
    bits = tiles.select(filled)
    changes = bits.new_zeros(len(bits), tiles.length + 8 - tiles.length % 8)  # Each tile begins and ends with 0.
    changes[:, : tiles.length] = bits
    changes[:, 1 : tiles.length + 1] ^= bits
    words = nonzero_rows(changes.view(-1).view(torch.int64))  # Searching eight pixels at a time is faster.
    word, byte = take(changes.view(-1, 8), words).nonzero().unbind(1)
    place = take(words, word) * 8 + byte
    ends = (take(filled, place // changes.shape[1]) * tiles.length + place % changes.shape[1]).cpu()
    ends, uses = ends.unique_consecutive(return_counts=True)
    runs = ends[uses == 1].diff(prepend=ends.new_zeros(1))
    return PackedMasks(shape=list(masks.shape), steps=runs.int() if masks.numel() < 1 << 31 else runs)


def packed_bytes(images: Sequence[Any] | None) -> int:
    """Return about how much memory the packed masks of some images take."""
    return sum(
        each["steps"].nbytes if isinstance(each, dict) else sum(len(mask["counts"]) for mask in each)
        for each in images or ()
    )


def as_encoded(masks: PackedMasks | list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return packed masks in COCO's run-length encoding, with ``counts`` as text."""
    if not isinstance(masks, dict):
        return masks
    stored = masks["steps"].numpy()
    runs = np.append(stored, np.prod(masks["shape"]) - stored.sum())
    dense = np.repeat((np.arange(len(runs)) % 2).astype(np.uint8), runs).reshape(masks["shape"])
    return [mask_rle.as_text(mask_rle.codec().encode(np.asfortranarray(mask))) for mask in dense]
