"""LabelMe's JSON, one file per image, which AnyLabeling writes too."""

from __future__ import annotations

import base64
import io
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from ..disk import files_under, image_name, read_text, with_progress
from ..image_sizes import IMAGE_SUFFIXES
from ..peek import start_of
from ..records import Records
from .base import Format, ReadOptions
from .drawings import Drawings, Shape, ellipse, flags_in, rectangle, runs_of
from .folders import candidates, files_of_split
from .notes import skipped

_FILES_TRIED = 8


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    flags: dict[str, Any] | None = None
    difficult: Any = None
    mask: str | None = None


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[_Shape] | None = None
    image_height: Any = None
    image_width: Any = None


class LabelMeJson(Format):
    """Ground truth only. LabelMe saves no file for an image without shapes, so pictures beside them are background."""

    name = "labelme"
    description = "LabelMe's .json files of ground truth"
    unused_options = ("columns",)
    shape_kinds = ("boxes", "points", "rotated boxes", "masks")

    def recognizes_targets(self, path: Path, options: ReadOptions) -> bool:
        return not options.columns and any(map(_is_labelme, candidates(path, ".json")[:_FILES_TRIED]))

    def read_targets(self, path: Path, options: ReadOptions) -> Records:
        files, notes = files_of_split(path, ".json", options.split)
        drawings, others = Drawings(path, options.shape_kind), []
        for file in with_progress(files):
            if (document := _decode(file)).shapes is None:
                others.append(file.name)
                continue
            drawings.add_image(image_name(file, path), document.image_height, document.image_width)
            for index, each in enumerate(document.shapes):
                place = f"{file}, shapes[{index}]"
                if shape := _shape(each, place, drawings):
                    flags = flags_in([*(each.flags or {}).items(), ("difficult", each.difficult)], place)
                    drawings.add(str(each.label), shape, place, flags, each.group_id)
                else:
                    drawings.left_out[str(each.shape_type)] += 1
        if not drawings.images:
            raise ValueError(f"{path}: expected LabelMe's .json files, with 'shapes', found none.")
        folder = path / options.split if options.split and (path / options.split).is_dir() else path
        pictures = folder if path.is_dir() and files_under(folder, *IMAGE_SUFFIXES) else None
        return replace(drawings.records(notes + skipped(others)), pictures=pictures, images_are_stems=True)


def _is_labelme(file: Path) -> bool:
    start = start_of(file).lstrip()
    key = re.search(r'"(shapes|imagePath|imageData|images|annotations|categories|info)"\s*:', start)
    return start.startswith("{") and key is not None and key[1] in ("shapes", "imagePath", "imageData")


def _decode(file: Path) -> _Document:
    text = read_text(file, "JSON")
    try:
        return _Document() if text.lstrip().startswith("[") else msgspec.json.decode(text, type=_Document, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"{file}: expected LabelMe's JSON, found this: {error}.") from None


def _shape(shape: _Shape, place: str, drawings: Drawings) -> Shape | None:
    """Return a shape, or ``None`` for points and lines."""
    kind, points = (shape.shape_type or "polygon").strip().lower(), shape.points
    outline = [value for point in points for value in point]
    if kind in ("point", "points", "line", "linestrip"):
        return None
    if kind == "polygon":
        return Shape(kind, outline)
    if kind in ("rectangle", "rotation", "oriented_rectangle") and len(points) == 4:
        return Shape("rectangle", outline)
    if kind not in ("rectangle", "circle", "mask") or len(points) != 2:
        raise ValueError(
            f"{place}: expected a polygon, or a rectangle, circle or mask of two points, found {kind!r:.40} of "
            f"{len(points)}."
        )
    if kind == "circle":
        return ellipse(*points[0], math.dist(*points), math.dist(*points))
    (left, right), (top, bottom) = sorted(outline[::2]), sorted(outline[1::2])  # It is drawn from any corner.
    if kind == "rectangle":
        return rectangle(left, top, right, bottom)
    box = rectangle(left, top, right + 1, bottom + 1).outline  # A mask's points are its first and last pixel.
    if drawings.kind != "masks":
        return Shape(kind, box)
    try:
        with Image.open(io.BytesIO(base64.b64decode(shape.mask or "")), formats=["PNG"]) as picture:
            return Shape(
                kind, box, runs_of(np.asarray(picture.convert("L")) > 0, int(left), int(top), drawings.sizes[-1])
            )
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{place}: expected a 'mask' as PNG in Base64, found this: {error}.") from None
