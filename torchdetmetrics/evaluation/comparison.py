"""Models or operating points side by side, with paired intervals for their differences."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, NamedTuple

import torch

from ..analysis.bootstrap import Resampling, resample
from ..analysis.changes import Changes, find_changes
from ..analysis.match_tables import Diagnosis, diagnose, has_outlines
from ..analysis.operating_point import OperatingPoint
from ..analysis.table import ShownAsTable, Table
from ..ops.arguments import as_list
from ..statistics.rates import RATES
from .evaluation import Evaluation
from .shared_errors import shared_false_positives

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ..report.image_source import FileNames, Images

_COUNTS = {"hits": "true_positives", "false alarms": "false_positives", "misses": "false_negatives"}


class Estimate(NamedTuple):
    """A value and its bootstrap interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(ShownAsTable):
    """Holds ``estimates[name][key]``, and for later entries their ``differences[name][key]`` from the first."""

    points: dict[str, OperatingPoint]
    estimates: dict[str, dict[str, Estimate]]
    differences: dict[str, dict[str, Estimate]]
    confidence: float

    def table(self) -> Table:
        """Return one row per entry, with each value followed by the bounds of its interval."""
        return self._table(self.estimates, as_text=False)

    def difference_table(self) -> Table:
        """Return one row per entry but the first, laid out like :meth:`table`."""
        return self._table(self.differences, as_text=False)

    def plot(self) -> Figure:
        """Plot each value, and each difference, with its interval."""
        from ..report.plots import comparison

        return comparison(self.estimates, self.differences, self.confidence)

    def changes(self, name: str | None = None) -> Table:
        """Return what an entry, by default the second, has fixed and broken against the first. It needs diagnostics.

        ``change`` is ``found`` or ``lost`` for an object, or else ``false_positive_removed`` or
        ``false_positive_added``. ``index`` is the object's place in its image's rows, or the false positive's in its
        own model's. ``score`` is that of the detection which makes the difference.
        """
        later = list(self.points)[1:]
        if not later or name not in (None, *later):
            raise ValueError(f"changes(): expected one of the entries after the first, {later}, found {name!r}.")
        return next(iter(self._changes([later[0] if name is None else name]).values())).table()

    def save_report(
        self,
        path: str | PathLike[str],
        title: str = "Comparison report",
        *,
        images: Images = None,
        file_names: FileNames = None,
        progress: bool | None = None,
    ) -> None:
        """Write the differences and the :meth:`changes` to one HTML file, as ``Evaluation.save_report`` does."""
        from ..report.html import Report, save

        results = [point.evaluation._results for point in self.points.values()]
        with Report(results[0], images, file_names, progress) as report:
            changes = self._changes(list(self.points)[1:]) if all(map(has_outlines, results)) else {}
            save(report.of_comparison(title, self, self._shown(), changes), path)

    def _changes(self, names: list[str]) -> dict[str, Changes]:
        def diagnosis(point: OperatingPoint) -> Diagnosis:
            return diagnose(point.evaluation._results, "changes()", point.score_threshold, point.iou_threshold)

        before = diagnosis(next(iter(self.points.values())))
        return {name: find_changes(before, diagnosis(self.points[name]), shared_false_positives) for name in names}

    def _table(self, rows: dict[str, dict[str, Estimate]], as_text: bool) -> Table:
        """Lay out the estimates or the differences, with each estimate in three columns or ``as_text`` in one."""
        absolute, (first, baseline) = rows is self.estimates, next(iter(self.points.items()))
        points = [self.points[name] for name in rows]
        columns: dict[str, list] = {"name": list(rows)}
        if absolute:
            columns["score"] = [p.score_threshold if isinstance(p.score_threshold, float) else None for p in points]
        for heading, key in _COUNTS.items():
            columns[heading] = [getattr(point, key) - (0 if absolute else getattr(baseline, key)) for point in points]
        for key in self.estimates[first]:
            estimates = [row[key] for row in rows.values()]
            if as_text:
                spec = ".3f" if absolute else "+.3f"
                columns[key] = [f"{value:{spec}} [{low:{spec}}, {high:{spec}}]" for value, low, high in estimates]
            else:
                columns[key] = [estimate.value for estimate in estimates]
                columns[f"{key} low"] = [estimate.low for estimate in estimates]
                columns[f"{key} high"] = [estimate.high for estimate in estimates]
        level = f"{100 * self.confidence:g}%"
        differences = f"Differences from {first!r}, with paired {level} intervals; one that holds 0 may be noise"
        return Table(columns, f"With {level} bootstrap intervals over images" if absolute else differences)

    def _shown(self) -> list[Table]:
        return [self._table(rows, as_text=True) for rows in (self.estimates, self.differences) if rows]

    def __str__(self) -> str:
        return "\n\n".join(map(str, self._shown()))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return "\n".join(table.to_html() for table in self._shown())


def compare(
    entries: Mapping[str, Evaluation | OperatingPoint],
    keys: Sequence[str] | None = None,
    confidence: float = 0.95,
    resamples: int = 1000,
    seed: int = 0,
) -> Comparison:
    """Compare evaluations, each at its own ``score_threshold``, or operating points, on the same images.

    All entries are resampled with the same images, so the interval of a difference is much tighter than the two
    entries' own intervals suggest. The first entry is the baseline.

    Args:
        keys: Keys of ``compute()`` to give intervals for. By default precision, recall and F1, and ``map`` too if no
            entry is an operating point.
    """
    resampling = Resampling(confidence=confidence, resamples=resamples, seed=seed)
    if not isinstance(entries, Mapping) or not entries:
        raise TypeError("compare() expected a dict such as {'baseline': evaluation, 'new': other.at(0.25)}.")
    points = {str(name): _as_point(name, entry) for name, entry in entries.items()}
    first, baseline = next(iter(points.items()))
    for name, point in points.items():
        _raise_if_images_differ(first, baseline.evaluation, name, point.evaluation)
    all_evaluations = all(isinstance(entry, Evaluation) for entry in entries.values())
    default_keys = [*RATES, "map"] if all_evaluations else list(RATES)
    keys = default_keys if keys is None else as_list(keys) or default_keys

    values, samples = {}, {}
    for name, point in points.items():
        results, score, iou = point.evaluation._results, point.score_threshold, point.iou_threshold
        samples[name], values[name] = resample(results, keys, resampling, score, iou), results.values(keys, score, iou)

    def estimate(name: str, key: str) -> Estimate:
        return Estimate(values[name][key], *resampling.interval(samples[name][key]))

    def difference(name: str, key: str) -> Estimate:
        interval = resampling.interval(samples[name][key] - samples[first][key])
        return Estimate(values[name][key] - values[first][key], *interval)

    estimates = {name: {key: estimate(name, key) for key in keys} for name in points}
    differences = {name: {key: difference(name, key) for key in keys} for name in list(points)[1:]}
    return Comparison(points=points, estimates=estimates, differences=differences, confidence=resampling.confidence)


def _as_point(name: str, entry: object) -> OperatingPoint:
    if isinstance(entry, Evaluation):
        return entry.at(None)
    if isinstance(entry, OperatingPoint):
        return entry
    raise TypeError(
        f"compare(): expected an Evaluation or an operating point for {name!r}, found {type(entry).__name__}. "
        "Pass metric.evaluate(), not metric.compute()."
    )


def _raise_if_images_differ(first: str, baseline: Evaluation, name: str, other: Evaluation) -> None:
    objects = (each._results.matches.images.objects.cpu() for each in (baseline, other))
    if baseline.image_ids != other.image_ids or not torch.equal(*objects):
        raise ValueError(
            f"compare() pairs images, but {first!r} ({len(baseline.image_ids)} images) and {name!r} "
            f"({len(other.image_ids)}) differ in their images or objects. Evaluate both on the same targets, in the "
            "same order or with image ids, or take subset(image_ids=...) of each."
        )
