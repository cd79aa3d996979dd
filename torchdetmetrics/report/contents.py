"""The numbers, tables and figures of one evaluation's report."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ..analysis import curves
from ..analysis.breakdown import class_table, image_table
from ..analysis.confusion import Confusions, confusions
from ..analysis.results import Results
from ..analysis.table import Table
from ..analysis.tide import KINDS, errors, verdicts
from ..statistics.froc import Froc
from ..statistics.miss_rate import MissRate
from ..statistics.rates import COUNTS
from . import plots, rate_plots
from .image_source import ImageSource
from .style import Picture
from .wording import ERRORS

_MOST_CONFUSED, _WORST_IMAGES = 12, 20


def numbers(results: Results, source: ImageSource) -> dict[str, Any]:
    """Return all that the page states in words and tables."""
    plan, point, table = results.plan, results.detections_at().by_class(), class_table(results)
    values, overall = results.all_values(), table.to_dicts()[0]
    at_threshold, several = table.columns[-2], len(plan.thresholds) > 1
    span = f"{plan.geometry.threshold_name} {min(plan.thresholds):g}" + f" to {max(plan.thresholds):g}" * several
    criterion = f"{plan.geometry.threshold_name} {plan.thresholds[plan.threshold_index(None)]:g}"
    rates = [each.name for each in results.settings.all_statistics if isinstance(each, (Froc, MissRate))]
    headline = [(name, values[name].item(), "") for name in rates if name in values] + [("mAP", overall["AP"], span)]
    headline += [(f"m{at_threshold}", overall[at_threshold], criterion)] * several
    at_score = f"at score {results.score_threshold:.3g}"
    headline += [(name, overall[key], at_score) for name, key in (("Precision", "P"), ("Recall", "R"), ("F1", "F1"))]

    keys = {key: place for place, key in enumerate(results.index.class_keys)}
    shown = [keys[key] for key in table["class"][1:]]
    counts = {name: getattr(point, name).view(-1).cpu().numpy() for name in COUNTS}
    classes = {name: table[name][1:] for name in table.columns if several or name != at_threshold}
    classes |= {name: column[shown] for name, column in counts.items()}
    classes["class"] = list(map(str, classes["class"]))
    worst = image_table(results, worst=_WORST_IMAGES, by_share=True)
    positions = {image_id: place for place, image_id in enumerate(results.image_ids.tolist())}
    names = [source.name(positions[image_id]) for image_id in worst["image_id"]]
    found = {
        "about": f"{plan.geometry.name}, {plan.protocol_name} protocol",
        "images": len(results.image_ids),
        "objects": overall["objects"],
        "headline": headline,
        "threshold": results.score_threshold,
        "threshold_is_best": results.settings.score_threshold is None,
        "criterion": criterion,
        "at_threshold": at_threshold,
        "counts": [int(column.sum()) for column in counts.values()],
        "numbers": {key: values[key].item() for key in results.summary.overall},
        "classes": Table(classes),
        "worst": Table({"image": names} | {name: worst[name] for name in worst.columns[1:]}),
        "costs": _costly_classes(table),
    }
    return found | _errors(results) if results.settings.diagnostics else found


def _costly_classes(table: Table) -> list[dict[str, Any]]:
    """Return the three classes that take the most from the mean. Of equals, that with more objects comes first."""
    rows = sorted((r for r in table.to_dicts()[1:] if r["objects"]), key=lambda row: (row["AP"], -row["objects"]))
    return [
        {
            "title": row["class"],
            "lost": (1 - row["AP"]) / len(rows),
            "text": f"Its AP is {row['AP']:.3f}, on {row['objects']:,} object{'s' * (row['objects'] != 1)}.",
            "link": "classes",
        }
        for row in rows[:3]
        if row["AP"] < 1 - 1e-9
    ]


def _errors(results: Results) -> dict[str, Any]:
    """Return the kinds of error, both at the score threshold, where they add up to the counts, and over all scores."""
    index, by_kind = results.index, errors(results.index)
    kept = verdicts(index, results.plan.threshold_index(None), index.above_threshold(results.score_threshold))
    false = [*torch.bincount(kept.kinds, minlength=len(KINDS)).tolist()[:-1], 0]
    missed = torch.bincount(kept.kinds[kept.fixes.detection], minlength=len(KINDS)).tolist()
    missed[-1] = int(kept.missed.sum()) - sum(missed)
    kinds = [
        {"title": title, "text": text, "advice": advice, "link": f"error-{kind}", "false": own, "missed": lacking}
        | {"lost": by_kind.ap_lost[kind], "any_score": by_kind.counts[kind]}
        for (kind, (title, text, advice)), own, lacking in zip(ERRORS.items(), false, missed)
    ]
    costs = sorted((kind for kind in kinds if kind["lost"] > 1e-9), key=lambda kind: -kind["lost"])[:3]
    confused = confusions(results)
    return {"kinds": kinds, "costs": costs, "matrix": _matrix(confused), "confusions": confused.table()}


def _matrix(cells: Confusions) -> dict[str, Any]:
    """Return the confusion matrix of the most confused classes, with a shade from 0 to 4 for each cell."""
    names, counts, present = plots.condensed(cells, _MOST_CONFUSED)
    shades = np.ceil(4 * np.sqrt(counts / counts.sum(1, keepdims=True).clip(min=1))).astype(int)
    return {"names": names, "counts": counts.tolist(), "shades": shades.tolist(), "of": present, "most": _MOST_CONFUSED}


def figures(results: Results) -> dict[str, Picture]:
    """Return the figures by what they show."""
    found = {
        "Precision against recall": plots.pr_curves(results, None, None),
        "Precision, recall and F1 against the score threshold": plots.score_curves(results, None, None),
    }
    kinds = set(map(type, results.settings.all_statistics))
    if Froc in kinds:
        found["Sensitivity against false positives per image"] = rate_plots.froc(results, None)
    if MissRate in kinds:
        found["The miss rate against false positives per image"] = rate_plots.miss_rate(results, None, None)
    if curves.scores_are_probabilities(results.index):
        found["Precision against the score"] = plots.calibration(curves.calibration(results.index))
    return found
