"""Every detection and every object with its outcome, as columns on the host and as tables."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from ..statistics.match_index import FALSE_POSITIVE, IGNORED, TRUE_POSITIVE
from ..structures.edges import Edges
from .results import Results, Score
from .table import Table
from .tide import KINDS, NO_ERROR, verdicts

NONE = -1  # in place of a row
FALSE_NEGATIVE = FALSE_POSITIVE  # An object's outcomes are numbered as a detection's.
ERROR_KINDS = (*KINDS, None)
_MISSED = ERROR_KINDS.index("missed")
_CORNERS = {4: ("x1", "y1", "x2", "y2"), 6: ("x1", "y1", "z1", "x2", "y2", "z2")}


@dataclass(frozen=True, eq=False, kw_only=True)
class MatchedRows:
    """All detections or all objects, in the order of the matches: by image, and detections by descending score.

    Attributes:
        image: The position of each row's image.
        place: Its index among that image's rows, as they were passed.
        kept: Whether it reaches the score threshold, as every object does.
        outcome: ``IGNORED``, which includes what is not kept, ``TRUE_POSITIVE``, or false.
        match: The row of the other side that it is matched with, or ``NONE``. ``similarity`` is theirs, or NaN.
        error: A place in ``ERROR_KINDS``.
        cause: The row of the other side that explains the error, or ``NONE``. ``cause_similarity`` is theirs.
        outline: ``[N, 4]`` upright corners in pixels, ``[N, 6]`` 3-D ones or ``[N, 8]`` those of rotated boxes.
    """

    image: np.ndarray
    place: np.ndarray
    class_index: np.ndarray
    kept: np.ndarray
    outcome: np.ndarray
    match: np.ndarray
    similarity: np.ndarray
    error: np.ndarray
    cause: np.ndarray
    cause_similarity: np.ndarray
    outline: np.ndarray

    @cached_property
    def box(self) -> np.ndarray:
        """Return the upright box around each outline."""
        if self.outline.shape[1] != 8:
            return self.outline
        corners = self.outline.reshape(-1, 4, 2)
        return np.hstack([corners.min(1), corners.max(1)])


@dataclass(frozen=True, eq=False, kw_only=True)
class Diagnosis:
    """Both sides at one score threshold and one IoU threshold, under no cap, as the counts have them."""

    results: Results
    detections: MatchedRows
    objects: MatchedRows
    scores: np.ndarray  # [D] float64
    frames: np.ndarray  # [I, 2] the height and width that each image's outlines lie in, NaN if they are not known


def has_outlines(results: Results) -> bool:
    """Return whether the results were made with diagnostics, by a release that keeps boxes."""
    return results.matches.images.frame is not None


def require_outlines(results: Results, purpose: str) -> None:
    """Say what the results lack for a ``purpose``, if they lack it."""
    if not results.settings.diagnostics:
        raise ValueError(f"{purpose} needs each row's box, which was not kept. Pass diagnostics=True to the metric.")
    if not has_outlines(results):
        raise ValueError(
            f"{purpose} needs each row's box and place in the input, which an evaluation stored in format 1 lacks. "
            "Evaluate the predictions again with diagnostics=True."
        )


def diagnose(results: Results, purpose: str, score: Score = None, iou: float | None = None) -> Diagnosis:
    """Return every row's outcome at a user's thresholds. ``purpose`` names the caller if boxes were not kept."""
    require_outlines(results, purpose)
    index, matches, threshold_index = results.index, results.matches, results.plan.threshold_index(iou)
    kept = index.above_threshold(results.score_thresholds(score))
    outcomes, missed, kinds, causes, fixes = verdicts(index, threshold_index, kept)
    pairs = index.matched_edges(threshold_index)
    pairs = pairs.where(kept[pairs.detection])
    detections, objects = len(matches.detections), len(matches.objects)
    kind, is_missed, counted = _host(kinds).astype(np.int64), _host(missed), _host(index.counted[:, 0]) > 0
    fixed_by = _partners("cause", fixes, objects, by_object=True)
    fixed_kind = np.append(kind, _MISSED)[fixed_by["cause"]]
    return Diagnosis(
        results=results,
        scores=_host(matches.detections.score.double()),
        frames=_host(matches.images.frame),
        detections=MatchedRows(
            **_described(matches.detections, index.detection_image, index.detection_class),
            **_partners("match", pairs, detections),
            **_partners("cause", causes, detections),
            kept=_host(kept),
            outcome=_host(outcomes),
            error=np.where(kind == NO_ERROR, len(KINDS), kind),
        ),
        objects=MatchedRows(
            **_described(matches.objects, index.object_image, index.object_class),
            **_partners("match", pairs, objects, by_object=True),
            **fixed_by,
            kept=np.ones(objects, bool),
            outcome=np.select([is_missed, counted], [FALSE_NEGATIVE, TRUE_POSITIVE], IGNORED),
            error=np.where(is_missed, fixed_kind, len(KINDS)),
        ),
    )


def _host(column: Tensor | None) -> np.ndarray:
    assert column is not None
    return column.cpu().numpy()


def _described(rows: Any, image: Tensor, class_index: Tensor) -> dict[str, np.ndarray]:
    columns = {"image": image, "class_index": class_index.long(), "place": rows.place.long(), "outline": rows.outline}
    return {name: _host(column) for name, column in columns.items()}


def _partners(name: str, edges: Edges, count: int, by_object: bool = False) -> dict[str, np.ndarray]:
    """Return for each of one side's rows the other end of its first edge, and that edge's similarity."""
    own, other = map(_host, (edges.object, edges.detection) if by_object else (edges.detection, edges.object))
    own, first = np.unique(own, return_index=True)
    partner, similarity = np.full(count, NONE), np.full(count, np.nan)
    partner[own], similarity[own] = other[first], _host(edges.similarity)[first]
    return {name: partner, "similarity" if name == "match" else f"{name}_similarity": similarity}


def detection_table(results: Results, score: Score = None, iou: float | None = None) -> Table:
    """Return one row for each detection that reaches the score threshold."""
    diagnosis = diagnose(results, "detections()", score, iou)
    return _table(diagnosis, diagnosis.detections, diagnosis.objects, diagnosis.scores, "false_positive", "object")


def object_table(results: Results, score: Score = None, iou: float | None = None) -> Table:
    """Return one row for each object, with the score of the detection that has found it."""
    diagnosis = diagnose(results, "objects()", score, iou)
    scores = np.append(diagnosis.scores, np.nan)[diagnosis.objects.match]
    return _table(diagnosis, diagnosis.objects, diagnosis.detections, scores, "false_negative", "detection")


def places(side: MatchedRows, rows: np.ndarray) -> np.ndarray:
    """Return where these rows stood in the input, as a column that is empty where a row is ``NONE``."""
    return np.ma.masked_array(np.append(side.place, NONE)[rows], rows == NONE)


def box_columns(boxes: np.ndarray) -> dict[str, np.ndarray]:
    """Return upright boxes as named columns."""
    return dict(zip(_CORNERS[boxes.shape[1]], boxes.T))


def _table(
    diagnosis: Diagnosis, own: MatchedRows, other: MatchedRows, scores: np.ndarray, false: str, of: str
) -> Table:
    results, rows = diagnosis.results, np.flatnonzero(own.kept)
    rows = rows[np.argsort(own.image[rows] << 32 | own.place[rows], kind="stable")]
    # A geometry with thresholds of its own measures distances, which it negates.
    name, sign = ("distance", -1) if results.plan.geometry.own_thresholds() else ("iou", 1)
    columns = {
        "image_id": results.image_ids[own.image[rows]],
        "index": own.place[rows],
        "class": np.array(results.index.class_keys, dtype=object)[own.class_index[rows]],
        "score": scores[rows],
        "outcome": np.array(["ignored", false, "true_positive"], dtype=object)[own.outcome[rows]],
        f"{of}_index": places(other, own.match[rows]),
        name: sign * own.similarity[rows],
        "error": np.array(ERROR_KINDS, dtype=object)[own.error[rows]],
        "nearest_index": places(other, own.cause[rows]),
        f"nearest_{name}": sign * own.cause_similarity[rows],
    }
    return Table(columns | box_columns(own.box[rows]))
