"""Describes option objects as text that is equal for equal options, in whichever process they were made."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from contextlib import suppress
from numbers import Number
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
from torch import Tensor

_DEEPEST = 8  # levels of nesting, which also ends any cycle
_LARGEST = 1024  # elements of an array that are spelled out


def describe(value: Any, bound_values: bool, depth: int = 0) -> str:
    """Spell out a value without any memory address or device.

    Args:
        bound_values: Whether a function's description includes the values that are bound to it: defaults, closure
            cells, a partial's arguments and a callable object's attributes. Between ranks these may rightly differ,
            since they can name the rank's device.
    """

    def inner(*parts: Any) -> str:
        return ", ".join(describe(part, bound_values, depth + 1) for part in parts)

    if value is None or isinstance(value, (Number, str, bytes)):
        return repr(value)
    if depth > _DEEPEST:
        return "..."
    if isinstance(value, (Tensor, np.ndarray)):
        return f"array{tuple(value.shape)}{value.reshape(-1)[:_LARGEST].tolist()}"
    if isinstance(value, Mapping):
        return f"{{{inner(*value.items())}}}"
    if isinstance(value, (list, tuple)):
        return f"[{inner(*value)}]"
    if isinstance(value, CodeType):
        return f"code({inner(value.co_code, value.co_consts, value.co_names)})"
    if isinstance(value, FunctionType):
        bound = (value.__defaults__, value.__kwdefaults__, _cell_contents(value)) if bound_values else ()
        return f"function({inner(value.__code__, *bound)})"
    if isinstance(value, MethodType):
        return f"method({inner(value.__func__, value.__self__ if bound_values else None)})"
    if isinstance(value, functools.partial):
        return f"partial({inner(value.func, *((value.args, value.keywords) if bound_values else ()))})"
    attributes = getattr(value, "__dict__", None) if bound_values and callable(value) else None
    return f"{getattr(value, '__qualname__', type(value).__qualname__)}({inner(attributes)})"


def _cell_contents(function: FunctionType) -> list[Any]:
    contents = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            contents.append(cell.cell_contents)
    return contents
