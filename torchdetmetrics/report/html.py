"""The HTML report: one file with no script and no outside resource."""

from __future__ import annotations

import base64
from importlib.resources import files
from os import PathLike
from typing import TYPE_CHECKING

from ..analysis.table import format_cell
from ..exceptions import require
from ..ops.atomic_write import write_atomically
from .plots import overview

if TYPE_CHECKING:
    from ..evaluation.evaluation import Evaluation

_MOST_CONFUSIONS = 30


def save_report(evaluation: Evaluation, path: str | PathLike[str], title: str) -> None:
    jinja2 = require("jinja2", "plot", "The HTML report")
    template = jinja2.Template(files(__package__).joinpath("page.html").read_text("utf-8"), autoescape=True)
    diagnostics = evaluation.settings.diagnostics
    page = template.render(
        title=title,
        numbers={key: format_cell(value.item()) for key, value in evaluation.summary().items() if "/" not in key},
        figures={name: base64.b64encode(figure.png(130)).decode() for name, figure in overview(evaluation).items()},
        classes=evaluation.table(),
        worst=evaluation.worst_images(20),
        errors=evaluation.errors().table() if diagnostics else None,
        confusions=evaluation.confusions() if diagnostics else None,
        most_confusions=_MOST_CONFUSIONS,
    )
    write_atomically(path, page.encode())
