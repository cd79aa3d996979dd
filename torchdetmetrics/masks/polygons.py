"""Polygons and run-length encodings, checked and then rasterized by pycocotools as the reference is."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import chain, compress, repeat
from operator import itemgetter
from typing import Any

import numpy as np

from ..ops.collector import collector_paused
from .decoding import checked_areas
from .rle import MAX_PIXELS, codec, compressed

Place = Callable[[int], str]

MAX_OUTLINE = 10_000_000  # pixels around one mask's polygons, and from the origin. pycocotools walks them all.
_CHECKED_EARLY = 1000


@collector_paused()
def encode_shapes(shapes: Sequence[Any], sizes: np.ndarray, relative: bool, place: Place) -> list[Any]:
    """Return each shape as compressed RLE of its image's size, given as ``sizes [N, 2]`` or NaN.

    Decoding is slow, and a mask that meets no object may never need it. So only the first encodings are checked now,
    which shows a faulty writer early and by the file's record, and every other one when it is decoded.
    """
    masks, is_encoded = list(shapes), np.fromiter(map(isinstance, shapes, repeat(dict)), bool, len(shapes))
    given, outlines = np.flatnonzero(is_encoded), np.flatnonzero(~is_encoded).tolist()
    encoded = list(compress(shapes, is_encoded.tolist())) if outlines else masks
    scales = sizes[outlines].max(1, initial=1) if relative else np.ones(len(outlines))
    too_large = {outlines[number] for number in _beyond_limit([shapes[row] for row in outlines], scales)}
    row = 0
    try:
        for row, (height, width) in zip(outlines, sizes[outlines].tolist()):
            masks[row] = _rasterized(shapes[row], height, width, relative, row in too_large)
        for row in [] if _are_regular(encoded, sizes[is_encoded] if outlines else sizes) else given.tolist():
            masks[row], (height, width) = compressed(shapes[row]), sizes[row].tolist()
            if masks[row]["size"] != [height, width] and not math.isnan(height + width):
                size = "x".join(map(str, masks[row]["size"]))
                raise ValueError(f"expected a mask of the image's size, {height:g}x{width:g}, found {size}.")
    except ValueError as error:
        raise ValueError(f"{place(row)}: {error}") from None
    checked_areas([masks[row] for row in given[:_CHECKED_EARLY].tolist()], lambda number: place(int(given[number])))
    return masks


def _are_regular(masks: Sequence[Any], sizes: np.ndarray) -> bool:
    """Return whether all these encodings are plainly compressed, and of their image's size."""
    if not masks:
        return True
    heads = np.flatnonzero(
        np.diff(sizes[:, 0], prepend=np.nan).astype(bool) | np.diff(sizes[:, 1], prepend=0).astype(bool)
    )
    distinct = sizes[heads]
    if not ((distinct >= 1) & (distinct == distinct.round())).all() or (distinct.prod(1) > MAX_PIXELS).any():
        return False
    expected = map(repeat, map(tuple, distinct.astype(np.int64).tolist()), np.diff(heads, append=len(sizes)).tolist())
    try:
        stated, kinds = map(tuple, map(itemgetter("size"), masks)), map(type, map(itemgetter("counts"), masks))
        return list(stated) == list(chain.from_iterable(expected)) and {str, bytes}.issuperset(kinds)
    except (KeyError, TypeError, ValueError):
        return False


def _beyond_limit(shapes: Sequence[Any], scales: np.ndarray) -> set[int]:
    """Return the rows whose polygons are not finite, or too long or too far out to be drawn."""
    rows = [row for row, shape in enumerate(shapes) if isinstance(shape, list) and any(shape)]
    lengths = np.array([sum(map(len, shapes[row])) for row in rows], dtype=np.int64)
    flat = np.fromiter(chain.from_iterable(chain.from_iterable(shapes[row] for row in rows)), float, lengths.sum())
    with np.errstate(invalid="ignore", over="ignore"):
        first, strides = np.cumsum(lengths) - lengths, np.abs(flat - np.roll(flat, 2))
        strides[first], strides[np.minimum(first + 1, len(flat) - 1)] = 0, 0
        extent = np.maximum(np.add.reduceat(strides, first), np.maximum.reduceat(np.abs(flat), first))
        return set(np.array(rows)[~(extent * scales[rows] <= MAX_OUTLINE)].tolist())


def _rasterized(polygons: Any, height: float, width: float, relative: bool, too_large: bool) -> Any:
    if not polygons:
        raise ValueError("expected a 'segmentation' to evaluate masks on, found none. For boxes, use iou_type 'bbox'.")
    if math.isnan(height + width):
        raise ValueError("drawing a polygon needs the image's size, found none. Give the images their sizes.")
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise ValueError(f"expected an image of 1 to {MAX_PIXELS:,} pixels, found {height:g}x{width:g}.")
    if too_large:
        raise ValueError(f"expected finite polygons of at most {MAX_OUTLINE:,} pixels around, found others.")
    if any(len(polygon) % 2 for polygon in polygons):
        raise ValueError("expected polygons of x, y pairs, found an odd count of numbers.")
    # Fewer than three points enclose nothing, and pycocotools would take two for a box.
    polygons = [polygon for polygon in polygons if len(polygon) > 4] or [[0.0] * 6]
    if relative:
        polygons = [(np.reshape(polygon, (-1, 2)) * (width, height)).ravel().tolist() for polygon in polygons]
    library = codec()
    parts = library.frPyObjects(polygons, int(height), int(width))
    return parts[0] if len(parts) == 1 else library.merge(parts)


def boxes_of_shapes(shapes: Sequence[Any], place: Place) -> tuple[np.ndarray, np.ndarray]:
    """Return the xywh box around each shape, and its area: a mask's own, or for polygons inf, meaning the box's."""
    boxes, areas = np.zeros((len(shapes), 4)), np.full(len(shapes), math.inf)
    encoded = [row for row, shape in enumerate(shapes) if isinstance(shape, dict)]
    if encoded:
        unknown = np.full((len(encoded), 2), math.nan)
        masks = encode_shapes([shapes[row] for row in encoded], unknown, False, lambda n: place(encoded[n]))
        areas[encoded] = checked_areas(masks, lambda n: place(encoded[n]))  # pycocotools would crash on a damaged one.
        boxes[encoded] = codec().toBbox(masks)
    for row, shape in enumerate(shapes):
        if not isinstance(shape, dict):
            if not any(shape or ()) or any(len(polygon) % 2 for polygon in shape):
                raise ValueError(f"{place(row)}: expected a 'bbox', or a whole shape to take one from, found neither.")
            points = np.concatenate(shape).reshape(-1, 2)
            boxes[row] = *points.min(0), *np.ptp(points, axis=0)
    return boxes, areas
