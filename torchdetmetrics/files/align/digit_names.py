"""Classes whose names are digits, as those of coins and speed limits are, look like class numbers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..class_names import Names
from ..records import Records, preview


def as_names(records: Records, names: Iterable[str]) -> Records | None:
    """Return the records with their numbers as names, if they may be names and one of them is among these."""
    if records.named or records.numbers_as_names == "never":
        return None
    spelled = {int(name): name for name in names if name.isdecimal() and len(name) < 19}
    if not spelled:
        return None
    numbers, index = np.unique(records.labels, return_inverse=True)
    if spelled.keys().isdisjoint(numbers.tolist()):
        return None
    return replace(records, labels=np.array([spelled.get(n, str(n)) for n in numbers.tolist()], dtype=object)[index])


def truth_with_names(objects: Records, listed: Names | None) -> Records:
    """Return the ground truth with names for its numbers, if its header or its list says that they are names."""
    if listed is None:
        digits = map(str, np.unique(objects.labels)) if objects.numbers_as_names == "yes" else ()
        return as_names(objects, digits) or objects
    names = listed.by_number
    named = as_names(objects, names.values())
    if named is None or not set(named.labels) <= set(names.values()):
        return objects
    written = dict(zip(objects.labels.tolist(), named.labels))
    if objects.numbers_as_names == "yes" or not written.keys() <= names.keys():
        return named
    if objects.numbers_as_names == "unclear" and (moved := [n for n, name in written.items() if names[n] != name]):
        raise ValueError(
            f"{objects.path}: its classes {preview(moved)} may be names in {listed.source}, or places there. "
            "Call their column class_name or class_id."
        )
    return objects
