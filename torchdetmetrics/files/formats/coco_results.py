"""Reads COCO results: a list of records, or an annotation file with scores."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...geometry.base import ShapeKind
from ...ops.collector import collector_paused
from ..disk import with_progress
from ..records import Records, factorize, preview
from .coco_box_results import box_results
from .coco_schema import UNSCORED, contents, cut_between_records, decode
from .coco_shapes import labels_of, names_of, shaped_records

MASKS_OF_BOXES = "where a 'segmentation' is missing, took the box as the mask"


class _Part(NamedTuple):
    """Some of the results. Their ``images`` are pairs of an id and a file name, which may be ``None``."""

    records: Records
    class_names: set[tuple[Any, str]]  # each category_id with each category_name that it has


@collector_paused()
def read_results(
    path: Path, kind: ShapeKind, loaded: Any = None, *, by_names: bool = False, flagless: int = 0
) -> Records:
    """Return the detections.

    ``by_names``, they also have the names that the records give to images and classes. Several file names under one
    id are then several images, which have their names in place of that id. ``flagless`` is the number of points of
    a pose, if a data set's points have only x and y.
    """
    if loaded is None and kind in ("boxes", "points") and (plain := box_results(path)):
        return plain
    records, class_names = _whole_file(path, kind, flagless) if loaded is None else _part(path, loaded, kind, flagless)
    _settle_images(records, by_names)
    if by_names and not records.categories and not records.named:
        records.categories = _categories(records, class_names)
    if (unscored := records.columns["scores"] == UNSCORED).all():
        del records.columns["scores"]
    else:
        records.raise_for(unscored, lambda row: "expected a 'score', as other records have, found none.")
    if (
        records.shapes and not all(records.shapes) and any(records.shapes)
    ):  # Among masks, one without an outline is empty.
        records.shapes = [[[]] if shape == [] else shape for shape in records.shapes]
    return records


def _whole_file(path: Path, kind: ShapeKind, flagless: int) -> _Part:
    try:
        return _in_pieces(path, kind, flagless)
    except ValueError:  # A cut was bad, or there is a fault, whose place only the whole file can give.
        return _part(path, contents(path), kind, flagless)


def _part(path: Path, data: Any, kind: ShapeKind, flagless: int) -> _Part:
    document = decode(path, data, kind, "preds")
    rows, labels = document.rows, labels_of([row.category_id for row in document.rows])
    if not document.images and any(file_names := [row.file_name for row in rows]):
        images, image = factorize(zip([row.image_id for row in rows], file_names))
    else:
        names = {str(image.id): image.file_name for image in document.images or ()}
        ids, image = factorize([row.image_id for row in rows])
        images = [(image_id, names.get(str(image_id))) for image_id in ids]
    known = {"images": images, "image": image, "labels": labels, "notes": document.notes}
    records = shaped_records(path, rows, kind, document.place, flagless, **known)
    records.columns["scores"] = np.fromiter([row.score for row in rows], np.float64, len(rows))
    if kind in ("masks", "keypoints"):
        _use_up_boxes(records)
    if not document.is_list and not isinstance(data, bytes):  # loadRes() has stated the areas, and given masks a box.
        stated = np.array([row.area for row in rows], dtype=np.float64)
        if not np.isnan(stated).any():
            records.columns["area"] = stated
    if document.categories and not any(isinstance(category.id, str) for category in document.categories):
        records.categories = None if records.named else names_of(document.categories, labels)
    return _Part(records, {(row.category_id, row.category_name) for row in rows if row.category_name})


def _use_up_boxes(records: Records) -> None:
    """As in pycocotools, a box gives its area to a mask or a pose, and stands in for a missing mask."""
    boxes, shapes = records.columns.pop("boxes"), records.shapes or []
    with np.errstate(invalid="ignore", over="ignore"):
        area = records.columns["area"] = np.fmin(boxes[:, 2] * boxes[:, 3], math.inf)  # NaN becomes inf.
    if all(shapes):
        return
    if maskless := [row for row, shape in enumerate(shapes) if shape is None and area[row] < math.inf]:
        for row, (x, y, width, height) in zip(maskless, boxes[maskless].tolist()):
            shapes[row] = [[x, y, x, y + height, x + width, y + height, x + width, y]]
        records.notes.append(MASKS_OF_BOXES)


def _in_pieces(path: Path, kind: ShapeKind, flagless: int) -> _Part:
    """Return what ``_part`` does, but faster: a piece's objects fit the cache, and reuse the last one's memory."""
    pieces = [_part(path, piece, kind, flagless) for piece in with_progress(cut_between_records(path), "pieces")]
    if len(pieces) == 1:
        return pieces[0]
    parts = [piece.records for piece in pieces]
    images, numbers = factorize(image for part in parts for image in part.images)
    own_numbers = np.split(numbers, np.cumsum([len(part.images) for part in parts]))
    labels = np.concatenate([part.labels for part in parts])
    joined = replace(
        parts[0],
        images=images,
        image=np.concatenate([own[part.image] for own, part in zip(own_numbers, parts)]),
        labels=labels_of(labels.tolist()) if labels.dtype == object else labels,
        columns={  # Only an area can be missing from some parts.
            key: np.concatenate(
                [p.columns[key] if key in p.columns else np.full(len(p.image), math.inf) for p in parts]
            )
            for key in dict.fromkeys(key for part in parts for key in part.columns)
        },
        shapes=parts[0].shapes and list(chain.from_iterable(part.shapes or () for part in parts)),
        notes=list(dict.fromkeys(note for part in parts for note in part.notes)),
    )
    return _Part(joined, set().union(*(piece.class_names for piece in pieces)))


def _settle_images(records: Records, by_names: bool) -> None:
    """Turn the pairs of id and file name into ``images`` and ``file_names``."""
    names = {image_id: name for image_id, name in records.images if name and by_names}
    pairs, numbers = factorize((key, (by_names and name) or names.get(key)) for key, name in records.images)
    uses = Counter(image_id for image_id, _ in pairs)
    records.images = [image_id if uses[image_id] == 1 else name for image_id, name in pairs]
    records.image = numbers[records.image]
    records.file_names = [name for _, name in pairs] if all(name for _, name in pairs) else None
    if shared := [image_id for image_id, count in uses.items() if count > 1]:
        records.notes.append(f"several file names have one image_id ({preview(shared)}), and are several images")


def _categories(records: Records, class_names: set[tuple[Any, str]]) -> dict[int, str] | None:
    """Return the names that the records give to their classes, if they name all of them."""
    names: dict[int, str] = {}
    for label, name in sorted(class_names):
        if names.setdefault(label, name.strip()) != name.strip():
            raise ValueError(
                f"{records.path}: expected one category_name for category_id {label}, found "
                f"{preview([names[label], name])}. Correct the ids, or remove the names."
            )
    if names and not np.isin(records.labels, list(names)).all():
        records.notes.append("passed over 'category_name', which some classes lack")
        return None
    return names or None
