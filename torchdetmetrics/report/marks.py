"""What is drawn over a picture: the role, outline and caption of detections and objects."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..analysis.match_tables import NONE, Diagnosis
from ..analysis.table import printable
from ..statistics.match_index import FALSE_POSITIVE, IGNORED, TRUE_POSITIVE

ROLES = {
    "model": "detection",
    "label": "label",
    "fp": "false positive",
    "missed": "missed object",
    "tp": "true positive",
    "object": "found object",
    "ignored": "ignored",
}
_DETECTION_ROLES = {IGNORED: "ignored", FALSE_POSITIVE: "fp", TRUE_POSITIVE: "tp"}
_OBJECT_ROLES = {IGNORED: "ignored", FALSE_POSITIVE: "missed", TRUE_POSITIVE: "object"}
_MOST_MARKS = 300  # in one image
_CORNERS = {4: [0, 1, 2, 1, 2, 3, 0, 3], 6: [0, 1, 3, 1, 3, 4, 0, 4], 8: list(range(8))}


class Mark(NamedTuple):
    """One detection or object. ``corners`` are ``[4, 2]``, and ``place`` is its index as it was passed."""

    role: str
    corners: np.ndarray
    name: str
    score: str  # empty for an object
    place: int


@dataclass(frozen=True, eq=False)
class Model:
    """One model's diagnosis, and what the page calls it where there are several."""

    diagnosis: Diagnosis
    name: str = ""

    def marks(self, detections: object = (), objects: object = ()) -> list[Mark]:
        """Return the marks of these rows, but for any that are ``NONE``: first the objects."""
        found, diagnosis = [], self.diagnosis
        for side, rows in ((diagnosis.objects, objects), (diagnosis.detections, detections)):
            scored = side is diagnosis.detections
            for row in (row for row in np.ravel(rows).tolist() if row != NONE):
                role = (_DETECTION_ROLES if scored else _OBJECT_ROLES)[side.outcome[row]]
                name = printable(diagnosis.results.index.class_keys[side.class_index[row]])
                score = f"{diagnosis.scores[row]:.2f}" if scored else ""
                found.append(Mark(role, corners(side.outline[row]), name, score, int(side.place[row])))
        return found

    def rows_of(self, image: int) -> list[np.ndarray]:
        """Return an image's kept detections and its objects, each with the errors first."""
        found = []
        for side in (self.diagnosis.detections, self.diagnosis.objects):
            rows = np.arange(*np.searchsorted(side.image, np.array([image, image + 1], side.image.dtype)))
            rows = rows[side.kept[rows]]
            found.append(rows[np.argsort(side.outcome[rows] != FALSE_POSITIVE, kind="stable")])
        return found

    def marks_of(self, image: int) -> list[Mark]:
        """Return an image's marks. Of very many, the errors are kept."""
        return self.marks(*(rows[: _MOST_MARKS // 2] for rows in self.rows_of(image)))

    def counts_of(self, image: int) -> tuple[int, int, int]:
        """Return an image's true positives, false positives and missed objects."""
        detections, objects = self.rows_of(image)
        outcomes, missed = self.diagnosis.detections.outcome[detections], self.diagnosis.objects.outcome[objects]
        masks = (outcomes == TRUE_POSITIVE, outcomes == FALSE_POSITIVE, missed == FALSE_POSITIVE)
        return tuple(int(mask.sum()) for mask in masks)  # type: ignore[return-value]


def corners(outline: np.ndarray) -> np.ndarray:
    """Return the ``[4, 2]`` corners of an outline. A 3-D box is seen along z."""
    return outline[_CORNERS[len(outline)]].reshape(4, 2)


def points_of(marks: list[Mark]) -> np.ndarray:
    """Return the ``[N, 2]`` corners of all marks."""
    return np.array([mark.corners for mark in marks]).reshape(-1, 2)
