"""The cells of a table, as text, numbers or flags."""

from __future__ import annotations

import csv
import io
import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from ..disk import read_text
from ..records import factorize
from .csv_header import HEAD, Header, named_header
from .drawings import truth_of
from .lines import as_floats

_BLOCK = 512  # rows that are split into columns at once, while they are still in the cache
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
        self._text, self._count = text, 0
        rows = filter(self._is_filled, self._reader()[0])
        try:
            while block := list(islice(rows, _BLOCK)):
                self._add(block)
        except csv.Error:
            deque(self._first_lines(), maxlen=0)  # That raises too, and knows where the row began.

    def __len__(self) -> int:
        return self._count

    def _reader(self) -> tuple[Any, int]:
        """Return a reader of the rows below the header, and the number of lines above them."""
        stream = io.StringIO(self._text, newline="")
        reader = partial(csv.reader, stream, delimiter=self.header.separator, skipinitialspace=True)
        deque(islice(above := reader(), self.header.skip), maxlen=0)
        return reader(strict=True), above.line_num

    def _is_filled(self, row: list[str]) -> bool:
        return row != self.header.names and any(map(str.strip, row))  # Files that were joined repeat their header.

    def _add(self, rows: list[list[str]]) -> None:
        if set(map(len, rows)) != {len(self.header.names)}:
            rows = [self._fitted(row, place) for place, row in enumerate(rows, self._count)]
        for column, texts in self.texts.items():
            texts += map(str.strip, map(itemgetter(column), rows))
        self._count += len(rows)

    def _first_lines(self) -> Iterator[int]:
        """Yield the line on which each row begins. Only messages need it, so the text is read again for them."""
        (reader, above), start = self._reader(), 1
        try:
            for row in reader:
                if self._is_filled(row):
                    yield above + start
                start = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"{self.path}, line {above + start}: expected cells of at most {csv.field_size_limit():,} characters, "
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

    def _fitted(self, row: list[str], place: int) -> list[str]:
        width = len(self.header.names)
        if "".join(row[width:]).strip():
            raise ValueError(
                f"{self.place(place)}: expected {width} cells, found {len(row)}. A cell that holds "
                f"{self.header.separator!r} needs quotes around it."
            )
        return row + [""] * (width - len(row))

    def place(self, row: int) -> str:
        """Return where a row is, for a message."""
        return f"{self.path}, line {next(islice(self._first_lines(), row, None))}"

    def raise_for(self, bad: np.ndarray, column: int, expected: str) -> None:
        """Raise for the first row that is flagged, if any is."""
        if bad.any():
            name, text = self.header.names[column], self.texts[column][row := int(bad.argmax())]
            raise ValueError(f"{self.place(row)}: expected {expected} as {name:.40}, found {text!r:.60}.")

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Return ``[N, C]`` with NaN for empty cells. All have one decimal mark, a point or a comma."""
        joined = ["".join(self.texts[column]) for column in columns]
        marks = [mark for mark in ".," if any(mark in text for text in joined)]
        usual = "," if self.header.separator == ";" else "."
        mark = marks[0] if len(marks) == 1 else usual
        doubtful = columns if mark != usual else ()
        marked = [(n, row) for n in doubtful for row, text in enumerate(self.texts[n]) if mark in text]
        if marked and all(_THOUSANDS.fullmatch(self.texts[n][row]) for n, row in marked):
            expected = f"a number whose {mark!r} cannot separate thousands (write 1234 or 1{usual}234)"
            self.raise_for(np.arange(len(self)) == marked[0][1], marked[0][0], expected)
        return np.stack([self._numbers(column, mark) for column in columns], 1)

    def _numbers(self, column: int, mark: str) -> np.ndarray:
        texts = self.texts[column]
        if mark == ",":
            texts = [text.replace(".", "?").replace(",", ".") for text in texts]
        values = as_floats(texts, _number)
        expected = f"a finite number, with the file's decimal mark {mark!r} and no other sign"
        self.raise_for(np.isinf(values), column, expected)
        return values

    def lists(self, column: int) -> np.ndarray:
        """Return ``[N, 4]`` from cells such as ``[1, 2, 3, 4]``, with NaN for empty ones."""
        boxes = np.full((len(self), 4), np.nan)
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
