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
            self._found = self._find([name for name, _ in self._files])
            fitting = np.count_nonzero(self._found >= 0)
            if not has_ids and file_names is None and 0 < fitting < min(len(self._ids), len(self._files)):
                raise ValueError(
                    "images: expected files that are numbered from 0, since not every target has an image_id, found "
                    f"others in {images}. Give the targets ids, or pass file_names=dict(enumerate(names)) with the "
                    "names in the order of the data set."
                )
        elif self.given and not callable(images):
            raise TypeError(f"images: expected a folder or a function of the image id, found {images!r:.80}.")
        self.absent = self._found < 0
        self.many_absent = self.absent.sum() > 0.1 * len(self._ids)

    def _find(self, files: list[str]) -> np.ndarray:
        wanted = [name or str(image_id) for name, image_id in zip(self._names, self._ids)]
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
