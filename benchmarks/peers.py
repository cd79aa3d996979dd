"""Each peer through its fastest public path, from per-image tensors to COCO's 12 numbers."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np
import torch

from .workloads import Sample

KEYS = (
    "map",
    "map_50",
    "map_75",
    "map_small",
    "map_medium",
    "map_large",
    "mar_1",
    "mar_10",
    "mar_100",
    "mar_small",
    "mar_medium",
    "mar_large",
)
Caps = Sequence[int]


def _column(samples: list[Sample], key: str) -> np.ndarray:
    return torch.cat([s[key] for s in samples]).cpu().numpy()


def _counts(samples: list[Sample]) -> np.ndarray:
    return np.array([s["labels"].shape[0] for s in samples])


def _columns(samples: list[Sample]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Image ids, float64 xywh boxes and labels."""
    boxes = _column(samples, "boxes").astype(np.float64)
    boxes[:, 2:] -= boxes[:, :2]
    return np.repeat(np.arange(len(samples)), _counts(samples)), boxes, _column(samples, "labels")


def results_array(preds: list[Sample]) -> np.ndarray:
    image, boxes, labels = _columns(preds)
    return np.column_stack([image, boxes, _column(preds, "scores"), labels])


def _header(n: int, labels: np.ndarray, size: Sequence[int] = (480, 640)) -> tuple[list[dict], list[dict]]:
    images = [{"id": i, "height": size[0], "width": size[1]} for i in range(n)]
    return images, [{"id": c, "name": str(c)} for c in np.unique(labels).tolist()]


def dataset(targets: list[Sample]) -> dict:
    image, boxes, labels = _columns(targets)
    images, categories = _header(len(targets), labels)
    rows = zip(image.tolist(), boxes.tolist(), labels.tolist(), _column(targets, "iscrowd").tolist())
    annotations = [
        {"id": n, "image_id": i, "bbox": b, "area": b[2] * b[3], "category_id": c, "iscrowd": k}
        for n, (i, b, c, k) in enumerate(rows, 1)
    ]
    return {"info": {}, "images": images, "categories": categories, "annotations": annotations}


def stats(evaluator, caps: Caps) -> list[float]:
    evaluator.params.maxDets = list(caps)
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return [float(x) for x in evaluator.stats[:12]]


def pycocotools(preds: list[Sample], targets: list[Sample], caps: Caps) -> list[float]:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO()
    truth.dataset = dataset(targets)
    truth.createIndex()
    return stats(COCOeval(truth, truth.loadRes(results_array(preds)), "bbox"), caps)


def torchmetrics(preds: list[Sample], targets: list[Sample], caps: Caps) -> list[float]:
    from torchmetrics.detection import MeanAveragePrecision

    metric = MeanAveragePrecision(backend="faster_coco_eval", max_detection_thresholds=list(caps))
    metric.update(preds, targets)
    return [float(metric.compute()["map"])]


def ultrafast(preds: list[Sample], targets: list[Sample], caps: Caps) -> list[float]:
    from ultrafast_pycocotools import COCO, COCOeval

    truth = COCO(dataset(targets))
    return stats(COCOeval(truth, truth.loadRes(results_array(preds)), "bbox"), caps)


def hotcoco(preds: list[Sample], targets: list[Sample], caps: Caps) -> list[float]:
    from hotcoco import COCO, COCOeval

    image, boxes, labels = _columns(targets)
    header = _header(len(targets), labels)
    truth = COCO.from_arrays(*header, image, labels, boxes, iscrowd=_column(targets, "iscrowd"))
    return stats(COCOeval(truth, truth.load_res(results_array(preds)), "bbox"), caps)


def vernier(preds: list[Sample], targets: list[Sample], caps: Caps) -> list[float]:
    from vernier.adapters import coco_inputs_from_columns
    from vernier.instance import Bbox, Evaluator

    def side(samples: list[Sample], extra: str) -> dict:
        _, boxes, labels = _columns(samples)
        return {"boxes": boxes, "labels": labels, "counts": _counts(samples), extra: _column(samples, extra)}

    inputs = coco_inputs_from_columns(side(preds, "scores"), side(targets, "iscrowd"))
    evaluator = Evaluator(iou=Bbox(), parity_mode="strict", max_dets=tuple(caps))
    return list(evaluator.evaluate(*inputs, num_threads=torch.get_num_threads()).stats)


def _hotcoco_masks(preds: list[Sample], targets: list[Sample], caps: Caps, axes: tuple[int, int, int]) -> list[float]:
    from hotcoco import COCO, COCOeval, mask

    def encoded(samples: list[Sample]) -> list[dict]:
        stacks = (s["masks"].cpu().numpy().view(np.uint8) for s in samples if len(s["masks"]))
        return [rle for stack in stacks for rle in mask.encode(stack.transpose(axes))]

    found, labelled = encoded(preds), encoded(targets)
    image, boxes, labels = _columns(targets)
    truth = COCO.from_arrays(
        *_header(len(targets), labels, labelled[0]["size"]),
        image,
        labels,
        boxes,
        iscrowd=_column(targets, "iscrowd"),
        area=mask.area(labelled),
        segmentation=labelled,
    )
    results = truth.load_res(results_array(preds), segmentation=found)
    results.update_anns(ids=np.arange(1, len(found) + 1), area=mask.area(found))
    return stats(COCOeval(truth, results, "segm"), caps)


def hotcoco_masks(preds: list[Sample], targets: list[Sample], caps: Caps) -> list[float]:
    """The documented way: encode (H, W, N) stacks."""
    return _hotcoco_masks(preds, targets, caps, (1, 2, 0))


def hotcoco_masks_transposed(preds: list[Sample], targets: list[Sample], caps: Caps) -> list[float]:
    """The best known trick: mirror every mask in its diagonal, which keeps IoU and avoids a copy."""
    return _hotcoco_masks(preds, targets, caps, (2, 1, 0))


def installed(*peers):
    """Those whose package is there."""
    packages = {"ultrafast": "ultrafast_pycocotools", "torchmetrics": "faster_coco_eval"}
    return [peer for peer in peers if find_spec(packages.get(peer.__name__, peer.__name__.split("_")[0]))]
