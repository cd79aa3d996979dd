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

    def by_preference(self, edges: Edges, detections: int, last: Tensor | None = None) -> Edges:
        """Order each detection's edges, which come by ascending object, from the most to the least preferred.

        The objects that ``last [G]`` flags come after all others.
        """
        repeated = continues_run(edges.detection)
        several = nonzero_rows(repeated.roll(-1).bitwise_or_(repeated))
        if not len(several):
            return edges
        rows = several.flip(0) if self.last_of_equals else several
        rows = take(rows, descending_order(take(edges.similarity, rows)))
        rows = take(rows, stable_order(take(_ranks(edges, last), rows), detections * (1 if last is None else 2)))
        order = positions(len(edges), rows).scatter_(0, several, rows)
        return Edges(
            detection=edges.detection, object=take(edges.object, order), similarity=take(edges.similarity, order)
        )

    def allowed(self, edges: Edges, rows: Tensor | None, last: Tensor | None = None) -> Tensor | None:
        """Return which of these ``rows`` of ordered edges may become matches. ``None`` stands for all rows.

        A detection that tries only its best object also tries the best of those that come ``last``.
        """
        if self.tries_next_best:
            return rows
        ranks = _ranks(edges, last)
        return run_heads(ranks) if rows is None else take(rows, run_heads(take(ranks, rows)))


def _ranks(edges: Edges, last: Tensor | None) -> Tensor:
    """Return ``[E]`` numbers that ascend by detection, and within one from its other objects to the ``last`` ones."""
    return edges.detection if last is None else edges.detection * 2 + take(last, edges.object)
