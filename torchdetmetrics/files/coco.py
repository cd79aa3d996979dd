"""COCO and LVIS annotations, COCO results, and Ultralytics' ``predictions.json``."""

from __future__ import annotations

import codecs
import gc
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Generic, TypedDict, TypeVar

import msgspec
import numpy as np
from msgspec import Struct

from ..inputs.instances import CLASS_LISTS
from .disk import read_bytes
from .polygons import boxes_of_shapes
from .records import Records, distinct, some

Id = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
ImageId = Annotated[int, msgspec.Meta(gt=-(1 << 62), lt=1 << 62)] | str
_NO_BOX = (math.nan,) * 4


class _Rle(TypedDict):
    size: tuple[int, int]
    counts: str | list[int]


class _Row(Struct, gc=False):
    """An annotation or a result. Its subclass also decodes the bulky fields, which boxes do not need."""

    image_id: ImageId
    category_id: Id
    bbox: tuple[float, ...] | None = None
    score: float = math.nan
    area: float | None = None
    iscrowd: int | bool | None = None
    ignore: int | bool | None = None
    file_name: str | None = None


class _FullRow(_Row, gc=False):
    segmentation: list[list[float]] | _Rle | None = None
    keypoints: tuple[float, ...] | None = None
    poly: tuple[float, ...] | None = None


class _Image(Struct):
    id: ImageId
    file_name: str | None = None
    coco_url: str | None = None
    height: float | None = None
    width: float | None = None
    neg_category_ids: list[Id] | None = None
    not_exhaustive_category_ids: list[Id] | None = None


class _Category(Struct):
    id: Id
    name: str | int | None = None
    frequency: str | None = None


R = TypeVar("R")


class _Document(Struct, Generic[R]):
    annotations: list[R]
    images: list[_Image] | None = None
    categories: list[_Category] | None = None


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Decoding makes millions of tuples and no cycle. Collecting all along would double its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _decode(path: Path, data: bytes, row: Any) -> Any:
    try:
        return msgspec.json.decode(data, type=list[row] | _Document[row], strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"{path}: not COCO annotations or results as they should be. {error}.") from None
    except msgspec.DecodeError as error:
        at = re.search(r"byte (\d+)", str(error))
        end = int(at[1]) if at else len(data)
        line, near = data.count(b"\n", 0, end) + 1, data[max(end - 20, 0) : end + 20].decode(errors="replace")
        raise ValueError(f"{path}, line {line}: expected JSON in UTF-8, found {near!r} ({error}).") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path}: expected UTF-8 text, found another encoding. Save it as UTF-8.") from None
    except RecursionError:
        raise ValueError(f"{path}: expected COCO JSON, found values nested hundreds of levels deep.") from None


def _load(path: Path, kind: str) -> tuple[Any, list[Any]]:
    data = read_bytes(path, "JSON").removeprefix(codecs.BOM_UTF8)

    def decoded(row: type) -> tuple[Any, list[Any]]:
        document = _decode(path, data, row)
        return document, document if isinstance(document, list) else document.annotations

    if kind in ("bbox", "center"):
        document, rows = decoded(_Row)
        if all(map(attrgetter("bbox"), rows)):
            return document, rows
    return decoded(_FullRow)


def _column(rows: Sequence[Any], key: str, dtype: Any) -> np.ndarray:
    return np.fromiter(map(attrgetter(key), rows), dtype, len(rows))


def _matrix(values: Sequence[Any], width: int, key: str, place: Callable[[int], str]) -> np.ndarray:
    if set(map(len, values)) - {width}:
        row = next(row for row, value in enumerate(values) if len(value) != width)
        raise ValueError(f"{place(row)}: expected {width} numbers as {key!r}, found {len(values[row]) or 'none'}.")
    return np.fromiter(chain.from_iterable(values), np.float64, len(values) * width).reshape(len(values), width)


def _records(path: Path, rows: list[Any], kind: str, place: Callable[[int], str]) -> Records:
    """The images and geometry of either kind of row. ``boxes`` are NaN for rows that have none."""
    images, image = distinct(map(attrgetter("image_id"), rows))
    records = Records(path, place, images, image, _column(rows, "category_id", np.int64), {}, "xywh")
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
    elif len(boxless := np.flatnonzero(np.isnan(records.columns["boxes"][:, 0]))) and isinstance(rows[0], _FullRow):
        shapes = [rows[row].segmentation or _outline(rows[row].keypoints) for row in boxless]
        boxes, areas = boxes_of_shapes(shapes, lambda index: place(int(boxless[index])))
        records.columns["boxes"][boxless] = boxes
        records.columns["area"] = np.full(len(rows), math.inf)
        records.columns["area"][boxless] = areas
    return records


def _only_polygon(segmentation: Any) -> Sequence[float]:
    return segmentation[0] if isinstance(segmentation, list) and len(segmentation) == 1 else ()


def _outline(keypoints: Sequence[float] | None) -> list[list[float]] | None:
    return [[value for index, value in enumerate(keypoints) if index % 3 < 2]] if keypoints else None


@_collector_paused()
def read_annotations(path: Path, kind: str) -> Records:
    document, rows = _load(path, kind)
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
    records.columns |= {flag: _column(rows, flag, bool) for flag in ("iscrowd", "ignore")}
    if document.categories:
        _declare(records, document.categories)
    if any(image.neg_category_ids is not None for image in document.images):
        records.class_lists = {key: [getattr(image, key) or [] for image in document.images] for key in CLASS_LISTS}
    return records


def _declare(records: Records, categories: list[_Category]) -> None:
    records.categories = {
        c.id: str(c.id if c.name is None else c.name) for c in sorted(categories, key=attrgetter("id"))
    }
    records.frequencies = {c.id: c.frequency for c in categories if c.frequency in ("r", "c", "f")}
    records.refuse(
        ~np.isin(records.labels, list(records.categories)),
        lambda row: (
            f"expected a category_id from 'categories' ({some(records.categories or ())}), found {records.labels[row]}."
        ),
    )


@_collector_paused()
def read_results(path: Path, kind: str) -> Records:
    document, rows = _load(path, kind)
    listed = isinstance(document, list)
    records = _records(
        path, rows, kind, lambda row: f"{path}, record {row + 1}" if listed else f"{path}, annotations[{row}]"
    )
    scores = _column(rows, "score", np.float64)
    if not np.isnan(scores).all():
        records.refuse(np.isnan(scores), lambda row: "expected a 'score', as other records have, found none.")
        records.columns["scores"] = scores
    if kind in ("segm", "keypoints"):  # like pycocotools, take the area from the box if there is one
        boxes = records.columns.pop("boxes")
        records.columns["area"] = np.nan_to_num(boxes[:, 2] * boxes[:, 3], nan=math.inf, posinf=math.inf)

    if not listed and document.images:
        names = {str(image.id): image.file_name for image in document.images}
        file_names = [names.get(str(image_id)) for image_id in records.images]
    else:
        first = np.zeros(len(records.images), dtype=np.int64)
        first[records.image] = np.arange(len(rows))
        file_names = [rows[row].file_name for row in first.tolist()]
    records.file_names = [name for name in file_names if name] if all(file_names) else None
    return records
