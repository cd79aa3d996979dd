"""The columns that COCO's annotations and results have in common: classes and shapes."""

from __future__ import annotations

import math
from array import array
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from ...geometry.base import ShapeKind
from ...masks.polygons import boxes_of_shapes
from ..records import Place, Records
from .coco_schema import Category

BOXES_OF_OUTLINES = "where a 'bbox' is missing, took the box around the mask or polygon"
BOXES_OF_POSES = "where a 'bbox' is missing, took the box around the 'keypoints'"
_NO_BOX = (math.nan,) * 4


def labels_of(ids: list[Any]) -> np.ndarray:
    """Return category ids as class numbers, or all of them as names if any is text."""
    try:
        return np.array(array("q", ids), dtype=np.int64)  # NumPy alone would parse text.
    except TypeError:
        return np.array(list(map(str, ids)), dtype=object)


def names_of(categories: list[Category], labels: np.ndarray) -> dict[int, str]:
    """Return the names by id, without the category 0 that Roboflow's exports add as the parent of all others."""
    first, *others = sorted(categories, key=attrgetter("id"))
    parent = first.id == 0 and others and all(c.supercategory == first.name for c in others) and 0 not in labels
    kept = others if parent and first.name else [first, *others]
    return {c.id: str(c.name or "").strip() or str(c.id) for c in kept}


def shaped_records(
    path: Path, rows: list[Any], kind: ShapeKind, place: Place, flagless: int = 0, **known: Any
) -> Records:
    """Return records with the ``known`` fields and the rows' shapes.

    Of masks and poses, ``boxes`` are NaN for rows that have none, and ``keypoints`` are NaN for an empty list.
    """
    records = Records(path=path, place=place, columns={}, box_format="xywh", **known)
    if kind == "rotated boxes":
        corners = [row.poly or _only_polygon(row.segmentation) for row in rows]
        records.columns["boxes"] = _matrix(corners, 8, "'poly' or 'segmentation'", place)
        records.box_format = "xyxyxyxy"
        return records
    boxes = [row.bbox or _NO_BOX for row in rows]
    try:
        records.columns["boxes"] = _matrix(boxes, 4, "'bbox'", place)
    except ValueError:
        if kind not in ("masks", "keypoints"):  # These can do without a box.
            raise
        records.columns["boxes"] = np.array([box if len(box) == 4 else _NO_BOX for box in boxes])
    if kind == "masks":
        records.shapes = [row.segmentation for row in rows]
        if list in map(type, records.shapes):
            records.shapes = [
                _joined(each) if type(each) is list and len(each) > 2 else each for each in records.shapes
            ]
    elif kind == "keypoints":
        records.columns["keypoints"] = _poses([row.keypoints or () for row in rows], place, flagless)
    elif boxless := [row for row in np.flatnonzero(np.isnan(records.columns["boxes"][:, 0])) if not rows[row].bbox]:
        shapes = [rows[row].segmentation or _outline(rows[row]) for row in boxless]
        records.columns["area"] = np.full(len(rows), math.inf)
        derived = boxes_of_shapes(shapes, lambda index: place(int(boxless[index])))
        records.columns["boxes"][boxless], records.columns["area"][boxless] = derived
        outlined = all(rows[row].segmentation or rows[row].poly for row in boxless)
        records.notes.append(BOXES_OF_OUTLINES if outlined else BOXES_OF_POSES)
    return records


def _matrix(values: Sequence[Sequence[float]], width: int, key: str, place: Place) -> np.ndarray:
    """Return ``[N, width]`` floats, or raise for the first row of another length."""
    if set(map(len, values)) - {width}:
        row = next(row for row, value in enumerate(values) if len(value) != width)
        raise ValueError(f"{place(row)}: expected {width} numbers as {key}, found {len(values[row]) or 'none'}.")
    return np.fromiter(chain.from_iterable(values), np.float64, len(values) * width).reshape(-1, width)


def _poses(points: list[Sequence[float]], place: Place, flagless: int) -> np.ndarray:
    """Return ``[N, P, 3]`` for the P that most rows have, or ``[N, flagless, 2]`` if all rows are of that length."""
    lengths = Counter(map(len, points))
    if flagless and set(lengths) == {2 * flagless}:
        return _matrix(points, 2 * flagless, "'keypoints'", place).reshape(-1, flagless, 2)
    empty = lengths.pop(0, 0)
    if empty and not lengths:
        raise ValueError(f"{place(0)}: expected 'keypoints' here or in another record, found none.")
    count = max(lengths.most_common(1)[0][0] // 3, 1) if lengths else 1
    if empty:
        unknown = (math.nan,) * (3 * count)
        points = [each or unknown for each in points]
    return _matrix(points, 3 * count, "'keypoints'", place).reshape(len(points), count, 3)


def _joined(polygons: list[list[float]]) -> list[list[float]]:
    """Return a list of x, y pairs as the one polygon that it is, and any other list as it is."""
    paired = all(len(each) == 2 for each in polygons)
    return [list(chain.from_iterable(polygons))] if paired else polygons


def _only_polygon(segmentation: Any) -> Sequence[float]:
    return segmentation[0] if isinstance(segmentation, list) and len(segmentation) == 1 else ()


def _outline(row: Any) -> list[list[float]]:
    """Return the corners of a row, or else its keypoints, as one polygon."""
    return [list(row.poly or (value for index, value in enumerate(row.keypoints or ()) if index % 3 < 2))]
