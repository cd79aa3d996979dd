"""CrowdPose's protocol: COCO's for poses, with 14 keypoints, and with AP by how crowded an image is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from ..geometry.keypoints import BODY_SHARE, Keypoints
from ..inputs.fields import BOXES, Field
from ..ops.indexing import take
from ..protocols import COCO
from ..rules.status import Chunk, Rule

# Left and right shoulder, elbow, wrist, hip, knee and ankle, then the top of the head and the neck.
CROWDPOSE_SIGMAS = tuple(sigma / 10 for sigma in (0.79, 0.72, 0.62, 1.07, 0.87, 0.89, 0.79) for _ in range(2))
_HIGHEST, _UNKNOWN = 1e8, 1e9  # An unknown crowd index lies beyond the named ranges, and within that of everything.


@dataclass(frozen=True)
class CrowdPoseOKS(Keypoints):
    """This is OKS at a scale of 0.53 times the area of an object's box, whatever its ``area`` says."""

    sigmas: Sequence[float] = CROWDPOSE_SIGMAS

    _box_share = BODY_SHARE

    def fields(self, side: str, keys: set[str]) -> list[Field]:
        return [BOXES if field.key == "boxes" else field for field in super().fields(side, keys)]


@dataclass(frozen=True)
class ByCrowdIndex(Rule):
    """Lets the ranges apply to each image's ``crowd_index``. An image without one is in none of the named ranges."""

    image_keys = ("crowd_index",)

    def range_values(self, chunk: Chunk) -> tuple[Tensor, Tensor]:
        index = chunk.targets.image_column("crowd_index", ()).clamp(0, _HIGHEST).nan_to_num_(_UNKNOWN)
        return take(index, chunk.detection_image), take(index, chunk.object_image)


CROWDPOSE = COCO.replace(
    name="crowdpose",
    iou_type="keypoints",
    geometries=[CrowdPoseOKS()],
    rules=[ByCrowdIndex()],
    area_ranges={
        "easy": (0, math.nextafter(0.2, 0)),
        "medium": (0.2, math.nextafter(0.8, 0)),
        "hard": (0.8, _HIGHEST),
    },
)
