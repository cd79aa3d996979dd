"""The sizes of images, which relative coordinates and polygons need."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from .disk import files_in, files_under, with_progress
from .image_names import IMAGE_SUFFIXES, NameIndex
from .spelling import option

Given = str | PathLike[str] | tuple[int, int] | Mapping[str, tuple[int, int]]


def images_beside(labels: Path) -> Path | None:
    """Return the folder of pictures: as in YOLO, the path with ``images`` for its last ``labels``, or itself."""
    parts = list(labels.absolute().parts)
    if "labels" in parts[-3:]:
        parts[len(parts) - 1 - parts[::-1].index("labels")] = "images"
    folders = (folder for folder in (Path(*parts), labels) if folder.is_dir())
    return next((folder for folder in folders if files_under(folder, *IMAGE_SUFFIXES)), None)


def picture_files(pictures: Path | Sequence[Path] | None, nested: bool = True) -> dict[str, Path]:
    """Return the pictures of a folder, with or without its sub-folders, or of a list, by their relative paths."""
    if isinstance(pictures, Path):
        root, files = pictures, (files_under if nested else files_in)(pictures, *IMAGE_SUFFIXES)
    else:
        files = [file.absolute() for file in pictures or ()]
        root = Path(os.path.commonpath({file.parent for file in files})) if files else Path()
    return {"/".join(file.parts[len(root.parts) :]): file for file in files}


def sizes_of(names: Sequence[str], given: Any) -> np.ndarray:
    """Return ``[I, 2]`` height and width, NaN for those that ``given`` does not cover. Its values may be pictures."""
    if isinstance(given, (str, PathLike)):
        if not Path(given).is_dir() or not (files := picture_files(Path(given))):
            raise ValueError(f"{given}: expected a folder of images to take sizes from, found none.")
        given = files
    if not isinstance(given, Mapping):
        return np.tile(_checked(given), (len(names), 1))
    values, found = list(given.values()), NameIndex(given).find(names, exclusive=False).tolist()
    sizes = [_checked(values[index]) if index >= 0 else (math.nan, math.nan) for index in with_progress(found)]
    return np.array(sizes, dtype=np.float64).reshape(-1, 2)


def _checked(size: Any) -> tuple[float, float]:
    if isinstance(size, Path):
        return _measure(size) if size.exists() else (math.nan, math.nan)
    if np.shape(size) != (2,) or not all(0 < side < math.inf for side in size):
        raise ValueError(f"image_sizes: expected a positive (height, width), found {size!r:.60}.")
    return float(size[0]), float(size[1])


def _measure(file: Path) -> tuple[int, int]:
    """Return height and width from the header. A JPEG is rotated as its EXIF data says, as YOLO's loaders do."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # No pixel is decoded.
            with Image.open(file) as image:
                jpeg = image.format in ("JPEG", "MPO")
                rotated = jpeg and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
                return (image.width, image.height) if rotated else (image.height, image.width)
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError(
            f"{file}: expected an image to take the size of ({error}). Or give {option('image_sizes')}."
        ) from None
