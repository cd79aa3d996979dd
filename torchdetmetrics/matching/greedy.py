"""The one matcher: greedy assignment of detections to objects, in all lanes at once.

Greedy matching looks sequential: each detection, best score first, takes its best free object. But a pick is final
as soon as no earlier detection still has a live edge to that object, and all such picks can be made together. Real
scenes need four or five of these *rounds*. Each lane is one bit of an int64, so a round serves all lanes.

The exception is a *pile*, in which many detections overlap many objects and each round settles only one object.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..ops.devices import budget, slices_within
from ..ops.indexing import nonzero_rows, positions, stable_order, stable_sort, take, tally
from ..structures.rows import Rows

_PILE_EDGES = 8  # Above this many edges per detection, on average, rounds over all edges do not pay.
_STALL_SHARE = 0.7  # A round has stalled if it leaves more than this share of its edges open.


class _RunScans:
    """Scans bits within runs of equal neighboring keys, by pointer doubling. No run exceeds ``longest``."""

    def __init__(self, keys: Tensor, longest: int) -> None:
        self._follows = torch.zeros_like(keys, dtype=torch.int64)  # all bits where an element continues a run
        self._follows[1:].copy_(keys[1:]).eq_(keys[:-1]).neg_()
        self._hops = [positions(len(keys), keys).add_(self._follows)]  # 1, 2, 4 ... back, but not past the run's head
        while 1 << (len(self._hops) - 1) < min(longest, len(keys)) - 1:
            self._hops.append(take(self._hops[-1], self._hops[-1]))

    def earlier(self, bits: Tensor) -> Tensor:
        """Return for each element the OR of those before it in its run."""
        result = take(bits, self._hops[0]).bitwise_and_(self._follows)
        for hop in self._hops[:-1]:
            result |= take(result, hop)
        return result

    def first(self, bits: Tensor) -> Tensor:
        """Keep each bit only where it first occurs in its run."""
        return self.earlier(bits).bitwise_not_().bitwise_and_(bits)

    def union(self, disjoint: Tensor) -> Tensor:
        """Return for each element the OR of its whole run, in which no bit may occur twice."""
        head = self._hops[-1]
        return take(torch.zeros_like(disjoint).scatter_add_(0, head, disjoint), head)


@dataclass(frozen=True, eq=False, kw_only=True)
class _OpenEdges(Rows):
    """Edges that may still become matches."""

    edge: Tensor  # its row among the edges of the call
    detection: Tensor
    object: Tensor
    live: Tensor  # the lanes in which it may


class Matcher:
    """Matches one word of lanes. It remembers which objects are used up, so edges may come in several calls.

    Args:
        counted: ``[G]`` int64, the lanes in which each object counts. Elsewhere it is ignored, and only a last resort.
        reusable: ``[G]`` bool, the objects that are never used up, such as crowds.
        rank_in_image: ``[D]`` each detection's place in its image, best score first.
    """

    def __init__(self, counted: Tensor, reusable: Tensor, rank_in_image: Tensor) -> None:
        self._counted, self._rank_in_image = counted, rank_in_image
        self._exclusive = reusable.long().sub_(1)  # all bits, or none if the object is reusable
        self._used = torch.zeros_like(counted)
        self._window = budget(counted.device).window

    def match(self, detection: Tensor, object: Tensor, live: Tensor) -> Tensor:
        """Return the ``[E]`` lanes in which each edge is a match.

        Edges come by detection, best score first, and then by preference. All edges of a detection must be in one call.

        Args:
            detection: ``[E]`` the row of each edge's detection.
            object: ``[E]`` the row of its object.
            live: ``[E]`` int64, the lanes whose threshold it reaches.
        """
        matched_in = torch.zeros_like(live)
        edges = _OpenEdges(
            edge=positions(len(live), live), detection=detection, object=object, live=live & ~take(self._used, object)
        )
        remaining = self._run_rounds(edges, matched_in, may_stall=True)
        if len(remaining):
            self._run_rounds_by_rank(remaining, matched_in)
        return matched_in

    def _run_rounds(self, edges: _OpenEdges, matched_in: Tensor, may_stall: bool) -> _OpenEdges:
        """Run rounds until no edge is open or, with ``may_stall``, until they meet a pile. Return the open edges."""
        if not len(edges):
            return edges
        edge_counts = edges.detection.unique_consecutive(return_counts=True)[1]
        claims = tally(edges.object, len(self._used)).bitwise_and_(self._exclusive)
        max_edges, max_claims = torch.stack([edge_counts.max(), claims.max()]).tolist()
        stalled = len(edges) > _PILE_EDGES * len(edge_counts)
        while len(edges) and not (may_stall and stalled and len(edges) > self._window):
            before = len(edges)
            edges = self._round(edges, matched_in, max_edges, max_claims)
            stalled = len(edges) > _STALL_SHARE * before
        return edges

    def _run_rounds_by_rank(self, edges: _OpenEdges, matched_in: Tensor) -> None:
        """Match piles a few ranks of every image at a time, the best ranks first.

        A pile needs one round per object, so rounds over all of its edges would take quadratic time.
        """
        rank_in_image = take(self._rank_in_image, edges.detection)
        sizes = torch.bincount(rank_in_image).cpu().numpy()
        order = stable_order(rank_in_image, len(sizes))
        for rows in order.split([int(sizes[ranks].sum()) for ranks in slices_within(sizes, self._window)]):
            live = take(edges.live, rows) & ~take(self._used, take(edges.object, rows))
            alive = nonzero_rows(live)
            rows = take(rows, alive)
            window = _OpenEdges(
                edge=take(edges.edge, rows),
                detection=take(edges.detection, rows),
                object=take(edges.object, rows),
                live=take(live, alive),
            )
            self._run_rounds(window, matched_in, may_stall=False)

    def _round(self, edges: _OpenEdges, matched_in: Tensor, max_edges: int, max_claims: int) -> _OpenEdges:
        """Add every final pick to ``matched_in``, and return the edges that stay open.

        No detection has more than ``max_edges`` edges, and no exclusive object more than ``max_claims``.
        """
        live, object = edges.live, edges.object
        of_detection = _RunScans(edges.detection, max_edges)
        # Each detection picks its first live object that counts and, in the lanes without one, its first ignored one.
        picks = of_detection.first(live & take(self._counted, object))
        picks |= of_detection.first(live & ~of_detection.union(picks))

        exclusive = take(self._exclusive, object)
        if max_claims > 1:  # A pick is not final while an earlier detection has a live edge to its object.
            objects, by_object = stable_sort(object, len(self._used))
            claimed = _RunScans(objects, max_claims).earlier(take(live & exclusive, by_object))
            picks &= torch.empty_like(live).scatter_(0, by_object, claimed.bitwise_not_())

        matched_in.scatter_add_(0, edges.edge, picks)  # The bits are disjoint, so adding is OR.
        self._used.scatter_add_(0, object, picks & exclusive)
        live = live & of_detection.union(picks).bitwise_or_(take(self._used, object)).bitwise_not_()
        return replace(edges, live=live).select(nonzero_rows(live))
