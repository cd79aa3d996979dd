"""Likely errors in the ground truth, in one ranking, with one row for each thing to fix."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..match_tables import NONE, Diagnosis, box_columns, places
from ..table import Table
from . import kinds
from .evidence import best_of_each, gather_evidence

ISSUE_KINDS = {
    "missing_object": "The model is sure of an object that has no annotation.",
    "wrong_class": "The model finds the annotated object, but is sure that it is of another class.",
    "loose_box": "The model is sure of the annotated object, but outlines it differently.",
    "duplicate_annotation": "Two annotations of one class lie on what seems to be one object.",
    "spurious_annotation": "The model sees nothing where an object is annotated.",
}
_FINDERS = (
    kinds.missing_objects,
    kinds.wrong_classes,
    kinds.loose_boxes,
    kinds.duplicates,
    kinds.spurious_annotations,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelIssues:
    """Equally long columns, the most likely issue first. Rows are those of the diagnosis, or ``NONE``.

    Attributes:
        kind: A place in ``ISSUE_KINDS``.
        likelihood: From 0 to 1. It ranks the issues, and is no calibrated probability.
        image: The position of the image.
        object: The annotation to change or delete. A missing object has none.
        detection: The detection that shows what the annotation should be.
        other_object: The annotation that a duplicate repeats.
        similarity: That of the object to the detection or to the other object, or NaN.
    """

    kind: np.ndarray
    likelihood: np.ndarray
    image: np.ndarray
    object: np.ndarray
    detection: np.ndarray
    other_object: np.ndarray
    similarity: np.ndarray

    def __len__(self) -> int:
        return len(self.kind)


def find_label_issues(diagnosis: Diagnosis) -> LabelIssues:
    """Return the likely label errors. They do not depend on the thresholds at which the diagnosis was made."""
    evidence, objects, detections = gather_evidence(diagnosis), diagnosis.objects, diagnosis.detections
    found = [np.broadcast_arrays(kind, *finder(evidence)) for kind, finder in enumerate(_FINDERS)]
    kind, likelihood, object, detection, other, similarity = map(np.concatenate, zip(*found))
    rows = np.flatnonzero(likelihood >= kinds.LEAST_LIKELIHOOD)
    # An annotation gets one row, even where a protocol has repeated it, and so does a detection.
    annotation = np.unique(objects.image << 32 | objects.place, return_inverse=True)[1]
    for thing in (np.append(annotation, NONE)[object], detection):
        own = rows[thing[rows] != NONE]
        rows = np.union1d(rows[thing[rows] == NONE], own[best_of_each(thing[own], likelihood[own])])
    rows = rows[np.argsort(-likelihood[rows], kind="stable")]
    object, detection = object[rows], detection[rows]
    return LabelIssues(
        kind=kind[rows],
        likelihood=likelihood[rows],
        image=np.maximum(_at(objects.image, object, NONE), _at(detections.image, detection, NONE)),
        object=object,
        detection=detection,
        other_object=other[rows],
        similarity=similarity[rows],
    )


def _at(column: np.ndarray, rows: np.ndarray, absent: object) -> np.ndarray:
    """Return ``column[rows]``, with ``absent`` where a row is ``NONE``."""
    values = np.full((len(rows), *column.shape[1:]), absent, column.dtype)
    values[rows != NONE] = column[rows[rows != NONE]]
    return values


def issue_table(diagnosis: Diagnosis, issues: LabelIssues, count: int | None = None) -> Table:
    """Return the first ``count`` issues, or all. The box is the annotation's, or for a missing one the detection's."""
    results, objects, detections = diagnosis.results, diagnosis.objects, diagnosis.detections
    kind, object, detection = issues.kind[:count], issues.object[:count], issues.detection[:count]
    keys = np.array([*results.index.class_keys, None], dtype=np.object_)
    predicted, other = _at(detections.class_index, detection, NONE), places(objects, issues.other_object[:count])
    name, sign = ("distance", -1) if results.plan.geometry.own_thresholds() else ("iou", 1)
    seen, repeated = keys.astype(str).astype(np.object_)[predicted], np.asarray(other).astype(str).astype(np.object_)
    texts = (
        "unlabeled " + seen + " detected",
        "detected as " + seen,
        "detected with another outline",
        "repeats object " + repeated,
        "nothing detected here",
    )
    boxes = np.where(
        (object == NONE)[:, None], _at(detections.box, detection, np.nan), _at(objects.box, object, np.nan)
    )
    columns = {
        "image_id": results.image_ids[issues.image[:count]],
        "kind": np.array(list(ISSUE_KINDS), dtype=np.object_)[kind],
        "likelihood": issues.likelihood[:count],
        "object_index": places(objects, object),
        "class": keys[_at(objects.class_index, object, NONE)],
        "detection_index": places(detections, detection),
        "predicted_class": keys[predicted],
        "score": _at(diagnosis.scores, detection, np.nan),
        name: sign * issues.similarity[:count],
        "evidence": np.choose(kind, [np.asarray(text, dtype=np.object_) for text in texts]),
    }
    return Table(columns | box_columns(boxes))
