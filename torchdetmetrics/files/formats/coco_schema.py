"""The JSON layout of COCO and LVIS files, decoded into typed records."""

from __future__ import annotations

import codecs
import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

import msgspec
from msgspec import Struct

from ...geometry.base import ShapeKind
from ...structures.instances import CLASS_LISTS
from ..disk import checked, read_bytes, read_text
from ..records import Place
from .coco_repairs import repaired

Id = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
ImageId = Annotated[int, msgspec.Meta(gt=-(1 << 62), lt=1 << 62)] | str
UNSCORED = -sys.float_info.max  # The score of a record that has none. NaN is one that a file may hold.
_PIECE_BYTES = 1 << 18
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_SHAPE_KEYS = {"masks": "segmentation", "keypoints": "keypoints", "rotated boxes": "poly"}
_BETWEEN_RECORDS = re.compile(rb"\}\s*,\s*\{")


class _Rle(TypedDict):
    size: tuple[int, int]
    counts: Any  # text, a list of run lengths or, in memory, bytes


class _Row(Struct, gc=False):
    """An annotation or a result. Its subclass also decodes the bulky fields, which boxes do not need."""

    image_id: ImageId
    category_id: Id
    bbox: tuple[float, float, float, float]
    score: float = UNSCORED
    area: float | None = None
    iscrowd: int | bool | None = None
    ignore: int | bool | None = None
    difficult: int | bool | None = None
    file_name: str | None = None
    category_name: str | None = None
    vis_ratio: float | None = None
    height: Any = None  # CityPersons' is the person's. Other tools write the image's here, in any form.


class _FullRow(_Row, gc=False):
    bbox: tuple[float, ...] | None = None  # type: ignore[assignment]
    segmentation: list[list[float]] | _Rle | None = None
    keypoints: tuple[float, ...] | None = None
    num_keypoints: float | None = None
    poly: tuple[float, ...] | None = None


class _Image(Struct):
    id: ImageId
    file_name: str | None = None
    coco_url: str | None = None
    im_name: str | None = None
    crowdIndex: float | None = None
    height: float | None = None
    width: float | None = None
    neg_category_ids: list[Id] | None = None
    not_exhaustive_category_ids: list[Id] | None = None


class Category(Struct):
    """One entry of ``categories``."""

    id: Id
    name: str | int | None = None
    frequency: str | None = None
    supercategory: Any = None


class _Sections[Row](Struct):
    annotations: list[Row] | None = None
    images: list[_Image] | None = None
    categories: list[Category] | None = None


@dataclass(eq=False)
class Document:
    """A file's annotations or results as ``rows``, and its other sections unless it ``is_list``."""

    path: Path
    is_list: bool
    rows: list[Any]
    images: list[_Image] | None
    categories: list[Category]
    notes: list[str]

    @property
    def place(self) -> Place:
        """What names a row in a message. It does not keep the rows alive."""
        return _place(self.path, None if self.is_list else "annotations")


def _place(path: Path, section: str | None) -> Place:
    return lambda row: f"{path}, {section}[{row}]" if section else f"{path}, record {row + 1}"


def contents(path: Path) -> bytes:
    """Return a JSON file in UTF-8, without a byte-order mark."""
    data = read_bytes(path, "JSON")
    return read_text(path, "JSON").encode() if data.startswith(_UTF16_MARKS) else data.removeprefix(codecs.BOM_UTF8)


def decode(path: Path, data: Any, kind: ShapeKind, side: Literal["targets", "preds"]) -> Document:
    """Return a document, given its bytes or its loaded contents.

    Bulky shapes are skipped where boxes are enough. Only what does not fit the layout takes the slow way of repairs.
    """
    notes: list[str] = []
    try:
        if (typed := _typed(data, kind)) is None:
            plain = _parsed(path, data) if isinstance(data, bytes) else _plain(path, data)
            needed = {_SHAPE_KEYS.get(kind, "bbox"), *(["score"] if side == "preds" else ["area", "iscrowd"])}
            typed = _typed(plain, kind) or _repaired(path, plain, needed, notes)
    except RecursionError:
        raise ValueError(f"{path}: expected COCO JSON, found values nested hundreds of levels deep.") from None
    if isinstance(typed, list):
        return Document(path, True, typed, None, [], notes)
    if typed.annotations is None:
        if side == "preds":
            raise ValueError(f"{path}: expected a list of COCO results, or one under 'annotations', found neither.")
        notes.append("it has no 'annotations'")
    return Document(path, False, typed.annotations or [], typed.images, typed.categories or [], notes)


def _typed(data: Any, kind: ShapeKind) -> Any:
    """Return a list of rows or the sections, if everything is as it should be."""
    convert: Any = msgspec.json.decode if isinstance(data, bytes) else msgspec.convert
    for row in (_Row, _FullRow) if kind in ("boxes", "points") else (_FullRow,):
        with suppress(msgspec.DecodeError, ValueError):
            return convert(data, type=list[row] | _Sections[row], strict=False)  # type: ignore[valid-type]
    return None


def _parsed(path: Path, data: bytes) -> Any:
    """Return what Python's own parser reads, which includes the ``NaN`` and ``Infinity`` that it writes."""
    try:
        return json.loads(data.decode())
    except UnicodeDecodeError:
        raise ValueError(f"{path}: expected UTF-8 text, found another encoding. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        near = error.doc[max(error.pos - 20, 0) : error.pos + 20]
        fix = " Put all records into one list." if error.msg == "Extra data" else ""
        raise ValueError(f"{path}, line {error.lineno}: expected JSON, found {near!r} ({error.msg}).{fix}") from None
    except ValueError:
        raise ValueError(f"{path}: expected COCO JSON, found a number of thousands of digits.") from None


def _plain(path: Path, document: Any) -> Any:
    """Return a loaded document without the NumPy values and tensors that programs often leave in one."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else {"type": type(value).__name__}

    try:
        return msgspec.to_builtins(document, builtin_types=(bytes,), enc_hook=plain)
    except TypeError as error:
        raise ValueError(f"{path}: expected numbers, text, lists and dicts. {error}.") from None


def _repaired(path: Path, plain: Any, needed: set[str], notes: list[str]) -> Any:
    if isinstance(plain, list):
        return repaired(plain, _FullRow, needed, _place(path, None), notes)
    if not isinstance(plain, dict):
        raise ValueError(f"{path}: expected COCO annotations or results, found {plain!r:.60}.")
    sections = {}
    for key, struct in (("annotations", _FullRow), ("images", _Image), ("categories", Category)):
        if isinstance(entries := plain.get(key), (list, tuple)):
            sections[key] = repaired(entries, struct, {*needed, *CLASS_LISTS}, _place(path, key), notes)
        elif entries:
            raise ValueError(f"{path}: expected a list as {key!r}, found {entries!r:.60}.")
    return _Sections(**sections)


def cut_between_records(path: Path) -> Iterator[bytes]:
    """Yield a file's JSON list of records as several short lists, and any other document whole.

    A cut that does not fall between two records of the outermost list leaves a piece that is no JSON.
    """
    with checked(path, "JSON").open("rb") as file:
        pending = [file.read(_PIECE_BYTES).removeprefix(codecs.BOM_UTF8)]
        if pending[0].startswith(_UTF16_MARKS):
            yield contents(path)
            return
        is_list = pending[0][:64].lstrip().startswith(b"[")
        while block := file.read(_PIECE_BYTES):
            if is_list and (cut := _BETWEEN_RECORDS.search(block)):
                yield b"".join([*pending, block[: cut.start() + 1], b"]"])
                pending = [b"[", block[cut.end() - 1 :]]
            else:
                pending.append(block)
    yield b"".join(pending)
