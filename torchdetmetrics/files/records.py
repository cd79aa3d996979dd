"""What every reader returns: the rows of a file or folder, before truth and predictions are brought together."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(eq=False)
class Records:
    """N rows that belong to the images in ``images``."""

    path: Path
    place: Callable[[int], str]  # names the file, and the line or record, of a row
    images: list[Any]  # ids, or file names without their extension
    image: np.ndarray  # [N] index into images
    labels: np.ndarray  # [N] int64, or class names
    columns: dict[str, np.ndarray]  # boxes, scores, iscrowd, ... as update() takes them
    box_format: str | None
    shapes: list[Any] | None = None  # for masks: an RLE or a list of polygons a row, relative if the boxes are
    file_names: list[str] | None = None  # for each image
    sizes: np.ndarray | None = None  # [images, 2] height and width, NaN where unknown
    complete: bool = False  # ``images`` lists all there are, also those without objects
    categories: dict[int, str] | None = None  # the classes that a COCO file declares
    frequencies: dict[int, str] = field(default_factory=dict)  # LVIS's
    class_lists: dict[str, list[list[int]]] = field(default_factory=dict)  # LVIS's, for each image

    def refuse(self, bad: np.ndarray, problem: Callable[[int], str]) -> None:
        """Raise for the first row that is flagged, if any is."""
        if bad.any():
            row = int(bad.argmax())
            raise ValueError(f"{self.place(row)}: {problem(row)}")

    @property
    def named(self) -> bool:
        return self.labels.dtype.kind == "O"


def distinct(values: Iterable[Hashable]) -> tuple[list[Any], np.ndarray]:
    """The different values in order of appearance, and each value's index among them."""
    numbers: dict[Hashable, int] = {}
    runs = [(numbers.setdefault(value, len(numbers)), len(list(run))) for value, run in groupby(values)]
    return list(numbers), np.repeat(*np.array(runs, dtype=np.int64).reshape(-1, 2).T)


def plain(name: object) -> str:
    """A name with its accents in one form, since macOS stores them in another than everyone types."""
    return unicodedata.normalize("NFC", str(name))


def some(names: Iterable[object]) -> str:
    """The first few, for a message."""
    listed = [f"{name!r:.60}" for name, _ in zip(names, range(4))]
    return ", ".join([*listed[:3], *["..."] * (len(listed) > 3)]) or "none"
