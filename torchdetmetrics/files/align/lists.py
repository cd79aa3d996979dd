"""Decides whether a list of classes that lies near some files is theirs."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ..class_names import Names, names_near
from ..detect import Detected
from ..formats.base import Format
from ..records import Records
from .classes import ClassList, folded, raise_for_other_order
from .digit_names import as_names

_OF_A_DATA_SET = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml", "classes.txt")


def list_near(source: Detected, preds: list[Detected], given: Names | None, stated: Names | None) -> Names | None:
    """Return the list of classes near the ground truth, if one can matter. Exports put it up to two folders above."""
    if source.document is not None or all(each.format.class_numbering == "id" for each in (source, *preds)):
        return None
    try:
        nearby = names_near(source.path, 2)
    except ValueError:
        if given is None:
            raise
        return None
    if nearby and given and stated is None and preds and source.format.class_numbering == "position":
        raise_for_other_order(given, nearby)
    return nearby


def list_of_truth(objects: Records, format: Format, path: Path, nearest: Names | None) -> Names | None:
    """Return the nearest list that has all classes of the objects, and note it if that is not the ``nearest`` of all.

    Numbers that their data set's own list lacks are an error, so that list is returned all the same.
    """
    if nearest is None or format.class_numbering == "id" or objects.categories:
        return nearest
    written = set(objects.labels if objects.named else np.unique(objects.labels).tolist())

    def fits(names: Names) -> bool:
        if objects.named:
            return set(map(folded, written)) <= set(map(folded, names.by_number.values()))
        file = Path(names.source).absolute()
        is_own = (
            file.name.lower() in _OF_A_DATA_SET or file.suffix == ".names" or path.absolute() in (file, file.parent)
        )
        if (named := as_names(objects, names.by_number.values())) and set(named.labels) <= {*names.by_number.values()}:
            return True
        return written <= names.by_number.keys() or (is_own and not objects.numbers_are_ids)

    if fits(nearest):
        return nearest
    objects.notes.append(f"{nearest.source} names other classes, and is not used")
    return names_near(path, 2, fits)


def list_of_predictions(preds: Records, format: Format, classes: ClassList) -> Names | None:
    """Return the list in the predictions' folder, or else one beside their file or their ``labels`` that fits."""
    path = preds.path.absolute()
    if preds.named:
        return None
    if path.is_dir() and (own := names_near(path, 0)):
        return own
    if classes.has_ids and (format.class_numbering == "id" or preds.numbers_are_ids):
        return None
    run = (
        path.parent if path.is_file() else next((each.parent for each in (path, path.parent) if _is_labels(each)), None)
    )
    if run is None or classes.path.absolute().is_relative_to(run):  # A list there is the ground truth's.
        return None
    return names_near(run, 0, lambda names: classes.fits(names.by_number))


def _is_labels(folder: Path) -> bool:
    return folder.name.lower() in ("labels", "annotations")
