"""Decides whether a list of classes that lies near some files is theirs."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ..class_names import Names, names_near
from ..formats.base import Format
from ..records import Records
from .classes import ClassList, folded

_OF_A_DATA_SET = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml", "classes.txt")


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
        is_own = file.name.lower() in _OF_A_DATA_SET or file.suffix == ".names" or path.absolute() in (file, file.parent)
        return written <= names.by_number.keys() or (is_own and not objects.numbers_are_ids)

    if fits(nearest):
        return nearest
    objects.notes.append(f"{nearest.source} names other classes, and is not used")
    return names_near(path, 2, fits)
