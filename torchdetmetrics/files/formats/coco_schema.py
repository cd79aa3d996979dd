"""The JSON layout of COCO and LVIS files, decoded into typed records."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Generic, TypedDict, TypeVar

import msgspec
from msgspec import Struct

from ...geometry.base import ShapeKind
from ..disk import checked, read_bytes

Id = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
ImageId = Annotated[int, msgspec.Meta(gt=-(1 << 62), lt=1 << 62)] | str
_PIECE_BYTES = 1 << 18
_BETWEEN_RECORDS = re.compile(rb"\}\s*,\s*\{")


class _Rle(TypedDict):
    size: tuple[int, int]
    counts: Any  # text, a list of run lengths or, in memory, bytes


class _Row(Struct, gc=False):
    """An annotation or a result. Its subclass also decodes the bulky fields, which boxes do not need."""

    image_id: ImageId
    category_id: Id
    bbox: tuple[float, float, float, float]
    score: float = math.nan
    area: float | None = None
    iscrowd: int | bool | None = None
    ignore: int | bool | None = None
    file_name: str | None = None


class _FullRow(_Row, gc=False):
    bbox: tuple[float, ...] | None = None  # type: ignore[assignment]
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


class Category(Struct):
    """One entry of ``categories``."""

    id: Id
    name: str | int | None = None
    frequency: str | None = None
    supercategory: Any = None


R = TypeVar("R")


class _Document(Struct, Generic[R]):
    annotations: list[R]
    images: list[_Image] | None = None
    categories: list[Category] | None = None


def _convert(path: Path, document: Any, layout: Any) -> Any:
    """Return a loaded document as typed records. Programs often leave NumPy values or tensors in one."""

    def plain(value: Any) -> Any:
        if not hasattr(value, "tolist"):
            raise ValueError(f"{path}: expected numbers, text, lists and dicts, found a {type(value).__name__}.")
        return value.tolist()

    with suppress(msgspec.ValidationError):
        return msgspec.convert(document, layout, strict=False)
    return msgspec.convert(msgspec.to_builtins(document, builtin_types=(bytes,), enc_hook=plain), layout, strict=False)


def _decode(path: Path, data: Any, row: Any) -> Any:
    layout = list[row] | _Document[row]
    try:
        if not isinstance(data, bytes):
            return _convert(path, data, layout)
        return msgspec.json.decode(data, type=layout, strict=False)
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


def contents(path: Path) -> bytes:
    """Return the bytes of a JSON file, without a byte-order mark."""
    return read_bytes(path, "JSON").removeprefix(codecs.BOM_UTF8)


def decode(path: Path, data: Any, kind: ShapeKind) -> tuple[Any, list[Any]]:
    """Return the document and its annotations or results, given its bytes or its loaded contents.

    Bulky shapes are skipped where boxes are enough.
    """
    document = None
    if kind in ("boxes", "points"):
        with suppress(ValueError):
            document = _decode(path, data, _Row)
    if document is None:
        document = _decode(path, data, _FullRow)
    return document, document if isinstance(document, list) else document.annotations


def cut_between_records(path: Path) -> Iterator[bytes]:
    """Yield a file's JSON list of records as several short lists, and any other document whole.

    A cut that does not fall between two records of the outermost list leaves a piece that is no JSON.
    """
    with checked(path, "JSON").open("rb") as file:
        pending = [file.read(_PIECE_BYTES).removeprefix(codecs.BOM_UTF8)]
        is_list = pending[0][:64].lstrip().startswith(b"[")
        while block := file.read(_PIECE_BYTES):
            if is_list and (cut := _BETWEEN_RECORDS.search(block)):
                yield b"".join([*pending, block[: cut.start() + 1], b"]"])
                pending = [b"[", block[cut.end() - 1 :]]
            else:
                pending.append(block)
    yield b"".join(pending)
