"""A small read-only table that prints in a terminal and a notebook, and exports. Text in it always stays text."""

from __future__ import annotations

import csv
import html
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from os import PathLike
from typing import Any

import numpy as np

from ..exceptions import require
from ..ops.atomic_write import write_atomically

_SHOWN = 100  # rows that a prompt or a notebook shows; print() shows all
# Spreadsheets skip blanks and control characters before a formula's sign, and some accept its full-width form.
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\u200b\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def printable(text: object) -> str:
    """Return the text with control characters spelled out, so that a name cannot move the cursor or break a line."""
    text = str(text)
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def format_cell(value: object) -> str:
    """Return a value as a table shows it: a float rounded, NaN as a dash, and ``None`` as nothing."""
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.2g}" if 0 < abs(value) < 5e-4 else f"{value:.3f}"
    return "" if value is None else printable(value)


def _listed(values: list[Any] | np.ndarray) -> list[Any]:
    return values.tolist() if isinstance(values, np.ndarray) else list(values)


def _csv_cell(value: object) -> str:
    """Return a value as it stands in a CSV file, in quotes if it needs them."""
    if isinstance(value, str) and _FORMULA.match(value):
        value = f"'{value}"
    csv.writer(text := io.StringIO()).writerow([value if value == value else None, None])
    return text.getvalue().removesuffix(",\r\n")


def _csv_cells(values: list[Any] | np.ndarray) -> Iterable[str]:
    """Return a column's cells. msgspec spells numbers several times as fast as the CSV writer does."""
    import msgspec  # The core runs with torch and NumPy alone.

    cells = _listed(values)
    if cells and isinstance(values, np.ndarray) and values.dtype.kind in "iuf" and not np.isinf(values).any():
        return msgspec.json.encode(cells)[1:-1].decode().replace("null", "").split(",")
    return map(lru_cache(maxsize=None, typed=True)(_csv_cell), cells)


class Table:
    """Named columns of equal length. ``table["recall"]`` is a column, and ``len(table)`` counts rows."""

    def __init__(self, columns: Mapping[str, Sequence[Any] | np.ndarray], title: str = "") -> None:
        self._columns = {
            name: own.copy() if isinstance(own, np.ndarray) else list(own) for name, own in columns.items()
        }
        self.title = title

    def __getstate__(self) -> dict[str, Any]:
        """Return plain values, which ``torch.load`` opens."""
        return {"_columns": {name: self[name] for name in self._columns}, "title": self.title}

    @property
    def columns(self) -> list[str]:
        """Return the names of the columns."""
        return list(self._columns)

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def __getitem__(self, column: str) -> list[Any]:
        if column not in self._columns:
            raise KeyError(f"Expected one of the columns {self.columns}, found {column!r}.")
        return _listed(self._columns[column])

    def with_column(self, name: str, values: Sequence[Any], after: str) -> Table:
        """Return the table with a further column, which stands ``after`` another."""
        columns = list(self._columns.items())
        columns.insert(self.columns.index(after) + 1, (name, list(values)))
        return Table(dict(columns), self.title)

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return one dict per row, as ``pandas.DataFrame`` takes them."""
        return [dict(zip(self._columns, row)) for row in zip(*map(_listed, self._columns.values()))]

    def to_pandas(self) -> Any:
        """Return the table as a ``pandas.DataFrame``. A column of integers with empty cells has the dtype ``Int64``."""
        pandas = require("pandas", "pandas", "to_pandas()")

        def series(values: Any) -> Any:
            if not isinstance(values, np.ma.MaskedArray):
                return values
            return pandas.arrays.IntegerArray(values.data, np.ma.getmaskarray(values))

        return pandas.DataFrame({name: series(values) for name, values in self._columns.items()})

    def to_csv(self, path: str | PathLike[str] | None = None) -> str:
        """Return the table as CSV, and also write it to ``path`` if that is given. NaN is an empty cell.

        Text that a spreadsheet would run as a formula gets a leading apostrophe.
        """
        rows = chain([_csv_cells(self.columns)], zip(*map(_csv_cells, self._columns.values())))
        text = "".join((",".join(row) or '""') + "\r\n" for row in rows)  # A lone empty cell is no blank line.
        if path is not None:
            write_atomically(path, text.encode(errors="backslashreplace"))  # A file name may be no UTF-8.
        return text

    def to_html(self, rows: int | None = None) -> str:
        """Return a ``<table>`` element of all rows, or of the first ``rows``, with all text escaped."""
        caption = f"<table>\n<caption>{html.escape(self.title)}</caption>" if self.title else "<table>"
        return self._render("html", rows).replace("<table>", caption, 1)

    def _render(self, style: str, rows: int | None) -> str:
        from tabulate import tabulate

        shown = [_listed(values[:rows]) for values in self._columns.values()]
        cells = [list(map(format_cell, values)) for values in shown]
        if rows is not None and len(self) > rows:
            cells = [[*column, "" if index else f"... {len(self) - rows} more"] for index, column in enumerate(cells)]
        align = ["left" if any(isinstance(value, str) for value in values) else "right" for values in shown]
        headers = list(map(printable, self._columns))
        colalign = align if len(self) else None
        return str(tabulate(list(zip(*cells)), headers, style, disable_numparse=True, colalign=colalign))

    def _text(self, rows: int | None) -> str:
        body = self._render("simple", rows)
        return f"{printable(self.title)}\n{body}" if self.title else body

    def __str__(self) -> str:
        return self._text(None)

    def __repr__(self) -> str:
        return self._text(_SHOWN)

    def _repr_html_(self) -> str:
        return self.to_html(_SHOWN)


class ShownAsTable:
    """A base for results whose printed form is their ``table()``."""

    __slots__ = ()

    def table(self) -> Table:
        """Return the result as a table."""
        raise NotImplementedError

    def __str__(self) -> str:
        return str(self.table())

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()
