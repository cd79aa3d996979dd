"""Checks of single arguments. Each returns a plain Python value, or raises an error that names the argument."""

from __future__ import annotations

import math
from collections.abc import Iterable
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
