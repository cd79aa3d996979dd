"""Twins are neighboring objects that are equal in every column. A run of them is matched as one object with a capacity.

That leaves a pile of n equal objects with an n-th of the edges, and with one round in place of n. Which twin a
detection takes is not known, so this serves only where no edges are kept.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..inputs.prepare import PreparedBatch
from ..ops.indexing import as_columns, continues_run, positions, stable_sort, take, take_columns, tally
from .greedy import Matcher
from .plan import KeptEdges, Plan

_MANY = 16  # Counting in each lane pays from this many twins in a run, on average.
_LANES = 64


def capacities(prepared: PreparedBatch, plan: Plan) -> Tensor | None:
    """Return ``[G]`` the length of each run of twins at its first object and 0 at the others, if the runs are long."""
    batch, objects = prepared.batch, prepared.batch.targets.row_count
    if plan.kept_edges is not KeptEdges.NONE or batch.edges or not plan.assignment.tries_next_best:
        return None
    if not objects or objects < _MANY * np.count_nonzero(batch.targets.counts):
        return None
    is_twin = continues_run(prepared.object_image)
    for column in map(as_columns, batch.targets.columns.values()):
        is_twin[1:].mul_((column[:, 1:] == column[:, :-1]).all(0))
    if objects < _MANY * (objects - int(is_twin.sum())):
        return None
    run = (1 - is_twin).cumsum_(0)
    return take(tally(run, objects + 1), run).mul_(1 - is_twin)


def are_told_apart(capacity: Tensor, *verdicts: Tensor | None) -> bool:
    """Return whether some twins differ in one of these ``[G]`` columns, as under a rule that goes by position."""
    is_twin = capacity[1:] == 0
    return any(bool((is_twin & (each[1:] != each[:-1])).any()) for each in verdicts if each is not None)


class TwinMatcher(Matcher):
    """A matcher whose objects can each be taken as often as their ``capacity [G]`` says."""

    def __init__(self, counted: Tensor, reusable: Tensor, *, image: Tensor, capacity: Tensor) -> None:
        super().__init__(counted, reusable, image=image)
        self._room = capacity.int().masked_fill_(reusable, torch.iinfo(torch.int32).max).repeat(_LANES, 1)

    def _match_at_once(self, detection: Tensor, object: Tensor, live: Tensor, max_rounds: int | None = None) -> Tensor:
        if not len(live):
            return live
        objects, order = stable_sort(object)
        heads = torch.searchsorted(objects, objects)

        def available(picks: Tensor) -> Tensor:
            """Return the lanes in which the picks of earlier detections leave room in each edge's object."""
            words = torch.zeros_like(picks)
            for lanes, shifts, flags in self._unpacked(take(picks, order)):
                earlier = flags.view(-1).cumsum(0, dtype=torch.int32).view_as(flags).sub_(flags)
                has_room = earlier - take_columns(earlier, heads) < take_columns(self._room[lanes], objects)
                words += (has_room.long() << shifts).sum(0)
            return torch.empty_like(words).scatter_(0, order, words)

        max_edges = int(tally(detection, len(self._image)).max())
        picks = self._run_rounds(detection, object, live, max_edges, available, max_rounds)
        self._free.zero_()
        for lanes, shifts, flags in self._unpacked(picks):
            self._room[lanes].scatter_add_(1, object.expand_as(flags), flags.neg_())
            self._free += (self._room[lanes].bool().long() << shifts).sum(0)
        return picks

    def _unpacked(self, words: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yield a few lanes at a time, as a slice and as a column of shifts, with their int32 ``[lanes, E]`` bits."""
        step = max(self._budget.cells // len(words), 1)
        for first in range(0, _LANES, step):
            lanes = slice(first, first + step)
            shifts = positions(_LANES, words)[lanes].unsqueeze(1)
            yield lanes, shifts, (words >> shifts).bitwise_and_(1).int()
