"""The HTML reports: each is one file that loads nothing else, and that can be read without its script."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from tqdm import tqdm

from ..analysis.changes import Changes
from ..analysis.label_issues import ISSUE_KINDS
from ..analysis.match_tables import diagnose, has_outlines
from ..analysis.results import Results
from ..analysis.table import Table, format_cell, printable
from ..exceptions import require
from ..ops.atomic_write import write_atomically
from ..statistics.match_index import IGNORED
from ..statistics.rates import COUNTS
from . import cases, contents
from .galleries import Gallery, choose_cases, scenes
from .image_source import FileNames, Images, ImageSource
from .marks import ROLES, Model
from .style import Picture
from .wording import HEADINGS


class Report:
    """A page in the making, as a context whose steps a progress bar shows. It checks a user's arguments first."""

    def __init__(self, results: Results, images: Images, file_names: FileNames, progress: bool | None) -> None:
        jinja2 = require("jinja2", "plot", "The HTML report")
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "page"), autoescape=True, trim_blocks=True, lstrip_blocks=True
        )
        self._templates.filters |= {"cell": _cell, "printable": printable, "heading": _heading}
        self._results = results
        self._source = ImageSource(results.image_ids.tolist(), images, file_names, results.matches.ids is not None)
        hidden = None if progress is None else not progress
        self._bar = tqdm(desc="report", total=3, unit=" steps", delay=0 if progress else 1, leave=False, disable=hidden)

    def __enter__(self) -> Report:
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()

    def of_evaluation(self, title: str, groups: Any) -> str:
        """Return the page of the results. ``groups`` is what ``Evaluation.group_by`` gives, or ``None``."""
        results, galleries, models = self._results, [], []
        page = contents.numbers(results, self._source) | {"lack": _lack([results])}
        self._bar.update()
        page["figures"] = {text: _url(figure) for text, figure in contents.figures(results).items()}
        if groups is not None:
            page["groups"] = {"table": groups.table(), "figure": _url(groups.plot())}
        self._bar.update()
        if not page["lack"]:
            models = [model := Model(diagnose(results, "The report"))]
            galleries = [cases.label_gallery(model), *cases.error_galleries(model), cases.worst_gallery(model)]
            page["ignored"] = int((model.diagnosis.objects.outcome == IGNORED).sum())
        return self._page("evaluation.html", title, galleries, models, page | {"issue_kinds": ISSUE_KINDS})

    def of_comparison(
        self, title: str, comparison: Any, tables: Sequence[Table], changes: Mapping[str, Changes]
    ) -> str:
        """Return the page of a ``Comparison``, given its ``tables`` and each later entry's ``changes``."""
        points, first = comparison.points, next(iter(comparison.points))
        models = [Model(each.before, printable(first)) for each in list(changes.values())[:1]]
        models += [Model(each.after, printable(name)) for name, each in changes.items()]
        self._bar.update()
        sections: list[dict[str, Any]] = [
            {"name": model.name, "galleries": cases.change_galleries(each, models[0], model, f"change{number}")}
            for number, (each, model) in enumerate(zip(changes.values(), models[1:]))
        ]
        page: dict[str, Any] = {"tables": tables, "figure": _url(comparison.plot()), "sections": sections}
        page["first"], page["confidence"] = printable(first), comparison.confidence
        page |= {"lack": _lack([point.evaluation._results for point in points.values()])}
        page |= {"differences": comparison.differences, "images": len(self._results.image_ids)}
        page["classes"] = [(name, _class_changes(points[first], points[name])) for name in list(points)[1:]]
        self._bar.update()
        galleries = [gallery for section in sections for gallery in section["galleries"]]
        return self._page("comparison.html", title, galleries, models, page)

    def _page(self, template: str, title: str, galleries: list[Gallery], models: list[Model], page: dict) -> str:
        choose_cases(galleries, self._source, len(models))
        shown = scenes(galleries, models, self._source, self._bar) if models else []
        loader: Any = self._templates.loader
        code = {name: loader.get_source(self._templates, f"page.{name}")[0] for name in ("css", "js")}
        code = {name: text.replace("\r\n", "\n") for name, text in code.items()}  # as a browser hashes it
        text = self._templates.get_template(template).render(
            title=printable(title),
            code=code,
            hashes={
                name: base64.b64encode(hashlib.sha256(own.encode()).digest()).decode() for name, own in code.items()
            },
            galleries={gallery.key: gallery for gallery in galleries},
            filter_classes=sorted({name for each in galleries for case in each.cases for name in case.classes}),
            scenes=shown,
            source=self._source,
            roles=ROLES,
            shape_kind=self._results.plan.geometry.shape_kind,
            **page,
        )
        self._bar.update()
        return str(text)


def save(page: str, path: str | PathLike[str]) -> None:
    """Write a page."""
    write_atomically(path, page.encode())


def _lack(results: Sequence[Results]) -> str:
    """Return why there can be no pictures, if there cannot."""
    if not all(each.settings.diagnostics for each in results):
        return "diagnostics"
    return "" if all(map(has_outlines, results)) else "format"


def _class_changes(before: Any, after: Any) -> Table:
    """Return how each class's counts differ between two operating points, for the classes where they do."""
    rows: list[tuple[Any, ...]] = []
    for key in before.per_class | after.per_class:
        old, new = ([getattr(point.per_class.get(key), name, 0) for name in COUNTS] for point in (before, after))
        if old != new:
            rows.append((str(key), new[0] + new[2], *(now - was for was, now in zip(old, new))))
    rows.sort(key=lambda row: -abs(row[2]) - abs(row[3]))
    return Table({name: [row[n] for row in rows] for n, name in enumerate(("class", "objects", *COUNTS))})


def _url(figure: Picture) -> str:
    return f"data:image/png;base64,{base64.b64encode(figure.png(120)).decode()}"


def _cell(value: object) -> str:
    return f"{value:,}" if type(value) is int else format_cell(value)


def _heading(name: str) -> str:
    return HEADINGS.get(name, name.replace("_", " ") if name.endswith("_positives") else printable(name))
