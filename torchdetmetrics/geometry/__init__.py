"""A geometry measures how alike detections and objects are, and knows nothing of protocols or AP."""

from .base import Geometry
from .boundary import Boundary
from .boxes import Boxes
from .centers import Centers
from .custom import Similarity
from .keypoints import Keypoints
from .masks import Masks
from .rotated import RotatedBoxes

__all__ = ["Boundary", "Boxes", "Centers", "Geometry", "Keypoints", "Masks", "RotatedBoxes", "Similarity"]
