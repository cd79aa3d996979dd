"""These warnings and errors tell users that something is wrong."""

from __future__ import annotations

import warnings
from importlib import import_module
from types import ModuleType


class DetectionWarning(UserWarning):
    """The numbers follow the rules, but the input looks like a mistake."""


class BadRow(Exception):
    """One row of a batch holds a bad value. The caller that knows the row's image turns this into a ``ValueError``."""

    def __init__(self, side: str, row: int, key: str, problem: str) -> None:
        super().__init__(side, row, key, problem)
        self.side, self.row, self.key, self.problem = side, row, key, problem


def warn(message: str) -> None:
    """Issue a :class:`DetectionWarning`."""
    warnings.warn(message, DetectionWarning, stacklevel=2)


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {module.split('.')[0]}, which is not installed. "
            f"Install it, or reinstall torchdetmetrics with its [{extra}] or [all] extra."
        ) from error
