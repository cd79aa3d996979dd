"""Turns the shapes that labeling tools draw into the boxes, corners or masks that a geometry asks for."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...geometry.base import ShapeKind
from ...masks.polygons import encode_shapes
from ...masks.rle import codec
from ..records import Records, nfc

_TRUTHS = dict.fromkeys(("", "0", "0.0", "false", "no", "none", "nan", "unspecified"), False)
_TRUTHS |= dict.fromkeys(("1", "1.0", "true", "yes"), True)
_FLAGS = {"difficult": "difficult", "ignore": "ignore", "iscrowd": "iscrowd", "is_crowd": "iscrowd"}
_ELLIPSE_POINTS = 128


class Shape(NamedTuple):
    """An ``outline`` of x, y pairs. Of a mask it is the box, and the ``runs`` are there if masks are read."""

    kind: str
    outline: Sequence[float]
    runs: list[int] | None = None


def rectangle(left: float, top: float, right: float, bottom: float, degrees: float = 0) -> Shape:
    """Return a box that is turned clockwise about its center."""
    corners = [left, top, right, top, right, bottom, left, bottom]
    return Shape("rectangle", _turned(corners, (left + right) / 2, (top + bottom) / 2, degrees))


def ellipse(x: float, y: float, x_radius: float, y_radius: float, degrees: float = 0) -> Shape:
    """Return a polygon on an ellipse that is turned clockwise about its center."""
    angles = np.linspace(0, 2 * math.pi, _ELLIPSE_POINTS, endpoint=False)
    points = np.stack([x + x_radius * np.cos(angles), y + y_radius * np.sin(angles)], 1)
    return Shape("ellipse", _turned(points.ravel().tolist(), x, y, degrees))


def _turned(outline: list[float], x: float, y: float, degrees: float) -> list[float]:
    if not degrees:
        return outline
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return list(((np.reshape(outline, (-1, 2)) - (x, y)) @ [[cos, sin], [-sin, cos]] + (x, y)).ravel())


def runs_of(patch: np.ndarray, left: int, top: int, size: Sequence[float]) -> list[int]:
    """Return COCO's run lengths for an image of this height and width that is empty but for a boolean patch."""
    if not all(map(math.isfinite, size)):
        raise ValueError("the image has no size")
    height, width = map(int, size)
    patch = patch[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    column, row = np.nonzero(np.diff(np.pad(patch.T, ((0, 0), (1, 1)))))
    edges, uses = np.unique((column + max(left, 0)) * height + row + max(top, 0), return_counts=True)
    return list(np.diff([0, *edges[uses == 1], height * width]).tolist())  # A run may go on in the next column.


def boxes_of_corners(corners: np.ndarray, kind: ShapeKind) -> tuple[np.ndarray, str]:
    """Return ``corners [N, 8]`` as rotated boxes or as the upright ones around them, and their format."""
    points = corners.reshape(-1, 4, 2)
    return (corners, "xyxyxyxy") if kind == "rotated boxes" else (np.hstack([points.min(1), points.max(1)]), "xyxy")


def truth_of(text: object) -> bool | None:
    """Return what a flag says, or ``None`` if it is no flag."""
    return _TRUTHS.get(str(text).strip().lower())


def flags_in(attributes: Iterable[tuple[str, object]], place: str) -> set[str]:
    """Return the flags that a protocol reads, of those that are set among an object's attributes."""
    flags = set()
    for name, value in attributes:
        if flag := _FLAGS.get(name.lower()):
            if (truth := truth_of(value)) is None:
                raise ValueError(f"{place}: expected 0 or 1 as {name}, found {value!r:.40}.")
            flags |= {flag} if truth else set()
    return flags


class _Object(NamedTuple):
    image: int
    label: str
    place: str
    flags: set[str]
    shapes: list[Shape]


class Drawings:
    """Collects images and their objects. ``left_out`` counts by kind the shapes that enclose nothing."""

    def __init__(self, path: Path, kind: ShapeKind) -> None:
        self.path, self.kind = path, kind
        self.images: list[str] = []
        self.sizes: list[list[float]] = []
        self.left_out: Counter[str] = Counter()
        self._objects: list[_Object] = []
        self._groups: dict[Hashable, _Object] = {}

    def add_image(self, name: str, height: Any, width: Any) -> None:
        """Begin an image. Labeling tools write 0, or nothing, for its size when they could not open it."""
        try:
            size = [float(each) if float(each) > 0 else math.nan for each in (height, width)]
        except (TypeError, ValueError):
            size = [math.nan, math.nan]
        self.images.append(name)
        self.sizes.append(size)
        self._groups.clear()

    def add(self, label: str, shape: Shape, place: str, flags: set[str], group: Hashable = None) -> None:
        """Add a shape to the last image. Shapes of one class and one ``group`` are one object."""
        if not (label := nfc(label.strip())):
            raise ValueError(f"{place}: expected the name of a class, found none.")
        if len(shape.outline) < 2 or len(shape.outline) % 2 or not all(map(math.isfinite, shape.outline)):
            raise ValueError(f"{place}: expected pairs of finite coordinates, found {shape.outline!r:.80}.")
        if (own := self._groups.get((label, group))) is None:
            self._objects.append(own := _Object(len(self.images) - 1, label, place, set(), []))
        if group is not None:
            self._groups[label, group] = own
        own.shapes.append(shape)
        own.flags.update(flags)

    def records(self, notes: list[str]) -> Records:
        """Return all objects. An upright box is the smallest around an object's shapes."""
        objects, rotated = self._objects, self.kind == "rotated boxes"
        places, joined = [each.place for each in objects], sum(len(each.shapes) > 1 for each in objects)
        notes = notes + [f"skipped {count:,} of the shape {kind}" for kind, count in self.left_out.items()]
        flags = sorted(set().union(*(each.flags for each in objects)))
        columns = {flag: np.array([flag in each.flags for each in objects]) for flag in flags}
        return Records(
            path=self.path,
            place=places.__getitem__,
            images=self.images,
            image=np.array([each.image for each in objects]),
            labels=np.array([each.label for each in objects], dtype=object),
            columns=columns | {"boxes": np.array(list(map(_corners if rotated else _box, objects)))},
            box_format="xyxyxyxy" if rotated else "xyxy",
            shapes=list(map(self._mask, objects)) if self.kind == "masks" else None,
            sizes=np.array(self.sizes, dtype=np.float64).reshape(-1, 2),
            notes=notes + [f"joined the shapes of {joined:,} groups"] * bool(joined),
        )

    def _mask(self, own: _Object) -> Any:
        """Return polygons or RLE. A rectangle that is grouped with other shapes is their box, and no part of them."""
        shapes, size = [shape for shape in own.shapes if shape.kind != "rectangle"] or own.shapes, self.sizes[own.image]
        if all(shape.runs is None for shape in shapes):
            return [list(shape.outline) for shape in shapes]
        parts = [{"size": size, "counts": shape.runs} if shape.runs else [list(shape.outline)] for shape in shapes]
        return codec().merge(encode_shapes(parts, np.array([size] * len(parts)), False, lambda _: own.place))


def _box(own: _Object) -> tuple[float, ...]:
    outline = [value for shape in own.shapes for value in shape.outline]
    return min(outline[::2]), min(outline[1::2]), max(outline[::2]), max(outline[1::2])


def _corners(own: _Object) -> Sequence[float]:
    shapes = [shape for shape in own.shapes if shape.kind == "rectangle"] or own.shapes
    if len(shapes) > 1 or len(shapes[0].outline) != 8 or shapes[0].kind == "mask":
        raise ValueError(
            f"{own.place}: expected one rectangle or four corners as a rotated box, found "
            f"{'a group of shapes' if len(shapes) > 1 else f'another {shapes[0].kind}'}. Score it as a box or a mask."
        )
    return shapes[0].outline
