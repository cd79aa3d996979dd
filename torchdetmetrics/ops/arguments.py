"""Checks of single arguments. Each returns a plain Python value, or raises an error that names the argument."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np


def as_python(value: Any) -> Any:
    """Return a tensor or a NumPy value as Python numbers and lists, and anything else as it is."""
    return value.tolist() if hasattr(value, "tolist") else value


def as_list(values: Any) -> list[Any]:
    """Return the items of a collection as Python values. A single value, a string included, is one item."""
    values = as_python(values)
    return list(map(as_python, values)) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def as_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return a real number within inclusive bounds. NaN is refused."""
    value = as_python(value)
    if not isinstance(value, Real) or isinstance(value, bool) or not low <= float(value) <= high:
        wanted = "a number" if low == -math.inf else f"a number in [{low}, {high}]"
        raise ValueError(f"{name}: expected {wanted}, found {value!r:.80}.")
    return float(value)


def as_integer(name: str, value: Any, low: int = 1) -> int:
    """Return an integer of at least ``low``."""
    value = as_python(value)
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < low:
        wanted = "a positive integer" if low == 1 else f"an integer from {low} up"
        raise ValueError(f"{name}: expected {wanted}, found {value!r:.80}.")
    return int(value)


def as_flag(name: str, value: Any) -> bool:
    """Return ``True`` or ``False``. A value that is merely truthy, such as ``"no"``, is refused."""
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name}: expected True or False, found {value!r:.80}.")
    return bool(value)


def as_class_names(name: str, names: Any) -> dict[int, str]:
    """Return a list of names, or a mapping from class ids to names, as the latter."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise TypeError(f"{name}: expected a list of names or {{id: name}}, found {names!r:.80}.")
    pairs = list(names.items() if isinstance(names, Mapping) else enumerate(names))
    for key, _ in pairs:
        if not isinstance(key, Integral) or int(key) < 0:
            raise ValueError(f"{name}: expected {{id: name}} with integer ids from 0 up, found the key {key!r}.")
    return {int(key): str(value) for key, value in pairs}


def as_category_ids(name: str, ids: Any) -> dict[int, int]:
    """Return a list of category ids, or a mapping from a model's labels to them, as the latter."""
    pairs = ids.items() if isinstance(ids, Mapping) else enumerate(as_list(ids))
    return {as_integer(name, label, 0): as_integer(name, category_id, 0) for label, category_id in pairs}
