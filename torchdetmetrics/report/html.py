"""The HTML report: one file with no script and no outside resource."""

from __future__ import annotations

import base64
from importlib.resources import files
from os import PathLike

from ..analysis.results import Results
from ..analysis.table import format_cell
from ..exceptions import require
from ..ops.atomic_write import write_atomically
from .overview import overview

_MOST_CONFUSIONS = 30


def save_report(results: Results, path: str | PathLike[str], title: str) -> None:
    """Write the numbers, figures and tables of the results to ``path`` as one page."""
    jinja2 = require("jinja2", "plot", "The HTML report")
    template = jinja2.Template(files(__package__).joinpath("page.html").read_text("utf-8"), autoescape=True)
    figures, tables = overview(results)
    values = results.all_values()
    page = template.render(
        title=title,
        numbers={key: format_cell(values[key].item()) for key in results.summary.overall},
        figures={name: base64.b64encode(figure.png(130)).decode() for name, figure in figures.items()},
        most_confusions=_MOST_CONFUSIONS,
        **tables,
    )
    write_atomically(path, page.encode())
