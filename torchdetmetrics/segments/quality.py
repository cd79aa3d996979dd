"""Panoptic, segmentation and recognition quality from four sums for each category."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..analysis.table import Table
from .categories import Categories

NAMES = ("pq", "sq", "rq")


@dataclass(frozen=True, eq=False)
class Quality:
    """The sums of each category, in the order of the labels."""

    categories: Categories
    iou: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray
    false_negatives: np.ndarray

    @staticmethod
    def of(true: np.ndarray, predicted: np.ndarray, categories: Categories) -> Quality:
        """Return the sums of segments whose first rows are their labels and ignore flags, and whose last is the IoU."""
        size, label, iou = len(categories.ids), predicted[0].astype(int), predicted[-1]
        objects, detections = (np.bincount(each[0, each[1] == 0].astype(int), None, size) for each in (true, predicted))
        hits = np.bincount(label[iou > 0], minlength=size)
        return Quality(categories, np.bincount(label, iou, size), hits, detections - hits, objects - hits)

    @property
    def present(self) -> np.ndarray:
        """Return which categories enter the means: those with a true positive, a false positive or a miss."""
        return self.true_positives + self.false_positives + self.false_negatives > 0

    def per_class(self) -> np.ndarray:
        """Return ``[categories, 3]`` PQ, SQ and RQ, which are 0 for an absent category."""
        hits = self.true_positives
        weight = (hits + (self.false_positives + self.false_negatives) / 2).clip(0.5)
        return np.stack([self.iou / weight, self.iou / hits.clip(1), hits / weight], 1)

    def summary(self) -> dict[str, float]:
        """Return ``pq``, ``sq`` and ``rq``, and each with ``_things`` and ``_stuff``. A mean of nothing is NaN."""
        values, present = self.per_class(), self.present
        things = np.arange(len(values)) < len(self.categories.things)
        summary: dict[str, float] = {}
        for suffix, among in (("", present), ("_things", present & things), ("_stuff", present & ~things)):
            means = values[among].mean(0).tolist() if among.any() else [math.nan] * 3
            summary |= {name + suffix: mean for name, mean in zip(NAMES, means)}
        return summary

    def table(self, names: dict[int, str] | None = None) -> Table:
        """Return a row for each category that is present."""
        columns: dict[str, Any] = dict(zip(NAMES, self.per_class().T))
        columns |= {"tp": self.true_positives, "fp": self.false_positives, "fn": self.false_negatives}
        classes = [(names or {}).get(each, str(each)) for each in self.categories.ids[self.present].tolist()]
        return Table({"class": classes} | {key: column[self.present].tolist() for key, column in columns.items()})
