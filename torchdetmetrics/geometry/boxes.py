"""Axis-aligned boxes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..inputs.fields import BOXES, Field
from ..ops.indexing import take
from ..structures.box_formats import UPRIGHT_FORMATS, to_xywh
from ..structures.edges import Edges
from ..structures.instances import Batch, Instances
from ..structures.validity import LARGEST, broken_boxes, raise_for_bad_targets
from .base import Geometry, Measurement, Overlaps, overlap_ratio
from .candidates import Pairing, Windows, candidate_pairs
from .units import UnitStats, is_relative_side, scale_to_pixels


def paired_box_iou(found: list[Tensor], objects: list[Tensor], region: Tensor | None = None) -> Tensor:
    """IoU of x, y, width, height columns that broadcast together, rounded step by step as in pycocotools."""
    sides = [
        torch.minimum(found[axis] + found[axis + 2], objects[axis] + objects[axis + 2])
        .sub_(torch.maximum(found[axis], objects[axis]))
        .clamp_(min=0)
        for axis in (0, 1)
    ]
    return overlap_ratio(sides[0].mul_(sides[1]), found[2] * found[3], objects[2] * objects[3], region)


def _single_precision_iou(found: list[Tensor], objects: list[Tensor], region: Tensor, epsilon: float) -> Tensor:
    """IoU as rounded from float32 corners, with ``epsilon`` added to the union."""
    a, b = (torch.stack([x, y, x + w, y + h]).float() for x, y, w, h in (found, objects))
    shared = (torch.minimum(a[2:], b[2:]) - torch.maximum(a[:2], b[:2])).clamp_(min=0)
    intersection, own, other = (width * height for width, height in (shared, a[2:] - a[:2], b[2:] - b[:2]))
    return (intersection / (torch.where(region, own, own + other - intersection) + epsilon)).nan_to_num_(0.0).double()


def _xywh(side: Instances) -> Tensor:
    if not side.row_count:
        return torch.zeros(4, 0, dtype=torch.float64, device=side.device)
    assert side.box_format is not None
    return to_xywh(side.columns["boxes"], side.box_format)


def _extremes(xywh: Tensor) -> Tensor:
    """The lowest and highest position, then size. NaN anywhere shows in them."""
    return torch.stack([*xywh[:2].aminmax(), *xywh[2:].aminmax()]) if xywh.numel() else xywh.new_zeros(4)


def _valid(low: float, high: float, smallest: float, largest: float) -> bool:
    return low > -LARGEST and high < LARGEST and smallest >= 0 and largest < LARGEST


def checked_boxes(batch: Batch, pairing: Pairing) -> tuple[Tensor, Tensor, Tensor | None, UnitStats]:
    """Both sides as ``[4, N]`` xywh in one frame, and which predictions were broken and are now empty boxes."""
    found, objects = _xywh(batch.preds), _xywh(batch.targets)
    of_found, of_objects = torch.stack([_extremes(found), _extremes(objects)]).tolist()
    if not _valid(*of_objects):
        raise_for_bad_targets(
            broken_boxes(objects),
            batch.targets,
            "boxes",
            f"a finite box of no negative size in the format {batch.targets.box_format!r}",
            "If the boxes are in another format, such as 'xywh', pass it as box_format or target_box_format; "
            "otherwise correct the annotation.",
        )
    broken = None
    if not _valid(*of_found):
        broken = broken_boxes(found)
        of_found = _extremes(found.masked_fill_(broken, 0)).tolist()
    by_axis = [side.view(2, 2, side.shape[1]).transpose(0, 1) for side in (found, objects)]
    units = scale_to_pixels(
        batch,
        pairing,
        by_axis[0],
        by_axis[1],
        (max(of_found), max(of_objects)),
        0 if broken is None else int(broken.sum()),
    )
    return found, objects, broken, units


def centers(xywh: Tensor) -> Tensor:
    return torch.add(xywh[:2], xywh[2:], alpha=0.5)


@dataclass(frozen=True)
class Boxes(Geometry):
    """``iou_type="bbox"``."""

    name = "bbox"
    shape_kind = "boxes"
    box_formats = UPRIGHT_FORMATS
    has_sizes = True
    measures_in_float32 = True

    def fields(self, side: str, keys: set[str]) -> list[Field]:
        return [BOXES]

    def overlaps(self, batch: Batch, pairing: Pairing, measurement: Measurement) -> Overlaps:
        found, objects, broken, units = checked_boxes(batch, pairing)
        if measurement.inclusive_pixels and not (is_relative_side(batch.preds) or is_relative_side(batch.targets)):
            found[2:].add_(1)
            objects[2:].add_(1)
        regions = measurement.regions(batch.targets)
        epsilon = 0.0 if units.chunks_without_sizes else 1e-7  # it would swamp small areas in 0..1 coordinates

        def edges() -> Iterator[Edges]:
            windows = Windows.around(
                centers(found), centers(objects), _reach(objects, regions, measurement.min_similarity)
            )
            for detection, target in candidate_pairs(pairing, windows):
                sides = [take(column, detection) for column in found], [take(column, target) for column in objects]
                if measurement.single_precision:
                    iou = _single_precision_iou(*sides, take(regions, target), epsilon)
                else:
                    iou = paired_box_iou(*sides, take(regions, target))
                yield Edges.reaching(measurement.min_similarity, detection=detection, object=target, similarity=iou)

        return Overlaps(
            edges=edges(),
            detection_areas=found[2] * found[3],
            object_areas=objects[2] * objects[3],
            broken=broken,
            object_features=objects,
            detection_features=found,
            units=units,
        )


def _reach(objects: Tensor, regions: Tensor, min_similarity: float) -> Tensor:
    """How far, along each axis, a detection's centre can lie from an object's if their IoU is to reach the floor.

    The furthest is a detection that covers the object and is 1 / floor times as long. A crowd also takes any
    detection inside it.
    """
    if min_similarity <= 0:
        return torch.full_like(objects[2:], torch.inf)
    share = (1 - min_similarity) / (2 * min_similarity)
    return objects[2:] * (share if share >= 0.5 else torch.where(regions, 0.5, share))
