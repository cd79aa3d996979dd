"""The lines of text files, each of which holds one instance."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, compress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..disk import with_progress


class Lines:
    """The lines of some files that are not blank. ``words`` holds all their words, from ``first[line]`` on.

    ``rows_of`` returns the words of each line of a file.
    """

    def __init__(self, paths: Sequence[Path], rows_of: Callable[[Path], list[list[str]]]) -> None:
        self.paths = paths
        words: list[str] = []
        widths: list[int] = []
        counts = []
        for path in with_progress(paths):
            rows = rows_of(path)
            words += chain.from_iterable(rows)
            widths += map(len, rows)
            counts.append(len(rows))
        file = np.repeat(np.arange(len(paths)), counts)
        number = np.arange(len(file)) - (np.cumsum(counts, dtype=np.int64) - counts)[file] + 1
        filled = np.flatnonzero(widths)
        self.file, self._number, self.widths = file[filled], number[filled], np.array(widths, dtype=np.int64)[filled]
        self.words, self.first = words, np.cumsum(self.widths) - self.widths

    def __len__(self) -> int:
        return len(self.widths)

    def place(self, line: int) -> str:
        """Return the file and the number of a line, for a message."""
        return f"{self.paths[int(self.file[line])]}, line {self._number[line]}"

    def raise_for(self, bad: Any, expected: str, fix: str = "") -> None:
        """Raise for the first line that is flagged, if any is."""
        if bad.any():
            line = int(bad.argmax())
            text = " ".join(self.words[self.first[line] : self.first[line] + self.widths[line]])
            shown = text if len(text) < 70 else f"{text[:70]}..."
            raise ValueError(f"{self.place(line)}: expected {expected}, found {shown!r}. {fix}".strip())

    def numbers(self, wanted: np.ndarray | None = None, fix: str = "") -> np.ndarray:
        """Return all words as finite floats, or only those that are ``wanted`` and 0 for the others."""
        if wanted is None:
            values = as_floats(self.words, float_or_nan)
        else:
            values = np.zeros(len(self.words))
            values[wanted] = as_floats(list(compress(self.words, wanted.tolist())), float_or_nan)
        if len(self):
            bad = np.logical_or.reduceat(~np.isfinite(values), self.first)
            self.raise_for(bad, "finite numbers with a decimal point", fix)
        return values

    def class_ids(self, values: np.ndarray, fix: str = "") -> np.ndarray:
        """Return one number per line as int64, or raise if one is no class number."""
        self.raise_for((values < 0) | (values % 1 != 0) | (values >= 1 << 53), "a whole class number from 0 up", fix)
        return values.astype(np.int64)


def as_floats(words: list[str], parse: Callable[[str], float]) -> np.ndarray:
    """Return the numbers that words spell. ``parse`` reads them unless all are JSON's, which msgspec reads faster."""
    try:
        numbers: Iterable[float] = msgspec.convert(words, list[float], strict=False)
    except msgspec.ValidationError:
        numbers = map(parse, words)
    return np.fromiter(numbers, np.float64, len(words))


def float_or_nan(word: str) -> float:
    """Return the number that a word spells, or NaN."""
    try:
        return float(word)
    except ValueError:
        return np.nan
