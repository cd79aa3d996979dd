"""The sizes of images, which relative coordinates and polygons need."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from .disk import files_in, with_progress
from .records import nfc

Given = str | PathLike[str] | tuple[int, int] | Mapping[str, tuple[int, int]]
IMAGE_SUFFIXES = ".jpg .jpeg .png .bmp .tif .tiff .webp .avif .gif .jp2 .mpo .pgm .ppm".split()  # noqa: SIM905


def stem_of(name: object) -> str:
    """Return an image's file name, path or address without its folder and extension. Other dots stay."""
    base = nfc(name).replace("\\", "/").rsplit("/", 1)[-1]
    stem, _, suffix = base.rpartition(".")
    return stem if f".{suffix.lower()}" in IMAGE_SUFFIXES and stem else base


def images_beside(labels: Path) -> Path | None:
    """Return the folder of pictures: as in YOLO, the path with ``images`` for its last ``labels``, or itself."""
    parts = list(labels.absolute().parts)
    if "labels" in parts[-3:]:
        parts[len(parts) - 1 - parts[::-1].index("labels")] = "images"
    return next((folder for folder in (Path(*parts), labels) if folder.is_dir() and image_files(folder)), None)


def image_files(folder: Path) -> dict[str, Path]:
    """Return the pictures in a folder by their names without the extension."""
    return {nfc(file.stem): file for file in files_in(folder, *IMAGE_SUFFIXES)}


def sizes_of(stems: Sequence[str], given: Given) -> np.ndarray:
    """Return ``[I, 2]`` height and width, NaN for those that ``given`` does not cover."""
    if isinstance(given, (str, PathLike)):
        if not Path(given).is_dir() or not (files := image_files(Path(given))):
            raise ValueError(f"{given}: expected a folder of images to take sizes from, found none.")
        wanted = [files[stem] for stem in stems if stem in files]
        given = {file.name: _measure(file) for file in with_progress(wanted)}
    if isinstance(given, Mapping):
        by_stem = {stem_of(name): size for name, size in given.items()}
    else:
        by_stem = dict.fromkeys(stems, given)
    for size in by_stem.values():
        if np.shape(size) != (2,) or not all(0 < side < math.inf for side in size):
            raise ValueError(f"image_sizes: expected a positive (height, width), found {size!r:.60}.")
    return np.array([by_stem.get(stem, (math.nan, math.nan)) for stem in stems], dtype=np.float64).reshape(-1, 2)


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
            f"{file}: expected an image to take the size of ({error}). Give --image-size instead."
        ) from None
