"""The one matcher: greedy assignment of detections to objects, in all lanes at once.

Greedy matching looks sequential: each detection, best score first, takes its best free object. But the same matches
come out if all detections pick at once, each object refuses all but the earliest, and those that were refused pick
again. Each lane is one bit of an int64, so such a *round* serves all lanes. Most detections have one edge and so no
choice, and only the others pick again. Real scenes need three or four rounds.

The exception is a *pile*, in which many detections overlap many objects and each round settles only one object.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from itertools import count

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..ops.devices import budget, slices_within
from ..ops.indexing import (
    continues_run,
    nonzero_rows,
    positions,
    run_heads,
    spans,
    stable_order,
    stable_sort,
    take,
    tally,
)

_PILE_EDGES = 8  # Above this many edges per detection, on average, rounds over all edges do not pay.
_PILE_ROUNDS = 16  # Nor do they beyond this many rounds.


class _Pile(Exception):
    """The rounds have met a pile."""


class _Chains:
    """Links the elements that have equal ``keys`` below a ``bound``, of which there are at most ``longest``.

    Only the bits of ``mask`` pass along a link.
    """

    def __init__(self, keys: Tensor, bound: int, longest: int, mask: Tensor | None = None) -> None:
        keys, order = stable_sort(keys, bound)
        rows = positions(order.shape[0], order)
        previous = torch.empty_like(order).scatter_(0, order, take(order, rows - continues_run(keys)))
        self._linked = (previous - rows).bitwise_right_shift_(63)  # all bits, or none at the head of a chain
        if mask is not None:
            self._linked.bitwise_and_(mask)
        self._hops = [previous]  # 1, 2, 4 ... links back, but not past the head
        while 1 << len(self._hops) < longest - 1:
            self._hops.append(take(self._hops[-1], self._hops[-1]))

    def not_earlier(self, bits: Tensor) -> Tensor:
        """Return for each element the bits that none before it in its chain has, by pointer doubling."""
        earlier = bits.index_select(0, self._hops[0]).bitwise_and_(self._linked)
        for hop in self._hops:
            earlier.bitwise_or_(earlier.index_select(0, hop))
        return earlier.bitwise_not_()


class Matcher:
    """Matches one word of lanes. It remembers which objects are used up, so edges may come in several calls.

    Args:
        counted: ``[G]`` int64, the lanes in which each object counts. Elsewhere it is ignored, and only a last resort.
        reusable: ``[G]`` bool, the objects that are never used up, such as crowds.
        image: ``[D]`` the ascending image of each detection.
    """

    def __init__(self, counted: Tensor, reusable: Tensor, *, image: Tensor) -> None:
        self._counted, self._image = counted, image
        self._exclusive = reusable.long().sub_(1)  # all bits, or none if the object is reusable
        self._free = torch.full_like(counted, -1)
        self._budget = budget(counted.device)

    def match(self, detection: Tensor, object: Tensor, live: Tensor) -> Tensor:
        """Return the ``[E]`` lanes in which each edge is a match.

        Edges come by detection, best score first, and then by preference. All edges of a detection must be in one call.

        Args:
            detection: ``[E]`` the row of each edge's detection.
            object: ``[E]`` the row of its object.
            live: ``[E]`` int64, the lanes whose threshold it reaches.
        """
        if len(live) <= self._budget.window:
            return self._match_at_once(detection, object, live)
        heads = run_heads(detection)
        if len(live) <= _PILE_EDGES * len(heads):
            with suppress(_Pile):
                return self._match_at_once(detection, object, live, _PILE_ROUNDS)
        return self._match_by_rank(detection, object, live, heads)

    def _match_at_once(self, detection: Tensor, object: Tensor, live: Tensor, max_rounds: int | None = None) -> Tensor:
        """Do as :meth:`match` with all edges together. If that takes too many rounds, raise and use up nothing."""
        if not len(live):
            return live
        repeated = continues_run(detection)
        has_choice = repeated.roll(-1).bitwise_or_(repeated)  # The first edge is no repeat, so nothing wraps around.
        facts = [_longest_run(repeated), tally(object, len(self._free)).bitwise_and_(self._exclusive).max()]
        max_edges, max_claims, choices = torch.stack([*facts, has_choice.sum()]).tolist()
        exclusive = take(self._exclusive, object)
        rivals = _Chains(object, len(self._free), max_claims, exclusive)
        picks = take(self._free, object).bitwise_and_(live)
        if choices:
            rows, available = nonzero_rows(has_choice, choices), picks

            def available_after(chosen: Tensor) -> Tensor:
                nonlocal available
                available = rivals.not_earlier(picks.scatter_(0, rows, chosen))
                return take(available, rows)

            chooser, option, open_lanes = (take(column, rows) for column in (detection, object, picks))
            self._run_rounds(chooser, option, open_lanes, max_edges, available_after, max_rounds)
        else:
            available = rivals.not_earlier(picks)
        picks &= available
        self._free.scatter_add_(0, object, exclusive.bitwise_and_(picks).neg_())  # Taking off a set bit clears it.
        return picks

    def _run_rounds(
        self,
        detection: Tensor,
        object: Tensor,
        live: Tensor,
        max_edges: int,
        available_after: Callable[[Tensor], Tensor],
        max_rounds: int | None,
    ) -> Tensor:
        """Return the lanes in which each edge is picked, once no object refuses a pick.

        No detection has more than ``max_edges`` edges. Given all picks, ``available_after`` returns the lanes in which
        those of earlier detections leave each edge's object free.
        """
        # Each edge is listed twice, so that a detection's counted objects come before all of its ignored ones.
        counted = take(self._counted, object).bitwise_and_(live)
        options = torch.cat([counted, live ^ counted])
        preferred = _Chains(torch.cat([detection, detection]), len(self._image), 2 * max_edges)
        by_edge = options.view(2, -1)
        for rounds in count(1):
            picks = torch.bitwise_or(*preferred.not_earlier(options).bitwise_and_(options).view(2, -1).unbind())
            available = available_after(picks)
            if rounds >= self._budget.rounds and torch.equal(picks, picks & available):
                break
            if rounds == max_rounds:
                raise _Pile
            by_edge.bitwise_and_(available)
        return picks

    def _match_by_rank(self, detection: Tensor, object: Tensor, live: Tensor, heads: Tensor) -> Tensor:
        """Match a few ranks of every image at a time, the best first. Each detection's edges begin at its ``heads``.

        A pile needs one round per object, so rounds over all of its edges would take quadratic time.
        """
        image = take(self._image, take(detection, heads))
        rank = positions(len(heads), heads).sub_(torch.searchsorted(image, image))
        edge_counts, order = heads.diff(append=heads.new_full((1,), len(live))), stable_order(rank, len(heads))
        by_rank = spans(take(heads, order), take(edge_counts, order), len(live))[1]
        sizes = np.trim_zeros(tally(rank, len(heads), edge_counts).cpu().numpy())
        windows = list(slices_within(sizes, self._budget.window))
        matched_in = torch.zeros_like(live)
        for ranks, rows in zip(windows, by_rank.split([int(sizes[ranks].sum()) for ranks in windows])):
            free = take(self._free, take(object, rows)).bitwise_and_(take(live, rows))
            if len(alive := nonzero_rows(free)):
                rows, free = take(rows, alive), take(free, alive)
                needed = self._within_reach(take(detection, rows), take(object, rows), free, ranks.stop - ranks.start)
                rows, free = take(rows, needed), take(free, needed)
                matched_in.scatter_(0, rows, self._match_at_once(take(detection, rows), take(object, rows), free))
        return matched_in

    def _within_reach(self, detection: Tensor, object: Tensor, live: Tensor, rivals: int) -> Tensor:
        """Return the rows that may match among so many ``rivals``: of a detection's run of like edges, as many."""
        alike = continues_run(detection) & continues_run(live) & continues_run(take(self._counted, object))
        run = alike.bitwise_xor_(1).cumsum_(0)
        return nonzero_rows(run - pad(run, (rivals, 0))[: len(run)])


def _longest_run(repeated: Tensor) -> Tensor:
    """Return the length of the longest run, given the ones with which :func:`continues_run` flags its repeats."""
    return tally((1 - repeated).cumsum_(0), len(repeated) + 1).max()
