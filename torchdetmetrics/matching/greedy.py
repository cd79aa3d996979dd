"""The one matcher: greedy assignment of detections to objects, in all lanes at once.

Greedy matching looks sequential: each detection, best score first, takes its best free object. But a pick is final
as soon as no earlier detection still has a live edge to that object, and all such picks can be made together. Real
scenes are settled in four or five of these rounds. Each lane is one bit of an int64, so a round serves all lanes.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..ops.devices import budget, slices_within
from ..ops.indexing import nonzero_rows, positions, stable_order, stable_sort, take, tally
from ..structures.rows import Rows

_PILE = 8  # edges a detection, on average, from which whole rounds do not pay
_STALL = 0.7  # the share of its edges that a round must leave alive to count as stalled


class _Runs:
    """Bitwise scans within runs of equal neighbouring keys, by pointer doubling."""

    def __init__(self, keys: Tensor, longest: int) -> None:
        self._follows = torch.zeros_like(keys, dtype=torch.int64)  # all bits where an element continues a run
        self._follows[1:].copy_(keys[1:]).eq_(keys[:-1]).neg_()
        self._hops = [positions(len(keys), keys).add_(self._follows)]  # 1, 2, 4 ... back, but not past the run's head
        while 1 << (len(self._hops) - 1) < min(longest, len(keys)) - 1:
            self._hops.append(take(self._hops[-1], self._hops[-1]))

    def earlier(self, bits: Tensor) -> Tensor:
        """For each element, the OR of those before it in its run."""
        result = take(bits, self._hops[0]).bitwise_and_(self._follows)
        for hop in self._hops[:-1]:
            result |= take(result, hop)
        return result

    def first(self, bits: Tensor) -> Tensor:
        """Each bit only where it first occurs in its run."""
        return self.earlier(bits).bitwise_not_().bitwise_and_(bits)

    def union(self, disjoint: Tensor) -> Tensor:
        """For each element, the OR of its whole run, in which no bit occurs twice."""
        head = self._hops[-1]
        return take(torch.zeros_like(disjoint).scatter_add_(0, head, disjoint), head)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Open(Rows):
    """Edges that may still become matches."""

    edge: Tensor
    detection: Tensor
    object: Tensor
    live: Tensor  # the lanes in which they may


class Matcher:
    """Matches one word of lanes. It remembers which objects are used up, so edges may come in several calls.

    Args:
        counted: ``[G]`` the lanes in which each object counts. Elsewhere it is ignored, and only a last resort.
        reusable: ``[G]`` bool, objects that are never used up.
        turn: ``[D]`` each detection's place in its image, best score first.
    """

    def __init__(self, counted: Tensor, reusable: Tensor, rank_in_image: Tensor) -> None:
        self._counted, self._rank_in_image = counted, rank_in_image
        self._exclusive = reusable.long().sub_(1)  # all bits, or none
        self._used = torch.zeros_like(counted)
        self._window = budget(counted.device).window

    def match(self, detection: Tensor, target: Tensor, live: Tensor) -> Tensor:
        """The lanes in which each edge is a match. Edges are in greedy order, ``live`` where they reach a threshold."""
        matched_in = torch.zeros_like(live)
        edges = _Open(
            edge=positions(len(live), live), detection=detection, object=target, live=live & ~take(self._used, target)
        )
        left = self._run_rounds(edges, matched_in, may_stall=True)
        if len(left):
            self._run_rounds_by_rank(left, matched_in)
        return matched_in

    def _run_rounds(self, edges: _Open, matched_in: Tensor, may_stall: bool) -> _Open:
        """Run rounds until nothing is open or, with ``may_stall``, until they stop paying. Returns what is left."""
        if not len(edges):
            return edges
        fans = edges.detection.unique_consecutive(return_counts=True)[1]
        claims = tally(edges.object, len(self._used)).bitwise_and_(self._exclusive)
        widest, deepest = torch.stack([fans.max(), claims.max()]).tolist()
        stalled = len(edges) > _PILE * len(fans)
        while len(edges) and not (may_stall and stalled and len(edges) > self._window):
            before = len(edges)
            edges = self._round(edges, matched_in, widest, deepest)
            stalled = len(edges) > _STALL * before
        return edges

    def _run_rounds_by_rank(self, edges: _Open, matched_in: Tensor) -> None:
        """A pile needs one round an object. Rounds over a few turns of every image at a time keep that work linear."""
        rank_in_image = take(self._rank_in_image, edges.detection)
        sizes = torch.bincount(rank_in_image).cpu().numpy()
        order = stable_order(rank_in_image, len(sizes))
        for rows in order.split([int(sizes[ranks].sum()) for ranks in slices_within(sizes, self._window)]):
            live = take(edges.live, rows) & ~take(self._used, take(edges.object, rows))
            alive = nonzero_rows(live)
            rows = take(rows, alive)
            window = _Open(
                edge=take(edges.edge, rows),
                detection=take(edges.detection, rows),
                object=take(edges.object, rows),
                live=take(live, alive),
            )
            self._run_rounds(window, matched_in, may_stall=False)

    def _round(self, edges: _Open, matched_in: Tensor, widest: int, deepest: int) -> _Open:
        """Make every pick that is final. No detection has more than ``widest`` edges, no object ``deepest`` claims."""
        live, target = edges.live, edges.object
        of_detection = _Runs(edges.detection, widest)
        picks = of_detection.first(live & take(self._counted, target))
        picks |= of_detection.first(live & ~of_detection.union(picks))

        exclusive = take(self._exclusive, target)
        if deepest > 1:
            objects, by_object = stable_sort(target, len(self._used))
            claimed = _Runs(objects, deepest).earlier(take(live & exclusive, by_object))
            picks &= torch.empty_like(live).scatter_(0, by_object, claimed.bitwise_not_())

        matched_in.scatter_add_(0, edges.edge, picks)  # the bits are disjoint, so adding is OR
        self._used.scatter_add_(0, target, picks & exclusive)
        live = live & of_detection.union(picks).bitwise_or_(take(self._used, target)).bitwise_not_()
        return _Open(edge=edges.edge, detection=edges.detection, object=target, live=live).select(nonzero_rows(live))
