"""Evaluate shapes that the package does not know, by a user's own similarity function."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..inputs.fields import Field, as_numbers, as_tensor
from ..ops.devices import budget, move
from ..ops.indexing import as_columns, nonzero_rows, take
from ..structures.edges import Edges
from ..structures.instances import Batch
from ..structures.validity import not_finite, raise_for_bad_targets
from .base import Geometry, Measurement, Overlaps
from .candidates import Pairing, all_pairs, candidate_pairs


@dataclass(frozen=True)
class Similarity(Geometry):
    """Make a geometry from a function. Its values are compared with ``iou_thresholds``, so they belong in [0, 1].

    Args:
        function: ``function(detections, objects)``, each holding rows of ``key`` as they were given.
        key: The key of the per-image dicts that holds the shapes, ``[N, ...]``.
        paired: If false, the function gets one image's D and G rows and returns ``[D, G]``, once per image in
            ``update()``. If true, it gets two equally long tensors of rows from many images and returns one value per
            pair, in ``compute()``. That is faster, since it takes fewer calls.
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

    def fields(self, side: str, keys: set[str]) -> list[Field]:
        return [Field(self.key, None)]

    def _call(self, detections: Tensor, objects: Tensor, expected: tuple[int, ...]) -> Tensor:
        values = as_tensor(as_numbers(self.function(detections, objects), "The similarity function's result"))
        if values.shape != expected:
            raise ValueError(
                f"The similarity function got {len(detections)} detections and {len(objects)} objects, so expected "
                f"shape {list(expected)}, found {list(values.shape)}. See Similarity's option `paired`."
            )
        return move(values, detections.device).double()

    def reduce(self, batch: Batch, measurement: Measurement) -> Batch:
        if self.paired:
            return batch
        sides = (side.columns[self.key].split(side.counts) for side in (batch.preds, batch.targets))
        matrices = [self._call(a, b, (len(a), len(b))) for a, b in zip(*sides) if len(a) and len(b)]
        return with_edges(batch, self.name, matrices, measurement)

    def overlaps(self, batch: Batch, pairing: Pairing, measurement: Measurement) -> Overlaps:
        detections, objects = (side.columns[self.key] for side in (batch.preds, batch.targets))
        bad = not_finite(as_columns(objects).double())
        raise_for_bad_targets(bad, batch.targets, self.key, "finite values", "Correct the annotation.")
        broken = not_finite(as_columns(detections).double())

        def edges() -> Iterator[Edges]:
            step = budget(batch.device).cells // 4
            for detection, object in candidate_pairs(pairing, None):
                valid = nonzero_rows(~take(broken, detection))
                if len(valid):
                    detection, object = take(detection, valid), take(object, valid)
                    parts = zip(detection.split(step), object.split(step))
                    values = [self._call(take(detections, a), take(objects, b), (len(a),)) for a, b in parts]
                    yield Edges.reaching(
                        measurement.min_similarity, detection=detection, object=object, similarity=torch.cat(values)
                    )

        return Overlaps(edges=edges() if self.paired else [batch.edges[self.name]], broken=broken)


def with_edges(batch: Batch, name: str, matrices: Sequence[Tensor], measurement: Measurement) -> Batch:
    """Return the batch with the edges of ``[D, G]`` similarity matrices, one per image with rows on both sides."""
    edges = Edges.empty(batch.device)
    if matrices:
        detection, object, allowed = all_pairs(batch, measurement.across_classes)
        similarity = move(torch.cat([matrix.flatten() for matrix in matrices]), batch.device)
        edges = Edges(detection=detection, object=object, similarity=similarity)
        edges = edges.where(allowed & (similarity >= measurement.min_similarity))
    return replace(batch, edges=batch.edges | {name: edges})
