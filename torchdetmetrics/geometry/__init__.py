"""A geometry measures how alike detections and objects are, and knows nothing of protocols or AP."""

from .base import Geometry
from .boundary import Boundary
from .boxes import Boxes
from .boxes_3d import Boxes3D
from .centers import Centers
from .custom import Similarity
from .keypoints import Keypoints
from .masks import Masks
from .probiou import ProbIoU
from .rotated import RotatedBoxes

__all__ = [
    "Boundary",
    "Boxes",
    "Boxes3D",
    "Centers",
    "Geometry",
    "Keypoints",
    "Masks",
    "ProbIoU",
    "RotatedBoxes",
    "Similarity",
]
