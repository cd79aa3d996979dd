"""A user's own similarity, for whatever shapes the package does not know."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..inputs.fields import Field, as_numbers, as_tensor
from ..ops.devices import budget, move
from ..ops.indexing import nonzero_rows, take
from ..structures.instances import Batch
from ..structures.rows import Edges
from .base import Geometry, Measurement, Overlaps, not_finite, raise_for_bad_targets, similar_enough
from .candidates import Pairing, all_pairs, candidate_pairs


@dataclass(frozen=True)
class Similarity(Geometry):
    """A geometry from a function. Its values are compared with ``iou_thresholds``, so they belong in [0, 1].

    Args:
        function: ``function(detections, objects)``, each holding rows of ``key`` as they were given.
        key: The key of the per-image dicts that holds the shapes, ``[N, ...]``.
        paired: If false, the function gets one image's N and M rows and returns ``[N, M]``, once an image in
            ``update()``. If true, it gets two equally long lists of rows from many images and returns one value a
            pair, in ``compute()``; that is much faster.
        name: The prefix of its keys when several geometries are evaluated.
    """

    function: Callable[[Tensor, Tensor], Any]
    key: str = "boxes"
    paired: bool = False
    name: str = "custom"

    threshold_name = "similarity"

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"Similarity(function): expected a function, found {type(self.function).__name__}.")
        if self.key in ("masks", "labels", "scores", "area"):
            raise ValueError(f"Similarity(key): {self.key!r} has a meaning of its own. Store the shapes under another.")

    def default_ranges(self, ranges: Mapping[str, tuple[float, float]]) -> Mapping[str, tuple[float, float]]:
        return {}

    def fields(self, side: str, keys: set[str]) -> list[Field]:
        return [Field(self.key, None)]

    def _call(self, found: Tensor, objects: Tensor, expected: tuple[int, ...]) -> Tensor:
        values = as_tensor(as_numbers(self.function(found, objects), "The similarity function's result"))
        if values.shape != expected:
            raise ValueError(
                f"The similarity function got {len(found)} detections and {len(objects)} objects, so expected shape "
                f"{list(expected)}, found {list(values.shape)}. See Similarity's option `paired`."
            )
        return move(values, found.device).double()

    def reduce(self, batch: Batch, measurement: Measurement) -> Batch:
        if self.paired:
            return batch
        sides = (side.columns[self.key].split(side.counts) for side in (batch.preds, batch.targets))
        matrices = [self._call(a, b, (len(a), len(b))) for a, b in zip(*sides) if len(a) and len(b)]
        return with_edges(batch, self.name, matrices, measurement)

    def overlaps(self, batch: Batch, pairing: Pairing, measurement: Measurement) -> Overlaps:
        found, objects = (side.columns[self.key] for side in (batch.preds, batch.targets))
        found_columns, features = (rows.reshape(len(rows), math.prod(rows.shape[1:])).T for rows in (found, objects))
        raise_for_bad_targets(
            not_finite(features.double()), batch.targets, self.key, "finite values", "Correct the annotation."
        )
        broken = not_finite(found_columns.double())

        def edges() -> Iterator[Edges]:
            step = budget(batch.device).cells // 4
            for detection, target in candidate_pairs(pairing, None):
                valid = nonzero_rows(~take(broken, detection))
                if len(valid):
                    detection, target = take(detection, valid), take(target, valid)
                    parts = zip(detection.split(step), target.split(step))
                    values = [self._call(take(found, a), take(objects, b), (len(a),)) for a, b in parts]
                    yield similar_enough(detection, target, torch.cat(values), measurement.min_similarity)

        return Overlaps(
            edges() if self.paired else [batch.edges[self.name]], features, found_columns, None, None, broken
        )


def with_edges(batch: Batch, name: str, matrices: Sequence[Tensor], measurement: Measurement) -> Batch:
    """Store the edges of ``[N, M]`` similarity matrices, one for each image that has both detections and objects."""
    edges = Edges.empty(batch.device)
    if matrices:
        detection, target, allowed = all_pairs(batch, measurement.across_classes)
        similarity = move(torch.cat([matrix.flatten() for matrix in matrices]), batch.device)
        edges = Edges(detection, target, similarity).select(
            nonzero_rows(allowed & (similarity >= measurement.min_similarity))
        )
    return replace(batch, edges=batch.edges | {name: edges})
