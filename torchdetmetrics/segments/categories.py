"""The categories of a panoptic data set."""

from __future__ import annotations

from collections.abc import Collection
from operator import index

import numpy as np

from ..ops.arguments import as_flag, as_python

VOID = -1  # the label of an unknown category, and the segment of a pixel that belongs to none


class Categories:
    """Things and stuff. A category's *label* is its place among the sorted things followed by the sorted stuff."""

    def __init__(self, things: Collection[int], stuffs: Collection[int], allow_unknown: bool = False) -> None:
        self.things, self.stuffs = _sorted_ids("things", things), _sorted_ids("stuffs", stuffs)
        self.allow_unknown = as_flag("allow_unknown_preds_category", allow_unknown)
        if shared := sorted({*self.things} & {*self.stuffs}):
            raise ValueError(f"Expected `things` and `stuffs` to have distinct keys, found {shared} in both.")
        if not self.things and not self.stuffs:
            raise ValueError("At least one of `things` and `stuffs` must be non-empty.")
        self.ids = np.array(self.things + self.stuffs, dtype=np.int64)
        self._order = np.argsort(self.ids)

    def labels(self, ids: np.ndarray) -> np.ndarray:
        """Return the labels of category ids, and ``VOID`` for unknown ones."""
        labels = self._order[np.searchsorted(self.ids, ids, sorter=self._order) % len(self.ids)]
        return np.where(self.ids[labels] == ids, labels, VOID)


def _sorted_ids(name: str, ids: Collection[int]) -> list[int]:
    try:
        return sorted(set(map(index, as_python(ids))))
    except TypeError:
        raise TypeError(f"Expected argument `{name}` to contain `int` categories, found {ids!r:.80}.") from None
