"""CrowdHuman's ``.odgt`` ground truth and CrowdDet's results: one JSON object for each image, line by line."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from ...presets.pedestrians import CROWD_HUMAN
from ...protocols import Protocol
from ..disk import read_text
from ..peek import start_of
from ..records import Records
from .base import Format, ReadOptions

_Box = tuple[float, float, float, float]


class _Extra(Struct):
    ignore: int | bool = 0


class _Object(Struct):
    fbox: _Box
    tag: str
    extra: _Extra | None = None


class _Detection(Struct):
    box: _Box
    score: float


class _Image(Struct, kw_only=True):
    ID: str | int
    height: float | None = None
    width: float | None = None


class _Truth(_Image):
    rows: list[_Object] = msgspec.field(name="gtboxes")


class _Results(_Image):
    rows: list[_Detection] = msgspec.field(name="dtboxes")


class CrowdHumanLines(Format):
    """Full-body boxes of the one class ``person``. A box with another tag, such as ``mask``, is an ignored region."""

    name = "crowdhuman"
    description = "CrowdHuman's .odgt"
    lists_all_images = True
    unused_options = ("columns", "split")

    def locate(self, path: Path) -> Path:
        return path

    def recognizes_targets(self, path: Path, options: ReadOptions) -> bool:
        return path.suffix.lower() == ".odgt" or is_crowdhuman(path)

    recognizes_preds = recognizes_targets

    def read_targets(self, path: Path, options: ReadOptions) -> Records:
        records, rows = _read(path, _Truth)
        flags = (row.tag.strip().lower() != "person" or bool(row.extra and row.extra.ignore) for row in rows)
        ignored = np.fromiter(flags, bool, len(rows))
        # Protocols differ in which flag they read.
        records.columns = {"boxes": _boxes([row.fbox for row in rows]), "ignore": ignored, "iscrowd": ignored}
        records.categories, records.only_declared_classes = {0: "person"}, True
        records.notes.append(f"boxes from 'fbox', of which {int(ignored.sum()):,} are ignored")
        if pictures := next((each for name in ("Images", "images") if (each := path.with_name(name)).is_dir()), None):
            records.pictures = pictures
        return records

    def read_preds(self, path: Path, options: ReadOptions) -> Records:
        records, rows = _read(path, _Results)
        scores = np.array([row.score for row in rows], dtype=np.float64)
        records.columns = {"boxes": _boxes([row.box for row in rows]), "scores": scores}
        return records

    def protocol(self, targets: Records) -> Protocol:
        return CROWD_HUMAN


def is_crowdhuman(path: Path) -> bool:
    """Return whether a file begins with the record of an image, whatever its extension."""
    start = start_of(path).lstrip()
    return start.startswith("{") and ('"gtboxes"' in start or '"dtboxes"' in start)


def _boxes(boxes: list[_Box]) -> np.ndarray:
    return np.array(boxes, dtype=np.float64).reshape(-1, 4)


def _read(path: Path, layout: type[_Truth | _Results]) -> tuple[Records, list[Any]]:
    """Return records that have no columns yet, and their rows."""
    decoder, images = msgspec.json.Decoder(layout, strict=False), []
    lines: dict[str, int] = {}
    for number, line in enumerate(read_text(path, "text").split("\n"), 1):
        if line.strip():
            try:
                images.append(image := decoder.decode(line))
            except (msgspec.DecodeError, RecursionError) as error:
                keys = "'gtboxes' with 'fbox' and 'tag'" if layout is _Truth else "'dtboxes' with 'box' and 'score'"
                raise ValueError(
                    f"{path}, line {number}: expected one image's 'ID' and its {keys}, as JSON on one line; found "
                    f"this: {error}."
                ) from None
            if (first := lines.setdefault(str(image.ID), number)) != number:
                raise ValueError(
                    f"{path}, line {number}: expected each image once, found {image.ID!r:.60} of line {first} again."
                )
    index, numbers = np.repeat(np.arange(len(images)), [len(each.rows) for each in images]), list(lines.values())
    sizes = np.array([(each.height, each.width) for each in images], dtype=np.float64).reshape(-1, 2)
    records = Records(
        path=path,
        place=lambda row: f"{path}, line {numbers[index[row]]}",
        images=list(lines),
        image=index,
        labels=np.full(len(index), "person", dtype=object),
        columns={},
        box_format="xywh",
        sizes=np.where(sizes > 0, sizes, math.nan),
    )
    return records, [row for each in images for row in each.rows]
