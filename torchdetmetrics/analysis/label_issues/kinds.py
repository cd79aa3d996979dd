"""How likely each kind of label error is: a logistic function of a few pieces of evidence.

The weights are rounded from regressions on errors planted in COCO and in a set of protective equipment, as
``benchmarks/label_issues.py`` plants them. Those for duplicates, which were too easy to fit, are chosen.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...geometry.base import Geometry
from ...statistics.match_index import FALSE_POSITIVE, IGNORED, TRUE_POSITIVE
from ...structures.box_formats import VOLUME_FORMAT
from ..match_tables import NONE
from .boxes import box_overlaps, overlapping_pairs, volumes
from .evidence import Evidence, best_of_each, highest, usual

LEAST_LIKELIHOOD = 0.02
_IMAGE_PRIOR, _CLASS_PRIOR = 2, 5  # how many average rows steady the mean of an image, and that of a class


class Suspects(NamedTuple):
    """The candidates of one kind, as columns of ``LabelIssues``. Those that the kind lacks keep their default."""

    likelihood: np.ndarray
    object: np.ndarray | int = NONE
    detection: np.ndarray | int = NONE
    other_object: np.ndarray | int = NONE
    similarity: np.ndarray | float = np.nan


def missing_objects(e: Evidence) -> Suspects:
    """Find confident false positives that are neither a second look at an annotated object nor a part of one."""
    detections, objects, count = e.diagnosis.detections, e.diagnosis.objects, len(e.outcome)
    apart = (e.own_overlap < 0.5) & (highest(e.detection, e.overlap * e.counted[e.object], count) < 0.8)
    suspected = (e.outcome == FALSE_POSITIVE) & apart & (e.confidence > LEAST_LIKELIHOOD)
    rows, own = np.flatnonzero(suspected), np.flatnonzero(e.same_class & suspected[e.detection])
    inside = box_overlaps(detections.box[e.detection[own]], objects.box[e.object[own]])[1]
    on_unfound = _ramp(e.overlap, 0.3, 0.8) * (e.available & ~e.same_class) * (1 - e.support[e.object])
    precision = usual(
        e.outcome == TRUE_POSITIVE, e.confidence * (e.outcome != IGNORED), detections.class_index, _CLASS_PRIOR
    )
    likelihood = np.zeros(count)
    likelihood[rows] = _trust(precision[rows]) * _logistic(
        -3.0
        + 1.1 * _logit(e.confidence[rows])
        + 0.8 * e.size(detections.box[rows])
        - 2 * highest(e.detection[own], inside**2, count)[rows]
        - 5 * highest(e.detection, on_unfound, count)[rows]
    )
    rows = rows[likelihood[rows] >= LEAST_LIKELIHOOD]
    # Of detections on one thing, the best scored stays. Each round brings those that remain next to each other.
    while len(repeats := overlapping_pairs(rows, detections.image, detections.box)[1]):
        rows = np.setdiff1d(rows, repeats)
    return Suspects(likelihood[rows], detection=rows)


def wrong_classes(e: Evidence) -> Suspects:
    """Find objects under a confident, unmatched detection of another class, and under none of their own."""
    own = e.per_object(e.weight * (e.available & e.same_class) * _ramp(e.overlap, 0.2, 0.6))
    in_class = usual(own, e.counted, e.diagnosis.objects.class_index, _CLASS_PRIOR)
    at = best_of_each(e.object, e.weight * (e.available & ~e.same_class) * _ramp(e.overlap, 0.4, 0.8))
    rows = e.object[at]
    odds = (
        -8 + 0.8 * _logit(e.weight[at]) + 1.5 * e.overlap[at] - 1.4 * _logit(own[rows]) + 0.6 * _logit(in_class[rows])
    )
    return Suspects(_logistic(odds), rows, e.detection[at], similarity=e.similarity[at])


def loose_boxes(e: Evidence) -> Suspects:
    """Find objects whose most confident detection fits badly, while no other fits well."""
    objects = e.diagnosis.objects
    closest = e.matched | (e.overlap >= e.own_overlap[e.detection])
    at = best_of_each(e.object, e.weight * (e.available & e.same_class & closest) * _ramp(e.overlap, 0.1, 0.3))
    in_image = usual(e.overlap[at], e.weight[at], objects.image[e.object[at]], _IMAGE_PRIOR)
    tight = e.per_object(e.weight * e.same_class * _ramp(e.overlap, 0.65, 0.85))
    rows, overlap = e.object[at], e.overlap[at]
    odds = (
        -7.8
        + 0.55 * _logit(e.weight[at]) * _ramp(overlap, 0.8, 0.55)
        - 0.8 * _logit(tight[rows])
        - 1.8 * (_ramp(overlap, 0.4, 0.6) + _ramp(overlap, 0.35, 0.1))
        + 2.2 * e.size(objects.box[rows])
        + 1.35 * _logit(in_image.clip(max=0.9))
    )
    return Suspects(_logistic(odds) * (overlap < 0.8), rows, e.detection[at], similarity=e.similarity[at])


def duplicates(e: Evidence) -> Suspects:
    """Find pairs of objects of one class that nearly coincide, unless the model finds each of them."""
    objects = e.diagnosis.objects
    # Objects coincide if one detection is equally close to both. That tells masks apart whose boxes are alike.
    at = np.flatnonzero(e.same_class & e.counted[e.object] & (e.overlap >= 0.5))
    a, b = np.stack([at[:-1], at[1:]])[:, np.diff(e.detection[at]) == 0]
    first, second = np.sort([e.object[a], e.object[b]], axis=0)
    iou = box_overlaps(objects.box[first], objects.box[second])[0]
    alike = np.minimum(iou, 1 - np.abs(e.overlap[a] - e.overlap[b]))
    alike = np.where(volumes(objects.box[first]) > 0, alike, e.overlap[a] * e.overlap[b])
    if upright := _is_upright(e.diagnosis.results.plan.geometry):  # Such boxes are the shapes, and need no detection.
        pairs = overlapping_pairs(np.flatnonzero(e.counted), objects.image << 32 | objects.class_index, objects.box)
        first, second, alike = map(np.concatenate, zip((first, second, iou), pairs))
    kept, extra = np.where(e.support[first] < e.support[second], (second, first), (first, second))
    likelihood = _logistic(20 * (alike - 0.66) - 6 * e.support[extra])
    return Suspects(likelihood, extra, other_object=kept, similarity=alike if upright else np.nan)


def spurious_annotations(e: Evidence) -> Suspects:
    """Find objects that no detection comes near, although their size, class and image are easy for the model."""
    objects = e.diagnosis.objects
    own, seen = e.per_object(e.overlap * e.same_class), e.per_object(e.weight * _ramp(e.overlap, 0.3, 0.7))
    odds = (
        -7.4
        - 8 * own
        - 2.4 * e.per_object(e.overlap)
        - 0.9 * _logit(seen)
        + 3.1 * e.size(objects.box)
        + 1.7 * _logit(usual(own, e.counted, objects.image, _IMAGE_PRIOR).clip(max=0.9))
    )
    trust = _trust(usual(own, e.counted, objects.class_index, _CLASS_PRIOR))
    return Suspects(_logistic(odds) * trust * e.counted, np.arange(len(own)))


def _is_upright(geometry: Geometry) -> bool:
    return geometry.shape_kind == "boxes" or geometry.box_formats == (VOLUME_FORMAT,)


def _trust(agreement: np.ndarray) -> np.ndarray:
    """Return a factor that silences a class which only one side knows, given how well the sides usually agree on it."""
    return _ramp(agreement, 0.05, 0.35)


def _ramp(values: np.ndarray, zero: float, one: float) -> np.ndarray:
    """Return 0 as far as ``zero``, 1 from ``one`` on, and a straight line between them."""
    return ((values - zero) / (one - zero)).clip(0, 1)


def _logit(shares: np.ndarray) -> np.ndarray:
    """Return the log odds, softened so that 0 and 1 give finite ones."""
    return np.log((shares + 0.01) / (1.01 - shares))


def _logistic(log_odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-log_odds))
