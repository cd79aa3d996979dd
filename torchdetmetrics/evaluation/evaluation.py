"""``Evaluation``: one object that answers every question about a set of matches."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ..analysis import curves
from ..analysis.bootstrap import Resampling, resample
from ..analysis.confusion import confusion_matrix
from ..analysis.curves import Calibration, Curve, ScoreCurves
from ..analysis.operating_point import OperatingPoint, operating_point
from ..analysis.table import ShownAsTable, Table
from ..analysis.thresholds import Candidates, Goal, best_f1_threshold, best_thresholds, candidates
from ..analysis.tide import Errors, errors
from ..config.settings import Settings
from ..matching.matches import Matches
from ..ops.arguments import as_flag, as_integer, as_list, as_number, as_python
from ..ops.devices import no_grad_no_autocast, upload
from ..ops.indexing import nonzero_rows, take, tally
from ..state.serialization import evaluation_from_stored, evaluation_to_stored
from ..statistics import summary
from ..statistics.counts import ThresholdedDetections
from ..statistics.match_index import MatchIndex
from ..statistics.per_class_ap import PerClassAP, capped_recall
from ..statistics.smoothed_f1 import smoothed_rates

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ClassKey = str | int
Score = float | Mapping[ClassKey, float] | None


class Evaluation(ShownAsTable):
    """A read-only value. No method is a collective call, and none goes back to boxes or masks.

    Wherever a method takes them, ``iou`` is one of the metric's thresholds (a distance for centres) and defaults to
    0.5, or else the loosest; ``score`` is one threshold or ``{class: threshold}`` and defaults to
    :attr:`score_threshold`; and a class is given by name or by id.
    """

    def __init__(self, matches: Matches, settings: Settings, geometry: int = 0) -> None:
        self.settings, self._geometry = settings, geometry
        self.index = MatchIndex(matches, settings.plans[geometry], settings.names)
        self._curves: dict[tuple[int, bool], Candidates] = {}

    def __getstate__(self) -> dict[str, Any]:
        return evaluation_to_stored(self.index.matches, self.settings, self._geometry)

    def __setstate__(self, stored: dict[str, Any]) -> None:
        Evaluation.__init__(self, *evaluation_from_stored(stored))

    @property
    def iou_type(self) -> str:
        return self.index.plan.geometry.name

    @property
    def threshold_name(self) -> str:
        """``"IoU"``, ``"OKS"``, ``"distance"`` or ``"similarity"``."""
        return self.index.plan.geometry.threshold_name

    @property
    def class_ids(self) -> list[int]:
        """All classes that occur or have a name, ascending: the order of the confusion matrix."""
        return list(self.index.class_ids)

    @property
    def class_names(self) -> list[str]:
        return list(map(str, self.index.class_keys))

    @property
    def image_ids(self) -> list[int | str]:
        """The targets' ids, ascending; or, unless each image had one, their positions in the data set."""
        return self._ids.tolist()

    @property
    def scores_are_probabilities(self) -> bool:
        """Whether all scores lie in [0, 1], as :meth:`calibration` needs."""
        return curves.score_grid(self.index, 2).tolist() == [0, 1]

    @cached_property
    def score_threshold(self) -> float:
        """Where ``compute()`` reads P, R and F1: the metric's ``score_threshold``, or else that with the best F1."""
        given = self.settings.score_threshold
        return float(best_f1_threshold(self.index, self._threshold_index(None))) if given is None else given

    def summary(self) -> dict[str, Tensor]:
        """What ``compute()`` returns for this geometry."""
        with no_grad_no_autocast(inference=True):
            values = self._values(self.settings.per_class)
        result = dict.fromkeys(sorted(values, key=lambda key: "/" in key), values["map"])
        for dtype in (torch.float64, torch.int64):  # fresh tensors, which the caller may change
            own = {key: value for key, value in values.items() if value.dtype == dtype}
            result.update(zip(own, torch.cat(list(own.values())).unbind()))
        return result

    def averages(self, per_class: bool = False) -> dict[str, Tensor]:
        """The AP and AR keys of :meth:`summary`, each of shape ``[1]``."""
        index, (ap, recall), areas = self.index, self.scores, range(self.index.plan.lanes.areas)
        values = summary.precision_values(index, ap, areas, per_class)
        return values | summary.capped_values(index, capped_recall(index)) | summary.recall_values(index, recall, areas)

    def with_threshold(self, score_threshold: float) -> Evaluation:
        """The same matches with another :attr:`score_threshold`, such as one chosen on other data."""
        settings = replace(self.settings, score_threshold=as_number("score_threshold", score_threshold))
        return Evaluation(self.index.matches, settings, self._geometry)

    def table(self) -> Table:
        """Objects, P, R, F1, AP50 and AP of each class that has objects or detections, below those of all."""
        index, plan = self.index, self.index.plan
        ap, threshold_index = self.scores[0][:, 0, 0], self._threshold_index(None)
        counts = ThresholdedDetections(index, threshold_index, self.score_threshold).by_class()
        shown = nonzero_rows((index.objects[0] > 0) | (index.by_class.bounds.diff() > 0))
        total = counts.pooled()

        def column(overall: Tensor, by_class: Tensor) -> list[Any]:
            return torch.cat([overall.view(1), take(by_class.view(-1), shown)]).tolist()

        threshold = plan.thresholds[threshold_index]
        columns = {
            "class": ["all", *(index.class_keys[number] for number in shown.tolist())],
            "objects": column(total.objects, counts.objects),
            "P": column(total.precision, counts.precision),
            "R": column(total.recall, counts.recall),
            "F1": column(total.f1, counts.f1),
            f"AP@{threshold:g}" if plan.geometry.own_thresholds() else f"AP{100 * threshold:g}": column(
                ap[threshold_index].nanmean(), ap[threshold_index]
            ),
            "AP": column(ap.mean(0).nanmean(), ap.mean(0)),
        }
        title = (
            f"{self.iou_type}, {plan.protocol.name}, {len(self._ids)} image{'s' * (len(self._ids) != 1)}; "
            f"P, R and F1 at score {self.score_threshold:.3g} and {self.threshold_name} {threshold:g}"
        )
        return Table(columns, title)

    def at(self, score: Score = 0.25, iou: float | None = None) -> OperatingPoint:
        """What keeping the detections with at least this score does."""
        return operating_point(self, self._threshold_index(iou), self.thresholds_for(score))

    def best(
        self,
        beta: float = 1.0,
        min_recall: float | None = None,
        min_precision: float | None = None,
        max_false_positives_per_image: float | None = None,
        *,
        iou: float | None = None,
        per_class: bool = False,
    ) -> OperatingPoint:
        """The operating point with the best F-beta that meets the constraints; of equals, the highest threshold.

        With ``per_class``, each class gets its own threshold and must meet the constraints by itself. A class
        without objects gets the threshold of all classes together.

        Raises:
            ValueError: No threshold meets the constraints. The message says what is reachable.
        """
        goal, threshold_index = (
            Goal(beta, min_recall, min_precision, max_false_positives_per_image),
            self._threshold_index(iou),
        )
        chosen = best_thresholds(self.index, threshold_index, goal, as_flag("per_class", per_class))
        return operating_point(self, threshold_index, chosen if per_class else float(chosen))

    def pr_curve(self, label: ClassKey | None = None, iou: float | None = None) -> Curve:
        """One point for each distinct score, from the highest down: of one class, or of all classes together."""
        number, key = (
            0 if label is None else self.index.class_index(label),
            (self._threshold_index(iou), label is not None),
        )
        if key not in self._curves:
            self._curves[key] = candidates(self.index, *key, every_score=True)
        return curves.curve_of(self._curves[key], number)

    def score_curves(self, scores: Sequence[float] | None = None, iou: float | None = None) -> ScoreCurves:
        """P, R and F1 of all classes and of each at these thresholds, ascending. By default 201 even steps."""
        grid = (
            curves.score_grid(self.index)
            if scores is None
            else np.sort([as_number("scores", s) for s in as_list(scores)])
        )
        return curves.score_curves(self.index, self._threshold_index(iou), grid)

    def calibration(self, bins: int = 10, min_score: float = 0.0, iou: float | None = None) -> Calibration:
        """The share of hits in equal bins of score, each with its lower edge, and the expected calibration error."""
        return curves.calibration(self.index, self._threshold_index(iou), bins, min_score)

    def per_image(self, score: Score = None, iou: float | None = None) -> Table:
        """Each image's counts."""
        return self._images(score, iou, None)

    def worst_images(self, count: int = 10, score: Score = None, iou: float | None = None) -> Table:
        """The images with the most false alarms and misses, leaving out any that have none."""
        return self._images(score, iou, as_integer("count", count, 0))

    def subset(
        self, image_ids: Iterable[int | str] | None = None, classes: Iterable[ClassKey] | None = None
    ) -> Evaluation:
        """The evaluation of some images or classes, from the same matches. Caps stay as they were applied."""
        index, settings = self.index, self.settings
        matches = replace(index.matches, ids=self._ids)
        if classes is not None:
            numbers = [index.class_index(key) for key in as_list(classes)]
            chosen = upload(np.isin(np.arange(index.class_count), numbers), index.device)
            rows, object_rows = (
                nonzero_rows(take(chosen, of.int())) for of in (index.detection_class, index.object_class)
            )
            images = replace(
                matches.images,
                detections=tally(take(index.detection_image, rows), len(matches.images)).int(),
                objects=tally(take(index.object_image, object_rows), len(matches.images)).int(),
            )
            matches = matches.select_rows(rows, object_rows, images)
            named = {index.class_ids[n]: key for n in numbers if isinstance(key := index.class_keys[n], str)}
            settings = replace(settings, class_names=named)
        if image_ids is not None:
            matches = matches.select_images(self._positions_of(image_ids))
        return Evaluation(matches, settings, self._geometry)

    def _positions_of(self, image_ids: Iterable[int | str]) -> np.ndarray:
        wanted, known = as_list(image_ids), set(self._ids.tolist())
        if any(isinstance(each, bool) for each in wanted):
            raise TypeError("image_ids: expected ids, found flags. Pass np.array(evaluation.image_ids)[flags].")
        wanted = list(map(str, wanted)) if self._ids.dtype.kind == "U" else wanted
        for each in wanted:
            if not isinstance(each, (str, int, float)) or each not in known:
                raise ValueError(f"image_ids: expected ids such as {self._ids[:3].tolist()}, found {each!r:.80}.")
        return np.flatnonzero(np.isin(self._ids, wanted))

    def confusion_matrix(self, score: Score = None, iou: float | None = None) -> Tensor:
        """``[K + 1, K + 1]`` int64 in the order of :attr:`class_ids`: truth in rows, background last.

        Its diagonal holds the hits, each row adds up to the class's objects, and each column to its kept detections.
        Needs ``diagnostics=True``.
        """
        return confusion_matrix(self.index, self._threshold_index(iou), self.thresholds_for(score))

    def confusions(self, score: Score = None, iou: float | None = None) -> Table:
        """The pairs of classes that are confused, the most frequent first. Needs ``diagnostics=True``."""
        matrix = self.confusion_matrix(score, iou)[:-1, :-1].numpy()
        true, predicted = np.nonzero(matrix * ~np.eye(len(matrix), dtype=bool))
        order = np.argsort(-matrix[true, predicted], kind="stable")
        true, predicted, keys = true[order], predicted[order], np.array(self.index.class_keys, dtype=object)
        columns = {"true class": keys[true], "taken for": keys[predicted], "count": matrix[true, predicted]}
        return Table({name: column.tolist() for name, column in columns.items()}, "Confused classes")

    def errors(self, iou: float | None = None) -> Errors:
        """TIDE's six kinds of error, and the AP each costs. Needs ``diagnostics=True``."""
        return errors(self.index, self._threshold_index(iou))

    def interval(
        self, key: str = "map", confidence: float = 0.95, resamples: int = 1000, seed: int = 0
    ) -> tuple[float, float]:
        """A bootstrap percentile interval, over images, for any key of ``compute()``, per-class keys included.

        The score threshold is held where it is.
        """
        resampling = Resampling(confidence, resamples, seed)
        return resampling.interval(self.resampled([key], resampling)[key])

    def resampled(
        self, keys: Sequence[str], resampling: Resampling, score: Score = None, iou: float | None = None
    ) -> dict[str, np.ndarray]:
        """Each key's value in every bootstrap resample."""
        for key in keys:
            self.value(key)
            if key == "score_threshold":
                raise ValueError("score_threshold is held fixed in a bootstrap, so it has no interval.")
        if score is None and self._smoothed is not None and set(keys) <= set(summary.MACRO_KEYS):
            score = float(self._smoothed[1])
        return resample(self._per_class_ap, keys, self._threshold_index(iou), self.thresholds_for(score), resampling)

    def value(self, key: str, score: Score = None, iou: float | None = None) -> float:
        """One key of ``compute()``, with counts read at these thresholds. Per-class keys need no ``per_class=True``."""
        if not isinstance(key, str):
            raise TypeError(f"key: expected a key of compute(), such as 'map', found {key!r:.80}.")
        values = self._values(per_class="/" in key)
        if score is not None or iou is not None:
            counts = ThresholdedDetections(
                self.index, self._threshold_index(iou), self.thresholds_for(score)
            ).by_class()
            values |= summary.count_values(self.index, counts, per_class="/" in key)
        if key not in values:
            known = ", ".join(self._values(per_class=False))
            raise ValueError(f"Expected a key of compute() ({known}) or one such as 'map/<class>', found {key!r}.")
        return values[key].item()

    def plot_pr_curves(self, classes: Sequence[ClassKey] | None = None, iou: float | None = None) -> Figure:
        """Precision against recall: all classes together, and ``classes`` (by default the most frequent) each."""
        return _plots().pr_curves(self, None if classes is None else as_list(classes), iou)

    def plot_score_curves(self, label: ClassKey | None = None, iou: float | None = None) -> Figure:
        """Precision, recall and F1 against the score threshold, of one class or of all together."""
        return _plots().score_curves(self, label, iou)

    def plot_per_class(self) -> Figure:
        """Each class's AP; with many classes, AP against the number of objects."""
        return _plots().per_class(self)

    def plot_per_image(self, count: int = 20, score: Score = None, iou: float | None = None) -> Figure:
        """The hits, false alarms and misses of the worst images."""
        return _plots().per_image(self.worst_images(count, score, iou))

    def plot_confusion_matrix(self, score: Score = None, iou: float | None = None) -> Figure:
        """The confusion matrix; with many classes, that of the most confused ones."""
        return _plots().confusion_matrix(self.confusion_matrix(score, iou), self.class_names)

    def plot_errors(self, iou: float | None = None) -> Figure:
        """The AP that each kind of error costs."""
        return _plots().errors(self.errors(iou))

    def plot_calibration(self, bins: int = 10, min_score: float = 0.0, iou: float | None = None) -> Figure:
        """The reliability curve."""
        return _plots().calibration(self.calibration(bins, min_score, iou))

    def save_report(self, path: str | PathLike[str], title: str = "Detection report") -> None:
        """Write the tables and plots to one HTML file that needs nothing else."""
        from ..report.html import save_report

        save_report(self, path, title)

    def thresholds_for(self, score: Score) -> float | Tensor:
        """A ``score`` argument as one number, or as a tensor with one for each of :attr:`class_ids`."""
        if not isinstance(score, Mapping):
            return self.score_threshold if score is None else as_number("score", score)
        # Thresholds that were chosen on other data may be for class ids that do not occur here.
        ids = set(self.index.class_ids)
        given = {
            self.index.class_index(key): as_number(f"score[{key!r}]", value)
            for key, value in score.items()
            if type(as_python(key)) is not int or as_python(key) in ids
        }
        thresholds = np.array([given.get(number, math.nan) for number in range(self.index.class_count)])
        lacking = np.isnan(thresholds) & (self.index.by_class.bounds.diff() > 0).cpu().numpy()
        if lacking.any():
            key = self.index.class_keys[int(lacking.argmax())]
            raise ValueError(f"score: expected a threshold for each class with detections, found none for {key!r}.")
        return upload(thresholds, self.index.device)

    @cached_property
    def _ids(self) -> np.ndarray:
        matches = self.index.matches
        return np.arange(len(matches.images)) if matches.ids is None else matches.ids

    def _threshold_index(self, iou: float | None) -> int:
        return self.index.plan.threshold_index(iou)

    @cached_property
    def _per_class_ap(self) -> PerClassAP:
        return PerClassAP(self.index)

    @cached_property
    def scores(self) -> tuple[Tensor, Tensor]:
        """AP and recall ``[thresholds, areas, 1, classes]``."""
        return self._per_class_ap.ap_and_recall(range(self.index.plan.lanes.areas))

    @cached_property
    def _smoothed(self) -> tuple[Tensor, Tensor] | None:
        applies = self.index.plan.protocol.smoothed_f1 and self.settings.score_threshold is None
        return smoothed_rates(self.index, self._threshold_index(None)) if applies else None

    def _values(self, per_class: bool) -> dict[str, Tensor]:
        index, values = self.index, self.averages(per_class)
        counts = ThresholdedDetections(index, self._threshold_index(None), self.score_threshold).by_class()
        threshold = torch.full_like(values["map"], self.score_threshold)
        if self.settings.score_threshold is None:
            threshold.masked_fill_(counts.objects.sum(1) == 0, math.nan)
        values |= summary.count_values(index, counts, per_class) | {"score_threshold": threshold}
        if self._smoothed is not None:
            values |= dict(zip(summary.MACRO_KEYS, self._smoothed[0].unsqueeze(1)))
        return values

    def _images(self, score: Score, iou: float | None, worst: int | None) -> Table:
        counts = ThresholdedDetections(self.index, self._threshold_index(iou), self.thresholds_for(score)).by_image()
        columns = (
            torch.cat([counts.objects, counts.true_positives, counts.false_positives, counts.false_negatives])
            .cpu()
            .numpy()
        )
        rows = np.arange(len(self._ids))
        if worst is not None:
            faults = columns[2] + columns[3]
            rows = np.argsort(-faults, kind="stable")[: min(worst, int(np.count_nonzero(faults)))]
        names = ("objects", "true_positives", "false_positives", "false_negatives")
        return Table({"image_id": self._ids[rows].tolist(), **dict(zip(names, columns[:, rows].tolist()))})


def _plots() -> Any:
    from ..report import plots

    return plots


def summarize(evaluations: Sequence[Evaluation]) -> dict[str, Tensor]:
    """The keys of ``compute()``. Those of several geometries are prefixed with their names."""
    if len(evaluations) == 1:
        return evaluations[0].summary()
    return {f"{each.iou_type}_{key}": value for each in evaluations for key, value in each.summary().items()}
