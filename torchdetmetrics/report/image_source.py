"""Finds the picture and the name of each image, in a folder or through a user's function."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..analysis.table import printable
from ..files.image_names import ABSENT, AMBIGUOUS, NameIndex
from ..files.image_sizes import picture_files
from ..files.result import Files
from ..ops.arguments import as_python

Images = str | PathLike[str] | Callable[[Any], Any] | None
FileNames = Mapping[Any, str | PathLike[str]] | Files | None
_LAST_NUMBER = re.compile(r"(\d+)\.\w+$")


class NoPictureError(Exception):
    """Its message stands in the placeholder of an image."""


class ImageSource:
    """The pictures of images by their position.

    Attributes:
        given: Whether pictures were asked for.
        absent: ``[I]`` bool: the images that the folder has no file for.
        many_absent: Whether those are more than a tenth.
    """

    def __init__(self, image_ids: Sequence[int | str], images: Images, file_names: FileNames, has_ids: bool) -> None:
        self._ids, self.given = list(image_ids), images is not None
        self._names = _names(self._ids, file_names)
        self._function, self._files = images if callable(images) else None, []
        self._found = np.zeros(len(self._ids), dtype=np.int64)
        if isinstance(images, (str, PathLike)):
            if not Path(images).is_dir():
                raise ValueError(f"images: expected a folder or a function of the image id, found no folder {images}.")
            self._files = list(picture_files(Path(images)).items())
            self._found = self._find(self._ids)
            if file_names is None and self._is_numbered_otherwise(has_ids):
                ids = f"the image ids, such as {self._ids[:3]}" if has_ids else "position from 0, for lack of image ids"
                raise ValueError(
                    f"images: expected files that are numbered by {ids}, found other numbers in {images}. "
                    "Pass file_names={image_id: name}, or for positions file_names=dict(enumerate(names))."
                )
        elif self.given and not callable(images):
            raise TypeError(f"images: expected a folder or a function of the image id, found {images!r:.80}.")
        self.absent = self._found < 0
        self.many_absent = self.absent.sum() > 0.1 * len(self._ids)

    def _is_numbered_otherwise(self, has_ids: bool) -> bool:
        """Return whether some files fit by chance: beside positions, or beside ids that count from one more or less."""
        if not 0 < np.count_nonzero(self._found >= 0) < min(len(self._ids), len(self._files)):
            return False
        numbers = [each for each in self._ids if isinstance(each, int)]
        shifted = (self._find([each + step for each in numbers]) for step in (-1, 1))
        return not has_ids or (bool(numbers) and any((found >= 0).all() for found in shifted))

    def _find(self, ids: Sequence[int | str]) -> np.ndarray:
        files = [name for name, _ in self._files]
        wanted = [name or str(image_id) for name, image_id in zip(self._names, ids)]
        found = NameIndex(files).find(wanted, exclusive=False, stems=not any(self._names))
        if (found == ABSENT).all() and not any(self._names):  # as in COCO_val2014_000000000042.jpg
            numbers = [last[1] if (last := _LAST_NUMBER.search(name)) else name for name in files]
            found = NameIndex(numbers).find(wanted, exclusive=False)
        return found

    def name(self, image: int) -> str:
        """Return the image's file name, or else its id."""
        if self._files and not self.absent[image]:
            return printable(self._files[self._found[image]][0])
        image_id = self._ids[image]
        return printable(self._names[image] or (image_id if isinstance(image_id, str) else f"image {image_id}"))

    def fetch(self, image: int) -> Any:
        """Return a path, or whatever the user's function gives."""
        if self.absent[image] or not self.given:
            several = self._found[image] == AMBIGUOUS
            raise NoPictureError("several files fit" if several else "image not found" if self.given else "")
        if self._function is None:
            return self._files[self._found[image]][1]
        picture = self._function(self._ids[image])
        if picture is None:
            raise NoPictureError("image not found")
        if isinstance(picture, (str, PathLike)):
            self._names[image] = self._names[image] or Path(picture).name
        return picture


def _names(image_ids: list[int | str], file_names: FileNames) -> list[str]:
    """Return each image's given name, or an empty one. The number 7 and the text "7" are one id."""
    if file_names is None:
        return [""] * len(image_ids)
    if isinstance(file_names, Files):
        file_names = dict(zip(file_names.image_ids, file_names.file_names))
    if not hasattr(file_names, "items"):
        raise TypeError(f"file_names: expected {{image_id: name}} or the result of read(), found {file_names!r:.80}.")
    by_text = {str(as_python(image_id)): str(name) for image_id, name in file_names.items()}
    if image_ids and by_text.keys().isdisjoint(map(str, image_ids)):
        raise ValueError(f"file_names: expected image ids such as {image_ids[:3]} as keys, found {[*by_text][:3]}.")
    return [by_text.get(str(image_id), "") for image_id in image_ids]
