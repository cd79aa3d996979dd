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

    def count_exceeded(
        self, rank_in_image: Tensor, class_number: Tensor, classes: int, group: Tensor, most: int
    ) -> Tensor:
        """Return ``[D]`` uint8: how many of the caps leave each detection out.

        Args:
            group: ``[D]`` a number for each pair of an image and a class.
            most: The largest number of detections in an image.
        """
        limits = [limit for limit in self.limits if limit < most]
        exceeded = torch.zeros_like(rank_in_image, dtype=torch.uint8)
        if not limits or not self.per_class or classes == 1:
            for limit in limits:
                exceeded += (rank_in_image >= limit).view(torch.uint8)
            return exceeded
        order = stable_order(class_number, classes)  # by class, image and score
        ranked = take(group, order)
        for limit in limits:
            exceeded[limit:].add_((ranked[limit:] == ranked[:-limit]).view(torch.uint8))
        return torch.empty_like(exceeded).scatter_(0, order, exceeded)

    def within(self, caps_exceeded: Tensor, limit: int | None = None) -> Tensor:
        """Return ``[D]`` bool: which detections one of the limits, by default the largest, lets in."""
        return caps_exceeded <= (max(len(self.limits) - 1, 0) if limit is None else self.limits.index(limit))
