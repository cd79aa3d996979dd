"""Pairs the false positives of two models, by evaluating those of one against those of the other."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ..analysis.match_tables import NONE, Diagnosis, diagnose
from ..analysis.results import Results
from ..config.settings import Settings
from ..geometry.centers import Centers
from ..state.accumulator import Accumulator
from ..structures.box_formats import VOLUME_FORMAT
from ..structures.instances import Instances


def shared_false_positives(
    before: Diagnosis, old: np.ndarray, after: Diagnosis, new: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the places in ``old`` and in ``new`` of those with one class and an IoU of 0.5 between their boxes.

    Where the models are scored by distance, the loosest distance decides.
    """
    if not len(old) or not len(new):
        return old[:0], new[:0]
    plan, volumes = before.results.plan, before.detections.box.shape[1] == 6
    options: dict[str, Any] = {"iou_type": "bbox3d" if volumes else "bbox", "iou_thresholds": 0.5}
    if plan.geometry.own_thresholds() and not volumes:
        options = {"iou_type": Centers([max(plan.thresholds)])}
    accumulator = Accumulator(Settings(**options, max_detections=(), diagnostics=True))
    accumulator.add(_instances(after, new, scored=True), _instances(before, old, scored=False))
    paired = diagnose(Results(accumulator.matches()[0], accumulator.settings, 0), "", -np.inf)
    rows = np.flatnonzero(paired.detections.match != NONE)
    sides = ((paired.objects, paired.detections.match[rows]), (paired.detections, rows))
    first, second = (np.searchsorted(side.image, side.image[own]) + side.place[own] for side, own in sides)
    return first, second


def _instances(diagnosis: Diagnosis, rows: np.ndarray, scored: bool) -> Instances:
    side = diagnosis.detections
    low, high = np.hsplit(np.nan_to_num(side.box[rows], posinf=0, neginf=0), 2)
    # A box without an area would not even match itself.
    columns = {"boxes": np.hstack([low, np.maximum(high, low + 1e-6)])}
    columns["labels"] = np.array(diagnosis.results.index.class_ids)[side.class_index[rows]]
    columns |= {"scores": diagnosis.scores[rows]} if scored else {}
    counts = np.bincount(side.image[rows], minlength=len(diagnosis.frames)).tolist()
    box_format = VOLUME_FORMAT if low.shape[1] == 3 else "xyxy"
    return Instances({name: torch.from_numpy(column) for name, column in columns.items()}, counts, box_format)
