"""The cells of a table, as text, numbers or flags."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..disk import read_text
from ..records import factorize
from .csv_header import HEAD, Header, named_header
from .drawings import truth_of

_MISSING = {"", "nan", "na", "n/a", "#n/a", "<na>", "null", "none"}
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


class Cells:
    """The rows of one file that are not empty, below its header. Only columns with a meaning are kept."""

    def __init__(self, path: Path, text: str, header: Header) -> None:
        self.path, self.header = path, header
        names, found = self.header.names, self.header.found.values()
        self.texts: dict[int, list[str]] = {n: [] for each in (self.header.box, *found) for n in each}
        if repeated := [names[n] for n in self.texts if names.count(names[n]) > 1]:
            raise ValueError(f"{path}: expected each column once, found {repeated[0]!r:.60} again. Rename one.")
        self.lines: list[int] = []
        stream = io.StringIO(text, newline="")
        reader = csv.reader(stream, delimiter=self.header.separator, skipinitialspace=True)
        for _ in range(self.header.skip):
            next(reader, None)
        before, start = reader.line_num, 1
        reader = csv.reader(stream, delimiter=self.header.separator, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                if "".join(row).strip() and row != names:  # Files that were joined repeat their header.
                    self.lines.append(before + start)
                    row = row if len(row) == len(names) else self._fitted(row)
                    for column, texts in self.texts.items():
                        texts.append(row[column].strip())
                start = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"{path}, line {before + start}: expected cells of at most {csv.field_size_limit():,} characters, "
                f"with their quotes closed; found this: {error}."
            ) from None

    @staticmethod
    def named(path: Path, columns: Sequence[str]) -> Cells:
        """Return the cells of a table that has these columns. The header's ``box`` says where each is."""
        text = read_text(path, "text")
        if not (header := named_header(text[:HEAD], columns)):
            first = text[:HEAD].strip().partition("\n")[0].strip()
            raise ValueError(f"{path}: expected a header with {', '.join(columns)}; found {first!r:.100}.")
        return Cells(path, text, header)

    def _fitted(self, row: list[str]) -> list[str]:
        width = len(self.header.names)
        if "".join(row[width:]).strip():
            raise ValueError(
                f"{self.place(-1)}: expected {width} cells, found {len(row)}. A cell that holds "
                f"{self.header.separator!r} needs quotes around it."
            )
        return row + [""] * (width - len(row))

    def place(self, row: int) -> str:
        """Return where a row is, for a message."""
        return f"{self.path}, line {self.lines[row]}"

    def raise_for(self, bad: np.ndarray, column: int, expected: str) -> None:
        """Raise for the first row that is flagged, if any is."""
        if bad.any():
            name, text = self.header.names[column], self.texts[column][row := int(bad.argmax())]
            raise ValueError(f"{self.place(row)}: expected {expected} as {name:.40}, found {text!r:.60}.")

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Return ``[N, C]`` with NaN for empty cells. All have one decimal mark, a point or a comma."""
        marks = [mark for mark in ".," if any(mark in "".join(self.texts[column]) for column in columns)]
        usual = "," if self.header.separator == ";" else "."
        mark = marks[0] if len(marks) == 1 else usual
        marked = [(n, row) for n in columns for row, text in enumerate(self.texts[n]) if mark != usual and mark in text]
        if marked and all(_THOUSANDS.fullmatch(self.texts[n][row]) for n, row in marked):
            expected = f"a number whose {mark!r} cannot separate thousands (write 1234 or 1{usual}234)"
            self.raise_for(np.arange(len(self.lines)) == marked[0][1], marked[0][0], expected)
        return np.stack([self._numbers(column, mark) for column in columns], 1)

    def _numbers(self, column: int, mark: str) -> np.ndarray:
        texts = self.texts[column]
        if mark == ",":
            texts = [text.replace(".", "?").replace(",", ".") for text in texts]
        try:
            values = np.fromiter(map(float, texts), np.float64, len(texts))
        except ValueError:
            values = np.fromiter(map(_number, texts), np.float64, len(texts))
        expected = f"a finite number, with the file's decimal mark {mark!r} and no other sign"
        self.raise_for(np.isinf(values), column, expected)
        return values

    def lists(self, column: int) -> np.ndarray:
        """Return ``[N, 4]`` from cells such as ``[1, 2, 3, 4]``, with NaN for empty ones."""
        boxes = np.full((len(self.lines), 4), np.nan)
        for row, text in enumerate(self.texts[column]):
            words = re.sub(r"[a-z][\w.]*\(|['\"][xy][12]['\"]:|[][(){},;]", " ", text).split()
            if words and text.lower() not in _MISSING:
                boxes[row] = list(map(_number, words)) if len(words) == 4 else np.inf
        self.raise_for(np.isinf(boxes).any(1), column, "a list of four numbers")
        return boxes

    def flags(self, column: int) -> np.ndarray:
        """Return a column of flags. Open Images writes -1 for unknown, which is not set."""
        texts, index = factorize(self.texts[column])
        truths = [
            False if text == "-1" or text.lower() in _MISSING else truth_of(text.replace(",", ".")) for text in texts
        ]
        self.raise_for(np.array([truth is None for truth in truths], dtype=bool)[index], column, "0 or 1")
        return np.array(truths, dtype=bool)[index]


def _number(text: str) -> float:
    """Return a cell's number, NaN if it has none, or infinity if it holds something else."""
    try:
        return float(text)
    except ValueError:
        return np.nan if text.lower() in _MISSING else np.inf
