"""Reduce instance masks to areas and edges in ``update()``, so that no pixels need stay in the state.

``mask_dense.py`` measures tensors, and ``mask_rle.py`` any batch that holds a run-length encoded mask.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..inputs.fields import Field
from ..ops.arguments import as_number
from ..ops.devices import upload
from ..structures.instances import Batch
from . import mask_rle
from .base import Geometry, Measurement, Overlaps
from .candidates import Pairing
from .custom import with_edges
from .mask_dense import measure_dense
from .mask_pixels import DEFAULT_THRESHOLD


@dataclass(frozen=True)
class Masks(Geometry):
    """This is ``iou_type="segm"``: the IoU of ``masks``, as ``[N, height, width]`` or in run-length encoding.

    Args:
        threshold: Pixels of float masks above it are set.
    """

    threshold: float = DEFAULT_THRESHOLD

    name = "segm"
    shape_kind = "masks"
    has_sizes = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "threshold", as_number("Masks(threshold)", self.threshold))

    def fields(self, side: str, keys: set[str]) -> list[Field]:
        return [Field("masks")]

    def reduce(self, batch: Batch, measurement: Measurement) -> Batch:
        preds, targets = batch.preds.masks or [], batch.targets.masks or []
        for image, (a, b) in enumerate(zip(preds, targets)):
            if len(a) and len(b) and _size(a) != _size(b):
                raise ValueError(
                    f"preds[{image}]['masks']: expected the size of the target masks, {_size(b)}, found {_size(a)}. "
                    "Resize predictions to the original image (Ultralytics: retina_masks=True)."
                )
        encoded = any(isinstance(masks, list) and masks for masks in (*preds, *targets))
        return self._reduce_encoded(batch, measurement) if encoded else self._reduce_dense(batch, measurement)

    def overlaps(self, batch: Batch, pairing: Pairing, measurement: Measurement) -> Overlaps:
        areas, object_areas = (side.columns[f"{self.name}.area"].double() for side in (batch.preds, batch.targets))
        features = torch.stack([object_areas, batch.targets.columns.get(f"{self.name}.mark", object_areas).double()])
        edges = batch.edges[self.name]
        return Overlaps(
            edges=[edges.where(edges.similarity >= measurement.min_similarity)],
            detection_areas=areas,
            object_areas=object_areas,
            object_features=features,
            detection_features=areas.sqrt().unsqueeze(0),
        )

    def _with_areas(self, batch: Batch, areas: Tensor, object_areas: Tensor, features: Tensor | None) -> Batch:
        """Store areas and features under the geometry's name, since another one may threshold the masks otherwise."""
        targets = {f"{self.name}.area": object_areas} | ({} if features is None else {f"{self.name}.mark": features})
        preds = batch.preds.with_columns(**{f"{self.name}.area": areas})
        return replace(batch, preds=preds, targets=batch.targets.with_columns(**targets))

    def _reduce_encoded(self, batch: Batch, measurement: Measurement) -> Batch:
        detections, objects = (
            mask_rle.Encoded(name, side, self.threshold)
            for name, side in (("preds", batch.preds), ("targets", batch.targets))
        )
        matrices = detections.iou(objects, measurement.regions(batch.targets).cpu().numpy())
        features = upload(objects.features, batch.device) if measurement.fingerprints else None
        batch = self._with_areas(
            batch, upload(detections.areas, batch.device), upload(objects.areas, batch.device), features
        )
        return with_edges(batch, self.name, matrices, measurement)

    def _reduce_dense(self, batch: Batch, measurement: Measurement) -> Batch:
        edges, detections, objects = measure_dense(batch, self.threshold, measurement)
        features = objects.features() if measurement.fingerprints else None
        batch = self._with_areas(batch, detections.areas, objects.areas, features)
        return replace(batch, edges=batch.edges | {self.name: edges})


def _size(masks: Any) -> str:
    height, width = masks.shape[1:] if isinstance(masks, Tensor) else mask_rle.size_of(masks[0])
    return f"{height}x{width}"
