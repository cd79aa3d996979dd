"""COCO and LVIS annotations, COCO results, and Ultralytics' ``predictions.json``."""

from __future__ import annotations

import math
import struct
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..structures.instances import CLASS_LISTS
from .coco_json import Category, collector_paused, contents, decode, pieces
from .disk import with_progress
from .polygons import boxes_of_shapes
from .records import Records, distinct, some

_NO_BOX = (math.nan,) * 4


def _column(values: Sequence[float], code: str) -> np.ndarray:
    return np.frombuffer(struct.pack(f"{len(values)}{code}", *values), code).copy()  # twice as fast as np.array


def _matrix(values: Sequence[Sequence[float]], width: int, key: str, place: Callable[[int], str]) -> np.ndarray:
    """Through MessagePack, which is three times as fast as NumPy: there a row is a header, and 9 bytes a float."""
    model = msgspec.msgpack.encode([0.0] * width)
    layout = np.dtype(
        [("header", f"S{len(model) - 9 * width}"), ("floats", [("tag", "u1"), ("value", ">f8")], (width,))]
    )
    packed, size = msgspec.msgpack.encode(values), len(values) * len(model)
    rows = np.frombuffer(packed, layout, offset=len(packed) - size) if 0 < len(packed) - size <= 5 else None
    if rows is None or (rows["header"] != np.frombuffer(model, layout)["header"]).any():
        row = next(row for row, value in enumerate(values) if len(value) != width)
        raise ValueError(f"{place(row)}: expected {width} numbers as {key!r}, found {len(values[row]) or 'none'}.")
    return rows["floats"]["value"].astype(np.float64)


def _records(path: Path, rows: list[Any], kind: str, place: Callable[[int], str]) -> Records:
    """The images and geometry of either kind of row. ``boxes`` are NaN for rows that have none."""
    images, image = distinct([row.image_id for row in rows])
    records = Records(path, place, images, image, _column([row.category_id for row in rows], "q"), {}, "xywh")
    if kind == "rotated":
        corners = [row.poly or _only_polygon(row.segmentation) for row in rows]
        records.columns["boxes"], records.box_format = _matrix(corners, 8, "poly' or 'segmentation", place), "xyxyxyxy"
        return records
    records.columns["boxes"] = _matrix([row.bbox or _NO_BOX for row in rows], 4, "bbox", place)
    if kind == "segm":
        records.shapes = [row.segmentation for row in rows]
    elif kind == "keypoints":
        points = [row.keypoints or () for row in rows]
        count = max(Counter(map(len, points)).most_common(1)[0][0] // 3, 1) if rows else 1
        records.columns["keypoints"] = _matrix(points, 3 * count, "keypoints", place).reshape(len(rows), count, 3)
    elif len(boxless := np.flatnonzero(np.isnan(records.columns["boxes"][:, 0]))):
        shapes = [rows[row].segmentation or _outline(rows[row]) for row in boxless]
        boxes, areas = boxes_of_shapes(shapes, lambda index: place(int(boxless[index])))
        records.columns["boxes"][boxless] = boxes
        records.columns["area"] = np.full(len(rows), math.inf)
        records.columns["area"][boxless] = areas
    return records


def _only_polygon(segmentation: Any) -> Sequence[float]:
    return segmentation[0] if isinstance(segmentation, list) and len(segmentation) == 1 else ()


def _outline(row: Any) -> list[list[float]]:
    return [list(row.poly or (value for index, value in enumerate(row.keypoints or ()) if index % 3 < 2))]


@collector_paused()
def read_annotations(path: Path, kind: str) -> Records:
    document, rows = decode(path, contents(path), kind)
    if isinstance(document, list) or document.images is None:
        raise ValueError(
            f"{path}: expected COCO annotations, with 'images' and 'annotations', found "
            f"{'a list of results. Give the truth first' if isinstance(document, list) else 'no images'}."
        )
    records = _records(path, rows, kind, lambda row: f"{path}, annotations[{row}]")
    ids = [image.id for image in document.images]
    numbers = {str(image_id): number for number, image_id in enumerate(ids)}
    if len(numbers) < len(ids):
        repeated = (image_id for image_id, uses in Counter(map(str, ids)).items() if uses > 1)
        raise ValueError(
            f"{path}: expected each image id once in 'images', found {some(repeated)} again. Renumber them."
        )
    image = np.array([numbers.get(str(image_id), -1) for image_id in records.images], dtype=np.int64)[records.image]
    records.refuse(image < 0, lambda row: f"expected an image_id from 'images', found {rows[row].image_id!r:.60}.")
    records.images, records.image, records.complete = ids, image, True
    records.file_names = [image.file_name or image.coco_url or "" for image in document.images]
    records.sizes = np.array(
        [(image.height or None, image.width or None) for image in document.images], dtype=float
    ).reshape(-1, 2)

    area = np.array([row.area for row in rows], dtype=np.float64)
    records.refuse(area < 0, lambda row: f"expected an 'area' from 0 up, found {area[row]:g}.")
    records.columns["area"] = np.where(np.isnan(area), records.columns.get("area", math.inf), area)
    records.columns |= {key: np.fromiter(map(attrgetter(key), rows), bool, len(rows)) for key in ("iscrowd", "ignore")}
    if document.categories:
        _declare(records, document.categories)
    if any(image.neg_category_ids is not None for image in document.images):
        records.class_lists = {key: [getattr(image, key) or [] for image in document.images] for key in CLASS_LISTS}
    return records


def _names(categories: list[Category], labels: np.ndarray) -> dict[int, str]:
    """Roboflow's exports begin with a category 0 that is no class, but the parent of all others."""
    first, *others = sorted(categories, key=attrgetter("id"))
    parent = first.id == 0 and others and all(c.supercategory == first.name for c in others) and 0 not in labels
    return {
        c.id: str(c.name or "").strip() or str(c.id) for c in (others if parent and first.name else [first, *others])
    }


def _declare(records: Records, categories: list[Category]) -> None:
    records.categories = _names(categories, records.labels)
    records.frequencies = {c.id: c.frequency for c in categories if c.frequency in ("r", "c", "f")}
    records.refuse(
        ~np.isin(records.labels, list(records.categories)),
        lambda row: (
            f"expected a category_id from 'categories' ({some(records.categories or ())}), found {records.labels[row]}."
        ),
    )


@collector_paused()
def read_results(path: Path, kind: str) -> Records:
    data = contents(path)
    try:
        records = _joined([_results(path, piece, kind) for piece in with_progress(pieces(data), "pieces")])
    except ValueError:  # a bad cut, or a fault, which only the whole file can give the place of
        records = _results(path, data, kind)
    unscored = np.isnan(records.columns["scores"])
    if unscored.all():
        del records.columns["scores"]
    else:
        records.refuse(unscored, lambda row: "expected a 'score', as other records have, found none.")
    return records


def _results(path: Path, data: bytes, kind: str) -> Records:
    document, rows = decode(path, data, kind)
    listed = isinstance(document, list)
    records = _records(
        path, rows, kind, lambda row: f"{path}, record {row + 1}" if listed else f"{path}, annotations[{row}]"
    )
    records.columns["scores"] = _column([row.score for row in rows], "d")
    if kind in ("segm", "keypoints"):  # like pycocotools, take the area from the box if there is one
        boxes = records.columns.pop("boxes")
        records.columns["area"] = np.nan_to_num(boxes[:, 2] * boxes[:, 3], nan=math.inf, posinf=math.inf)

    if not listed and document.categories:
        records.categories = _names(document.categories, records.labels)
    if not listed and document.images:
        names = {str(image.id): image.file_name for image in document.images}
        file_names = [names.get(str(image_id)) for image_id in records.images]
    else:
        row_of_image = np.zeros(len(records.images), dtype=np.int64)
        row_of_image[records.image] = np.arange(len(rows))
        file_names = [rows[row].file_name for row in row_of_image.tolist()]
    records.file_names = list(filter(None, file_names)) if all(file_names) else None
    return records


def _joined(parts: list[Records]) -> Records:
    if len(parts) == 1:
        return parts[0]
    ids = [image_id for part in parts for image_id in part.images]
    images, numbers = distinct(ids)
    own_numbers = np.split(numbers, np.cumsum([len(part.images) for part in parts]))
    names = dict(zip(ids, chain.from_iterable(part.file_names or () for part in parts)))
    return replace(
        parts[0],
        images=images,
        image=np.concatenate([own[part.image] for own, part in zip(own_numbers, parts)]),
        labels=np.concatenate([part.labels for part in parts]),
        columns={  # only an area can be missing from some parts
            key: np.concatenate(
                [p.columns[key] if key in p.columns else np.full(len(p.image), math.inf) for p in parts]
            )
            for key in dict.fromkeys(key for part in parts for key in part.columns)
        },
        shapes=parts[0].shapes and [shape for part in parts for shape in part.shapes or ()],
        file_names=list(names.values()) if all(part.file_names for part in parts) else None,
    )
