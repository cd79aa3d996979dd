"""Decides each image's size, from what the user gives, what the ground truth says, and the pictures."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import numpy as np

from ...exceptions import warn
from ...geometry.base import ShapeKind
from ...structures.box_formats import is_relative
from .. import image_sizes as sizing
from ..detect import Detected
from ..records import Records
from ..result import counted
from ..spelling import option
from .images import ImageList


def pictures_of(objects: Records, source: Detected) -> dict[str, Path]:
    """Return the pictures that go with the labels, and those in sub-folders only if the labels have such too."""
    if objects.pictures is not None or source.format.lists_all_images:
        return sizing.picture_files(objects.pictures)
    nested = any("/" in str(name) for name in objects.images)
    return sizing.picture_files(sizing.images_beside(objects.path), nested)


def sizes_of_images(
    sides: list[Records], images: ImageList, given: sizing.Given | None, pictures: dict[str, Path], kind: ShapeKind
) -> np.ndarray:
    """Return ``[I, 2]`` sizes: those that are given, else the ground truth's own, else those of its pictures."""
    objects, sizes = sides[0], np.full((len(images.ids), 2), np.nan)
    if objects.sizes is not None:
        sizes[: len(objects.sizes)] = objects.sizes
    lacking = np.isnan(sizes).any(1)
    used = kind == "masks" or any(is_relative(side.box_format or "") for side in sides)
    for_all = not isinstance(given, (str, PathLike, Mapping))
    wanted = np.flatnonzero(lacking | (given is not None and used and not (for_all and lacking.any())))
    if not len(wanted) or not (given or pictures):
        return sizes
    others = sizing.sizes_of([images.names[image] for image in wanted], given or pictures)
    known = np.isfinite(others).all(1)
    if len(clashes := np.flatnonzero(known & ~lacking[wanted] & (others != sizes[wanted]).any(1))):
        image, (height, width) = wanted[clashes[0]], others[clashes[0]]
        problem = (
            f"{objects.path} gives {counted(len(clashes), 'image')} another size than you do: "
            f"{images.names[image]!r:.80} is {sizes[image, 1]:g} wide and {sizes[image, 0]:g} high there, "
            f"not {width:g} and {height:g}."
        )
        if for_all:
            raise ValueError(f"{problem} Leave the size out or, to override theirs, give the folder of the images.")
        warn(f"{problem} Yours are used.")
    sizes[wanted[known]] = others[known]
    return sizes


def complete_sizes(
    sizes: np.ndarray, objects: Records, pred_sets: list[Records], pairings: list[np.ndarray], images: ImageList
) -> None:
    """For a protocol that needs all sizes: fill in those that the predictions state, and raise if any is lacking."""
    for preds, places in zip(pred_sets, pairings):
        if preds.sizes is not None:
            lacking = (places >= 0) & np.isnan(sizes[places]).any(1)
            sizes[places[lacking]] = preds.sizes[lacking]
    used = np.concatenate([objects.image, *(places[preds.image] for preds, places in zip(pred_sets, pairings))])
    if pred_sets and len(unsized := np.unique(used[np.isnan(sizes[used]).any(1)])):
        raise ValueError(
            f"{objects.path}: its protocol needs each image's size, and the files give none for "
            f"{counted(len(unsized), 'image')}, such as {images.names[unsized[0]]!r:.80}. Give {option('image_sizes')}."
        )


def raise_if_unsized(objects: Records, preds: Records, image: np.ndarray, sizes: np.ndarray, images: ImageList) -> None:
    """Raise if only one side is in relative coordinates, and one of its images has no size."""
    relative = [side for side in (objects, preds) if side.box_format and is_relative(side.box_format)]
    if len(relative) == 1 and len(objects.image) and len(image):
        needed, other = (objects.image, preds) if relative[0] is objects else (image, objects)
        if len(unsized := needed[np.isnan(sizes[needed]).any(1)]):
            raise ValueError(
                f"{relative[0].path} is in relative coordinates and {other.path} in "
                f"pixels, which needs each image's size; found none for {images.names[unsized[0]]!r:.80}. Give "
                f"{option('image_sizes')}."
            )
