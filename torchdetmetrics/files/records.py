"""What every format reads: the rows of a file or folder, before targets and predictions are paired."""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from itertools import compress, count
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..structures.box_formats import width_of

Place = Callable[[int], str]


@dataclass(eq=False, kw_only=True)
class Records:
    """N objects or detections of I images. Lists are accepted in place of ``image``, ``labels`` and the columns.

    Attributes:
        path: The file or folder that was read.
        images: The I ids, or names, as the format's ``image_key`` says.
        image: ``[N]`` indices into ``images``.
        labels: ``[N]`` class numbers from 0 up, or class names.
        columns: ``boxes``, ``scores``, ``iscrowd`` and so on, as ``update()`` takes them. Keypoints are relative
            if the boxes are.
        box_format: The format of the boxes.
        place: Given a row, it names the file and the line or record, for messages.
        shapes: For masks, each row's RLE or list of polygons. Polygons are relative if the boxes are.
        file_names: The I file names, if the files give them besides ``images``.
        sizes: ``[I, 2]`` height and width, NaN where unknown.
        categories: The names of the classes that the files declare, by number.
        frequencies: The frequency group of each class, as in LVIS.
        parents: The parents of each class, as in Open Images. It is empty if the objects have been copied to them.
        data_set: The name of the data set whose own file this is, where a format serves several.
        aliases: Further names of the classes, each with its number.
        image_columns: By key, ``[I]`` numbers that describe the images, NaN where unknown.
        only_listed_images: Whether predictions for other images are left out, as the data set's own script does.
        only_declared_classes: The same for predictions of other classes.
        class_lists: By key, a list of class ids for each image, as in LVIS.
        lists_all_images: Whether these files say which images there are, although their format need not.
        numbers_are_ids: Whether predictions say that their class numbers are category ids, whatever their format.
        numbers_as_names: Whether class numbers are names in digits, such as "10", if the ground truth has such names.
            With ``"possibly"`` they are numbers unless that cannot be, and with ``"unclear"`` neither is preferred.
        images_are_ids: Whether the files say that ``images`` are ids, whatever their format.
        images_are_stems: Whether ``images`` are the names of one file each, which have lost their extension.
        pictures: The folder of the images, or their files, if the format knows where they are.
        notes: What the user should know of how the files were read, such as which were left out, in a few words each.
    """

    path: Path
    images: list[Any]
    image: np.ndarray
    labels: np.ndarray
    columns: dict[str, np.ndarray]
    box_format: str | None = None
    place: Place | None = None
    shapes: list[Any] | None = None
    file_names: list[str] | None = None
    sizes: np.ndarray | None = None
    categories: dict[int, str] | None = None
    frequencies: dict[int, str] = field(default_factory=dict)
    parents: dict[int, list[int]] | None = None
    data_set: str = ""
    aliases: dict[str, int] = field(default_factory=dict)
    image_columns: dict[str, np.ndarray] = field(default_factory=dict)
    only_listed_images: bool = False
    only_declared_classes: bool = False
    class_lists: dict[str, list[list[int]]] = field(default_factory=dict)
    lists_all_images: bool = False
    numbers_are_ids: bool = False
    numbers_as_names: Literal["never", "possibly", "unclear", "yes"] = "never"
    images_are_ids: bool = False
    images_are_stems: bool = False
    pictures: Path | list[Path] | None = None
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.image, labels = np.asarray(self.image, dtype=np.int64), np.asarray(self.labels)
        self.labels = labels.astype(object if labels.dtype.kind in "OU" else np.int64, copy=False)
        self.columns = {key: np.asarray(column) for key, column in self.columns.items()}
        if "boxes" in self.columns:
            if self.box_format is None:
                raise ValueError(f"{self.path}: expected Records with a box_format for their boxes, found none.")
            boxes = self.columns["boxes"].astype(np.float64, copy=False)
            self.columns["boxes"] = boxes if boxes.size else boxes.reshape(0, width_of(self.box_format))
        lengths = {key: len(column) for key, column in (self.columns | {"image": self.image, "labels": labels}).items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"{self.path}: expected Records with columns of one length, found {lengths}.")

    @property
    def named(self) -> bool:
        """Whether the labels are class names."""
        return self.labels.dtype.kind == "O"

    def place_of(self, row: int) -> str:
        """Return where a row is, for a message."""
        return self.place(row) if self.place else f"{self.path}, record {row + 1}"

    def where(self, kept: np.ndarray) -> Records:
        """Return the same images with the rows that are flagged in ``kept [N]``."""
        rows = np.flatnonzero(kept)
        return replace(
            self,
            image=self.image[rows],
            labels=self.labels[rows],
            columns={key: column[rows] for key, column in self.columns.items()},
            place=lambda row: self.place_of(int(rows[row])),
            shapes=self.shapes and [self.shapes[row] for row in rows.tolist()],
        )

    def of_images(self, kept: np.ndarray) -> Records:
        """Return the images that are flagged in ``kept [I]``, with their rows."""
        records = self.where(kept[self.image])
        return replace(
            records,
            images=list(compress(self.images, kept)),
            image=(np.cumsum(kept) - 1)[records.image],
            file_names=self.file_names and list(compress(self.file_names, kept)),
            sizes=None if self.sizes is None else self.sizes[kept],
        )

    def raise_for(self, bad: np.ndarray, problem: Callable[[int], str]) -> None:
        """Raise for the first row that is flagged in ``bad [N]``, if any is."""
        if bad.any():
            row = int(bad.argmax())
            raise ValueError(f"{self.place_of(row)}: {problem(row)}")


def factorize(values: Iterable[Hashable]) -> tuple[list[Any], np.ndarray]:
    """Return the distinct values in order of appearance, and each value's index among them."""
    numbers: dict[Hashable, int] = defaultdict(count().__next__)
    index = np.fromiter(map(numbers.__getitem__, values), np.int64)
    return list(numbers), index


def nfc(name: object) -> str:
    """Return a name with its accents composed, as people type them. macOS stores them decomposed."""
    return unicodedata.normalize("NFC", str(name))


def preview(names: Iterable[object]) -> str:
    """Return the first three names, for a message."""
    listed = [f"{name!r:.60}" for name, _ in zip(names, range(4))]
    return ", ".join([*listed[:3], "..."] if len(listed) > 3 else listed) or "none"
