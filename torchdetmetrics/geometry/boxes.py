"""Measure the IoU of upright (axis-aligned) boxes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..inputs.fields import BOXES, Field
from ..ops.indexing import take, take_columns
from ..structures.box_formats import UPRIGHT_FORMATS, to_xywh
from ..structures.edges import Edges
from ..structures.instances import Batch, Instances
from ..structures.validity import LARGEST, broken_boxes, raise_for_bad_targets
from .base import Geometry, Measurement, Overlaps, overlap_ratio
from .candidates import Pairing, Windows, candidate_pairs
from .units import UnitStats, is_relative_side, scale_to_pixels


def paired_box_iou(detections: Tensor, objects: Tensor, region: Tensor | None = None) -> Tensor:
    """Return the IoU of xywh boxes ``[4, ...]`` that broadcast together, rounded as in pycocotools."""
    (corner, size), (object_corner, object_size) = detections.chunk(2), objects.chunk(2)
    shared = torch.minimum(corner + size, object_corner + object_size).sub_(torch.maximum(corner, object_corner))
    intersection, own, other = (torch.mul(*sides.unbind()) for sides in (shared.clamp_(min=0), size, object_size))
    return overlap_ratio(intersection, own, other, region)


def _single_precision_iou(detections: Tensor, objects: Tensor, region: Tensor, epsilon: float) -> Tensor:
    """Return the IoU as computed from float32 corners, with ``epsilon`` added to the union."""
    a, b = (torch.cat([xywh[:2], xywh[:2] + xywh[2:]]).float() for xywh in (detections, objects))
    shared = (torch.minimum(a[2:], b[2:]) - torch.maximum(a[:2], b[:2])).clamp_(min=0)
    intersection, own, other = (width * height for width, height in (shared, a[2:] - a[:2], b[2:] - b[:2]))
    return (intersection / (torch.where(region, own, own + other - intersection) + epsilon)).nan_to_num_(0.0).double()


def _xywh(side: Instances) -> Tensor:
    if not side.row_count:
        return torch.zeros(4, 0, dtype=torch.float64, device=side.device)
    assert side.box_format is not None
    return to_xywh(side.columns["boxes"], side.box_format)


def _extremes(xywh: Tensor) -> list[Tensor]:
    """Return the lowest and highest position, then the lowest and highest size. Any NaN shows in them."""
    return [*xywh[:2].aminmax(), *xywh[2:].aminmax()] if xywh.numel() else [xywh.new_zeros(())] * 4


def _extremes_are_valid(low: float, high: float, smallest: float, largest: float) -> bool:
    return low > -LARGEST and high < LARGEST and smallest >= 0 and largest < LARGEST


def checked_boxes(batch: Batch, pairing: Pairing) -> tuple[Tensor, Tensor, Tensor | None, UnitStats]:
    """Return both sides as ``[4, N]`` xywh in one frame, the broken detections if any, and the unit counts.

    Broken detections become empty boxes, and a broken object raises.
    """
    detections, objects = _xywh(batch.preds), _xywh(batch.targets)
    detection_extremes, object_extremes = torch.stack(_extremes(detections) + _extremes(objects)).view(2, 4).tolist()
    if not _extremes_are_valid(*object_extremes):
        raise_for_bad_targets(
            broken_boxes(objects),
            batch.targets,
            "boxes",
            f"a finite box of no negative size in the format {batch.targets.box_format!r}",
            "If the boxes are in another format, such as 'xywh', pass it as box_format or target_box_format; "
            "otherwise correct the annotation.",
        )
    broken = None
    if not _extremes_are_valid(*detection_extremes):
        broken = broken_boxes(detections)
        detection_extremes = torch.stack(_extremes(detections.masked_fill_(broken, 0))).tolist()
    by_axis = [side.view(2, 2, side.shape[1]).transpose(0, 1) for side in (detections, objects)]
    units = scale_to_pixels(
        batch,
        pairing,
        by_axis[0],
        by_axis[1],
        (max(detection_extremes), max(object_extremes)),
        0 if broken is None else int(broken.sum()),
    )
    return detections, objects, broken, units


def centers(xywh: Tensor) -> Tensor:
    """Return the ``[2, N]`` centers of boxes ``[4, N]``."""
    return torch.add(xywh[:2], xywh[2:], alpha=0.5)


@dataclass(frozen=True)
class Boxes(Geometry):
    """This is ``iou_type="bbox"``: the IoU of upright ``boxes [N, 4]``."""

    name = "bbox"
    shape_kind = "boxes"
    box_formats = UPRIGHT_FORMATS
    has_sizes = True
    measures_in_float32 = True

    def fields(self, side: str, keys: set[str]) -> list[Field]:
        return [BOXES]

    def overlaps(self, batch: Batch, pairing: Pairing, measurement: Measurement) -> Overlaps:
        detections, objects, broken, units = checked_boxes(batch, pairing)
        if measurement.inclusive_pixels and not (is_relative_side(batch.preds) or is_relative_side(batch.targets)):
            detections[2:].add_(1)
            objects[2:].add_(1)
        regions = measurement.regions(batch.targets)
        epsilon = 0.0 if units.chunks_without_sizes else 1e-7  # It would swamp small areas in 0..1 coordinates.

        def edges() -> Iterator[Edges]:
            windows = Windows.around(
                centers(detections), centers(objects), max_center_offset(objects, regions, measurement.min_similarity)
            )
            for detection, object in candidate_pairs(pairing, windows):
                sides = take_columns(detections, detection), take_columns(objects, object)
                if measurement.single_precision:
                    iou = _single_precision_iou(*sides, take(regions, object), epsilon)
                else:
                    iou = paired_box_iou(*sides, take(regions, object))
                yield Edges.reaching(measurement.min_similarity, detection=detection, object=object, similarity=iou)

        return Overlaps(
            edges=edges(),
            detection_areas=detections[2] * detections[3],
            object_areas=objects[2] * objects[3],
            broken=broken,
            object_features=objects,
            detection_features=detections,
            units=units,
        )


def max_center_offset(objects: Tensor, regions: Tensor, min_similarity: float) -> Tensor:
    """Return ``[2, G]``: how far along each axis a detection's center can lie from an object's and still match.

    The furthest is a detection that covers the object and is ``1 / min_similarity`` times as long. A crowd also takes
    any detection inside it.
    """
    if min_similarity <= 0:
        return torch.full_like(objects[2:], torch.inf)
    share = (1 - min_similarity) / (2 * min_similarity)
    return objects[2:] * (share if share >= 0.5 else torch.where(regions, 0.5, share))
