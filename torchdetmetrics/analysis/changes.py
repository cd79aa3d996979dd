"""What a second model has fixed and what it has broken, object by object and false positive by false positive."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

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
    both = (before, after)
    objects = np.stack([np.lexsort((each.objects.place, each.objects.image)) for each in both])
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
