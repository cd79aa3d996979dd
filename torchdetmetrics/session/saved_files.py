"""What the command does with its options: it reads saved predictions, and evaluates them."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from tqdm import tqdm

from ..analysis.checks import checked_results
from ..analysis.table import Table
from ..config.resolve import resolve_statistics
from ..config.settings import Settings
from ..evaluation.evaluation import Evaluation
from ..files import Files, read
from ..files.spelling import as_command
from ..protocols import Protocol
from ..registries import GEOMETRIES, PROTOCOLS
from ..state.accumulator import Accumulator

_MASK_BATCH_IMAGES = 500
_READ_OPTIONS = ["format", "truth_format", "split", "box_format", "truth_box_format", "columns", "truth_columns"]
_READ_OPTIONS += ["names", "prediction_names", "class_offset", "class_agnostic", "protocol"]
_COMPANIONS = ["image_labels", "hierarchy", "class_descriptions", "excluded", "scans"]


@dataclass(frozen=True, kw_only=True)
class CommandOptions:
    """The values of the options that the commands share."""

    iou_type: str | None
    protocol: str | None
    iou: list[float] | None
    score: float | None
    min_recall: float | None
    min_precision: float | None
    class_agnostic: bool
    max_detections: list[int] | None
    sigmas: list[float] | None
    statistics: tuple[str, ...]
    device: str
    format: str | None
    truth_format: str | None
    split: str | None
    box_format: str | None
    truth_box_format: str | None
    names: Path | None
    prediction_names: Path | None
    class_offset: int | None
    image_size: tuple[int, int] | None
    images: Path | None
    columns: str | None
    truth_columns: str | None
    image_labels: str | None
    hierarchy: str | None
    class_descriptions: str | None
    excluded: str | None
    scans: str | None


class Evaluated(NamedTuple):
    """An evaluation of each set of predictions, and the keys of each statistic beyond the usual ones."""

    files: Files
    evaluations: list[Evaluation]
    further_keys: list[list[str]]

    @property
    def file_names(self) -> dict[int | str, str]:
        return dict(zip(self.files.image_ids, self.files.file_names))

    @property
    def compared_keys(self) -> list[str]:
        """The keys that get intervals: the first of each further statistic, and the usual ones."""
        return list(dict.fromkeys([*(own[0] for own in self.further_keys), "precision", "recall", "f1", "map"]))

    def with_file_names(self, table: Table) -> Table:
        """Return a table of rows of images with each one's file name beside its id."""
        names = {str(image_id): name for image_id, name in self.file_names.items()}
        return table.with_column("file_name", list(map(names.get, map(str, table["image_id"]))), after="image_id")


def evaluations_of(
    truth: Path, predictions: list[Path], options: CommandOptions, tell: Callable[[str], Any], diagnostics: bool = False
) -> Evaluated:
    """Read the files and evaluate each set of predictions.

    Args:
        tell: It gets the description of what was read.
    """
    _check(options)
    protocol = PROTOCOLS[options.protocol or "coco"]
    iou_type = options.iou_type or (protocol.iou_type if options.sigmas else None)
    geometry: Any = iou_type and GEOMETRIES[iou_type]
    if options.sigmas:
        if geometry.shape_kind != "keypoints":
            raise ValueError(f"--sigmas are for --iou-type keypoints, found {iou_type}.")
        geometry = replace(geometry, sigmas=options.sigmas)
    # What can be checked is checked before any file is read. The meaning of thresholds depends on the geometry.
    _settings(options if geometry else replace(options, iou=None), geometry, protocol, diagnostics)
    reading = {name: getattr(options, name) for name in _READ_OPTIONS}
    reading |= {name: False if (given := getattr(options, name)) == "none" else given for name in _COMPANIONS}
    with as_command():
        files = read(
            truth, *predictions, iou_type=geometry, image_sizes=options.image_size or options.images, **reading
        )
    settings = replace(_settings(options, geometry, files.protocol, diagnostics), class_names=files.class_names)
    if missing := [key for key in settings.input_spec.class_lists if key not in files.targets.class_lists]:
        raise ValueError(f"{truth}: the {options.protocol} protocol needs each image's {missing[0]!r}, found none.")
    plan, keys = settings.plans[0], []
    for statistic in resolve_statistics([*files.protocol.statistics, *options.statistics]):
        if not (own := statistic.keys(plan)):
            raise ValueError(f"--statistics: {statistic.name} is not defined for --iou-type {plan.geometry.name}.")
        keys.append(list(own))
    tell(files.description)
    evaluations = [_evaluation(files, n, settings, options.device) for n in range(len(predictions))]
    return Evaluated(files, [_within_limits(*each, options) for each in zip(predictions, evaluations)], keys)


def _within_limits(path: Path, evaluation: Evaluation, options: CommandOptions) -> Evaluation:
    """Return the evaluation at the best score threshold that reaches the recall and precision that are asked for."""
    if options.min_recall is None and options.min_precision is None:
        return evaluation
    try:
        point = evaluation.best(min_recall=options.min_recall, min_precision=options.min_precision)
    except ValueError as error:
        message = re.sub(r"min_(recall|precision)=", r"--min-\1 ", str(error)).replace("min_", "")
        raise ValueError(f"{path}: {message}") from None
    return evaluation.with_threshold(cast(float, point.score_threshold))


def _check(options: CommandOptions) -> None:
    if options.score is not None and (options.min_recall, options.min_precision) != (None, None):
        raise ValueError("--score sets the threshold that --min-recall and --min-precision would choose. Drop it.")
    try:
        torch.zeros(1, device=options.device).tolist()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"--device: {options.device!r} cannot be used here ({reason:.160}).") from None
    if options.images and not options.images.is_dir():
        raise ValueError(f"--images: expected a folder, found {options.images}.")


def _settings(options: CommandOptions, geometry: Any, protocol: Protocol, diagnostics: bool) -> Settings:
    settings = Settings(
        iou_type=geometry,
        protocol=protocol,
        statistics=options.statistics,
        score_threshold=options.score,
        max_detections=options.max_detections,
        class_agnostic=options.class_agnostic,
        diagnostics=diagnostics,
    )
    return settings.with_thresholds(options.iou) if options.iou else settings


def _evaluation(files: Files, number: int, settings: Settings, device: str) -> Evaluation:
    preds, accumulator = files.predictions[number], Accumulator(settings)
    # Only masks are measured as they are added, so only they are added in batches that a bar can show.
    size = _MASK_BATCH_IMAGES if settings.input_spec.masks else max(len(preds), 1)
    with tqdm(desc="matching", total=len(preds), unit=" images", delay=1, leave=False, disable=None) as bar:
        for first in range(0, len(preds), size):
            sides = [side[first : first + size].to(device) for side in (preds, files.targets)]
            accumulator.add(*sides)
            bar.update(len(sides[0]))
        return Evaluation(checked_results(accumulator.matches(), settings)[0])
