"""Measure rotated boxes, and any other quadrilaterals, by exact polygon IoU.

torchvision's op is not used: it measures all D x G pairs of a call, and fits a rectangle to four corners.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..inputs.fields import BOXES, Field
from ..ops.devices import budget
from ..ops.indexing import nonzero_rows, take
from ..structures.box_formats import ROTATED_FORMATS, to_corners
from ..structures.edges import Edges
from ..structures.instances import Batch, Instances
from ..structures.validity import LARGEST, not_finite, raise_for_bad_targets
from .base import Geometry, Measurement, Overlaps, overlap_ratio
from .candidates import Pairing, Windows, candidate_pairs
from .units import UnitStats, angle_stats, scale_to_pixels


def signed_areas(corners: Tensor) -> Tensor:
    """Return the ``[N]`` signed areas of ``corners [2, 4, N]``: half the cross product of the diagonals."""
    x, y = corners[:, 2:] - corners[:, :2]
    return (x[0] * y[1] - x[1] * y[0]) / 2


def paired_intersection(a: Tensor, b: Tensor) -> Tensor:
    """Return the ``[N]`` areas that quadrilaterals ``[2, 4, N]`` share, pair by pair.

    A polygon is a signed sum of the regions under its sides, so the shared area is a signed sum, over pairs of sides,
    of the integral of min(f, g) = (f + g - |f - g|) / 2. The f and g terms cancel, since above any x a polygon has as
    many sides running left as right. What remains is continuous in the corners: coincident sides need no tolerance,
    and neither shape need be convex.
    """
    origin = a[:, :1]
    (ax, ay, a_low, a_high, a_slope, a_sign) = (part.unsqueeze(1) for part in _sides(a - origin))  # [4, 1, N]
    (bx, by, b_low, b_high, b_slope, b_sign) = _sides(b - origin)  # [4, N]
    left, right = torch.maximum(a_low, b_low), torch.minimum(a_high, b_high)  # [4, 4, N]
    width = (right - left).clamp_(min=0)
    first = (ay - by).addcmul_(left - ax, a_slope).addcmul_(left - bx, b_slope, value=-1)  # f - g at the left end
    last = first.addcmul(width, a_slope).addcmul_(width, b_slope, value=-1)
    crossing = (first * last).clamp_(max=0)  # below 0 where the sides cross
    ends = first.abs_().add_(last.abs_()).clamp_(min=1e-300)
    between = ends.addcdiv_(crossing, ends.clone(), value=2).mul_(width)  # twice the integral of |f - g|
    return between.mul_(a_sign).mul_(b_sign).sum((0, 1)).abs_().div_(4)


def polygon_iou(intersection: Tensor, own: Tensor, other: Tensor, region: Tensor | None) -> Tensor:
    """Return IoU from areas, of which rounding may have made the intersection the largest."""
    return overlap_ratio(intersection.minimum(own).minimum(other), own, other, region)


def _sides(corners: Tensor) -> tuple[Tensor, ...]:
    """Return each side's starting x and y, its range of x, its slope and its direction, which is 0 if vertical."""
    x, y = corners
    x_next, y_next = corners.roll(-1, 1)
    run = x_next - x
    slope = ((y_next - y) / run).nan_to_num_(0.0, 0.0, 0.0)
    return x, y, torch.minimum(x, x_next), torch.maximum(x, x_next), slope, run.sign_()


def corners_of(side: Instances) -> Tensor:
    """Return a side's boxes as ``[2, 4, N]`` corners."""
    if not side.row_count:
        return torch.zeros(2, 4, 0, dtype=torch.float64, device=side.device)
    assert side.box_format is not None
    return to_corners(side.columns["boxes"], side.box_format)


def _broken(corners: Tensor, side: Instances) -> Tensor:
    """Return which shapes are not finite or have crossing sides. A simple one bends one way at 3 or 4 corners."""
    broken = not_finite(corners.flatten(0, 1))
    if side.box_format is None or not side.box_format.endswith("xyxyxyxy"):
        return broken
    x, y = corners.roll(-1, 1) - corners
    bends = x * y.roll(-1, 0) - y * x.roll(-1, 0)
    noise = 1e-6 * (x * x + y * y).amax(0)
    return broken | (((bends > noise).sum(0) == 2) & ((bends < -noise).sum(0) == 2))


def checked_corners(
    batch: Batch, pairing: Pairing, coordinates: Callable[[Instances], Tensor] = corners_of
) -> tuple[Tensor, Tensor, Tensor, UnitStats]:
    """Return both sides as ``[2, 4, N]`` corners in one frame, the broken detections and the unit counts.

    Broken detections become points, and a broken object raises. Boxes with an angle may be given other
    ``coordinates`` ``[2, C, N]``, of which one is NaN if the box is broken.
    """
    detections, objects = coordinates(batch.preds), coordinates(batch.targets)
    raise_for_bad_targets(
        _broken(objects, batch.targets),
        batch.targets,
        "boxes",
        f"a finite box of no negative size, its corners in order around it, in the format {batch.targets.box_format!r}",
        "Check box_format, or correct the annotation.",
    )
    broken = _broken(detections, batch.preds)
    detections.masked_fill_(broken, 0)
    peaks = torch.stack([side.max() if side.numel() else side.new_zeros(()) for side in (detections, objects)]).tolist()
    units = scale_to_pixels(batch, pairing, detections, objects, (peaks[0], peaks[1]), int(broken.sum()))
    units = replace(units, detection_angles=angle_stats(batch.preds), object_angles=angle_stats(batch.targets))
    return detections, objects, broken, units


def _take_columns(columns: Tensor, rows: Tensor) -> Tensor:
    return torch.stack([take(column, rows) for column in columns.flatten(0, -2)]).view(*columns.shape[:-1], len(rows))


@dataclass(frozen=True)
class RotatedBoxes(Geometry):
    """This is ``iou_type="rotated"``: the IoU of ``boxes [N, 5]`` with an angle, or of four corners ``[N, 8]``."""

    name = "rotated"
    shape_kind = "rotated boxes"
    box_formats = ROTATED_FORMATS
    has_sizes = True

    def fields(self, side: str, keys: set[str]) -> list[Field]:
        return [BOXES]

    def overlaps(self, batch: Batch, pairing: Pairing, measurement: Measurement) -> Overlaps:
        detections, objects, broken, units = checked_corners(batch, pairing)
        areas, object_areas = signed_areas(detections).abs_(), signed_areas(objects).abs_()
        regions, min_similarity = measurement.regions(batch.targets), measurement.min_similarity
        extent, object_extent = (
            torch.stack([side.amin(1), side.amax(1)]) for side in (detections, objects)
        )  # [2, 2, N]
        margin = 0.0 if min_similarity > 0 else LARGEST
        windows = Windows.touching(pairing, extent[0], extent[1], object_extent[0] - margin, object_extent[1] + margin)

        def ratio(intersection: Tensor, detection: Tensor, object: Tensor) -> Tensor:
            return polygon_iou(intersection, take(areas, detection), take(object_areas, object), take(regions, object))

        def edges() -> Iterator[Edges]:
            step = budget(detections.device).cells // 32
            for detection, object in candidate_pairs(pairing, windows):
                a, b = _take_columns(extent, detection), _take_columns(object_extent, object)
                bound = (torch.minimum(a[1], b[1]) - torch.maximum(a[0], b[0])).clamp_(min=0)
                may_reach = nonzero_rows(ratio(bound[0] * bound[1], detection, object) >= min_similarity - 1e-9)
                detection, object = take(detection, may_reach), take(object, may_reach)
                a, b = _take_columns(detections, detection), _take_columns(objects, object)
                shared = torch.cat([paired_intersection(*part) for part in zip(a.split(step, 2), b.split(step, 2))])
                yield Edges.reaching(
                    min_similarity, detection=detection, object=object, similarity=ratio(shared, detection, object)
                )

        return Overlaps(
            edges=edges(),
            detection_areas=areas,
            object_areas=object_areas,
            broken=broken,
            object_features=objects.flatten(0, 1),
            detection_features=detections.mean(1),
            units=units,
        )
