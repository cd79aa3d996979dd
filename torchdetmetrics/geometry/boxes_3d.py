"""Measure the IoU of upright boxes in three dimensions, as in CT and MRI volumes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..inputs.fields import BOXES, Field
from ..ops.indexing import take, take_columns
from ..structures.box_formats import VOLUME_FORMAT, columns_of
from ..structures.edges import Edges
from ..structures.instances import Batch, Instances
from ..structures.validity import LARGEST, not_finite, raise_for_bad_targets
from .base import Geometry, Measurement, Overlaps, overlap_ratio
from .boxes import max_center_offset
from .candidates import Pairing, Windows, candidate_pairs


@dataclass(frozen=True)
class Boxes3D(Geometry):
    """This is ``iou_type="bbox3d"``: the IoU of ``boxes [N, 6]`` as x0, y0, z0, x1, y1, z1, in any one unit."""

    name = "bbox3d"
    box_formats = (VOLUME_FORMAT,)

    def fields(self, side: str, keys: set[str]) -> list[Field]:
        return [BOXES]

    def overlaps(self, batch: Batch, pairing: Pairing, measurement: Measurement) -> Overlaps:
        (detections, broken), (objects, bad) = _corners(batch.preds), _corners(batch.targets)
        if bad is not None:
            fix = "If the axes are in another order, as in nnDetection's x0, y0, x1, y1, z0, z1, reorder the columns."
            raise_for_bad_targets(bad, batch.targets, "boxes", "finite x0, y0, z0, x1, y1, z1 of no negative size", fix)
        regions = measurement.regions(batch.targets)

        def edges() -> Iterator[Edges]:
            # The IoU of two volumes is at most that of their outlines in x and y, so the windows of those hold.
            outlines = torch.cat([objects[:2], objects[3:5] - objects[:2]])
            windows = Windows.around(
                detections[:2].lerp(detections[3:5], 0.5),
                objects[:2].lerp(objects[3:5], 0.5),
                max_center_offset(outlines, regions, measurement.min_similarity),
            )
            for detection, object in candidate_pairs(pairing, windows):
                a, b = take_columns(detections, detection), take_columns(objects, object)
                shared = torch.minimum(a[3:], b[3:]).sub_(torch.maximum(a[:3], b[:3])).clamp_(min=0)
                intersection, own, other = (x * y * z for x, y, z in (shared, a[3:] - a[:3], b[3:] - b[:3]))
                iou = overlap_ratio(intersection, own, other, take(regions, object))
                yield Edges.reaching(measurement.min_similarity, detection=detection, object=object, similarity=iou)

        # Volumes are not given as areas: in a fine unit they would pass the largest area that COCO's rules admit.
        return Overlaps(edges=edges(), broken=broken, object_features=objects, detection_features=detections)


def _corners(side: Instances) -> tuple[Tensor, Tensor | None]:
    """Return the boxes as ``[6, N]`` float64, and the broken ones if there are any. Those become empty."""
    if not side.row_count:
        return torch.zeros(6, 0, dtype=torch.float64, device=side.device), None
    corners = columns_of(side.columns["boxes"])
    sizes = corners[3:] - corners[:3]
    low, high, smallest = torch.stack([*corners.aminmax(), sizes.min()]).tolist()
    if low > -LARGEST and high < LARGEST and smallest >= 0:
        return corners, None
    broken = not_finite(corners) | (sizes < 0).any(0)
    return corners.masked_fill_(broken, 0), broken
