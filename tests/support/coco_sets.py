"""The public COCO sets as a training loop holds them: one dict of tensors per image, by image id."""

import json

import numpy as np
import torch
from pycocotools import mask as codec

from tests.support.references import finished

SETS = {
    "bbox": ("coco_detr", "results_bbox.json"),
    "segm": ("coco_maskrcnn", "results_segm.json"),
    "keypoints": ("coco_keypoints", "results_keypoints.json"),
}


def load_set(data, iou_type):
    """The path of the annotations, the predictions by id with xyxy boxes, and pycocotools' mAP of them."""
    folder, name = SETS[iou_type]
    path = data / folder / "gt.json"
    results = json.loads((data / folder / name).read_text())
    if iou_type != "bbox":  # A tensor's area is that of its shape, and pycocotools would take the box's.
        results = [{key: value for key, value in row.items() if key != "bbox"} for row in results]
    rows = {image["id"]: [] for image in json.loads(path.read_text())["images"]}
    for row in results:
        rows[row["image_id"]].append(row)
    return path, {key: _sample(own, iou_type) for key, own in rows.items()}, finished(path, results, iou_type).stats


def _sample(rows, iou_type):
    if not rows:
        return {}
    sample = {
        "labels": torch.tensor([row["category_id"] for row in rows]),
        "scores": torch.tensor([row["score"] for row in rows], dtype=torch.float64),
    }
    if iou_type == "segm":
        masks = codec.decode([row["segmentation"] for row in rows]).transpose(2, 0, 1)
        return sample | {"masks": torch.from_numpy(np.ascontiguousarray(masks)).bool()}
    shapes = torch.tensor([row[iou_type] for row in rows], dtype=torch.float64)
    if iou_type == "keypoints":
        return sample | {"keypoints": shapes.view(-1, 17, 3)}
    return sample | {"boxes": torch.cat([shapes[:, :2], shapes[:, :2] + shapes[:, 2:]], 1)}
