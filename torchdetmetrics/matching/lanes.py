"""Lanes: every pair of an area range and a threshold is one bit, so that all of them are matched at once.

Bits sit in int16 *fields*, each for one area range and a group of up to 15 thresholds. Four fields are one int64
*word*, which is what the matcher works on; a ``view`` turns one into the other. COCO's 40 lanes are one word.

Areas are stored as *area bins*: the bounds of all ranges cut the number line into intervals, and all areas of one
interval lie in the same ranges. Bin 0 lies in none, and marks whatever is to be ignored.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import upload
from ..ops.indexing import concatenated, narrowest, take

FIELD_BITS = 15
IGNORED_BIN = 0
_FEW_BOUNDS = 16


class Lanes:
    """Lays out the lanes of T ascending ``min_similarities`` and A area ``ranges``, whose bounds are inclusive."""

    def __init__(self, min_similarities: Sequence[float], ranges: Sequence[tuple[float, float]]) -> None:
        self.min_similarities = np.array(min_similarities, dtype=np.float64)
        self.ranges, self.areas = tuple(ranges), len(ranges)
        # Thresholds are split into groups that fit a field. These are the groups' sizes.
        self.widths = [
            min(FIELD_BITS, len(min_similarities) - first) for first in range(0, len(min_similarities), FIELD_BITS)
        ]
        used = len(self.widths) * self.areas
        self.fields = 4 * math.ceil(used / 4)  # F, which fills whole words

        # A bin begins at each lower bound and just above each upper bound. No area is negative, so bin 1 starts at 0.
        cuts = {float(low) for low, _ in ranges} | {math.nextafter(high, math.inf) for _, high in ranges}
        self._cuts = sorted(cut for cut in cuts if 0 < cut < math.inf)
        inside = [[low <= start <= high for low, high in ranges] for start in (-1, 0, *self._cuts)]
        self.inside = np.array(inside)  # [area bins, A]

        # Two tables of fields: by the number of thresholds that are reached, and by area bin.
        reached = np.arange(len(min_similarities) + 1)[:, None] - FIELD_BITS * np.arange(len(self.widths))
        self._lanes_reached = np.zeros((len(min_similarities) + 1, self.fields), dtype=np.int16)
        self._lanes_reached[:, :used] = np.repeat((1 << reached.clip(0, FIELD_BITS)) - 1, self.areas, axis=1)
        self._counted = np.zeros((len(inside), self.fields), dtype=np.int16)
        self._counted[:, :used] = np.tile(self.inside, len(self.widths)) * self._lanes_reached[-1, :used]

    @cached_property
    def _first_and_last_bin(self) -> list[list[int]]:
        """Return both for each area range, whose bins are always consecutive."""
        return [np.flatnonzero(column)[[0, -1]].tolist() for column in self.inside.T]

    def area_bins(self, areas: Tensor) -> Tensor:
        """Return the bin of each area."""
        return _count_reached(areas, self._cuts, narrowest(len(self.inside))).add_(1)

    def reached_by(self, similarity: Tensor) -> Tensor:
        """Return words ``[N, W]`` with the lanes set whose threshold each similarity reaches."""
        reached = _count_reached(similarity, self.min_similarities, narrowest(len(self._lanes_reached)))
        return take(upload(self._lanes_reached.view(np.int64), similarity.device), reached.int())

    def counted(self, area_bins: Tensor) -> Tensor:
        """Return words ``[N, W]`` with the lanes set whose area range holds each bin."""
        return take(upload(self._counted.view(np.int64), area_bins.device), area_bins.int())

    def within(self, area_bins: Tensor, area: int) -> Tensor:
        """Return uint8 flags: whether each bin lies in one area range."""
        # On a CPU, eq is vectorized only in place.
        return area_bins.clamp(*self._first_and_last_bin[area]).eq_(area_bins).to(torch.uint8)

    def within_each(self, area_bins: Tensor, areas: slice) -> Tensor:
        """Return :meth:`within` for several area ranges, as ``[areas, N]``."""
        bounds = np.array(self._first_and_last_bin[areas], np.uint8 if area_bins.dtype == torch.uint8 else np.int32)
        first, last = upload(bounds.T[:, :, None], area_bins.device).unbind()
        nearest = torch.maximum(area_bins, first)
        return torch.minimum(nearest, last, out=nearest).eq_(area_bins).to(torch.uint8)

    def field(self, fields: Tensor, group: int, area: int) -> Tensor:
        """Return the column of ``fields [N, F]`` for one group of thresholds in one area range."""
        return fields[:, group * self.areas + area]

    def count(self, fields: Tensor) -> Tensor:
        """Return ``[N]`` int16: how many thresholds of ``fields [N, F]`` are set in area range 0 (everything)."""
        bits = [unpack(self.field(fields, group, 0).contiguous(), 0, width) for group, width in enumerate(self.widths)]
        return concatenated(bits).sum(0, dtype=torch.int16)

    def is_set(self, fields: Tensor, threshold_index: int, area: int = 0) -> Tensor:
        """Return one lane of ``fields [N, F]`` as ``[N]`` bool."""
        group, bit = divmod(threshold_index, FIELD_BITS)
        return (self.field(fields, group, area) & (1 << bit)).bool()


def _count_reached(values: Tensor, bounds: Sequence[float] | np.ndarray, dtype: torch.dtype) -> Tensor:
    """Return how many of the ascending ``bounds`` each value reaches. For a few, comparing beats searching."""
    limits = upload(bounds, values.device, np.float64)
    if len(bounds) > _FEW_BOUNDS:
        return torch.bucketize(values, limits, right=True).to(dtype)
    return (values >= limits.unsqueeze(1)).view(torch.uint8).sum(0, dtype=dtype)


def unpack(field: Tensor, first: int, stop: int) -> Tensor:
    """Return bits ``first`` to ``stop - 1`` of an int16 ``field [N]``, as ``[stop - first, N]`` zeros and ones."""
    shifts = torch.arange(first, stop, dtype=torch.int16, device=field.device)
    return (field >> shifts.unsqueeze(1)).bitwise_and_(1)
