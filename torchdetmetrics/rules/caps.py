"""Caps on the number of detections.

They apply after matching, since a lower-ranked detection never changes a higher one's match.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..ops.indexing import descending_order, stable_order, stable_sort, take


@dataclass(frozen=True)
class Caps:
    """Ascending ``limits`` on the detections ``per`` class in an image, per image, or per class in the data set."""

    limits: tuple[int, ...]
    per: str

    def may_bite(self, most: int) -> bool:
        """Return whether the largest cap may leave some out of a chunk with at ``most`` so many in an image."""
        return self.per != "data set" and bool(self.limits) and most > self.limits[-1]

    def count_exceeded(self, image: Tensor, class_number: Tensor, classes: int, group: Tensor, most: int) -> Tensor:
        """Return ``[D]`` uint8: how many of the caps within images leave each detection out.

        Args:
            group: ``[D]`` a number for each pair of an image and a class.
            most: The largest number of detections in an image.
        """
        limits = [limit for limit in self.limits if limit < most and self.per != "data set"]
        order = stable_order(class_number, classes) if limits and self.per == "class" and classes > 1 else None
        return _exceeded(image if order is None else take(group, order), order, limits)

    def count_exceeded_in_data_set(self, score: Tensor, label: Tensor, label_bound: int | None) -> Tensor:
        """Do as :meth:`count_exceeded` for caps on each class, given the detections of all images."""
        order = descending_order(score)
        labels, by_label = stable_sort(take(label, order), label_bound)
        return _exceeded(labels, take(order, by_label), [limit for limit in self.limits if limit < len(label)])

    def within(self, caps_exceeded: Tensor, limit: int | None = None) -> Tensor:
        """Return ``[D]`` bool: which detections one of the limits, by default the largest, lets in."""
        return caps_exceeded <= (max(len(self.limits) - 1, 0) if limit is None else self.limits.index(limit))


def _exceeded(ranked: Tensor, order: Tensor | None, limits: list[int]) -> Tensor:
    """Count the limits that each row exceeds. In ``order``, rivals are neighbors with equal keys, the best first."""
    exceeded, same = torch.zeros_like(ranked, dtype=torch.uint8), torch.empty_like(ranked)
    for limit in limits:  # On a CPU, eq is vectorized only if it keeps the dtype.
        exceeded[limit:].add_(torch.eq(ranked[limit:], ranked[:-limit], out=same[limit:]).byte())
    return exceeded if order is None else torch.empty_like(exceeded).scatter_(0, order, exceeded)
