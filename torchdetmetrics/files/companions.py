"""Finds the files that belong to a data set's ground truth, such as its list of scans."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Literal

from .spelling import option, spelled

Given = str | PathLike[str] | Literal[False] | None  # ``None`` looks for the file, and ``False`` does without it.


@dataclass(frozen=True)
class Companions:
    """What the user has said of each such file, by the name of its option."""

    given: Mapping[str, Given] = field(default_factory=dict)

    @property
    def stated(self) -> list[str]:
        """The options that have a value."""
        return [name for name, value in self.given.items() if value is not None]

    def find(self, name: str, truth: Path, usual: Iterable[str], notes: list[str], needed: str = "") -> Path | None:
        """Return the file that an option gives, or else the first of the ``usual`` names beside the ground truth.

        Args:
            notes: It gets a line on which file that is.
            needed: What the file holds, if the score depends on it. Only the user can then waive it.
        """
        given, usual, title = self.given.get(name), list(usual), name.replace("_", " ")
        if given is False:
            notes.append(f"{title}: none, as asked")
            return None
        if given is not None:
            if not isinstance(given, (str, PathLike)):
                raise TypeError(f"{name}: expected a path or False, found {given!r:.60}.")
            notes.append(f"{title}: {given}")
            return Path(given)
        for file in (truth.with_name(each) for each in usual if each != truth.name):
            if file.is_file():
                notes.append(f"{title}: {file}, found beside it")
                return file
        if needed:
            called = f" as {usual[0]}" if usual and usual[0] != truth.name else ""
            raise ValueError(
                f"{truth}: the score depends on {needed}; found no such file beside it{called}. Give "
                f"{spelled('read() ', '')}its path as {option(name)}, or do without it: "
                f"{spelled(option(name, False), option(name, 'none'))}."
            )
        return None
