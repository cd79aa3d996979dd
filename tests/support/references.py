"""pycocotools as the oracle, fed the same dicts as the metric. Boxes are xywh."""

import contextlib
import copy
import io

import numpy as np
from pycocotools import mask as codec
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def annotations(samples, iou_type="bbox"):
    records = []
    for image, sample in enumerate(samples):
        for row, label in enumerate(sample["labels"].tolist()):
            record = {"id": len(records) + 1, "image_id": image, "category_id": label, "iscrowd": 0}
            if "boxes" in sample:
                record["bbox"] = sample["boxes"][row].tolist()
                record["area"] = record["bbox"][2] * record["bbox"][3]
            if iou_type == "segm":
                record["segmentation"] = codec.encode(np.asfortranarray(sample["masks"][row].numpy().astype(np.uint8)))
                record["area"] = float(codec.area(record["segmentation"]))
            if iou_type == "keypoints":
                points = sample["keypoints"][row].double()
                record["keypoints"], record["num_keypoints"] = points.flatten().tolist(), int((points[:, 2] > 0).sum())
                if "scores" in sample:
                    record["area"] = float((points[:, :2].amax(0) - points[:, :2].amin(0)).prod())
            for key, name in (("scores", "score"), ("iscrowd", "iscrowd"), ("area", "area"), ("ignore", "ignore")):
                if key in sample:
                    record[name] = sample[key][row].item()
            records.append(record)
    return records


def finished(path, results, iou_type, **parameters):
    """The summarized COCOeval of an annotation file and a list of results."""
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(path)
        evaluator = COCOeval(truth, truth.loadRes(copy.deepcopy(results)), iou_type)
        vars(evaluator.params).update(parameters)
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return evaluator


def run_pycocotools(preds, targets, iou_type="bbox", similarity=None, **parameters):
    """The finished COCOeval. ``similarity(detection, object)`` on records takes the place of its IoU."""
    objects, detections = annotations(targets, iou_type), annotations(preds, iou_type)
    categories = [{"id": label} for label in sorted({record["category_id"] for record in objects + detections})]
    sets = []
    with contextlib.redirect_stdout(io.StringIO()):
        for records in (objects, detections):
            sets.append(COCO())
            images = [{"id": image, "height": 1, "width": 1} for image in range(len(targets))]
            sets[-1].dataset = {"images": images, "categories": categories, "annotations": records}
            sets[-1].createIndex()
        evaluator = COCOeval(*sets, iou_type)
        vars(evaluator.params).update(parameters)
        if similarity is not None:

            def matrix(image, label):
                ranked = sorted(evaluator._dts[image, label], key=lambda record: -record["score"])
                values = [[similarity(d, g) for g in evaluator._gts[image, label]] for d in ranked]
                return np.array(values) if values and values[0] else []

            evaluator.computeIoU = matrix
        evaluator.evaluate()
        evaluator.accumulate()
    return evaluator


def _mean(values):
    return values[values > -1].mean() if (values > -1).any() else np.nan


def coco_numbers(preds, targets, iou_type="bbox", **parameters):
    """Our keys from its arrays, since its summary is wired to the default thresholds and caps."""
    evaluator = run_pycocotools(preds, targets, iou_type, **parameters)
    precision, recall, params = evaluator.eval["precision"][..., -1], evaluator.eval["recall"], evaluator.params
    values = {"map": _mean(precision[..., 0])}
    for key, threshold in (("map_50", 0.5), ("map_75", 0.75)):
        if threshold in params.iouThrs:
            values[key] = _mean(precision[list(params.iouThrs).index(threshold), ..., 0])
    for area, name in list(enumerate(params.areaRngLbl))[1:]:
        values[f"map_{name}"], values[f"mar_{name}"] = _mean(precision[..., area]), _mean(recall[..., area, -1])
    values |= {f"mar_{cap}": _mean(recall[..., 0, index]) for index, cap in enumerate(params.maxDets)}
    return values | {f"map/{label}": _mean(precision[:, :, index, 0]) for index, label in enumerate(params.catIds)}


def verdicts(preds, targets, iou_type="bbox", iou=0.5):
    """(image, label, score, is a hit) of each detection that is not ignored, and (image, label) of each object."""
    evaluator = run_pycocotools(
        preds, targets, iou_type, iouThrs=np.array([iou]), maxDets=[10**6], areaRng=[[0, 1e10]], areaRngLbl=["all"]
    )
    detections, objects = [], []
    for cell in filter(None, evaluator.evalImgs):
        place = int(cell["image_id"]), int(cell["category_id"])
        rows = zip(cell["dtScores"], cell["dtMatches"][0], cell["dtIgnore"][0])
        detections += [(*place, score, bool(match)) for score, match, ignored in rows if not ignored]
        objects += [place for ignored in cell["gtIgnore"] if not ignored]
    return detections, objects


def counts_at(detections, objects, score, label=None):
    """Hits, false alarms and misses by brute force."""
    kept = [hit for _, own, value, hit in detections if value >= score and label in (None, own)]
    return sum(kept), len(kept) - sum(kept), sum(label in (None, own) for _, own in objects) - sum(kept)
