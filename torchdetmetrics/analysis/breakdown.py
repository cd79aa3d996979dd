"""The tables of results by class and by image."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ops.indexing import nonzero_rows, take
from ..statistics.rates import COUNTS
from .results import Results, Score
from .table import Table


def class_table(results: Results) -> Table:
    """Return the objects, rates and AP of all classes together, and of each that has objects or detections."""
    index, plan = results.index, results.plan
    ap, threshold_index = results.per_class_ap.unweighted[0][:, 0, 0], plan.threshold_index(None)
    counts = results.detections_at().by_class()
    shown, total = nonzero_rows((index.objects[0] > 0) | (index.by_class.bounds.diff() > 0)), counts.pooled()

    def column(overall: Tensor, by_class: Tensor) -> list[Any]:
        return torch.cat([overall.view(1), take(by_class.view(-1), shown)]).tolist()

    threshold, images = plan.thresholds[threshold_index], len(results.image_ids)
    at_threshold = f"AP@{threshold:g}" if plan.geometry.own_thresholds() else f"AP{100 * threshold:g}"
    columns = {
        "class": ["all", *(index.class_keys[class_index] for class_index in shown.tolist())],
        "objects": column(total.objects, counts.objects),
        "P": column(total.precision, counts.precision),
        "R": column(total.recall, counts.recall),
        "F1": column(total.f1, counts.f1),
        at_threshold: column(ap[threshold_index].nanmean(), ap[threshold_index]),
        "AP": column(ap.mean(0).nanmean(), ap.mean(0)),
    }
    title = (
        f"{plan.geometry.name}, {plan.protocol_name}, {images} {'image' if images == 1 else 'images'}; "
        f"P, R and F1 at score {results.score_threshold:.3g} and {plan.geometry.threshold_name} {threshold:g}"
    )
    return Table(columns, title)


def error_shares(true_positives: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return each image's share of errors, as if it had two more true positives, so that a single slip cannot lead."""
    return errors / (errors + true_positives + 2)


def image_table(
    results: Results, score: Score = None, iou: float | None = None, worst: int | None = None, by_share: bool = False
) -> Table:
    """Return each image's counts or, given ``worst``, those of so many images with the most errors, or ``by_share``."""
    counts, names = results.detections_at(score, iou).by_image(), ("objects", *COUNTS)
    columns = dict(zip(names, torch.cat([getattr(counts, name) for name in names]).cpu().numpy()))
    rows = np.arange(len(results.image_ids))
    if worst is not None:
        errors = columns["false_positives"] + columns["false_negatives"]
        badness = error_shares(columns["true_positives"], errors) if by_share else errors
        rows = np.argsort(-badness, kind="stable")[: min(worst, int(np.count_nonzero(errors)))]
    return Table({name: column[rows].tolist() for name, column in ({"image_id": results.image_ids} | columns).items()})
