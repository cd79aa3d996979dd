"""The plots. Each shows few classes one by one, and many classes in a form that stays readable."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..analysis import curves
from ..analysis.breakdown import class_table
from ..analysis.confusion import Confusions
from ..analysis.curves import Calibration, Curve
from ..analysis.results import Results
from ..analysis.table import Table
from ..analysis.tide import Errors
from .style import BLUE, GREEN, ORANGE, RED, SERIES, Picture, label, new_axes, styled

_MOST_BARS, _MOST_CONFUSED, _MOST_POINTS = 40, 20, 2000
_UNIT = (-0.01, 1.02)


def _size_for_rows(rows: int) -> tuple[float, float]:
    return 7, max(1.4 + 0.24 * rows, 2.6)


def _name_rows(axes: Any, names: Sequence[object]) -> None:
    axes.set_yticks(range(len(names)), [label(name) for name in names])
    axes.set_ylim(max(len(names), 1) - 0.4, -0.6)
    axes.grid(axis="y", visible=False)


def _draw_curve(axes: Any, curve: Curve, **style: Any) -> Any:
    """Draw precision against recall. A long curve is thinned to the points at which recall has moved visibly."""
    recall, precision = curve.recall.numpy(), curve.precision.numpy()
    rows = np.arange(len(recall))
    if len(rows) > _MOST_POINTS:
        rows = np.unique(np.searchsorted(recall, np.linspace(0, recall[-1], _MOST_POINTS)).clip(max=rows[-1]))
        rows = np.append(rows, len(recall) - 1)
    return axes.plot(recall[rows], precision[rows], marker="o" if len(rows) == 1 else None, **style)[0]


def _classes_with_objects(table: Table) -> list[dict[str, Any]]:
    return [row for row in table.to_dicts()[1:] if row["objects"]]


def pr_curves(results: Results, classes: Sequence[str | int] | None, iou: float | None) -> Picture:
    """Plot precision against recall for all classes together, and for these or else the most frequent ones."""
    plan, present = results.plan, _classes_with_objects(class_table(results))
    point = results.detections_at(None, iou).by_class().pooled()
    title = f"Precision against recall at {plan.geometry.threshold_name} {plan.thresholds[plan.threshold_index(iou)]:g}"
    if classes is None:
        frequent = sorted(present, key=lambda row: -row["objects"])[: len(SERIES)]
        classes = [row["class"] for row in frequent] if len(present) > 1 else []
        if len(present) > len(SERIES):
            title += f"\nthe {len(classes)} most frequent of {len(present)} classes"
    figure, axes = new_axes(title, "recall", "precision")
    lines = [_draw_curve(axes, curves.pr_curve(results.index, None, iou), color="black", linewidth=2.2, zorder=3)]
    lines += axes.plot(
        point.recall.item(), point.precision.item(), "o", color="black", markerfacecolor="white", zorder=4
    )
    for place, key in enumerate(classes):
        cycle, color = divmod(place, len(SERIES))
        style = {"color": SERIES[color], "linestyle": ("-", "--", ":")[cycle % 3], "linewidth": 1.2}
        lines.append(_draw_curve(axes, curves.pr_curve(results.index, key, iou), **style))
    names = ["all classes", f"score {results.score_threshold:.3g}", *(label(key, 20) for key in classes)]
    axes.set(xlim=_UNIT, ylim=_UNIT)
    # A legend leaves out names that begin with an underscore; a leading space keeps them in.
    axes.legend(lines, [f" {name}" for name in names], loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def score_curves(results: Results, key: str | int | None, iou: float | None) -> Picture:
    """Plot precision, recall and F1 against the score threshold, for one class or all together."""
    index = results.index
    pooled = curves.score_curves(index, None, iou)
    curve = pooled if key is None else pooled.per_class[index.class_keys[index.class_index(key)]]
    subject = "all classes" if key is None else label(key)
    figure, axes = new_axes(f"What each score threshold gives: {subject}", "score threshold")
    scores, kept = curve.score.numpy(), (curve.true_positives + curve.false_positives).numpy() > 0
    axes.plot(scores, np.where(kept, curve.precision.numpy(), np.nan), color=BLUE, label="precision")
    axes.plot(scores, curve.recall.numpy(), color=ORANGE, label="recall")
    axes.plot(scores, curve.f1.numpy(), color="black", linewidth=2.2, label="F1")
    axes.axvline(results.score_threshold, color="0.5", linestyle=":", label=f"score {results.score_threshold:.3g}")
    axes.set(xlim=(scores[0], scores[-1]), ylim=_UNIT)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def per_class(table: Table) -> Picture:
    """Plot the AP in a ``class_table``: as bars or, for many classes, against their numbers of objects."""
    rows = sorted(_classes_with_objects(table), key=lambda row: -row["AP"])
    values = [row["AP"] for row in rows]
    if len(rows) <= _MOST_BARS:
        figure, axes = new_axes("AP of each class, with its number of objects", "AP", size=_size_for_rows(len(rows)))
        bars = axes.barh(range(len(rows)), values, color=BLUE)
        axes.bar_label(bars, [f"{row['AP']:.2f} ({row['objects']:,})" for row in rows], padding=3, fontsize=8)
        axes.set(xlim=(0, 1.18), xticks=np.linspace(0, 1, 6))
        _name_rows(axes, [row["class"] for row in rows])
        return figure
    figure, axes = new_axes(f"AP of {len(rows):,} classes; the five that lose the most are named", "objects", "AP")
    axes.scatter([row["objects"] for row in rows], values, s=14, color=BLUE, alpha=0.5, linewidths=0)
    axes.set(xscale="log", ylim=(-0.03, 1.03))
    costly = sorted(sorted(rows, key=lambda row: (row["AP"] - 1) * row["objects"])[:5], key=lambda row: row["AP"])
    for place, row in enumerate(costly):
        axes.annotate(
            label(row["class"], 20),
            (row["objects"], row["AP"]),
            (1.04, 0.15 + 0.14 * place),
            textcoords="axes fraction",
            fontsize=9,
            arrowprops={"arrowstyle": "-", "color": "0.6", "relpos": (0, 0.5)},
        )
    return figure


def per_image(table: Table) -> Picture:
    """Plot the counts in an ``image_table`` as one stacked bar per image."""
    title = "The images with the most errors" if len(table) else "No image has an error"
    figure, axes = new_axes(title, "count", "image", _size_for_rows(len(table)))
    left = np.zeros(len(table))
    for column, name, color in (
        ("false_positives", "false positives", RED),
        ("false_negatives", "false negatives", ORANGE),
        ("true_positives", "true positives", GREEN),
    ):
        axes.barh(range(len(table)), table[column], left=left, color=color, label=name)
        left = left + table[column]
    _name_rows(axes, table["image_id"])
    axes.locator_params(axis="x", integer=True)
    if len(table):
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def condensed(cells: Confusions, most: int) -> tuple[list[str | int], np.ndarray, int]:
    """Return the names and the matrix of the ``most`` confused classes, with the rest merged, and how many occur."""
    size = len(cells.class_keys)

    def by_class(counts: np.ndarray) -> np.ndarray:
        return (np.bincount(cells.true, counts, size + 1) + np.bincount(cells.predicted, counts, size + 1))[:size]

    present = np.flatnonzero(by_class(cells.count))
    order = np.lexsort([-by_class(each)[present] for each in (cells.count, cells.count * cells.between_classes)])
    shown, merged = np.sort(present[order[:most]]), ["other classes"] * (len(present) > most)
    names = [*(cells.class_keys[class_index] for class_index in shown.tolist()), *merged, "background"]
    place, counts = np.full(size + 1, len(shown)), np.zeros((len(names), len(names)), dtype=np.int64)
    place[shown], place[size] = range(len(shown)), len(names) - 1
    np.add.at(counts, (place[cells.true], place[cells.predicted]), cells.count)
    return names, counts, len(present)


def confusion_matrix(cells: Confusions) -> Picture:
    """Plot a confusion matrix. Of many classes the most confused are shown, and the rest are merged."""
    names, counts, present = condensed(cells, _MOST_CONFUSED)
    labels, title = [label(name, 20) for name in names], "Confusion matrix"
    if present > _MOST_CONFUSED:
        title += f": the {_MOST_CONFUSED} most confused of {present:,} classes"
    side = max(2.6 + 0.3 * len(labels), 4.6)
    figure, axes = new_axes(title, "predicted", "true", (side + 0.9, side))
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="share of the row", shrink=0.6)
    for row, column in zip(*np.nonzero(counts)):
        count, color = counts[row, column], "white" if shares[row, column] > 0.6 else "black"
        text = f"{count / 1000:.0f}k" if count >= 10_000 and len(labels) > 8 else str(count)
        axes.text(column, row, text, color=color, ha="center", va="center", fontsize=6.5 if len(labels) > 8 else 10)
    axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right", rotation_mode="anchor", fontsize=9)
    axes.set_yticks(range(len(labels)), labels, fontsize=9)
    axes.grid(False)
    return figure


def errors(by_kind: Errors) -> Picture:
    """Plot the AP that each kind of error costs."""
    title = f"What fixing each kind of error alone would add to an AP of {by_kind.ap:.3f}"
    figure, axes = new_axes(title, "AP lost", size=(7, 3.2))
    lost = np.nan_to_num(list(by_kind.ap_lost.values()))
    bars = axes.barh(range(len(lost)), lost, color=RED)
    captions = [f"{ap:.3f} ({n:,} errors)" for ap, n in zip(lost, by_kind.counts.values())]
    axes.bar_label(bars, captions, padding=3, fontsize=9)
    axes.set_xlim(0, 1.4 * max(lost.max(), 0.01))
    _name_rows(axes, list(by_kind.ap_lost))
    return figure


def calibration(curve: Calibration) -> Picture:
    """Plot the reliability curve above a histogram of the scores."""
    figure = Picture(figsize=(7, 4.4), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    styled(top, f"Calibration: expected error {curve.ece:.3f}", y="share of true positives")
    edges, counts = curve.edges.numpy(), curve.detections.numpy()
    top.plot((0, 1), (0, 1), color="0.6", linestyle=":", label="calibrated")
    top.plot(curve.mean_score.numpy()[counts > 0], curve.precision.numpy()[counts > 0], "o-", color=BLUE, label="model")
    top.set(xlim=(0, 1), ylim=(-0.03, 1.03))
    top.legend(loc="upper left", frameon=False)
    styled(bottom, "", "score", "detections")
    bottom.bar(edges[:-1], counts, np.diff(edges), align="edge", color="0.7", edgecolor="white")
    if counts.max() > 30 * max(np.median(counts), 1):
        bottom.set_yscale("log")
    return figure


Estimates = Mapping[str, Mapping[str, tuple[float, float, float]]]  # by entry and key: the value and its interval


def comparison(estimates: Estimates, differences: Estimates, confidence: float) -> Picture:
    """Plot one panel of intervals per key, and below it one of the differences from the first entry."""
    first, keys = next((name, list(row)) for name, row in estimates.items())
    blocks = [rows for rows in (estimates, differences) if rows]
    height = 0.9 + sum(0.9 + 0.3 * len(rows) for rows in blocks)
    figure = Picture(figsize=(2 + 2.1 * len(keys), height), layout="constrained")
    figure.suptitle(f"{100 * confidence:g}% intervals; below, paired differences from {label(first)}", fontsize=11)
    grid = figure.subplots(len(blocks), len(keys), sharey="row", squeeze=False)
    for rows, panels in zip(blocks, grid):
        for key, axes in zip(keys, panels):
            styled(axes, f"{label(key)} difference" if rows is differences else label(key))
            _draw_intervals(axes, list(rows), *np.array([row[key] for row in rows.values()]).T)
            if rows is differences:
                axes.axvline(0, color="0.3", linewidth=1)
    return figure


def groups(table: Table, keys: Sequence[str]) -> Picture:
    """Plot one panel per key from a table of groups' intervals. Of many groups, those lowest in the first are shown."""
    rows, title = table.to_dicts(), table.title
    if len(rows) > _MOST_BARS:
        rows = [rows[row] for row in np.argsort(table[keys[0]], kind="stable")[:_MOST_BARS]]
        title += f"\nthe {_MOST_BARS} of {len(table):,} with the lowest {label(keys[0])}"
    figure = Picture(figsize=(max(2.4 + 2.1 * len(keys), 7), _size_for_rows(len(rows))[1]), layout="constrained")
    figure.suptitle(title, fontsize=10)
    names = [f"{row['group']} ({row['images']:,})" for row in rows]
    for key, axes in zip(keys, figure.subplots(1, len(keys), sharey=True, squeeze=False)[0]):
        estimates = np.array([[row[key + end] for row in rows] for end in ("", " low", " high")], dtype=float)
        _draw_intervals(styled(axes, label(key)), names, *estimates)
    figure.axes[0].set_ylabel("group (images)")
    return figure


def _draw_intervals(axes: Any, names: Sequence[object], *estimates: np.ndarray) -> None:
    """Draw one row for each name, given the values and their intervals' lower and upper bounds."""
    values, low, high = estimates
    axes.hlines(range(len(names)), low, high, color=BLUE, linewidth=2)
    axes.plot(values, range(len(names)), "o", color=BLUE)
    axes.locator_params(axis="x", nbins=4)
    _name_rows(axes, names)
