"""What the matches say about the labels, on scales that depend on neither the model's scores nor the geometry."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...statistics.match_index import IGNORED, TRUE_POSITIVE
from ..match_tables import NONE, Diagnosis
from .boxes import is_sound, volumes


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence:
    """All detections, whatever their score, and the E edges between them and the objects near them."""

    diagnosis: Diagnosis
    confidence: np.ndarray  # [D] the share of true positives among detections with about this score
    outcome: np.ndarray  # [D]
    own_overlap: np.ndarray  # [D] the highest overlap with an object of its class
    counted: np.ndarray  # [G] bool
    support: np.ndarray  # [G] the confidence of the detection that has found the object, or 0
    detection: np.ndarray  # [E]
    object: np.ndarray  # [E]
    similarity: np.ndarray  # [E]
    overlap: np.ndarray  # [E] the similarity on the scale of IoU
    weight: np.ndarray  # [E] the detection's confidence
    same_class: np.ndarray  # [E] bool
    matched: np.ndarray  # [E] bool
    available: np.ndarray  # [E] bool: the object counts, and the detection is matched with no other

    def per_object(self, values: np.ndarray) -> np.ndarray:
        """Return ``[G]`` the highest of the values ``[E]`` on each object's edges, or 0."""
        return highest(self.object, values, len(self.counted))

    def size(self, boxes: np.ndarray) -> np.ndarray:
        """Return the share of the objects that are smaller than each box. Equal ones count half."""
        sizes, own = np.sort(volumes(self.diagnosis.objects.box)), volumes(boxes)
        return (np.searchsorted(sizes, own) + np.searchsorted(sizes, own, "right") + 1) / (2 * len(sizes) + 2)


def gather_evidence(diagnosis: Diagnosis) -> Evidence:
    """Return the evidence at the default IoU threshold. The diagnosis' own thresholds play no part."""
    index, plan = diagnosis.results.index, diagnosis.results.plan
    threshold_index, edges = plan.threshold_index(None), index.near_edges("label_issues()")
    assert edges.matched_in is not None
    columns = (edges.detection, edges.object, edges.similarity, plan.lanes.is_set(edges.matched_in, threshold_index))
    detection, object, similarity, matched = (column.cpu().numpy() for column in columns)
    outcome, counted = index.outcomes(threshold_index).cpu().numpy(), index.counted[:, 0].bool().cpu().numpy()
    # A broken detection is a false positive, but says nothing of the labels. Some geometries have no boxes at all.
    broken = ~is_sound(diagnosis.detections.box) & is_sound(diagnosis.objects.box).any()
    outcome = np.where(broken | np.isneginf(diagnosis.scores), IGNORED, outcome)
    keys, rows = (column.cpu().numpy() for column in index.by_score)
    confidence, overlap = _confidence(keys, rows, outcome), similarity.clip(0, 1)
    if plan.geometry.own_thresholds():  # A distance at the threshold is like an IoU of 0.5.
        anchors = [plan.measurement.min_similarity, plan.lanes.min_similarities[threshold_index], 0]
        overlap = np.interp(similarity, anchors, [0.1, 0.5, 1])
    same_class = diagnosis.detections.class_index[detection] == diagnosis.objects.class_index[object]
    taken = np.bincount(detection[matched], minlength=len(outcome)) > 0
    return Evidence(
        diagnosis=diagnosis,
        confidence=confidence,
        outcome=outcome,
        own_overlap=highest(detection, overlap * same_class, len(outcome)),
        counted=counted,
        support=highest(object[matched], confidence[detection[matched]], len(counted)),
        detection=detection,
        object=object,
        similarity=similarity,
        overlap=overlap,
        weight=confidence[detection],
        same_class=same_class,
        matched=matched,
        available=counted[object] & (matched | ~taken[detection]),
    )


def _confidence(keys: np.ndarray, rows: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """Return each detection's smoothed isotonic precision, given the ``rows`` by score and their sorted ``keys``.

    Only the order of the scores matters, so logits and uncalibrated scores serve as well as probabilities.
    """
    outcome = outcome[rows]
    counts, hits = outcome != IGNORED, outcome == TRUE_POSITIVE
    rank = (np.cumsum(counts) - counts)[np.searchsorted(keys, keys)]
    # The bins widen geometrically, so that there are a few dozen, and they are finest where the true positives are.
    bins = (4 * np.log1p(rank / (8 + hits.sum() / 8))).astype(np.int64)
    totals = np.stack([np.bincount(bins, weights) for weights in (counts, hits, rank * counts)], 1)
    pooled: list[np.ndarray] = []
    for block in totals[totals[:, 0] > 0]:
        while pooled and pooled[-1][1] * block[0] <= block[1] * pooled[-1][0]:
            block = block + pooled.pop()
        pooled.append(block)
    confidence = np.zeros(len(rows))
    if pooled:
        count, found, ranks = np.array(pooled).T
        precision = found / count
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
    groups, values = groups[places], values[places]
    best = values == highest(groups, values, groups.max(initial=NONE) + 1)[groups]
    return places[best][np.unique(groups[best], return_index=True)[1]]


def usual(values: np.ndarray, weights: np.ndarray, groups: np.ndarray, prior: float) -> np.ndarray:
    """Return the weighted mean of the other rows of each row's group, with ``prior`` rows of the overall mean added."""
    weighted = values * weights
    mean = weighted.sum() / max(weights.sum(), 1e-9)
    total, count = (np.bincount(groups, each)[groups] - each for each in (weighted, weights))
    return ((total + prior * mean) / (count + prior)).clip(0, 1)
