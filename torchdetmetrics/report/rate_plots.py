"""The plots against false positives per image: FROC and the miss rate."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..analysis.curves import FrocCurve, froc_curve
from ..analysis.results import Results
from ..statistics.froc import Froc
from ..statistics.miss_rate import MissRate
from ..statistics.query import Query
from .style import BLUE, SERIES, Picture, label, new_axes

_POINTS = 600


def _statistic[Kind: (Froc, MissRate)](results: Results, kind: type[Kind]) -> Kind:
    """Return the evaluation's own statistic of a kind, whose rates a protocol may have set, or the default one."""
    return next((each for each in results.settings.all_statistics if isinstance(each, kind)), kind())


def _recall(curve: FrocCurve, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """Return even steps along a logarithmic axis, and the recall there."""
    rates = np.geomspace(low, high, _POINTS)
    per_image, recall = (np.append(0, column.numpy()) for column in (curve.false_positives_per_image, curve.recall))
    return rates, np.interp(rates, per_image, recall)


def _rate_axis(axes: Any, ticks: Any) -> None:
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()


def froc(results: Results, iou: float | None) -> Picture:
    """Plot the FROC curve, and mark the sensitivities whose mean is its score."""
    statistic = _statistic(results, Froc)
    mean, *values = (each.item() for each in statistic.compute(Query(selection=results.selection(iou=iou))).values())
    figure, axes = new_axes(f"FROC: mean sensitivity {mean:.3f}", "false positives per image", "sensitivity")
    rates = statistic.rates
    axes.plot(*_recall(froc_curve(results.index, None, iou), min(rates) / 1.5, max(rates) * 1.5), color=BLUE)
    axes.plot(rates, values, "o", color=BLUE, markerfacecolor="white")
    for rate, value in zip(rates, values):
        axes.annotate(f"{value:.3f}", (rate, value), (0, -14), textcoords="offset points", ha="center", fontsize=8)
    _rate_axis(axes, rates)
    axes.set_ylim(-0.01, 1.02)
    return figure


def miss_rate(results: Results, key: str | int | None, iou: float | None) -> Picture:
    """Plot the miss rate of one class, or of the most frequent ones, on logarithmic axes."""
    index, statistic = results.index, _statistic(results, MissRate)
    values = statistic.compute_per_class(Query(selection=results.selection(iou=iou)))[statistic.name][0].cpu()
    objects = index.objects[0].cpu().numpy()
    frequent = np.argsort(-objects, kind="stable")[: min(len(SERIES), np.count_nonzero(objects))].tolist()
    shown = frequent if key is None else [index.class_index(key)]
    mean = float(values.nanmean() if key is None else values[shown[0]])
    figure, axes = new_axes(f"Log-average miss rate {mean:.3f}", "false positives per image", "miss rate")
    lines, lowest = [], 0.1
    for class_index, color in zip(shown, SERIES):
        rates, recall = _recall(froc_curve(index, index.class_ids[class_index], iou), 1e-3, 10)
        lines += axes.plot(rates, (1 - recall).clip(0.01), color=color)
        lowest = min(lowest, 1 - recall[-1])
    axes.axvspan(min(statistic.rates), max(statistic.rates), color="0.96", zorder=0)
    ticks = [tick for tick in (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1) if tick >= lowest / 2]
    axes.set(yscale="log", xlim=(1e-3, 10), ylim=(ticks[0] * 0.9, 1.05))
    axes.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
    _rate_axis(axes, [0.001, 0.01, 0.1, 1, 10])
    names = [f" {label(index.class_keys[each], 20)} {values[each]:.3f}" for each in shown]
    axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure
