"""Measure Boundary IoU (Cheng et al., 2021), which judges the outlines of large masks as strictly as small ones."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..masks.bands import Columns, Lines, Rows, band_counts
from ..masks.base import MaskSet
from ..masks.dense import DEFAULT_THRESHOLD
from ..masks.runs import EncodedMasks
from ..ops.arguments import as_number
from ..ops.devices import download, hand_over
from ..ops.indexing import take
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
    _needs_true_rows = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "dilation_ratio", as_number("Boundary(dilation_ratio)", self.dilation_ratio, 0, 1))
        object.__setattr__(self, "threshold", as_number("Boundary(threshold)", self.threshold))

    def _refined(self, measured: Measured, sets: list[MaskSet], regions: Tensor, measurement: Measurement) -> Measured:
        """Bands can only lower a similarity, and masks that are too small for an interior are their own bands."""
        edges, device = measured.edges, sets[0].device
        near = (edges.similarity >= measurement.min_similarity) & (edges.similarity > 0) & ~take(regions, edges.object)
        larger = torch.maximum(take(measured.areas, edges.detection), take(measured.object_areas, edges.object))
        detection, object, area = download([edges.detection, edges.object, larger.mul_(near)])
        diagonals = np.sqrt((sets[0].sizes**2).sum(1))
        reaches = np.rint(self.dilation_ratio * diagonals).clip(min=1).astype(np.int64)[sets[0].image[detection]]
        if not len(chosen := np.flatnonzero(area >= (2 * reaches + 1) ** 2)):
            return measured
        pairs, rows = np.stack([detection[chosen], object[chosen]]), hand_over(chosen, device)
        shared, own, other = band_counts(_lines(sets, measured, pairs), pairs, reaches[chosen], device).double()
        lesser = torch.minimum(take(edges.similarity, rows), overlap_ratio(shared, own, other, None))
        return measured._replace(edges=replace(edges, similarity=edges.similarity.index_copy(0, rows, lesser)))


def _lines(sets: list[MaskSet], measured: Measured, pairs: np.ndarray) -> tuple[Lines, Lines]:
    detections, objects = sets
    if isinstance(detections, EncodedMasks) and isinstance(objects, EncodedMasks):
        return Columns(detections, np.unique(pairs[0])), Columns(objects, np.unique(pairs[1]))
    extents = measured.extents or [each.extents(download(each.survey())) for each in sets]
    return Rows(detections, extents[0]), Rows(objects, extents[1])
