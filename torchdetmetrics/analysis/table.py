"""A small read-only table that prints in a terminal and a notebook, and exports. Text in it always stays text."""

from __future__ import annotations

import csv
import html
import io
import math
import re
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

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


class Table:
    """Named columns of equal length. ``table["recall"]`` is a column, and ``len(table)`` counts rows."""

    def __init__(self, columns: Mapping[str, Sequence[Any]], title: str = "") -> None:
        self._columns = {name: list(values) for name, values in columns.items()}
        self.title = title

    @property
    def columns(self) -> list[str]:
        """Return the names of the columns."""
        return list(self._columns)

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def __getitem__(self, column: str) -> list[Any]:
        return list(self._columns[column])

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return one dict per row, as ``pandas.DataFrame`` takes them."""
        return [dict(zip(self._columns, row)) for row in zip(*self._columns.values())]

    def to_csv(self, path: str | PathLike[str] | None = None) -> str:
        """Return the table as CSV, and also write it to ``path`` if that is given. NaN is an empty cell.

        Text that a spreadsheet would run as a formula gets a leading apostrophe.
        """

        def cell(value: Any) -> Any:
            if isinstance(value, str):
                return f"'{value}" if _FORMULA.match(value) else value
            return None if isinstance(value, float) and math.isnan(value) else value

        text = io.StringIO()
        csv.writer(text).writerows(map(cell, row) for row in (self._columns, *zip(*self._columns.values())))
        if path is not None:
            write_atomically(path, text.getvalue().encode())
        return text.getvalue()

    def to_html(self, rows: int | None = None) -> str:
        """Return a ``<table>`` element of all rows, or of the first ``rows``, with all text escaped."""
        caption = f"<table>\n<caption>{html.escape(self.title)}</caption>" if self.title else "<table>"
        return self._render("html", rows).replace("<table>", caption, 1)

    def _render(self, style: str, rows: int | None) -> str:
        from tabulate import tabulate

        cells = [[format_cell(value) for value in values[:rows]] for values in self._columns.values()]
        if rows is not None and len(self) > rows:
            cells = [[*column, "" if index else f"... {len(self) - rows} more"] for index, column in enumerate(cells)]
        align = [
            "left" if any(isinstance(value, str) for value in values) else "right" for values in self._columns.values()
        ]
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
