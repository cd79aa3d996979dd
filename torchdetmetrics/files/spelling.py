"""Spells an option in a message as the interface in use does: ``names=`` in Python, and ``--names`` in the command."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IN_COMMAND = ContextVar("in_command", default=False)
_FLAGS = {"image_sizes": "--image-size WIDTHxHEIGHT or --images FOLDER", "class_agnostic": "--class-agnostic"}


@contextmanager
def as_command() -> Iterator[None]:
    """Spell options as flags for a while."""
    token = _IN_COMMAND.set(True)
    try:
        yield
    finally:
        _IN_COMMAND.reset(token)


def option(name: str, value: object = None) -> str:
    """Return an option of ``read()``, with a value if one is given, as the user would type it."""
    if not _IN_COMMAND.get():
        return f"{name}={'...' if value is None else repr(value)}"
    flag = "--" + name.replace("_", "-")
    return _FLAGS.get(name, flag if value is None else f"{flag} {shlex.quote(str(value))}")


def spelled(in_python: str, in_command: str) -> str:
    """Return whichever of two texts suits the interface in use."""
    return in_command if _IN_COMMAND.get() else in_python
