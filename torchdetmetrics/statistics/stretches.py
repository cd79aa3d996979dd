"""The curves of all classes at one threshold, laid out so that many weightings of the images are averaged at once.

The order of the detections is the same under every weighting. A curve is therefore cut once into *stretches*: some
false positives and then some true ones. Precision peaks at the end of a stretch, and what a stretch weighs is a sum of
rows of the weights. The V weightings are the innermost dimension, over which every op is vectorized. Running along a
curve then takes a few steps through all *strips* of L consecutive stretches at once, and a short scan over the strips.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from ..ops.indexing import owners, positions, run_heads, spans, starts, take, tally

_LONGEST_STRIP = 16


class Sums(NamedTuple):
    """Consecutive lists of ``rows``, each of which begins at its place in ``firsts``."""

    rows: Tensor
    firsts: Tensor

    def of(self, table: Tensor) -> Tensor:
        """Return ``[lists, V]``: the sum of each list's rows of a float ``table [N, V]``."""
        if not len(self.rows):
            return table.new_zeros(len(self.firsts), table.shape[1])
        return embedding_bag(self.rows, table, self.firsts, mode="sum")


class Stretches:
    """The stretches of K curves, of which at least one has a true positive.

    Args:
        true: ``[N]`` the table row of each true positive, by class and then best score first.
        classes: ``[N]`` its class, below ``class_count``.
        false: The table rows of the false positives in the same order, without any after a class's last true one.
        false_before: ``[N]`` how many of these come before each true positive.
    """

    def __init__(self, true: Tensor, classes: Tensor, false: Tensor, false_before: Tensor, class_count: int) -> None:
        heads = run_heads(false_before + classes)
        classes = take(classes, heads)
        per_class = tally(classes, class_count)
        self._length = length = min(math.isqrt(len(heads) // int(per_class.count_nonzero())), _LONGEST_STRIP)
        strips_per_class = (per_class + (length - 1)) // length
        strips, first_strip = int(strips_per_class.sum()), starts(strips_per_class)
        self._classes = owners(strips_per_class, strips)
        self._first_strip = take(first_strip, self._classes)
        self._by_class = Sums(positions(strips, heads), first_strip)

        # The lists are ordered as [L, true or false, strips]. Those that fill up a class's last strip are empty.
        place = positions(len(heads), heads) + take(first_strip * length - starts(per_class), classes)
        place = place % length * (2 * strips) + place // length
        place = torch.cat([place, place + strips])
        bounds = torch.cat([heads, pad(take(false_before, heads), (1, 0)) + len(true)])
        firsts, counts = (
            heads.new_zeros(length * 2 * strips).scatter_(0, place, each) for each in (bounds[:-1], bounds.diff())
        )
        rows = torch.cat([true, false])
        self._lists = Sums(take(rows, spans(firsts, counts, len(rows))[1]), starts(counts))

    def areas(self, table: Tensor, reached: Callable[[Tensor, Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """Return ``[K, V]``: the weighted sum of each curve's envelope, and its true positives.

        Args:
            table: ``[rows, V]`` weights, in a float dtype that holds their sums exactly.
            reached: Given ``[L + 1, strips, V]`` true positives and the strips' classes, it returns how much of the
                interpolation's weight they reach.
        """
        counts = self._lists.of(table).view(self._length, 2, len(self._classes), -1)
        steps = counts.unbind()
        for earlier, step in pairwise(steps):
            step += earlier
        totals = self._by_class.of(counts[-1, 0])
        running = pad(counts[-1].transpose(1, 2), (1, 0)).long().contiguous().cumsum_(2).transpose(1, 2).contiguous()
        before = (running[:, :-1] - running.index_select(1, self._first_strip)).to(counts.dtype)
        counts += before

        true_positives = counts.new_empty((self._length + 1, *counts.shape[2:]), dtype=torch.float64)
        true_positives[0], true_positives[1:] = before[0], counts[:, 0]
        detections = (counts[:, 0] + counts[:, 1]).clamp_(min=1).double()
        envelope = self._envelope(torch.div(true_positives[1:], detections, out=detections))
        return self._by_class.of(envelope.mul_(reached(true_positives, self._classes).diff(dim=0)).sum(0)), totals

    def _envelope(self, precision: Tensor) -> Tensor:
        """Turn ``precision [L, strips, V]`` into the best from each stretch to the end of its curve."""
        steps = precision.unbind()
        for later, step in pairwise(steps[::-1]):
            step.clamp_(min=later)
        # Fixed point with the class in the top bits keeps the running maximum within each class.
        best, classes = precision[0].flip(0).T.contiguous(), self._classes.flip(0)
        bits = 61 - len(self._by_class.firsts).bit_length()
        source = (best * 2.0**bits).long().sub_(classes << (bits + 1)).cummax(1).indices
        beyond = best.gather(1, source)[:, :-1].mul_(classes[1:] == classes[:-1])
        return precision.clamp_(min=pad(beyond, (1, 0)).T.contiguous().flip(0))
