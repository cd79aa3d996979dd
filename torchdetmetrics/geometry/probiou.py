"""Measure rotated boxes by ProbIoU, as Ultralytics does: 1 less the Hellinger distance between two Gaussians.

Each box stands for the Gaussian that has its mean and covariance. The arithmetic is in float32 and in the reference's
order, so that pairs near a threshold fall on the same side.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..ops.indexing import take_columns
from ..structures.box_formats import columns_of
from ..structures.edges import Edges
from ..structures.instances import Batch, Instances
from .base import Measurement, Overlaps
from .candidates import Pairing, Windows, candidate_pairs
from .rotated import RotatedBoxes, checked_corners, corners_of

_EPSILON = 1e-7
_CENTERED = ("cxcywha", "cxcywhr")
_SLIGHT = 1e-3  # Below this, a determinant or a similarity is swayed by epsilon and by rounding.


@dataclass(frozen=True)
class ProbIoU(RotatedBoxes):
    """This is what ``iou_type="rotated"`` means under ``protocol="ultralytics"``.

    Four corners stand for the smallest rectangle around them.
    """

    threshold_name = "ProbIoU"
    measures_in_float32 = True

    def overlaps(self, batch: Batch, pairing: Pairing, measurement: Measurement) -> Overlaps:
        own, other, broken, units = checked_corners(batch, pairing, _coordinates)
        if units.chunks_without_sizes:
            raise ValueError(
                "ProbIoU fits a rectangle to relative corners, which needs the image's size, but some targets have "
                "none. Add 'image_size': (height, width) to each; for files, give the images or their size."
            )
        detections, objects = _rectangles(own, batch.preds), _rectangles(other, batch.targets)

        def edges() -> Iterator[Edges]:
            gaussians = _gaussians(objects)
            windows = Windows.around(detections[:2], objects[:2], _max_offset(gaussians, measurement.min_similarity))
            for detection, object in candidate_pairs(pairing, windows):
                similarity = _paired(_gaussians(take_columns(detections, detection)), take_columns(gaussians, object))
                yield Edges.reaching(
                    measurement.min_similarity, detection=detection, object=object, similarity=similarity.double()
                )

        return Overlaps(
            edges=edges(),
            detection_areas=detections[2].double().mul_(detections[3]),
            object_areas=objects[2].double().mul_(objects[3]),
            broken=broken,
            object_features=objects,
            detection_features=detections[:2],
            units=units,
        )


def _coordinates(side: Instances) -> Tensor:
    """Return ``[2, 2, N]`` the center and the size along each axis if the format has them, and else the corners."""
    if not side.row_count or side.box_format not in _CENTERED:
        return corners_of(side)
    x, y, width, height, angle = columns = columns_of(side.columns["boxes"])
    x.masked_fill_(torch.minimum(width, height).add_(angle * 0).ge_(0) == 0, torch.nan)
    return columns[:4].view(2, 2, len(y)).transpose(0, 1)


def _rectangles(coordinates: Tensor, side: Instances) -> Tensor:
    """Return ``[5, N]`` float32: the center's x and y, the width, the height and the angle in clockwise radians."""
    if coordinates.shape[1] == 4:
        return _smallest_rectangles(coordinates).float()
    angle = side.columns["boxes"][:, 4]
    angle = angle if side.box_format == "cxcywha" else -angle.double().deg2rad()
    return torch.cat([coordinates.transpose(0, 1).flatten(0, 1).float(), angle.float().nan_to_num(0, 0, 0)[None]])


def _smallest_rectangles(corners: Tensor) -> Tensor:
    """Return ``[5, N]`` the rectangles of least area around ``corners [2, 4, N]``.

    Such a rectangle lies along a side of the convex hull, and that is a side or a diagonal of the quadrilateral.
    Where the same three corners bound two of them, their areas are equal. The first is taken, whatever the rounding.
    """
    steps = torch.cat([corners.roll(-1, 1) - corners, corners[:, 2:] - corners[:, :2]], 1)  # [2, 6, N]
    angle = torch.atan2(steps[1], steps[0])
    (x, y), cos, sin = corners.unsqueeze(2), angle.cos(), angle.sin()
    along, across = (x * cos).addcmul_(y, sin), (y * cos).addcmul_(x, sin, value=-1)  # [4, 6, N]
    ends = torch.stack([along.amin(0), across.amin(0), along.amax(0), across.amax(0), cos, sin, angle])
    handicap = torch.linspace(1, 1 + 1e-9, 6, dtype=ends.dtype, device=ends.device).unsqueeze(1)
    best = torch.mul(*(ends[2:4] - ends[:2])).mul_(handicap).min(0).indices
    left, top, right, bottom, cos, sin, angle = ends.gather(1, best.expand(len(ends), 1, -1)).squeeze(1)
    u, v = (left + right) / 2, (top + bottom) / 2
    return torch.stack([u * cos - v * sin, u * sin + v * cos, right - left, bottom - top, angle])


def _gaussians(rectangles: Tensor) -> Tensor:
    """Return ``[6, N]``: the mean's x and y, the variance of each, their covariance, and the determinant."""
    along, across = rectangles[2:4].square().div_(12)
    cos, sin = rectangles[4].cos(), rectangles[4].sin()
    covariance = (along - across).mul_(cos).mul_(sin)
    cos, sin = cos.square_(), sin.square_()
    of_x, of_y = along * cos + across * sin, along * sin + across * cos
    determinant = (of_x * of_y).sub_(covariance.square()).clamp_(min=0)
    return torch.stack([*rectangles[:2], of_x, of_y, covariance, determinant])


def _paired(detections: Tensor, objects: Tensor) -> Tensor:
    """Return the ``[N]`` ProbIoU of Gaussians ``[6, N]``, pair by pair, by way of their Bhattacharyya distance."""
    (dx, dy), (of_x, of_y, covariance) = detections[:2] - objects[:2], detections[2:5] + objects[2:5]
    determinant = (of_x * of_y).sub_(covariance.square())
    divisor = determinant + _EPSILON
    distance = (of_x * dy.square()).add_(of_y * dx.square()).div_(divisor).div_(4)
    distance -= (covariance * dx).mul_(dy).div_(divisor).div_(2)
    spread = (detections[5] * objects[5]).sqrt_().mul_(4).add_(_EPSILON)
    distance += determinant.div_(spread).add_(_EPSILON).log_().div_(2)
    coefficient = distance.clamp_(_EPSILON, 100).neg_().exp_()
    return (1 - (1 - coefficient).add_(_EPSILON).sqrt_()).nan_to_num_(0.0)


def _max_offset(objects: Tensor, min_similarity: float) -> Tensor:
    """Return ``[2, G]``: how far along each axis a detection's center can lie from an object's and still match.

    Projecting onto an axis cannot raise the Bhattacharyya distance. There, if the detection's deviation is r times the
    object's s, it is offset^2 / (4 s^2 (1 + r^2)) + ln((1 + r^2) / (2 r)) / 2. The second term bounds r, and then the
    first bounds the offset. This does not hold for an object of almost no area or width, which meets all detections.
    """
    if min_similarity < _SLIGHT:
        return torch.full_like(objects[:2], torch.inf)
    distance = 0.01 - math.log(min_similarity * (2 - min_similarity))  # the largest that matches, and some slack
    ratio = math.exp(math.acosh(math.exp(2 * distance)))
    degenerate = objects[5] < _SLIGHT * (objects[2] * objects[3]).clamp_(min=1)
    return (objects[2:4] * (4 * distance * (1 + ratio**2))).sqrt_().masked_fill_(degenerate, torch.inf)
