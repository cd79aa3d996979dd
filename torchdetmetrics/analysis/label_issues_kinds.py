"""How likely each kind of label error is, for each object or unmatched detection."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .label_issues_evidence import Evidence, best_of_each, box_overlaps, highest, neighbors, ramp, volumes
from .match_tables import NONE


class Suspects(NamedTuple):
    """The candidates of one kind. A column that the kind does not have is ``NONE``."""

    likelihood: np.ndarray
    object: np.ndarray | int = NONE
    detection: np.ndarray | int = NONE
    other_object: np.ndarray | int = NONE
    similarity: np.ndarray | float = np.nan


def missing_objects(e: Evidence) -> Suspects:
    explained = highest(e.detection, ramp(e.overlap, 0.1, 0.5) * np.where(e.same_class, 1, e.overlap), len(e.confidence))
    likelihood = e.confidence * e.unmatched * (1 - explained)
    rows = np.flatnonzero(likelihood > 0.01)
    first, second = neighbors(rows, e.detections.image, e.detections.box)
    likelihood[second[box_overlaps(e.detections.box[first], e.detections.box[second])[0] > 0.5]] = 0
    return Suspects(likelihood[rows], detection=rows)


def wrong_classes(e: Evidence) -> Suspects:
    value = e.confidence[e.detection] * e.unmatched[e.detection] * ~e.same_class * ramp(e.overlap, 0.4, 0.7)
    value *= 1 - e.support[e.object]
    at = best_of_each(e.object, value)
    return Suspects(value[at], e.object[at], e.detection[at], similarity=e.similarity[at])


def loose_boxes(e: Evidence) -> Suspects:
    value = e.confidence[e.detection] * e.same_class * (e.matched | e.unmatched[e.detection])
    at = best_of_each(e.object, value)
    value = value[at] * ramp(e.overlap[at], 0.8, 0.55) * ramp(e.overlap[at], 0.1, 0.3)
    return Suspects(value, e.object[at], e.detection[at], similarity=e.similarity[at])


def duplicates(e: Evidence) -> Suspects:
    groups = e.objects.image << 32 | e.objects.class_index
    first, second = neighbors(np.flatnonzero(e.counted), groups, e.objects.box)
    first, second = np.where(e.support[first] < e.support[second], (second, first), (first, second))
    iou = box_overlaps(e.objects.box[first], e.objects.box[second])[0]
    return Suspects(ramp(iou, 0.5, 0.9) * (1 - e.support[second] / 2), second, other_object=first, similarity=iou)


def spurious_annotations(e: Evidence) -> Suspects:
    seen = highest(e.object, np.sqrt(e.confidence[e.detection]) * ramp(e.overlap, 0.1, 0.5), len(e.counted))
    size = np.argsort(np.argsort(volumes(e.objects.box))) / max(len(seen), 1)
    return Suspects((1 - seen) ** 4 * (0.3 + 0.6 * size), np.arange(len(seen)))
