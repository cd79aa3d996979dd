"""Reduce instance masks to areas and edges in ``update()``, so that no pixels need stay in the state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from ..inputs.fields import Field
from ..masks.base import MaskSet
from ..masks.dense import DEFAULT_THRESHOLD
from ..masks.long_rows import long_row_sizes
from ..masks.sets import checked, kind_of, mask_set
from ..ops.arguments import as_number
from ..structures.edges import Edges
from ..structures.instances import Batch
from ..structures.rows import join
from .base import Geometry, Measurement, Overlaps
from .candidates import Pairing
from .mask_iou import MaskMeasure, Measured


class MaskGeometry(Geometry):
    """This is a geometry whose similarity is the IoU of masks, or starts from it."""

    threshold: float
    shape_kind = "masks"
    has_sizes = True
    _keeps_runs = False

    def fields(self, side: str, keys: set[str]) -> list[Field]:
        return [Field("masks")]

    def reduce(self, batch: Batch, measurement: Measurement) -> Batch:
        parts = [self._measure(batch, images, measurement) for images in _images_of_one_kind(batch)]
        edges = parts[0].edges
        if len(parts) > 1:
            rows = [(len(part.areas), len(part.object_areas)) for part in parts]
            edges = Edges.chained([part.edges for part in parts], rows)
        # The columns bear the geometry's name, since another one may threshold the masks otherwise.
        targets = {f"{self.name}.area": join([part.object_areas for part in parts])}
        if marks := [part.marks for part in parts if part.marks is not None]:
            targets[f"{self.name}.mark"] = join(marks)
        return replace(
            batch,
            preds=batch.preds.with_columns(**{f"{self.name}.area": join([part.areas for part in parts])}),
            targets=batch.targets.with_columns(**targets),
            edges=batch.edges | {self.name: edges},
        )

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

    def _measure(self, batch: Batch, images: slice, measurement: Measurement) -> Measured:
        sides, numbers = (batch.preds, batch.targets), range(images.start, images.stop)
        places = [[f"{name}[{image}]['masks']" for image in numbers] for name in ("preds", "targets")]
        given: list[Sequence[Any]] = [
            list(map(checked, (side.masks or [])[images], own)) for side, own in zip(sides, places)
        ]
        long_rows, rows = long_row_sizes(given), []
        sets = [mask_set(own, named, batch.device, self.threshold, long_rows) for own, named in zip(given, places)]
        for side in sides:
            bounds = [0, *accumulate(side.counts)]
            rows.append(slice(bounds[images.start], bounds[images.stop]))
        labels, object_labels = batch.preds.columns["labels"], batch.targets.columns["labels"]
        columns = labels[rows[0]], object_labels[rows[1]], measurement.regions(batch.targets)[rows[1]]
        area = batch.preds.columns.get("area")
        stated = None if area is None else (area[rows[0]] >= 0) & (area[rows[0]] < torch.inf)
        measured = MaskMeasure(sets[0], sets[1], columns, stated, measurement, self._keeps_runs)()
        return self._refined(measured, sets, given, columns[2], measurement)

    def _refined(
        self,
        measured: Measured,
        sets: list[MaskSet],
        given: list[Sequence[Any]],
        regions: Tensor,
        measurement: Measurement,
    ) -> Measured:
        """Return the edges with this geometry's similarity, which may not exceed the IoU that they have.

        ``sets`` are both sides' masks as they were measured, perhaps in longer rows than they were ``given`` in.
        """
        return measured


@dataclass(frozen=True)
class Masks(MaskGeometry):
    """This is ``iou_type="segm"``: the IoU of ``masks``, ``mask_logits`` or an ``instance_map``.

    Args:
        threshold: Pixels of float masks above it are set.
    """

    threshold: float = DEFAULT_THRESHOLD

    name = "segm"

    def __post_init__(self) -> None:
        object.__setattr__(self, "threshold", as_number("Masks(threshold)", self.threshold))


def _images_of_one_kind(batch: Batch) -> Iterator[slice]:
    """Yield the runs of images in which each side has masks of one kind. Usually that is the whole batch."""
    kinds: list[Any] = [None, None]
    start = 0
    for image, sides in enumerate(zip(batch.preds.masks or (), batch.targets.masks or ())):
        own = list(map(kind_of, sides))
        if any(a and b and a != b for a, b in zip(own, kinds)):
            yield slice(start, image)
            start, kinds = image, [None, None]
        kinds = [a or b for a, b in zip(own, kinds)]
    yield slice(start, len(batch))
