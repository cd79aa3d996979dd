"""Measure poses by COCO's object keypoint similarity (OKS)."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..inputs.fields import Field
from ..ops.devices import budget, upload
from ..ops.indexing import nonzero_rows, take
from ..structures.box_formats import UPRIGHT_FORMATS, is_relative, to_xywh
from ..structures.edges import Edges
from ..structures.instances import Batch, Instances
from ..structures.validity import LARGEST, broken_boxes, not_finite, raise_for_bad_targets
from .base import Geometry, Measurement, Overlaps
from .candidates import Pairing, Windows, candidate_pairs

# Nose, then left and right eye, ear, shoulder, elbow, wrist, hip, knee and ankle. Dividing gives COCO's exact floats.
COCO_SIGMAS = tuple(
    sigma / 10 for sigma in (0.26, *np.repeat([0.25, 0.35, 0.79, 0.72, 0.62, 1.07, 0.87, 0.89], 2).tolist())
)


@dataclass(frozen=True)
class Keypoints(Geometry):
    """This is ``iou_type="keypoints"``: the OKS of ``keypoints [N, P, 3 or 2]``, as x and y in pixels and visibility.

    An object's scale is its ``area``, else that of its box, else that of its labeled points. It is ignored if
    its ``num_keypoints`` is 0 or, where that is not stated, if it has no labeled point.

    Args:
        sigmas: The spread of each of the P keypoints, relative to the object's scale. The default is COCO's 17.
    """

    sigmas: Sequence[float] = COCO_SIGMAS

    name = "keypoints"
    shape_kind = "keypoints"
    box_formats = UPRIGHT_FORMATS
    has_sizes = True
    threshold_name = "OKS"

    def __post_init__(self) -> None:
        sigmas = tuple(map(float, self.sigmas))
        if not sigmas or not all(0 < sigma < math.inf for sigma in sigmas):
            raise ValueError(f"Keypoints(sigmas): expected one positive number per keypoint, found {sigmas}.")
        object.__setattr__(self, "sigmas", sigmas)

    def fields(self, side: str, keys: set[str]) -> list[Field]:
        count = len(self.sigmas)
        fix = "For another number of keypoints, pass iou_type=Keypoints(sigmas) with one sigma each."
        points = Field("keypoints", ((count, 3), (count, 2)), fix=fix)
        optional = [Field(key, required=False) for key in ("boxes", "num_keypoints")]
        return [points] if side == "preds" else [points, *optional]

    def overlaps(self, batch: Batch, pairing: Pairing, measurement: Measurement) -> Overlaps:
        detections = self._points(batch.preds)
        low, high = detections.amin(2).double(), detections.amax(2).double()  # [2, D]
        broken = not_finite(torch.cat([low, high]))
        low, high = low.masked_fill_(broken, 0), high.masked_fill_(broken, 0)
        objects = _Poses.of(batch.targets, self._points(batch.targets).double(), pairing)
        variances = upload(np.square(np.array(self.sigmas) * 2), batch.device)

        # OKS is a mean, so at least one keypoint must reach the minimum, which bounds how far away a match can be.
        spread = (
            8 * max(self.sigmas) ** 2 * -math.log(measurement.min_similarity)
            if measurement.min_similarity > 0
            else math.inf
        )
        margin = (objects.scale * spread).sqrt_().mul_(1.001).clamp_(max=LARGEST)
        near_low, near_high = objects.low.amin(2) - margin, objects.high.amax(2) + margin

        def oks(detection: Tensor, object: Tensor) -> Tensor:
            distances = []
            for axis in (0, 1):
                points = take(detections[axis], detection).double()
                nearest = points.clamp(take(objects.low[axis], object), take(objects.high[axis], object))
                distances.append(points.sub_(nearest).square_())
            exponent = distances[0].add_(distances[1]).div_(variances).div_(take(objects.scale, object).unsqueeze(1))
            counted = take(objects.counted, object)
            return exponent.mul_(-0.5).clamp_(min=-700).exp_().mul_(counted).sum(1).div_(counted.sum(1))

        def edges() -> Iterator[Edges]:
            step = budget(batch.device).cells // (2 * len(self.sigmas))
            for detection, object in candidate_pairs(
                pairing, Windows.touching(pairing, low, high, near_low, near_high)
            ):
                touching = torch.ones_like(detection, dtype=torch.bool)
                for axis in (0, 1):
                    touching &= take(low[axis], detection) <= take(near_high[axis], object)
                    touching &= take(high[axis], detection) >= take(near_low[axis], object)
                rows = nonzero_rows(touching)
                detection, object = take(detection, rows), take(object, rows)
                similarity = torch.cat([oks(*part) for part in zip(detection.split(step), object.split(step))])
                yield Edges.reaching(
                    measurement.min_similarity, detection=detection, object=object, similarity=similarity
                )

        stated = batch.targets.columns.get("num_keypoints")
        ignored = objects.unlabeled if stated is None else torch.where(stated.isnan(), objects.unlabeled, stated == 0)
        features = objects.low.transpose(1, 2).flatten(0, 1)
        return Overlaps(
            edges=edges(),
            detection_areas=torch.mul(*(high - low)),
            object_areas=objects.area,
            broken=broken,
            ignored_objects=ignored,
            object_features=features,
            detection_features=torch.cat([low, high]),
        )

    def _points(self, side: Instances) -> Tensor:
        """Return ``[2, N, P]`` x and y, in their own dtype."""
        if not side.row_count:
            return torch.zeros(2, 0, len(self.sigmas), device=side.device)
        return side.columns["keypoints"][:, :, :2].permute(2, 0, 1).contiguous()


@dataclass(frozen=True, eq=False, kw_only=True)
class _Poses:
    """Poses hold each object's keypoints as rectangles, ``low`` to ``high``, that detected points are measured to.

    A rectangle is normally the labeled point itself. An object without labeled points is ignored, and excuses
    detections near its box: its rectangles are the box, grown by its own size on each side.
    """

    low: Tensor  # [2, G, P]
    high: Tensor
    counted: Tensor  # [G, P] 1.0 for the keypoints that enter the mean
    unlabeled: Tensor  # [G]
    area: Tensor  # [G]

    @property
    def scale(self) -> Tensor:
        """Return the ``[G]`` areas, kept above 0 as in pycocotools."""
        return self.area + np.spacing(1)

    @staticmethod
    def of(targets: Instances, points: Tensor, pairing: Pairing) -> _Poses:
        """Check the targets, whose coordinates are ``points [2, G, P]``, and return their poses."""
        given = targets.columns["keypoints"]
        visible = (
            given[:, :, 2] > 0 if given.shape[2:] == (3,) and targets.row_count else torch.ones_like(points[0]).bool()
        )
        unlabeled = ~visible.any(1)
        low, high = points.masked_fill(~visible, math.inf).amin(2), points.masked_fill(~visible, -math.inf).amax(2)
        bad = not_finite(torch.cat([low, high])) & ~unlabeled
        raise_for_bad_targets(bad, targets, "keypoints", "finite coordinates where visible", "Correct the annotation.")
        box = torch.cat([low, high - low]).masked_fill_(unlabeled, 0)
        boxless = torch.ones_like(unlabeled)
        supplied = targets.columns.get("area", torch.full_like(low[0], math.inf)).double()
        if targets.row_count and "boxes" in targets.columns:
            stated = _pixel_boxes(targets, pairing, supplied.isinf())
            boxless = stated.isnan().all(0)
            box = torch.where(boxless, box, stated)

        stand_in = torch.where(unlabeled, box[:2] - box[2:], low), torch.where(unlabeled, box[:2] + box[2:] * 2, low)
        low, high = (torch.where(visible, points, corner.unsqueeze(2)) for corner in stand_in)
        area = torch.where(supplied.isinf(), box[2] * box[3], supplied)
        return _Poses(
            low=low, high=high, counted=(visible | unlabeled.unsqueeze(1)).double(), unlabeled=unlabeled, area=area
        )


def _pixel_boxes(targets: Instances, pairing: Pairing, needed: Tensor) -> Tensor:
    """Return the objects' ``[4, G]`` xywh boxes in pixels, NaN where unknown. Those ``needed`` must be scalable."""
    assert targets.box_format is not None
    boxes = to_xywh(targets.columns["boxes"], targets.box_format)
    absent = boxes.isnan().all(0)
    bad = broken_boxes(boxes) & ~absent
    raise_for_bad_targets(
        bad, targets, "boxes", f"a finite {targets.box_format} box of no negative size", "Check box_format."
    )
    if is_relative(targets.box_format):
        boxes *= take(targets.sizes(), pairing.object_image).flip(1).T.repeat(2, 1)
        unsized = boxes.isnan().any(0) & ~absent & needed
        raise_for_bad_targets(
            unsized, targets, "boxes", "a size in pixels, as OKS needs", "Add 'image_size' or 'area'."
        )
    return boxes
