"""Counts the pixels that run-length encoded masks share, without drawing any."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import budget, hand_over, slices_within
from ..ops.indexing import host_ranges, take
from ..structures.rows import join
from .decoding import Runs
from .words import segment_sums

_APART = 32  # Masks lie on one line, with their number in the bits from this one up.


def _on_one_line(runs: Runs) -> np.ndarray:
    """Return ``[2, R + 1]``: where all runs begin and have ended, and last an empty one beyond them."""
    ends = np.empty((2, len(runs.ends) + 1), np.int64)
    ends[:, -1] = 1 << 62
    np.add(runs.ends.T, np.repeat(np.arange(len(runs.counts)) << _APART, runs.counts), out=ends[:, :-1])
    return ends


class RunIndex:
    """Finds the runs of some masks by their position."""

    def __init__(self, runs: Runs) -> None:
        self.runs, (self._start, self._stop) = runs, _on_one_line(runs)
        self._before = np.append(0, np.cumsum(self._stop - self._start))

    def between(self, masks: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """Return ``[3, P]`` for the runs of each mask that reach into a stretch: the first, how many, their area."""
        first = np.searchsorted(self._stop, start + (masks << _APART), "right")
        last = np.maximum(np.searchsorted(self._start, stop + (masks << _APART)), first)
        return np.stack([first, last - first, self._before[last] - self._before[first]])

    def intersections(
        self, first: np.ndarray, counts: np.ndarray, others: Runs, masks: np.ndarray, device: torch.device
    ) -> Tensor:
        """Return the float64 number of pixels that each range of runs shares with one of the ``masks`` of ``others``.

        The pixels that a mask has within a run are those that it has before the run's end, less those before its start.
        """
        start, stop = hand_over(_on_one_line(others), device)
        before, sums = (stop - start).cumsum_(0).sub_(stop), []
        for part in slices_within(counts, budget(device).pairs):
            chosen = self.runs.ends.take(host_ranges(first[part], counts[part]), axis=0).ravel()
            chosen += np.repeat(masks[part] << _APART, 2 * counts[part])
            queries = hand_over(chosen, device)
            run = torch.bucketize(queries, stop)  # the first run that has not ended before the query
            covered = queries.clamp_(min=take(start, run)).add_(take(before, run))
            sums.append(segment_sums((covered[1::2] - covered[::2]).double(), counts[part]))
        return join(sums) if sums else torch.zeros(0, dtype=torch.float64, device=device)
