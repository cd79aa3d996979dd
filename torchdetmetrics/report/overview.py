"""The set of figures that the HTML report and the loggers show."""

from __future__ import annotations

from ..analysis import curves
from ..analysis.breakdown import class_table, image_table
from ..analysis.confusion import confusions
from ..analysis.results import Results
from ..analysis.table import Table
from ..analysis.tide import errors
from . import plots
from .style import Picture

_WORST_IMAGES = 20


def overview(results: Results) -> tuple[dict[str, Picture], dict[str, Table]]:
    """Return by name every figure and table that the results have the data for. Each analysis runs once for both."""
    tables = {"classes": class_table(results), "worst": image_table(results, worst=_WORST_IMAGES)}
    figures = {
        "pr_curves": plots.pr_curves(results, None, None),
        "score_curves": plots.score_curves(results, None, None),
        "per_class": plots.per_class(tables["classes"]),
    }
    if curves.scores_are_probabilities(results.index):
        figures["calibration"] = plots.calibration(curves.calibration(results.index))
    if results.settings.diagnostics:
        confused, by_kind = confusions(results), errors(results.index)
        figures["confusion_matrix"] = plots.confusion_matrix(confused)
        figures["errors"] = plots.errors(by_kind)
        tables |= {"confusions": confused.table(), "errors": by_kind.table()}
    figures["worst_images"] = plots.per_image(tables["worst"])
    return figures, tables
