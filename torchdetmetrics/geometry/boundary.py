"""Measure Boundary IoU (Cheng et al., 2021), which judges the outlines of large masks as strictly as small ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..masks.bands import Columns, Lines, Rows, band_counts
from ..masks.base import MaskSet, image_sizes
from ..masks.dense import DEFAULT_THRESHOLD
from ..masks.rle import CanvasMasks
from ..masks.sets import mask_set
from ..ops.arguments import as_number
from ..ops.devices import download, hand_over
from ..ops.indexing import take
from ..structures.instances import Batch
from .base import Measurement, overlap_ratio
from .mask_iou import Measured
from .masks import MaskGeometry


@dataclass(frozen=True)
class Boundary(MaskGeometry):
    """This is ``iou_type="boundary"``: the lesser of two masks' IoU and the IoU of the bands inside their outlines.

    Against a crowd region, the bands play no part.

    Args:
        dilation_ratio: A band's width as a share of the image's diagonal. It is rounded, to at least one pixel.
        threshold: Pixels of float masks above it are set.
    """

    dilation_ratio: float = 0.02
    threshold: float = DEFAULT_THRESHOLD

    name = "boundary"
    threshold_name = "Boundary IoU"
    _keeps_runs = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "dilation_ratio", as_number("Boundary(dilation_ratio)", self.dilation_ratio, 0, 1))
        object.__setattr__(self, "threshold", as_number("Boundary(threshold)", self.threshold))

    def reduce(self, batch: Batch, measurement: Measurement) -> Batch:
        for image, masks in enumerate(batch.targets.masks or ()):
            if isinstance(masks, CanvasMasks):
                raise ValueError(
                    f"targets[{image}]: expected the image's size, which sets the width of a boundary, found only "
                    "polygons. Give the target an 'image_size': (height, width)."
                )
        return super().reduce(batch, measurement)

    def _refined(
        self,
        measured: Measured,
        sets: list[MaskSet],
        given: list[Sequence[Any]],
        regions: Tensor,
        measurement: Measurement,
    ) -> Measured:
        """Bands can only lower a similarity, and masks that are too small for an interior are their own bands."""
        edges, device = measured.edges, sets[0].device
        near = (edges.similarity >= measurement.min_similarity) & (edges.similarity > 0) & ~take(regions, edges.object)
        larger = torch.maximum(take(measured.areas, edges.detection), take(measured.object_areas, edges.object))
        detection, object, area = download([edges.detection, edges.object, larger.mul_(near)])
        diagonals = np.sqrt((image_sizes(given[0]) ** 2).sum(1))
        reaches = np.rint(self.dilation_ratio * diagonals).clip(min=1).astype(np.int64)[sets[0].image[detection]]
        if not len(chosen := np.flatnonzero(area >= (2 * reaches + 1) ** 2)):
            return measured
        pairs, rows = np.stack([detection[chosen], object[chosen]]), hand_over(chosen, device)
        lines = self._lines(measured, sets, given)
        shared, own, other = band_counts(lines, pairs, reaches[chosen], device).double()
        lesser = torch.minimum(take(edges.similarity, rows), overlap_ratio(shared, own, other, None))
        return measured._replace(edges=replace(edges, similarity=edges.similarity.index_copy(0, rows, lesser)))

    def _lines(self, measured: Measured, sets: list[MaskSet], given: list[Sequence[Any]]) -> list[Lines]:
        if measured.runs:
            return [Columns(runs, masks.sizes[masks.image, 0]) for masks, runs in zip(sets, measured.runs)]
        lines: list[Lines] = []
        extents = measured.extents or [each.extents(download(each.survey())) for each in sets]
        for masks, images, (first, rows) in zip(sets, given, extents):
            length, width = masks.sizes[masks.image, 1], image_sizes(images)[masks.image, 1]
            if (length != width).any():
                masks = mask_set(images, masks.places, masks.device, self.threshold)
            first, stop = first * length // width, -(-(first + rows) * length // width)
            lines.append(Rows(masks, first, stop - first))
        return lines
