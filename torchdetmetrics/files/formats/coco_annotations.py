"""Reads COCO and LVIS annotations, and counts the objects that pycocotools counts."""

from __future__ import annotations

import math
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from ...exceptions import warn
from ...geometry.base import ShapeKind
from ...ops.collector import collector_paused
from ...structures.instances import CLASS_LISTS
from ..records import Records, factorize, preview
from .coco_schema import Document, contents, decode
from .coco_shapes import labels_of, names_of, shaped_records

_BEYOND_ALL_RANGES = 1e15  # COCO's protocol ignores an object of this area, as pycocotools does one below 0.


@collector_paused()
def read_annotations(path: Path, kind: ShapeKind, loaded: Any = None, *, only_declared: bool = False) -> Records:
    """Return the objects of the listed images: all of them, or ``only_declared`` categories if the file has any."""
    document = decode(path, contents(path) if loaded is None else loaded, kind, "targets")
    if document.images is None:
        raise ValueError(
            f"{path}: expected COCO annotations, with 'images' and 'annotations', found "
            f"{'a list of results. Give the ground truth first' if document.is_list else 'no images'}."
        )
    rows, images = document.rows, _distinct_images(document)
    numbers = {str(image.id): number for number, image in enumerate(images)}
    ids, index = factorize([row.image_id for row in rows])
    image = np.array([numbers.get(str(image_id), -1) for image_id in ids], dtype=np.int64)[index]
    labels, names = _classes(document)

    counted = _listed(document, image >= 0, "image_id", "images")
    if only_declared and names:
        counted &= _listed(document, np.isin(labels, list(names)), "category_id", "categories")
    kept = np.flatnonzero(counted)
    rows = rows if counted.all() else [rows[row] for row in kept.tolist()]
    known = {"images": [image.id for image in images], "image": image[kept], "labels": labels[kept]}
    records = shaped_records(
        path, rows, kind, lambda row: document.place(int(kept[row])), notes=document.notes, **known
    )
    _add_what_decides_who_counts(records, rows)

    records.file_names = [image.file_name or image.im_name or image.coco_url or "" for image in images]
    sizes = np.array([(image.height, image.width) for image in images], dtype=float).reshape(-1, 2)
    records.sizes, records.categories = np.where((sizes > 0) & (sizes < math.inf), sizes, math.nan), names
    groups = {c.id: c.frequency for c in document.categories if c.frequency in ("r", "c", "f")}
    records.frequencies = {label: group for label, group in groups.items() if isinstance(label, int)}
    if any(image.neg_category_ids is not None for image in images):
        records.class_lists = {key: [getattr(image, key) or [] for image in images] for key in CLASS_LISTS}
    if any(image.crowdIndex is not None for image in images):
        records.image_columns["crowd_index"] = np.array([image.crowdIndex for image in images], dtype=np.float64)
    visibility = "vis_ratio" in records.columns or not rows
    records.data_set = "citypersons" if visibility and any(image.im_name for image in images) else ""
    return records


def _distinct_images(document: Document) -> list[Any]:
    """Return each image once. Of several entries for one, the last holds, as in pycocotools."""
    entries = document.images or []
    images = {str(image.id): image for image in entries}
    if len(images) < len(entries):
        names: dict[str, str] = {}
        for image in entries:
            if image.file_name and (first := names.setdefault(str(image.id), image.file_name)) != image.file_name:
                raise ValueError(
                    f"{document.path}: expected each image id once in 'images', found {image.id!r:.60} for "
                    f"{preview([first, image.file_name])}, whose objects cannot be told apart. Renumber them."
                )
        document.notes.append(f"{len(entries) - len(images)} entries of 'images' repeat another")
    return list(images.values())


def _classes(document: Document) -> tuple[np.ndarray, dict[int, str] | None]:
    """Return each row's class number, and the declared names.

    If any id is text, then the ids are the classes' names, by which results find them. Text gets the next free number.
    """
    ids, declared = [row.category_id for row in document.rows], [category.id for category in document.categories]
    distinct = dict.fromkeys([*declared, *sorted(set(ids), key=str)])
    texts = [each for each in distinct if isinstance(each, str)]
    if not texts or (declared and set(texts).isdisjoint(declared)):
        spare = max(set(distinct).difference(texts), default=0) + 1  # Text is then an id that is not declared.
        labels = labels_of([spare if isinstance(each, str) else each for each in ids] if texts else ids)
        return labels, names_of(document.categories, labels) if declared else None
    numbers = {each: each for each in distinct if not isinstance(each, str)}
    numbers |= {text: number for number, text in enumerate(texts, max(numbers, default=-1) + 1)}
    document.notes.append("category ids are text, and serve as the class names")
    return labels_of([numbers[each] for each in ids]), {numbers[each]: str(each) for each in declared or distinct}


def _listed(document: Document, listed: np.ndarray, key: str, section: str) -> np.ndarray:
    """Return ``listed [N]``, after a warning of the rows whose ``key`` is not in ``section``. If none is, raise."""
    if len(others := np.flatnonzero(~listed)):
        found = preview(dict.fromkeys(getattr(document.rows[row], key) for row in others.tolist()))
        place = document.place(int(others[0]))
        problem = f"{place}: expected {'an' if key == 'image_id' else 'a'} {key} from {section!r}"
        if not listed.any():
            raise ValueError(f"{problem}, found {found}.")
        warn(f"{problem}, found {found}. As in pycocotools, {len(others)} such objects are left out. List them there.")
        document.notes.append(f"left out {len(others)} objects whose {key} is not in {section!r}")
    return listed


def _add_what_decides_who_counts(records: Records, rows: list[Any]) -> None:
    """Add the areas, the flags, CityPersons' measures, and each pose's stated number of labeled points."""
    columns, area = records.columns, np.array([row.area for row in rows], dtype=np.float64)
    if outside := int((odd := (area < 0) | (area == math.inf)).sum()):
        area[odd] = _BEYOND_ALL_RANGES
        warn(
            f"{records.place_of(int(odd.argmax()))}: {outside} objects have a negative or infinite 'area', and so "
            "count neither way under COCO's protocol, as in pycocotools. Correct their areas."
        )
    columns["area"] = np.where(np.isnan(area), columns.get("area", math.inf), area)
    columns |= {key: np.fromiter(map(attrgetter(key), rows), bool, len(rows)) for key in ("iscrowd", "ignore")}
    if any(map(attrgetter("difficult"), rows)):
        columns["difficult"] = np.fromiter(map(attrgetter("difficult"), rows), bool, len(rows))
    if any(row.vis_ratio is not None for row in rows):
        columns["vis_ratio"] = np.array([row.vis_ratio for row in rows], dtype=np.float64)
        heights = [row.height if isinstance(row.height, (int, float)) else None for row in rows]
        columns["height"] = np.array(heights, dtype=np.float64)
    if "keypoints" in columns:
        columns["keypoints"][np.isnan(columns["keypoints"][:, :, 2])] = 0  # These points are not labeled.
        columns["num_keypoints"] = np.array([row.num_keypoints for row in rows], dtype=np.float64)
