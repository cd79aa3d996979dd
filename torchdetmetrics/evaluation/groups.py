"""``Groups``: one evaluation for each camera, site or kind of weather."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..analysis.bootstrap import Resampling, resample
from ..analysis.breakdown import class_table
from ..analysis.table import ShownAsTable, Table
from ..ops.arguments import as_list

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFAULT_KEYS = ("map", "precision", "recall")


class Groups(ShownAsTable, Mapping[Any, Any]):
    """A read-only mapping from each group to its ``Evaluation``. All have the score threshold of the whole set.

    A group's ``map`` is a mean over the classes that have objects in it, so groups with other classes differ for that
    reason too. Compare ``map/<class>`` to rule that out.

    Attributes:
        ungrouped: The number of images that belong to no group.
    """

    def __init__(self, evaluations: Mapping[Hashable, Any], ungrouped: int) -> None:
        self._evaluations, self.ungrouped = dict(evaluations), ungrouped

    def __getitem__(self, group: Hashable) -> Any:
        return self._evaluations[group]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._evaluations)

    def __len__(self) -> int:
        return len(self._evaluations)

    def table(self) -> Table:
        """Return one row for each group: its images and objects, P, R, F1, AP50 and AP."""
        tables = [class_table(each._results) for each in self.values()]
        columns = {name: [table[name][0] for table in tables] for name in tables[0].columns[1:]}
        return Table(self._described() | columns, self._title(""))

    def interval(
        self, key: str = "map", confidence: float = 0.95, resamples: int = 1000, seed: int = 0
    ) -> dict[Hashable, tuple[float, float]]:
        """Return each group's bootstrap interval, over its own images, for any key of ``compute()``."""
        table = self.intervals([key], confidence, resamples, seed)
        return dict(zip(self, zip(table[f"{key} low"], table[f"{key} high"])))

    def intervals(
        self, keys: Sequence[str] = _DEFAULT_KEYS, confidence: float = 0.95, resamples: int = 1000, seed: int = 0
    ) -> Table:
        """Return one row for each group, with each key's value followed by the bounds of its interval."""
        resampling, keys = Resampling(confidence, resamples, seed), as_list(keys)
        every = [each._results for each in self.values()]
        # A class without a name is unknown to a group in which it does not occur.
        known = [[key for key in keys if key in own.summary.overall or key in own.summary.per_class] for own in every]
        every[0].summary.look_up(key for key in keys if not any(key in own for own in known))
        columns: dict[str, list[Any]] = {f"{key}{end}": [] for key in keys for end in ("", " low", " high")}
        for results, own in zip(every, known):
            values, samples = (results.values(own), resample(results, own, resampling)) if own else ({}, {})
            for key in keys:
                cells = (values[key], *resampling.interval(samples[key])) if key in own else (float("nan"),) * 3
                for end, cell in zip(("", " low", " high"), cells):
                    columns[key + end].append(cell)
        title = self._title(f", with {100 * resampling.confidence:g}% bootstrap intervals over images")
        return Table(self._described() | columns, title)

    def plot(
        self, keys: Sequence[str] = _DEFAULT_KEYS, confidence: float = 0.95, resamples: int = 1000, seed: int = 0
    ) -> Figure:
        """Plot :meth:`intervals`, with one panel for each key."""
        from ..report.plots import groups

        return groups(self.intervals(keys, confidence, resamples, seed), as_list(keys))

    def _described(self) -> dict[str, list[Any]]:
        names = [group if isinstance(group, (int, float)) else str(group) for group in self]
        return {"group": names, "images": [len(each._results.image_ids) for each in self.values()]}

    def _title(self, addition: str) -> str:
        threshold = next(iter(self.values())).score_threshold
        left_out = f"; {self.ungrouped:,} of the images have no group" if self.ungrouped else ""
        return f"Groups at score {threshold:.3g}{addition}{left_out}"
