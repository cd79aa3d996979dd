"""COCO and LVIS annotations, COCO results, and Ultralytics' ``predictions.json``."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from ...geometry.base import ShapeKind
from ...masks.polygons import boxes_of_shapes
from ...ops.collector import collector_paused
from ...protocols import COCO, LVIS, Protocol
from ...structures.instances import CLASS_LISTS
from ..disk import with_progress
from ..records import Place, Records, factorize, preview
from .base import Format, ReadOptions
from .coco_box_results import box_results
from .coco_schema import Category, contents, cut_between_records, decode

_NO_BOX = (math.nan,) * 4


class CocoJson(Format):
    """One JSON file of annotations or of results. Annotations with LVIS's lists of classes imply its protocol."""

    name = "coco"
    description = "a .json file"
    shape_kinds = ("boxes", "points", "rotated boxes", "masks", "keypoints")
    class_numbering = "id"
    image_key = "id"
    lists_all_images = True

    def recognizes_targets(self, path: Path, options: ReadOptions) -> bool:
        return path.suffix.lower() == ".json" and not path.is_dir()

    recognizes_preds = recognizes_targets

    def read_targets(self, path: Path, options: ReadOptions) -> Records:
        records = read_annotations(path, options.shape_kind, options.document)
        if declared := list(records.categories or ()):
            problem = f"expected a category_id from 'categories' ({preview(declared)}), found"
            records.raise_for(~np.isin(records.labels, declared), lambda row: f"{problem} {records.labels[row]}.")
        return records

    def read_preds(self, path: Path, options: ReadOptions) -> Records:
        return read_results(path, options.shape_kind, options.document)

    def protocol(self, targets: Records) -> Protocol:
        return LVIS.replace(class_frequencies=targets.frequencies or None) if targets.class_lists else COCO


def _matrix(values: Sequence[Sequence[float]], width: int, key: str, place: Place) -> np.ndarray:
    """Return ``[N, width]`` floats, or raise for the first row of another length."""
    if set(map(len, values)) - {width}:
        row = next(row for row, value in enumerate(values) if len(value) != width)
        raise ValueError(f"{place(row)}: expected {width} numbers as {key}, found {len(values[row]) or 'none'}.")
    return np.fromiter(chain.from_iterable(values), np.float64, len(values) * width).reshape(-1, width)


def _records(path: Path, rows: list[Any], kind: ShapeKind, place: Place) -> Records:
    """Return the images, classes and shapes of annotations or results. ``boxes`` are NaN for rows that have none."""
    images, image = factorize([row.image_id for row in rows])
    labels = np.fromiter([row.category_id for row in rows], np.int64, len(rows))
    records = Records(path=path, place=place, images=images, image=image, labels=labels, columns={}, box_format="xywh")
    if kind == "rotated boxes":
        corners = [row.poly or _only_polygon(row.segmentation) for row in rows]
        records.columns["boxes"] = _matrix(corners, 8, "'poly' or 'segmentation'", place)
        records.box_format = "xyxyxyxy"
        return records
    records.columns["boxes"] = _matrix([row.bbox or _NO_BOX for row in rows], 4, "'bbox'", place)
    if kind == "masks":
        records.shapes = [row.segmentation for row in rows]
    elif kind == "keypoints":
        points = [row.keypoints or () for row in rows]
        count = max(Counter(map(len, points)).most_common(1)[0][0] // 3, 1) if rows else 1
        records.columns["keypoints"] = _matrix(points, 3 * count, "'keypoints'", place).reshape(len(rows), count, 3)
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
    """Return the corners of a row, or else its keypoints, as one polygon."""
    return [list(row.poly or (value for index, value in enumerate(row.keypoints or ()) if index % 3 < 2))]


@collector_paused()
def read_annotations(path: Path, kind: ShapeKind, loaded: Any = None) -> Records:
    """Return the objects of an annotation file, whether or not it declares their categories."""
    document, rows = decode(path, contents(path) if loaded is None else loaded, kind)
    if isinstance(document, list) or document.images is None:
        raise ValueError(
            f"{path}: expected COCO annotations, with 'images' and 'annotations', found "
            f"{'a list of results. Give the ground truth first' if isinstance(document, list) else 'no images'}."
        )
    records = _records(path, rows, kind, lambda row: f"{path}, annotations[{row}]")
    ids = [image.id for image in document.images]
    numbers = {str(image_id): number for number, image_id in enumerate(ids)}
    if len(numbers) < len(ids):
        repeated = (image_id for image_id, uses in Counter(map(str, ids)).items() if uses > 1)
        raise ValueError(
            f"{path}: expected each image id once in 'images', found {preview(repeated)} again. Renumber them."
        )
    image = np.array([numbers.get(str(image_id), -1) for image_id in records.images], dtype=np.int64)[records.image]
    records.raise_for(image < 0, lambda row: f"expected an image_id from 'images', found {rows[row].image_id!r:.60}.")
    records.images, records.image = ids, image
    records.file_names = [image.file_name or image.coco_url or "" for image in document.images]
    sizes = [(image.height or None, image.width or None) for image in document.images]
    records.sizes = np.array(sizes, dtype=float).reshape(-1, 2)

    area = np.array([row.area for row in rows], dtype=np.float64)
    records.raise_for(area < 0, lambda row: f"expected an 'area' from 0 up, found {area[row]:g}.")
    records.columns["area"] = np.where(np.isnan(area), records.columns.get("area", math.inf), area)
    records.columns |= {key: np.fromiter(map(attrgetter(key), rows), bool, len(rows)) for key in ("iscrowd", "ignore")}
    if document.categories:
        records.categories = _names(document.categories, records.labels)
        records.frequencies = {c.id: c.frequency for c in document.categories if c.frequency in ("r", "c", "f")}
    if any(image.neg_category_ids is not None for image in document.images):
        records.class_lists = {key: [getattr(image, key) or [] for image in document.images] for key in CLASS_LISTS}
    return records


def _names(categories: list[Category], labels: np.ndarray) -> dict[int, str]:
    """Return the names by id, without the category 0 that Roboflow's exports add as the parent of all others."""
    first, *others = sorted(categories, key=attrgetter("id"))
    parent = first.id == 0 and others and all(c.supercategory == first.name for c in others) and 0 not in labels
    kept = others if parent and first.name else [first, *others]
    return {c.id: str(c.name or "").strip() or str(c.id) for c in kept}


@collector_paused()
def read_results(path: Path, kind: ShapeKind, loaded: Any = None) -> Records:
    """Return the detections of a list of results, or of an annotation file with scores."""
    records = _results_of_file(path, kind) if loaded is None else _results(path, loaded, kind)
    unscored = np.isnan(records.columns["scores"])
    if unscored.all():
        del records.columns["scores"]
    else:
        records.raise_for(unscored, lambda row: "expected a 'score', as other records have, found none.")
    return records


def _results_of_file(path: Path, kind: ShapeKind) -> Records:
    if kind in ("boxes", "points") and (plain := box_results(path)):
        return plain
    try:
        return _results_in_pieces(path, kind)
    except ValueError:  # A cut was bad, or there is a fault, whose place only the whole file can give.
        return _results(path, contents(path), kind)


def _results(path: Path, data: Any, kind: ShapeKind) -> Records:
    document, rows = decode(path, data, kind)
    listed = isinstance(document, list)
    records = _records(
        path, rows, kind, lambda row: f"{path}, record {row + 1}" if listed else f"{path}, annotations[{row}]"
    )
    records.columns["scores"] = np.fromiter([row.score for row in rows], np.float64, len(rows))
    if kind in ("masks", "keypoints"):  # As in pycocotools, the area comes from the box if there is one.
        boxes = records.columns.pop("boxes")
        records.columns["area"] = np.nan_to_num(boxes[:, 2] * boxes[:, 3], nan=math.inf, posinf=math.inf)
    if not listed and not isinstance(data, bytes):  # loadRes() has stated the areas, and has given masks a box.
        stated = np.array([row.area for row in rows], dtype=np.float64)
        if not np.isnan(stated).any():
            records.columns["area"] = stated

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


def _results_in_pieces(path: Path, kind: ShapeKind) -> Records:
    """Return what ``_results`` does, but faster: a piece's objects fit the cache, and reuse the last one's memory."""
    parts = [_results(path, piece, kind) for piece in with_progress(cut_between_records(path), "pieces")]
    if len(parts) == 1:
        return parts[0]
    ids = [image_id for part in parts for image_id in part.images]
    images, numbers = factorize(ids)
    own_numbers = np.split(numbers, np.cumsum([len(part.images) for part in parts]))
    names = dict(zip(ids, chain.from_iterable(part.file_names or () for part in parts)))
    return replace(
        parts[0],
        images=images,
        image=np.concatenate([own[part.image] for own, part in zip(own_numbers, parts)]),
        labels=np.concatenate([part.labels for part in parts]),
        columns={  # Only an area can be missing from some parts.
            key: np.concatenate(
                [p.columns[key] if key in p.columns else np.full(len(p.image), math.inf) for p in parts]
            )
            for key in dict.fromkeys(key for part in parts for key in part.columns)
        },
        shapes=parts[0].shapes and [shape for part in parts for shape in part.shapes or ()],
        file_names=list(names.values()) if all(part.file_names for part in parts) else None,
    )
