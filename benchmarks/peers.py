"""Each peer through its fastest public path, from per-image tensors or from files to COCO's 12 numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from .workloads import Sample

KEYS = ("map", "map_50", "map_75", "map_small", "map_medium", "map_large")
KEYS += ("mar_1", "mar_10", "mar_100", "mar_small", "mar_medium", "mar_large")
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


def _encoded(samples: list[Sample], encode: Callable, axes: tuple[int, int, int]) -> list[dict]:
    stacks = (s["masks"].cpu().numpy().view(np.uint8) for s in samples if len(s["masks"]))
    return [rle for stack in stacks for rle in encode(stack.transpose(axes))]


def _hotcoco_masks(preds: list[Sample], targets: list[Sample], caps: Caps, axes: tuple[int, int, int]) -> list[float]:
    from hotcoco import COCO, COCOeval, mask

    found, labelled = (_encoded(side, mask.encode, axes) for side in (preds, targets))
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


def pycocotools_masks(preds: list[Sample], targets: list[Sample], caps: Caps) -> list[float]:
    """With the same trick, for machines without hotcoco."""
    from pycocotools import mask
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    found, labelled = (_encoded(side, mask.encode, (2, 1, 0)) for side in (preds, targets))
    truth = COCO()
    truth.dataset = dataset(targets)
    for annotation, rle in zip(truth.dataset["annotations"], labelled):
        annotation |= {"segmentation": rle, "area": float(mask.area(rle))}
    truth.createIndex()
    results = [
        {"image_id": int(image), "category_id": int(label), "score": score, "segmentation": rle}
        for (image, *_, score, label), rle in zip(results_array(preds).tolist(), found)
    ]
    return stats(COCOeval(truth, truth.loadRes(results), "segm"), caps)


def save(folder, preds, targets, masks=False):
    """Write both files. With ``masks`` each box is also an ellipse: a polygon if annotated, and RLE if detected."""
    import msgspec

    truth = dataset(targets)
    results = [
        {"image_id": int(image), "category_id": int(label), "bbox": box, "score": score}
        for image, *box, score, label in results_array(preds).round(5).tolist()
    ]
    truth["categories"] = [
        {"id": n, "name": str(n)} for n in range(1 + max(r["category_id"] for r in results + truth["annotations"]))
    ]
    if masks:
        from pycocotools.mask import frPyObjects

        circle = (np.exp(2j * np.pi * np.arange(24) / 24).view(float).reshape(-1, 2) + 1) / 2
        for record in (*truth["annotations"], *results):
            record["segmentation"] = [(circle * record["bbox"][2:] + record["bbox"][:2]).round(2).ravel().tolist()]
        for result, mask in zip(results, frPyObjects([r["segmentation"][0] for r in results], 480, 640)):
            result["segmentation"] = mask | {"counts": mask["counts"].decode()}
    paths = Path(folder, "annotations.json"), Path(folder, "results.json")
    for path, document in zip(paths, (truth, results)):
        path.write_bytes(msgspec.json.encode(document))
    return paths


def from_files(package, paths, iou_type):
    homes = ("pycocotools.coco", "pycocotools.cocoeval") if package == "pycocotools" else (package, package)
    truth = import_module(homes[0]).COCO(str(paths[0]))
    return stats(import_module(homes[1]).COCOeval(truth, truth.loadRes(str(paths[1])), iou_type), (1, 10, 100))


def installed(*peers):
    """Those whose package is there."""
    packages = {"ultrafast": "ultrafast_pycocotools", "torchmetrics": "faster_coco_eval"}
    return [peer for peer in peers if find_spec(packages.get(peer.__name__, peer.__name__.split("_")[0]))]
