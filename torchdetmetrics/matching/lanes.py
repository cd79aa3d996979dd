"""Lanes: every (area range, threshold) is one bit, so that all of them are matched at once.

Bits sit in int16 *fields*, each for one area range and up to 15 thresholds. Four fields are one int64 *word*, which is
what the matcher works on; a ``view`` turns one into the other. COCO's 40 lanes are one word.

Areas are stored as *bands*: the bounds of all ranges cut the number line into intervals, and all areas of one
interval lie in the same ranges. Band 0 lies in none, and also marks whatever is to be ignored.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import upload
from ..ops.indexing import narrowest, take

FIELD_BITS = 15
IGNORED_BIN = 0


class Lanes:
    """The lane layout for ascending similarity ``floors`` and inclusive area ``ranges``."""

    def __init__(self, min_similarities: Sequence[float], ranges: Sequence[tuple[float, float]]) -> None:
        self.min_similarities = np.array(min_similarities, dtype=np.float64)
        self.ranges, self.areas = tuple(ranges), len(ranges)
        self.widths = [
            min(FIELD_BITS, len(min_similarities) - first) for first in range(0, len(min_similarities), FIELD_BITS)
        ]
        used = len(self.widths) * self.areas
        self.fields = -(-used // 4) * 4

        # A band begins at each lower bound and just above each upper bound. No area is negative, so 1 starts at 0.
        cuts = {float(low) for low, _ in ranges} | {math.nextafter(high, math.inf) for _, high in ranges}
        self._cuts = sorted(cut for cut in cuts if 0 < cut < math.inf)
        inside = [[low <= start <= high for low, high in ranges] for start in (-1, 0, *self._cuts)]
        self.inside = np.array(inside)  # [bands, areas]

        reached = np.arange(len(min_similarities) + 1)[:, None] - FIELD_BITS * np.arange(len(self.widths))
        self._reach = np.zeros((len(min_similarities) + 1, self.fields), dtype=np.int16)
        self._reach[:, :used] = np.repeat((1 << reached.clip(0, FIELD_BITS)) - 1, self.areas, axis=1)
        self._counted = np.zeros((len(inside), self.fields), dtype=np.int16)
        self._counted[:, :used] = np.tile(self.inside, len(self.widths)) * self._reach[-1, :used]

    def area_bins(self, areas: Tensor) -> Tensor:
        """The band of each area. A few comparisons are several times as fast as ``bucketize``."""
        area_bin = torch.ones_like(areas, dtype=narrowest(len(self.inside)))
        for cut in self._cuts:
            area_bin += (areas >= cut).view(torch.uint8)
        return area_bin

    def reached_by(self, similarity: Tensor) -> Tensor:
        """Return words ``[N, W]`` with the lanes set whose threshold each similarity reaches."""
        levels = torch.bucketize(similarity, upload(self.min_similarities, similarity.device), right=True)
        return take(upload(self._reach.view(np.int64), similarity.device), levels)

    def counted(self, area_bins: Tensor) -> Tensor:
        """Words ``[N, W]`` with the lanes set whose area range holds the band."""
        return take(upload(self._counted.view(np.int64), area_bins.device), area_bins.int())

    def within(self, area_bins: Tensor, area: int) -> Tensor:
        """uint8 flags: whether each band lies in one area range, whose bands are always consecutive."""
        members = np.flatnonzero(self.inside[:, area]).tolist()
        return area_bins.clamp(members[0], members[-1]).eq_(area_bins).to(torch.uint8)  # only in place is eq vectorised

    def field(self, fields: Tensor, block: int, area: int) -> Tensor:
        """Of ``fields [N, F]``, the one for a block of thresholds in one area range."""
        return fields[:, block * self.areas + area]

    def count(self, fields: Tensor) -> Tensor:
        """Of ``fields [N, F]``, the ``[N]`` int16 number of thresholds that are set in the area range of everything."""
        bits = [unpack(self.field(fields, block, 0).contiguous(), 0, width) for block, width in enumerate(self.widths)]
        return torch.cat(bits).sum(0, dtype=torch.int16)

    def is_set(self, fields: Tensor, threshold: int, area: int = 0) -> Tensor:
        """Of ``fields [N, F]``, one lane as ``[N]`` bool."""
        block, bit = divmod(threshold, FIELD_BITS)
        return (self.field(fields, block, area) & (1 << bit)).bool()


def unpack(field: Tensor, first: int, stop: int) -> Tensor:
    """Bits ``first`` to ``stop`` of an int16 ``field [N]``, as ``[stop - first, N]`` zeros and ones."""
    shifts = torch.arange(first, stop, dtype=torch.int16, device=field.device)
    return (field >> shifts.unsqueeze(1)).bitwise_and_(1)
