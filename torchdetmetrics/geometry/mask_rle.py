"""Check and measure masks in COCO's run-length encoding (RLE). pycocotools intersects them without decoding them."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from numbers import Integral
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..exceptions import require
from ..ops.devices import slices_within
from ..structures.instances import Instances
from .mask_pixels import Tiles, not_masks, raise_for_not_masks

MAX_PIXELS = 1 << 30  # 32,768 x 32,768; pycocotools counts in 32 bits
_CHARACTERS = 1 << 17  # decoded at once


def codec() -> ModuleType:
    """Return ``pycocotools.mask``, which is an optional dependency."""
    return require("pycocotools.mask", "rle", "Working with polygons or run-length encoded masks")


def size_of(mask: Any) -> tuple[int, int]:
    """Return the height and width of an encoded mask."""
    try:
        height, width = map(int, mask["size"])
    except (KeyError, TypeError, ValueError):
        raise ValueError("Expected each encoded mask as {'size': [height, width], 'counts': ...}.") from None
    return height, width


def compressed(mask: Any) -> dict[str, Any]:
    """Return either form of RLE as the one with ``counts`` in bytes."""
    height, width = size_of(mask)
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise ValueError(f"expected a mask of 1 to {MAX_PIXELS:,} pixels, found {height}x{width}.")
    counts = mask.get("counts")
    if isinstance(counts, (str, bytes)):
        return {"size": [height, width], "counts": counts.encode() if isinstance(counts, str) else counts}
    whole = isinstance(counts, list) and all(isinstance(count, Integral) for count in counts)
    if not whole or min(counts, default=0) < 0 or sum(counts) != height * width:
        raise ValueError(f"expected run lengths from 0 up that add up to {height}x{width} pixels, found others.")
    return codec().frPyObjects({"size": [height, width], "counts": counts}, height, width)


def as_text(mask: dict[str, Any]) -> dict[str, Any]:
    """Return a compressed mask as JSON holds it."""
    return {"size": list(map(int, mask["size"])), "counts": mask["counts"].decode()}


def checked_areas(masks: Sequence[dict[str, Any]], place: Callable[[int], str]) -> np.ndarray:
    """Return the areas of compressed masks, and raise for a damaged one, on which pycocotools would crash or hang.

    ``place`` names a mask in the error, given its index.
    """
    lengths = np.array([len(mask["counts"]) for mask in masks], dtype=np.int64)
    areas = [np.zeros(0, dtype=np.int64)]
    for part in slices_within(lengths, _CHARACTERS):
        pixels = np.array([mask["size"][0] * mask["size"][1] for mask in masks[part]])
        area, valid = _decode(b"".join([mask["counts"] for mask in masks[part]]), lengths[part], pixels)
        if not valid.all():
            raise ValueError(
                f"{place(part.start + int(np.argmin(valid)))}: expected run lengths that add up to the mask's size, "
                "found a damaged 'counts' string or a wrong 'size'. Encode the mask again."
            )
        areas.append(area)
    return np.concatenate(areas)


def _decode(text: bytes, lengths: np.ndarray, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each string's area, and whether it is well formed.

    A character holds 5 bits of a signed number, lowest first, and a bit for "more follows". From the fourth on, a
    number is the difference from the run two before it. Runs alternate, background first.
    """
    codes = np.frombuffer(text, dtype=np.uint8) - np.uint8(48)
    ends = np.cumsum(lengths)
    valid = lengths > 0
    valid[valid] = codes[ends[valid] - 1] < 32
    valid[np.searchsorted(ends, np.flatnonzero(codes > 63), side="right")] = False
    if not valid.all():
        return pixels, valid

    last = np.flatnonzero(codes < 32)
    digits = np.diff(last, prepend=-1)
    numbers = (codes[last].astype(np.int64) ^ 16) - 16
    longer, step = np.flatnonzero(digits > 1), 1
    while len(longer) and step < 7:
        numbers[longer] = numbers[longer] * 32 + (codes[last[longer] - step] & 31)
        step += 1
        longer = longer[digits[longer] > step]
    stops = np.searchsorted(last, ends)
    first = np.concatenate([[0], stops[:-1]])
    valid[np.searchsorted(stops, longer, side="right")] = False

    # Two interleaved running sums undo the differences; each string's own begin at its second and third number.
    leading = numbers[first]
    numbers[first] = 0
    valid &= leading >= 0
    sums = []
    for parity in (0, 1):
        running = np.concatenate([[0], np.cumsum(numbers[parity::2])])
        start, stop = (first + 1 - parity) // 2, (stops + 1 - parity) // 2
        runs = running[1:] - np.repeat(running[start], stop - start)
        valid[np.searchsorted(stop, np.flatnonzero(runs < 0), side="right")] = False
        total = np.concatenate([[0], np.cumsum(runs)])
        sums.append(total[stop] - total[start])
    return np.where(first % 2, sums[0], sums[1]), valid & (sums[0] + sums[1] + leading == pixels)


class CheckedMasks(list):
    """This list holds one image's compressed masks, with their ``areas``, from a reader that has checked them."""

    def __init__(self, masks: Sequence[dict[str, Any]], areas: np.ndarray) -> None:
        super().__init__(masks)
        self.areas = areas


class Encoded:
    """Hold one side's masks as checked RLE, in ``flat``, with their ``areas``. Dense masks are encoded too."""

    def __init__(self, side: str, instances: Instances, threshold: float) -> None:
        masks, self._images = instances.masks or [], []
        tiles = [Tiles(each, threshold, False, each.device) if isinstance(each, Tensor) else None for each in masks]
        for image, (given, own) in enumerate(zip(masks, tiles)):
            try:
                self._images.append(_encode(own) if own else _of_one_size(given))
            except ValueError as error:
                raise ValueError(f"{side}[{image}]['masks']: {error}") from None
        raise_for_not_masks(
            side, tiles, instances.counts, not_masks(tiles, instances.counts, instances.columns["labels"])
        )
        self._ends = list(accumulate(map(len, self._images)))
        self.flat = list(chain.from_iterable(self._images))
        if masks and all(isinstance(given, CheckedMasks) for given in masks):
            self.areas = np.concatenate([given.areas for given in masks])
        else:
            self.areas = checked_areas(
                self.flat, lambda row: f"{side}[{np.searchsorted(self._ends, row, side='right')}]['masks']"
            )

    @property
    def features(self) -> np.ndarray:
        """Return for each mask a number that changes when the mask moves."""
        return np.array([zlib.crc32(mask["counts"]) for mask in self.flat], dtype=np.int64)

    def iou(self, objects: Encoded, regions: np.ndarray) -> list[Tensor]:
        """Return the ``[D, G]`` IoU for each image that has masks on both sides."""
        iou = codec().iou
        crowds = np.split(regions.view(np.uint8), objects._ends[:-1])
        return [
            torch.from_numpy(iou([*a], [*b], crowd))
            for a, b, crowd in zip(self._images, objects._images, crowds)
            if a and b
        ]


def _of_one_size(masks: Sequence[Any]) -> list[dict[str, Any]]:
    """Return one image's masks compressed, and raise unless they have one size."""
    result = masks if isinstance(masks, CheckedMasks) else list(map(compressed, masks))
    if other := [mask["size"] for mask in result if mask["size"] != result[0]["size"]]:
        raise ValueError(f"expected the masks of an image to have one size, found {result[0]['size']} and {other[0]}.")
    return result


def _encode(tiles: Tiles) -> list[dict[str, Any]]:
    """Encode dense masks. They are thresholded on their own device, and downloaded several at a time."""
    parts = (bits.flatten(1, 2).cpu().numpy() for bits in tiles.scan())
    return [codec().encode(np.asfortranarray(mask)) for part in parts for mask in part]
