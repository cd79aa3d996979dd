"""Checks the forms of COCO's run-length encoding (RLE). pycocotools is needed only to encode."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from numbers import Integral
from types import ModuleType
from typing import Any

from ..exceptions import require

MAX_PIXELS = 1 << 30  # 32,768 x 32,768; pycocotools counts in 32 bits


@cache
def codec() -> ModuleType:
    """Return ``pycocotools.mask``, which is an optional dependency."""
    return require("pycocotools.mask", "rle", "Drawing polygons or run-length encoding masks")


def size_of(mask: Any) -> tuple[int, int]:
    """Return the height and width of an encoded mask."""
    try:
        height, width = map(int, mask["size"])
    except (KeyError, TypeError, ValueError):
        raise ValueError("Expected each encoded mask as {'size': [height, width], 'counts': ...}.") from None
    return height, width


def compressed(mask: Any) -> dict[str, Any]:
    """Return either form of RLE as the one with ``counts`` in text or bytes."""
    height, width = size_of(mask)
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise ValueError(f"expected a mask of 1 to {MAX_PIXELS:,} pixels, found {height}x{width}.")
    counts = mask.get("counts")
    if isinstance(counts, (str, bytes)):
        return {"size": [height, width], "counts": counts}
    whole = isinstance(counts, list) and all(isinstance(count, Integral) for count in counts)
    if not whole or min(counts, default=0) < 0 or sum(counts) != height * width:
        raise ValueError(f"expected run lengths from 0 up that add up to {height}x{width} pixels, found others.")
    return codec().frPyObjects({"size": [height, width], "counts": counts}, height, width)


def as_text(mask: dict[str, Any]) -> dict[str, Any]:
    """Return a compressed mask as JSON holds it."""
    return {"size": list(map(int, mask["size"])), "counts": counts_of(mask).decode()}


class CheckedMasks(list):
    """This list holds one image's masks, which are known to be of one size and to have ``counts`` as text or bytes."""


class CanvasMasks(CheckedMasks):
    """These are polygons that were drawn on a canvas which merely holds them, as nothing says their image's size."""


def of_one_image(masks: Sequence[Any], place: str) -> list[dict[str, Any]]:
    """Return one image's masks compressed, and raise unless they have one size."""
    if isinstance(masks, CheckedMasks):
        return masks
    try:
        result = CheckedMasks(map(compressed, masks))
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
    if other := [mask["size"] for mask in result if mask["size"] != result[0]["size"]]:
        raise ValueError(
            f"{place}: expected the masks of an image to have one size, found {result[0]['size']} and {other[0]}."
        )
    return result


def counts_of(mask: dict[str, Any]) -> bytes:
    """Return the ``counts`` of a compressed mask, which may be text or bytes."""
    counts = mask["counts"]
    return counts.encode() if isinstance(counts, str) else counts
