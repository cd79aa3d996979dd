"""The Python references of the other protocols and geometries, and hotcoco on those that it has. Each gives mAP."""

import logging
from types import SimpleNamespace

import numpy as np
import torch

from . import peers


def voc(preds, targets, eleven_points):
    """The devkit's rules as its NumPy ports have them: class by class, detection by detection."""
    results, values = peers.results_array(preds), []
    results[:, 3:5] += results[:, 1:3]
    for label in np.unique(torch.cat([target["labels"] for target in targets])):
        objects = [target["boxes"].numpy()[target["labels"].numpy() == label].astype(float) for target in targets]
        rows, taken, hits = results[results[:, 6] == label], set(), []
        for image, *box, _, _ in rows[np.argsort(-rows[:, 5], kind="stable")]:
            own, box = objects[int(image)], np.array(box)
            shared = (np.minimum(own[:, 2:], box[2:]) - np.maximum(own[:, :2], box[:2]) + 1).clip(0).prod(1)
            iou = shared / ((own[:, 2:] - own[:, :2] + 1).prod(1) + (box[2:] - box[:2] + 1).prod() - shared)
            best = (image, iou.argmax()) if len(own) and iou.max() >= 0.5 else None
            hits.append(best is not None and best not in taken)
            taken.add(best)
        recall, precision = np.cumsum(hits) / sum(map(len, objects)), np.cumsum(hits) / np.arange(1, len(hits) + 1)
        if eleven_points:
            values.append(np.mean([precision[recall >= point].max(initial=0) for point in np.linspace(0, 1, 11)]))
        else:
            values.append(np.maximum.accumulate(precision[::-1])[::-1] @ np.diff(recall, prepend=0))
    return np.mean(values)


def ultralytics(preds, targets):
    from ultralytics.engine.validator import BaseValidator
    from ultralytics.utils.metrics import ap_per_class, box_iou

    validator = SimpleNamespace(iouv=torch.linspace(0.5, 0.95, 10))
    hits = [
        BaseValidator.match_predictions(validator, p["labels"], t["labels"], box_iou(t["boxes"], p["boxes"]))
        if len(t["labels"])
        else torch.zeros(len(p["labels"]), 10, dtype=torch.bool)
        for p, t in zip(preds, targets)
    ]
    columns = [
        hits,
        *([s[key] for s in side] for side, key in ((preds, "scores"), (preds, "labels"), (targets, "labels"))),
    ]
    return ap_per_class(*(torch.cat(parts).numpy() for parts in columns))[5].mean()


def _records(samples, shape):
    rows = [
        {"image_id": image, "category_id": label, "iscrowd": 0, **shape(sample, row)}
        | ({"score": float(sample["scores"][row])} if "scores" in sample else {})
        for image, sample in enumerate(samples)
        for row, label in enumerate(sample["labels"].tolist())
    ]
    return [row | {"id": number} for number, row in enumerate(rows, 1)]


def box(sample, row):
    x, y, right, bottom = sample["boxes"][row].tolist()
    return {"bbox": [x, y, right - x, bottom - y], "area": (right - x) * (bottom - y)}


def pose(sample, row):
    points = {"keypoints": sample["keypoints"][row].flatten().tolist(), "num_keypoints": 17}
    return points if "scores" in sample else points | box(sample, row)


def turned(sample, row):
    x, y, width, height, degrees = sample["boxes"][row].tolist()
    return {"obb": [x, y, width, height, -np.radians(degrees)], "bbox": [x, y, width, height], "area": width * height}


def documents(preds, targets, shape):
    """COCO's dicts. They are made before the clock starts, which favours the references."""
    lists = ("neg_category_ids", "not_exhaustive_category_ids")
    images = [
        {"id": n, "height": 480, "width": 640, **{k: t[k] for k in lists if k in t}} for n, t in enumerate(targets)
    ]
    labels = torch.cat([sample["labels"] for sample in (*preds, *targets)]).unique().tolist()
    categories = [{"id": label, "name": str(label), "frequency": "f"} for label in labels]
    truth = {"info": {}, "images": images, "categories": categories, "annotations": _records(targets, shape)}
    return truth, _records(preds, shape)


def lvis(truth, results, cap=300):
    np.float = float  # which lvis 0.5.3 still uses
    from lvis import LVIS, LVISEval, LVISResults

    labelled = LVIS.__new__(LVIS)
    labelled.logger, labelled.dataset = logging.getLogger("lvis"), truth
    labelled.logger.setLevel(logging.ERROR)
    labelled._create_index()
    evaluator = LVISEval(labelled, LVISResults(labelled, results, cap), "bbox")
    evaluator.params.max_dets = cap
    evaluator.run()
    return evaluator.get_results()["AP"]


def hotcoco(truth, results, iou_type):
    from hotcoco import COCO, COCOeval

    labelled = COCO(truth)
    evaluator = COCOeval(labelled, labelled.load_res(results), iou_type)
    evaluator.run()
    return evaluator.stats[0]


def pycocotools(truth, results, iou_type="bbox", similarity=None, thresholds=None):
    """``similarity(detections, objects)`` on lists of records takes the place of its IoU."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    labelled = COCO()
    labelled.dataset = truth
    labelled.createIndex()
    evaluator = COCOeval(labelled, labelled.loadRes([dict(result) for result in results]), iou_type)

    def matrix(image, label):
        found, objects = sorted(evaluator._dts[image, label], key=lambda r: -r["score"]), evaluator._gts[image, label]
        return similarity(found, objects) if found and objects else []

    if similarity:
        evaluator.computeIoU = matrix
    if thresholds is not None:
        evaluator.params.iouThrs, evaluator.params.areaRng = thresholds, [(0, 1e10)]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][..., 0, -1]
    return precision[precision > -1].mean()


def polygon_iou(found, objects):
    import shapely

    def polygons(records):
        x, y, width, height, angle = np.array([record["obb"] for record in records]).T[:, :, None]
        points = x + 1j * y + (width * [-1, 1, 1, -1] + 1j * height * [-1, -1, 1, 1]) / 2 * np.exp(1j * angle)
        return shapely.polygons(np.stack([points.real, points.imag], 2))

    a, b = polygons(found)[:, None], polygons(objects)
    shared = shapely.area(shapely.intersection(a, b))
    return shared / (shapely.area(a) + shapely.area(b) - shared)


def nearness(found, objects):
    a, b = (
        np.array([r["bbox"] for r in records]) @ [[1, 0], [0, 1], [0.5, 0], [0, 0.5]] for records in (found, objects)
    )
    return 1 / (1 + np.linalg.norm(a[:, None] - b, axis=2))
