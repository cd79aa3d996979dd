"""What a second model has fixed and what it has broken, object by object and false positive by false positive."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..statistics.match_index import FALSE_POSITIVE, TRUE_POSITIVE
from .match_tables import FALSE_NEGATIVE, NONE, Diagnosis, box_columns
from .table import Table

# Each kind of change: whether it is for the better, and whether its rows are objects.
CHANGES = {
    "found": (True, True),
    "lost": (False, True),
    "false_positive_removed": (True, False),
    "false_positive_added": (False, False),
}
Pairing = Callable[[Diagnosis, np.ndarray, Diagnosis, np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Changes:
    """``rows[kind]`` is ``[2, N]``: each change's row in the model before and after, or ``NONE``. Surest first."""

    before: Diagnosis
    after: Diagnosis
    rows: dict[str, np.ndarray]

    def owner(self, kind: str) -> int:
        """Return which model has the detection that makes a change of this kind: 0 is ``before``."""
        return int(kind in ("found", "false_positive_added"))

    def columns(self, kind: str) -> dict[str, np.ndarray]:
        """Return the columns of one kind. ``score`` is that of the detection which only one model has."""
        diagnosis, rows = (self.before, self.after)[self.owner(kind)], self.rows[kind][self.owner(kind)]
        better, of_objects = CHANGES[kind]
        side = diagnosis.objects if of_objects else diagnosis.detections
        return {
            "image_id": diagnosis.results.image_ids[side.image[rows]],
            "change": np.full(len(rows), kind, dtype=object),
            "fixed": np.full(len(rows), better),
            "index": side.place[rows],
            "class": np.array(diagnosis.results.index.class_keys, dtype=object)[side.class_index[rows]],
            "score": diagnosis.scores[side.match[rows] if of_objects else rows],
        } | box_columns(side.box[rows])

    def table(self) -> Table:
        """Return one row for each change."""
        parts = list(map(self.columns, CHANGES))
        return Table({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def find_changes(before: Diagnosis, after: Diagnosis, pairing: Pairing) -> Changes:
    """Return the changes between two models on the same objects. ``pairing`` tells the false positives they share."""
    both = (before, after := _in_frames(after, before.frames))
    objects = _same_objects(before, after)
    was, now = (each.objects.outcome[rows] for each, rows in zip(both, objects))
    old, new = (np.flatnonzero(each.detections.outcome == FALSE_POSITIVE) for each in both)
    old, new = map(np.delete, (old, new), pairing(before, old, after, new))
    rows = {
        "found": objects[:, (was == FALSE_NEGATIVE) & (now == TRUE_POSITIVE)],
        "lost": objects[:, (was == TRUE_POSITIVE) & (now == FALSE_NEGATIVE)],
        "false_positive_removed": np.stack([old, np.full_like(old, NONE)]),
        "false_positive_added": np.stack([np.full_like(new, NONE), new]),
    }
    unranked = Changes(before, after, rows)
    order = {kind: np.argsort(-unranked.columns(kind)["score"], kind="stable") for kind in rows}
    return Changes(before, after, {kind: own[:, order[kind]] for kind, own in rows.items()})


def _in_frames(diagnosis: Diagnosis, frames: np.ndarray) -> Diagnosis:
    """Return a diagnosis with its outlines scaled to other ``frames``, as far as both are known."""
    known = (frames > 0) & (diagnosis.frames > 0)
    scale = np.divide(frames, diagnosis.frames, out=np.ones(frames.shape), where=known)[:, ::-1]
    if (scale == 1).all() or diagnosis.objects.outline.shape[1] == 6:
        return diagnosis
    detections, objects = (
        replace(side, outline=side.outline * np.tile(scale[side.image], side.outline.shape[1] // 2))
        for side in (diagnosis.detections, diagnosis.objects)
    )
    return replace(diagnosis, detections=detections, objects=objects, frames=np.where(known, frames, diagnosis.frames))


def _same_objects(before: Diagnosis, after: Diagnosis) -> np.ndarray:
    """Return ``[2, G]`` each object's row in both: by its place, or by its box if the places were shuffled."""
    sides = (before.objects, after.objects)
    old, new = (np.nan_to_num(np.add(*np.hsplit(side.box, 2))[:, :2] / 2) for side in sides)
    by_place = np.stack([np.lexsort((side.place, side.image)) for side in sides])
    by_box = np.stack([np.lexsort((side.place, side.class_index, *side.box.T, side.image)) for side in sides])
    rows = min(by_place, by_box, key=lambda rows: np.abs(old[rows[0]] - new[rows[1]]).sum())
    apart = np.abs(old[rows[0]] - new[rows[1]]).sum(1) > 0.03 * np.abs(old[rows[0]]).sum(1)
    if before.results.plan.geometry.name == after.results.plan.geometry.name and apart.sum() > len(apart) / 2:
        raise ValueError(
            f"Changes need both models' objects in the same places, found {apart.sum():,} of {len(apart):,} elsewhere. "
            "Evaluate both on the same targets. If those were only resized, give each its image_size."
        )
    return rows
