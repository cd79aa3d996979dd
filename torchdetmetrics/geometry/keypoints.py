"""Measure poses by COCO's object keypoint similarity (OKS)."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from ..inputs.fields import Field
from ..ops.devices import budget, upload
from ..ops.indexing import nonzero_rows, take
from ..structures.box_formats import UPRIGHT_FORMATS
from ..structures.edges import Edges
from ..structures.instances import Batch, Instances
from ..structures.validity import LARGEST, not_finite
from .base import Geometry, Measurement, Overlaps
from .candidates import Pairing, Windows, candidate_pairs
from .poses import Poses

# Nose, then left and right eye, ear, shoulder, elbow, wrist, hip, knee and ankle. Dividing gives COCO's exact floats.
COCO_SIGMAS = tuple(
    sigma / 10 for sigma in (0.26, *np.repeat([0.25, 0.35, 0.79, 0.72, 0.62, 1.07, 0.87, 0.89], 2).tolist())
)
BODY_SHARE = 0.53  # Data sets without areas take a body to fill this much of its box.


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
    _box_share: ClassVar[float | None] = None  # If set, the scale is always this share of the box.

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
        sigmas = self._sigmas_for(batch)
        detections, given = _points(_keypoints(batch.preds, len(sigmas))), _keypoints(batch.targets, len(sigmas))
        low, high = detections.amin(2).double(), detections.amax(2).double()  # [2, D]
        broken = not_finite(torch.cat([low, high]))
        low, high = low.masked_fill_(broken, 0), high.masked_fill_(broken, 0)
        objects = Poses.of(batch.targets, _points(given).double(), self._labeled(given), pairing, self._box_share)
        oks = self._paired(detections, objects, sigmas)

        # OKS is a mean, so at least one keypoint must reach the minimum, which bounds how far away a match can be.
        spread = (
            8 * max(sigmas) ** 2 * -math.log(measurement.min_similarity) if measurement.min_similarity > 0 else math.inf
        )
        margin = (objects.scale * spread).sqrt_().mul_(1.001).clamp_(max=LARGEST)
        near_low, near_high = objects.low.amin(2) - margin, objects.high.amax(2) + margin

        def edges() -> Iterator[Edges]:
            step = budget(batch.device).cells // (2 * len(sigmas))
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

        features = objects.low.transpose(1, 2).flatten(0, 1)
        return Overlaps(
            edges=edges(),
            detection_areas=torch.mul(*(high - low)),
            object_areas=objects.area,
            broken=broken,
            ignored_objects=self._ignored(batch.targets, objects),
            object_features=features,
            detection_features=torch.cat([low, high]),
        )

    def _sigmas_for(self, batch: Batch) -> Sequence[float]:
        return self.sigmas

    def _labeled(self, keypoints: Tensor) -> Tensor:
        """Return ``[G, P]`` bool: which of the objects' ``keypoints [G, P, 3 or 2]`` are labeled."""
        return keypoints[:, :, 2] > 0 if keypoints.shape[2] == 3 else torch.ones_like(keypoints[:, :, 0]).bool()

    def _ignored(self, targets: Instances, objects: Poses) -> Tensor | None:
        stated = targets.columns.get("num_keypoints")
        return objects.unlabeled if stated is None else torch.where(stated.isnan(), objects.unlabeled, stated == 0)

    def _paired(self, detections: Tensor, objects: Poses, sigmas: Sequence[float]) -> Callable[..., Tensor]:
        """Return a function that gives the OKS of rows of ``detections [2, D, P]`` with rows of the objects."""
        variances, scale = upload(np.square(np.array(sigmas) * 2), detections.device), objects.scale.unsqueeze(1)

        def oks(detection: Tensor, object: Tensor) -> Tensor:
            distances = []
            for axis in (0, 1):
                points = take(detections[axis], detection).double()
                nearest = points.clamp(take(objects.low[axis], object), take(objects.high[axis], object))
                distances.append(points.sub_(nearest).square_())
            exponent = distances[0].add_(distances[1]).div_(variances).div_(take(scale, object))
            counted = take(objects.counted, object)
            return exponent.mul_(-0.5).clamp_(min=-700).exp_().mul_(counted).sum(1).div_(counted.sum(1))

        return oks


def _keypoints(side: Instances, count: int) -> Tensor:
    """Return ``[N, P, 3 or 2]``, also of a side without rows."""
    return side.columns["keypoints"] if side.row_count else torch.zeros(0, count, 3, device=side.device)


def _points(keypoints: Tensor) -> Tensor:
    """Return ``[2, N, P]`` x and y, in their own dtype."""
    return keypoints[:, :, :2].permute(2, 0, 1).contiguous()
