"""What the matches say about the labels, on scales that depend on neither the model's scores nor the geometry."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..statistics.match_index import IGNORED, TRUE_POSITIVE
from .match_tables import NONE, Diagnosis, MatchedRows

_NEIGHBORS = 12  # how many of the next boxes from left to right each box is compared with


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence:
    """All detections, whatever their score, and the E edges between them and the objects near them."""

    detections: MatchedRows
    objects: MatchedRows
    confidence: np.ndarray  # [D] the share of true positives among detections with about this score
    unmatched: np.ndarray  # [D] bool: a false positive
    counted: np.ndarray  # [G] bool
    support: np.ndarray  # [G] the confidence of the detection that has found the object, or 0
    detection: np.ndarray  # [E]
    object: np.ndarray  # [E]
    similarity: np.ndarray  # [E]
    overlap: np.ndarray  # [E] the similarity on the scale of IoU
    same_class: np.ndarray  # [E] bool
    matched: np.ndarray  # [E] bool


def gather_evidence(diagnosis: Diagnosis) -> Evidence:
    """Return the evidence at the default IoU threshold. The diagnosis' own thresholds play no part."""
    index, plan = diagnosis.results.index, diagnosis.results.plan
    threshold_index, edges = plan.threshold_index(None), index.near_edges("label_issues()")
    assert edges.matched_in is not None
    columns = (edges.detection, edges.object, edges.similarity, plan.lanes.is_set(edges.matched_in, threshold_index, 0))
    detection, object, similarity, matched = (column.cpu().numpy() for column in columns)
    outcome, counted = index.outcomes(threshold_index).cpu().numpy(), index.counted[:, 0].bool().cpu().numpy()
    confidence = _confidence(*(column.cpu().numpy() for column in index.by_score), outcome)
    overlap = similarity.clip(0, 1)
    if plan.geometry.own_thresholds():  # A distance at the threshold is like an IoU of 0.5.
        anchors = [plan.measurement.min_similarity, plan.lanes.min_similarities[threshold_index], 0]
        overlap = np.interp(similarity, anchors, [0.1, 0.5, 1])
    return Evidence(
        detections=diagnosis.detections,
        objects=diagnosis.objects,
        confidence=confidence,
        unmatched=(outcome != IGNORED) & (outcome != TRUE_POSITIVE),
        counted=counted,
        support=highest(object[matched], confidence[detection[matched]], len(counted)),
        detection=detection,
        object=object,
        similarity=similarity,
        overlap=overlap,
        same_class=diagnosis.detections.class_index[detection] == diagnosis.objects.class_index[object],
        matched=matched.astype(bool),
    )


def _confidence(keys: np.ndarray, rows: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """Return each detection's smoothed isotonic precision, given the ``rows`` by score and their sorted ``keys``.

    Only the order of the scores matters, so logits and uncalibrated scores serve as well as probabilities.
    """
    rank, outcome = np.searchsorted(keys, keys), outcome[rows]
    counts, hits = outcome != IGNORED, outcome == TRUE_POSITIVE
    # Bins double in width every second step, so that they are fine where the true positives are.
    bins = (np.log1p(rank / (8 + hits.sum() / 8)) * 4).astype(np.int64)
    totals = np.stack([np.bincount(bins, weights) for weights in (counts, hits, rank * counts)], 1)
    pooled: list[np.ndarray] = []
    for block in totals[totals[:, 0] > 0]:
        while pooled and pooled[-1][1] * block[0] <= block[1] * pooled[-1][0]:
            block = block + pooled.pop()
        pooled.append(block)
    confidence = np.zeros(len(rows))
    if pooled:
        count, found, ranks = np.array(pooled).T
        precision = found / (count + 1)
        precision = np.minimum.accumulate(precision)
        confidence[rows] = np.interp(rank, [-1, *ranks / count], [(1 + precision[0]) / 2, *precision])
    return confidence


def highest(rows: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Return for each of ``count`` rows the highest of its values, or 0."""
    result = np.zeros(count)
    np.maximum.at(result, rows, values)
    return result


def best_of_each(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the place of the highest value of each group that has one above 0; of equals, the first."""
    places = np.flatnonzero(values > 0)
    places = places[values[places] == highest(groups, values, groups.max(initial=NONE) + 1)[groups[places]]]
    return places[np.unique(groups[places], return_index=True)[1]]


def ramp(values: np.ndarray, zero: float, one: float) -> np.ndarray:
    """Return 0 up to ``zero``, 1 from ``one`` on, and a straight line between them."""
    return ((values - zero) / (one - zero)).clip(0, 1)


def volumes(boxes: np.ndarray) -> np.ndarray:
    """Return the areas of upright boxes, or the volumes of 3-D ones. An unknown box has none."""
    low, high = np.hsplit(boxes, 2)
    return np.nan_to_num((high - low).clip(min=0).prod(1), posinf=0)


def box_overlaps(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the IoU of pairs of upright boxes, and the share of the smaller one that lies in the other."""
    half, own, other = a.shape[1] // 2, volumes(a), volumes(b)
    shared = volumes(np.hstack([np.maximum(a[:, :half], b[:, :half]), np.minimum(a[:, half:], b[:, half:])]))
    tiny = np.finfo(float).tiny
    return shared / (own + other - shared + tiny), shared / (np.minimum(own, other) + tiny)


def neighbors(rows: np.ndarray, groups: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of these rows that share a group and are next to each other from left to right, the lower first."""
    rows = rows[np.lexsort((boxes[rows, 0] + boxes[rows, boxes.shape[1] // 2], groups[rows]))]
    steps = range(1, _NEIGHBORS + 1)
    pairs = np.hstack([np.stack([rows[:-step], rows[step:]]) for step in steps])
    first, second = np.sort(pairs[:, groups[pairs[0]] == groups[pairs[1]]], axis=0)
    return first, second
