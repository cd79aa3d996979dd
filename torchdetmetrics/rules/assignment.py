"""Which objects a detection prefers, and which it may take."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from ..ops.indexing import (
    continues_run,
    descending_order,
    nonzero_rows,
    positions,
    run_heads,
    stable_order,
    take,
)
from ..structures.edges import Edges


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """A detection prefers its most similar object.

    Attributes:
        last_of_equals: Of equally similar objects it prefers the last, and otherwise the first.
        tries_next_best: If that object is taken it tries the next, and otherwise it is a false positive.
    """

    last_of_equals: bool
    tries_next_best: bool

    def by_preference(self, edges: Edges, detections: int) -> Edges:
        """Order each detection's edges, which come by ascending object, from the most to the least preferred."""
        repeated = continues_run(edges.detection)
        several = nonzero_rows(repeated.roll(-1).bitwise_or_(repeated))
        if not len(several):
            return edges
        rows = several.flip(0) if self.last_of_equals else several
        rows = take(rows, descending_order(take(edges.similarity, rows)))
        rows = take(rows, stable_order(take(edges.detection, rows), detections))
        order = positions(len(edges), rows).scatter_(0, several, rows)
        return Edges(
            detection=edges.detection, object=take(edges.object, order), similarity=take(edges.similarity, order)
        )

    def allowed(self, edges: Edges, rows: Tensor | None) -> Tensor | None:
        """Return which of these ``rows`` of ordered edges may become matches. ``None`` stands for all rows."""
        if self.tries_next_best:
            return rows
        return run_heads(edges.detection) if rows is None else take(rows, run_heads(take(edges.detection, rows)))
