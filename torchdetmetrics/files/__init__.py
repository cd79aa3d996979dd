"""Labels and predictions on disk: COCO, LVIS, YOLO and Pascal VOC."""

from .reading import Files, read
from .writing import write_coco_results

__all__ = ["Files", "read", "write_coco_results"]
