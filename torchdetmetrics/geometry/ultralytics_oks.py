"""Measure poses as Ultralytics does: in float32, at a scale that is a share of the object's box."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..inputs.fields import BOXES, Field
from ..ops.devices import upload
from ..ops.indexing import take
from ..structures.instances import Batch, Instances
from .base import Measurement
from .keypoints import BODY_SHARE, COCO_SIGMAS, Keypoints
from .poses import Poses

_EPSILON = 1e-7


@dataclass(frozen=True)
class UltralyticsOKS(Keypoints):
    """This is what ``iou_type="keypoints"`` means under ``protocol="ultralytics"``.

    An object's scale is 0.53 times the area of its box. A point is labeled unless its flag is 0 or, without flags,
    one of its coordinates is negative. An object without a labeled point is a false negative.

    Args:
        sigmas: A data set's ``kpt_oks_sigmas``. By default they are COCO's if the predicted poses are ``[17, 3]``,
            and otherwise 1 / P each.
    """

    sigmas: Sequence[float] = ()

    measures_in_float32 = True
    _box_share = BODY_SHARE

    def __post_init__(self) -> None:
        if len(self.sigmas):
            super().__post_init__()

    def fields(self, side: str, keys: set[str]) -> list[Field]:
        points = super().fields(side, keys)[0] if self.sigmas else Field("keypoints", shapes=None)
        return [points] if side == "preds" else [points, BOXES]

    def reduce(self, batch: Batch, measurement: Measurement) -> Batch:
        sides = {"preds": batch.preds, "targets": batch.targets}
        shapes = {name: list(side.columns["keypoints"].shape[1:]) for name, side in sides.items() if side.row_count}
        for name, shape in shapes.items():
            if shape[1:] not in ([2], [3]) or not shape[0]:
                raise ValueError(
                    f"{name}: expected 'keypoints' of shape [N, P, 3] or [N, P, 2], found rows of shape {shape}. "
                    "Reshape them."
                )
        if len({shape[0] for shape in shapes.values()}) > 1:
            raise ValueError(
                f"Expected as many keypoints in preds as in targets, found {shapes['preds'][0]} and "
                f"{shapes['targets'][0]}. Check that the model was trained for this data set's kpt_shape."
            )
        return batch

    def _sigmas_for(self, batch: Batch) -> Sequence[float]:
        side = batch.preds if batch.preds.row_count else batch.targets
        count, width = side.columns["keypoints"].shape[1:] if side.row_count else (1, 3)
        return self.sigmas or (COCO_SIGMAS if (count, width) == (17, 3) else (1 / count,) * count)

    def _labeled(self, keypoints: Tensor) -> Tensor:
        return keypoints[:, :, 2].abs() > 0 if keypoints.shape[2] == 3 else (keypoints >= 0).all(2)

    def _ignored(self, targets: Instances, objects: Poses) -> None:
        return None

    def _paired(self, detections: Tensor, objects: Poses, sigmas: Sequence[float]) -> Callable[..., Tensor]:
        variances = upload(np.square(np.array(sigmas, np.float32) * 2), detections.device)
        points, scale = (
            objects.points.float().where(objects.labeled, 0),
            objects.area.float().add_(_EPSILON).mul_(-2).unsqueeze(1),
        )
        labeled = objects.labeled.float()
        count = labeled.sum(1).add_(_EPSILON)

        def oks(detection: Tensor, object: Tensor) -> Tensor:
            x, y = (take(a, detection).float().sub_(take(b, object)).square_() for a, b in zip(detections, points))
            each = x.add_(y).div_(variances * take(scale, object)).clamp_(min=-80).exp_()
            return each.mul_(take(labeled, object)).sum(1).div_(take(count, object)).nan_to_num_(0.0).double()

        return oks
