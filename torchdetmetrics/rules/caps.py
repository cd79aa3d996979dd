"""Caps on the number of detections per image.

They apply after matching, since a lower-ranked detection never changes a higher one's match.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..ops.indexing import stable_order, take


@dataclass(frozen=True)
class Caps:
    """Ascending ``limits`` on the detections of an image, or ``per_class`` on those of one class in an image."""

    limits: tuple[int, ...]
    per_class: bool

    def count_exceeded(self, image: Tensor, class_number: Tensor, classes: int, group: Tensor, most: int) -> Tensor:
        """Return ``[D]`` uint8: how many of the caps leave each detection out.

        Args:
            group: ``[D]`` a number for each pair of an image and a class.
            most: The largest number of detections in an image.
        """
        limits = [limit for limit in self.limits if limit < most]
        exceeded = torch.zeros_like(image, dtype=torch.uint8)
        order = stable_order(class_number, classes) if limits and self.per_class and classes > 1 else None
        ranked = image if order is None else take(group, order)  # Those that compete are neighbors, the best first.
        same = torch.empty_like(ranked)
        for limit in limits:  # On a CPU, eq is vectorized only if it keeps the dtype.
            exceeded[limit:].add_(torch.eq(ranked[limit:], ranked[:-limit], out=same[limit:]).byte())
        return exceeded if order is None else torch.empty_like(exceeded).scatter_(0, order, exceeded)

    def within(self, caps_exceeded: Tensor, limit: int | None = None) -> Tensor:
        """Return ``[D]`` bool: which detections one of the limits, by default the largest, lets in."""
        return caps_exceeded <= (max(len(self.limits) - 1, 0) if limit is None else self.limits.index(limit))
