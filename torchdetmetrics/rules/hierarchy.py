"""A hierarchy of classes, as in Open Images: a dog is also an animal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np
import torch

from ..ops.devices import upload
from ..ops.indexing import spans, take
from ..structures.instances import NEGATIVE_CLASSES, POSITIVE_CLASSES, Batch, Instances
from .status import Rule


class Hierarchy(Rule):
    """Copies each object once to every ancestor of its class. Predictions stay as they are.

    A class that an image is known to show implies its ancestors, and one that it lacks implies its descendants.
    """

    def __init__(self, parents: Mapping[int, Sequence[int]]) -> None:
        ancestors: dict[int, set[int]] = {}
        try:
            for label in TopologicalSorter(parents).static_order():
                ancestors[label] = {label}.union(*(ancestors[parent] for parent in parents.get(label, ())))
        except CycleError as error:
            raise ValueError(f"Protocol.class_parents: expected no circle, found {error.args[1]}.") from None
        # Every class is paired with itself too.
        self.pairs = tuple(sorted((label, ancestor) for label, own in ancestors.items() for ancestor in own))

    def rewrite(self, batch: Batch) -> Batch:
        upward = np.array(self.pairs, dtype=np.int64)
        downward = np.array(sorted(pair[::-1] for pair in self.pairs), dtype=np.int64)
        directions, lists = {POSITIVE_CLASSES: upward, NEGATIVE_CLASSES: downward}, batch.targets.class_lists
        lists = lists | {key: _expanded(lists[key], pairs) for key, pairs in directions.items() if key in lists}
        return replace(batch, targets=replace(_expanded(batch.targets, upward), class_lists=lists))


def _expanded(side: Instances, pairs: np.ndarray) -> Instances:
    """Return each row once for every class that the ascending ``pairs [N, 2]`` give its own."""
    sources, relatives = upload(np.ascontiguousarray(pairs.T), side.device)
    labels = side.columns["labels"].long()
    first = torch.searchsorted(sources, labels)
    known = torch.searchsorted(sources, labels, right=True) - first
    copies = known.clamp(min=1)
    expanded = side.repeat_rows(copies)
    row, pair = spans(first, copies, expanded.row_count)
    relative = take(relatives, pair.clamp_(max=len(relatives) - 1))
    return expanded.with_columns(labels=torch.where(take(known, row) > 0, relative, take(labels, row)))
