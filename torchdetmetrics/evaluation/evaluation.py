"""``Evaluation``: one object that answers every question about a set of matches."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from os import PathLike
from types import ModuleType
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ..analysis import curves
from ..analysis.bootstrap import Resampling, resample
from ..analysis.breakdown import class_table, image_table
from ..analysis.confusion import confusions
from ..analysis.curves import Calibration, Curve, FrocCurve, ScoreCurves
from ..analysis.groups import split
from ..analysis.label_issues import find_label_issues, issue_table
from ..analysis.match_tables import detection_table, diagnose, object_table
from ..analysis.operating_point import OperatingPoint, operating_point
from ..analysis.results import ClassKey, Results, Score
from ..analysis.subset import subset
from ..analysis.table import ShownAsTable, Table
from ..analysis.thresholds import Goal, best_thresholds
from ..analysis.tide import Errors, errors
from ..ops.arguments import as_flag, as_integer, as_list
from ..state.serialization import evaluation_from_stored, evaluation_to_stored
from .groups import Groups

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ..report.image_source import FileNames, Images


class Evaluation(ShownAsTable):
    """A read-only value. No method is a collective call, and none goes back to boxes or masks.

    Wherever a method takes them, ``iou`` is one of the metric's thresholds (a distance for centers) and defaults to
    0.5, or else the loosest; ``score`` is one threshold or ``{class: threshold}``, and ``None`` stands for
    :attr:`score_threshold`; and a class is given by name or by id.
    """

    __slots__ = ("_results",)

    def __init__(self, results: Results) -> None:
        self._results = results

    def __getstate__(self) -> dict[str, Any]:
        return evaluation_to_stored(self._results.matches, self._results.settings, self._results.plan_index)

    def __setstate__(self, stored: dict[str, Any]) -> None:
        self._results = Results(*evaluation_from_stored(stored))

    @property
    def iou_type(self) -> str:
        """The name of the geometry."""
        return self._results.plan.geometry.name

    @property
    def threshold_name(self) -> str:
        """What the geometry calls its similarity, such as ``"IoU"``, ``"OKS"`` or ``"distance"``."""
        return self._results.plan.geometry.threshold_name

    @property
    def class_ids(self) -> list[int]:
        """All classes that occur or have a name, ascending. This is the order of the confusion matrix."""
        return list(self._results.index.class_ids)

    @property
    def class_names(self) -> list[str]:
        """The name of each of :attr:`class_ids`, or its id as text."""
        return list(map(str, self._results.index.class_keys))

    @property
    def image_ids(self) -> list[int | str]:
        """The targets' ids, ascending; or, unless each image had one, their positions in the data set."""
        return self._results.image_ids.tolist()

    @property
    def scores_are_probabilities(self) -> bool:
        """Whether all scores lie in [0, 1], as :meth:`calibration` needs."""
        return curves.scores_are_probabilities(self._results.index)

    @property
    def score_threshold(self) -> float:
        """Where ``compute()`` reads P, R and F1: the metric's ``score_threshold``, or else that with the best F1."""
        return self._results.score_threshold

    def summary(self) -> dict[str, Tensor]:
        """Return what ``compute()`` gives for this geometry."""
        return self._results.all_values()

    def value(self, key: str, score: Score = None, iou: float | None = None) -> float:
        """Return one key of ``compute()``, with counts read at these thresholds. Per-class keys need no option."""
        return next(iter(self._results.values([key], score, iou).values()))

    def interval(
        self, key: str = "map", confidence: float = 0.95, resamples: int = 1000, seed: int = 0
    ) -> tuple[float, float]:
        """Return a bootstrap percentile interval, over images, for any key. The score threshold is held where it is."""
        resampling = Resampling(confidence, resamples, seed)
        return resampling.interval(resample(self._results, [key], resampling)[key])

    def table(self) -> Table:
        """Return the objects, P, R, F1, AP50 and AP of all classes together, and of each that occurs."""
        return class_table(self._results)

    def with_threshold(self, score_threshold: float) -> Evaluation:
        """Return the same matches with another :attr:`score_threshold`, such as one chosen on other data."""
        return Evaluation(self._results.with_threshold(score_threshold))

    def subset(
        self, image_ids: Iterable[int | str] | None = None, classes: Iterable[ClassKey] | None = None
    ) -> Evaluation:
        """Return the evaluation of some images or classes, from the same matches. Caps stay as they were applied."""
        return Evaluation(subset(self._results, image_ids, classes))

    def group_by(self, groups: Mapping[Any, Hashable] | Callable[[Any], Hashable]) -> Groups:
        """Return the evaluation of each group of images, given ``{image_id: group}`` or a function of the id.

        All are at this evaluation's :attr:`score_threshold`. Images without a group are counted, and left out.
        """
        parts = split(self._results, groups)
        ungrouped = len(self._results.image_ids) - sum(len(each.image_ids) for each in parts.values())
        return Groups({group: Evaluation(results) for group, results in parts.items()}, ungrouped)

    def at(self, score: Score = 0.25, iou: float | None = None) -> OperatingPoint:
        """Return the counts and rates of keeping the detections with at least this score."""
        results = self._results
        return operating_point(results, results.plan.threshold_index(iou), results.score_thresholds(score), self)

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
        """Return the operating point with the best F-beta that meets the constraints; of equals, the highest.

        With ``per_class``, each class gets its own threshold and must meet the constraints by itself. A class
        without objects gets the threshold of all classes together.

        Raises:
            ValueError: No threshold meets the constraints. The message says what is reachable.
        """
        goal = Goal(
            beta=beta,
            min_recall=min_recall,
            min_precision=min_precision,
            max_false_positives_per_image=max_false_positives_per_image,
        )
        threshold_index = self._results.plan.threshold_index(iou)
        chosen = best_thresholds(self._results.index, threshold_index, goal, as_flag("per_class", per_class))
        return operating_point(self._results, threshold_index, chosen if per_class else float(chosen), self)

    def pr_curve(self, label: ClassKey | None = None, iou: float | None = None) -> Curve:
        """Return one point for each distinct score, from the highest down, of one class or of all together."""
        return curves.pr_curve(self._results.index, label, iou)

    def froc_curve(self, label: ClassKey | None = None, iou: float | None = None) -> FrocCurve:
        """Return recall and the miss rate against false positives per image, of one class or of all together."""
        return curves.froc_curve(self._results.index, label, iou)

    def score_curves(self, scores: Sequence[float] | None = None, iou: float | None = None) -> ScoreCurves:
        """Return P, R and F1 of all classes and of each at these thresholds, by default at 201 even steps."""
        return curves.score_curves(self._results.index, scores, iou)

    def calibration(self, bins: int = 10, min_score: float = 0.0, iou: float | None = None) -> Calibration:
        """Return the precision in equal bins of score, each with its lower edge, and the expected calibration error."""
        return curves.calibration(self._results.index, bins, min_score, iou)

    def per_image(self, score: Score = None, iou: float | None = None) -> Table:
        """Return each image's counts."""
        return image_table(self._results, score, iou)

    def worst_images(self, count: int = 10, score: Score = None, iou: float | None = None) -> Table:
        """Return the images with the most false positives and false negatives, leaving out any that have none."""
        return image_table(self._results, score, iou, as_integer("count", count, 0))

    def detections(self, score: Score = None, iou: float | None = None) -> Table:
        """Return each detection from that score up: its outcome, match, kind of error and box. It needs diagnostics.

        ``index`` and ``object_index`` are places in an image's rows as they were passed. For a false positive,
        ``nearest_index`` is the object that explains its ``error``.
        """
        return detection_table(self._results, score, iou)

    def objects(self, score: Score = None, iou: float | None = None) -> Table:
        """Return each object, as :meth:`detections` does. ``score`` is that of the detection that has found it."""
        return object_table(self._results, score, iou)

    def label_issues(self) -> Table:
        """Return likely errors in the ground truth, the most likely first, one row for each thing to fix.

        All detections are evidence, whatever the score threshold. It needs ``diagnostics=True``.
        """
        diagnosis = diagnose(self._results, "label_issues()")
        return issue_table(diagnosis, find_label_issues(diagnosis))

    def confusion_matrix(self, score: Score = None, iou: float | None = None) -> Tensor:
        """Return ``[K + 1, K + 1]`` int64 in the order of :attr:`class_ids`: ground truth in rows, background last.

        Its diagonal holds the true positives, each row adds up to the class's objects, and each column to its kept
        detections. It needs ``diagnostics=True``.
        """
        return confusions(self._results, score, iou).matrix()

    def confusions(self, score: Score = None, iou: float | None = None) -> Table:
        """Return the pairs of classes that are confused, the most frequent first. It needs ``diagnostics=True``."""
        return confusions(self._results, score, iou).table()

    def errors(self, iou: float | None = None) -> Errors:
        """Return TIDE's six kinds of error, and the AP that each costs. It needs ``diagnostics=True``."""
        return errors(self._results.index, iou)

    def plot_pr_curves(self, classes: Sequence[ClassKey] | None = None, iou: float | None = None) -> Figure:
        """Plot precision against recall for all classes together, and for ``classes`` or the most frequent ones."""
        return _plots().pr_curves(self._results, None if classes is None else as_list(classes), iou)

    def plot_score_curves(self, label: ClassKey | None = None, iou: float | None = None) -> Figure:
        """Plot precision, recall and F1 against the score threshold, of one class or of all together."""
        return _plots().score_curves(self._results, label, iou)

    def plot_froc(self, iou: float | None = None) -> Figure:
        """Plot the sensitivity of all classes together against false positives per image."""
        from ..report.rate_plots import froc

        return froc(self._results, iou)

    def plot_miss_rate(self, label: ClassKey | None = None, iou: float | None = None) -> Figure:
        """Plot the miss rate against false positives per image, of one class or of the most frequent ones."""
        from ..report.rate_plots import miss_rate

        return miss_rate(self._results, label, iou)

    def plot_per_class(self) -> Figure:
        """Plot each class's AP, or with many classes AP against the number of objects."""
        return _plots().per_class(self.table())

    def plot_per_image(self, count: int = 20, score: Score = None, iou: float | None = None) -> Figure:
        """Plot the counts of the worst images."""
        return _plots().per_image(self.worst_images(count, score, iou))

    def plot_confusion_matrix(self, score: Score = None, iou: float | None = None) -> Figure:
        """Plot the confusion matrix, or with many classes that of the most confused ones."""
        return _plots().confusion_matrix(confusions(self._results, score, iou))

    def plot_errors(self, iou: float | None = None) -> Figure:
        """Plot the AP that each kind of error costs."""
        return _plots().errors(self.errors(iou))

    def plot_calibration(self, bins: int = 10, min_score: float = 0.0, iou: float | None = None) -> Figure:
        """Plot the reliability curve."""
        return _plots().calibration(self.calibration(bins, min_score, iou))

    def save_report(
        self,
        path: str | PathLike[str],
        title: str = "Detection report",
        *,
        images: Images = None,
        file_names: FileNames = None,
        groups: Groups | None = None,
        progress: bool | None = None,
    ) -> None:
        """Write one HTML file that needs nothing else. With diagnostics it shows errors and likely label errors.

        Args:
            images: The folder of the pictures, or a function of the image id that returns a path, a Pillow image, an
                array or a tensor.
            file_names: ``{image_id: name}`` or the result of ``read()``, where the files are not named by their ids.
            groups: The result of :meth:`group_by`, which gets a section.
            progress: Whether to show a progress bar. By default it shows in a terminal.
        """
        from ..report.html import Report, save

        if not isinstance(groups, Groups | None):
            raise TypeError(f"groups: expected Groups, found {groups!r:.80}. Pass evaluation.group_by(groups).")
        with Report(self._results, images, file_names, progress) as report:
            save(report.of_evaluation(title, groups), path)


def _plots() -> ModuleType:
    """Import the plots only when one is wanted, since matplotlib is optional and slow to import."""
    from ..report import plots

    return plots
