"""Reads and writes ground truth and predictions: COCO, LVIS, YOLO, Pascal VOC and any registered format."""

from .metadata import read_groups
from .reading import read
from .result import Files
from .writing import write_coco_results

__all__ = ["Files", "read", "read_groups", "write_coco_results"]
