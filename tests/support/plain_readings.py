"""Some protocols and statistics as plain loops over their rules. Boxes are xywh."""

import numpy as np
from pycocotools import mask as codec

from tests.support.references import run_pycocotools

CITY_RATES = [0.01, 0.0178, 0.0316, 0.0562, 0.1, 0.1778, 0.3162, 0.5623, 1]
LRP_PARTS = ("olrp", "olrp_localization", "olrp_false_positive", "olrp_false_negative")


def coco_curves(evaluator, area=0):
    """For each class with objects: their number, and (score, IoU or None) of the ranked detections that count."""
    params, images = evaluator.params, len(evaluator.params.imgIds)
    for number, label in enumerate(params.catIds):
        first, rows, objects = (number * len(params.areaRng) + area) * images, [], 0
        for cell in filter(None, evaluator.evalImgs[first : first + images]):
            ids = [record["id"] for record in evaluator._gts[cell["image_id"], label]]
            ious = evaluator.ious[cell["image_id"], label]
            objects += int((np.asarray(cell["gtIgnore"]) == 0).sum())
            for rank, (score, match) in enumerate(zip(cell["dtScores"], cell["dtMatches"][0])):
                if not cell["dtIgnore"][0][rank]:
                    rows.append((score, ious[rank, ids.index(match)] if match else None))
        if objects:
            yield label, objects, sorted(rows, key=lambda row: -row[0])


def least_lrp(objects, rows):
    """The error, its three parts and the score threshold."""
    best, true, false, misplaced = (np.inf,), 0, 0, 0.0
    for score, iou in rows:
        true, false, misplaced = true + (iou is not None), false + (iou is None), misplaced + 1 - (iou or 1)
        error = (misplaced / 0.5 + false + objects - true) / (objects + false)
        if iou is not None and error < best[0]:
            best = error, misplaced / true, false / (true + false), 1 - true / objects, score
    return best if true else (1, np.nan, np.nan, 1, np.nan)


def olrp(preds, targets):
    evaluator, values = run_pycocotools(preds, targets, iouThrs=np.array([0.5])), {}
    for area, name in enumerate(evaluator.params.areaRngLbl):
        by_class = {label: least_lrp(objects, rows) for label, objects, rows in coco_curves(evaluator, area)}
        means = [np.mean([x for x in column if x == x] or np.nan) for column in zip(*by_class.values())] or [np.nan] * 4
        values |= {f"olrp_{name}": means[0]} if area else dict(zip(LRP_PARTS, means))
        for label, own in () if area else by_class.items():
            values |= {f"{key}/{label}": value for key, value in zip((*LRP_PARTS, "olrp_score_threshold"), own)}
    return values


def mean_iou(preds, targets, score):
    curves = coco_curves(run_pycocotools(preds, targets, iouThrs=np.array([0.5]), maxDets=[10**6]))
    return np.mean([iou for _, _, rows in curves for own, iou in rows if iou is not None and own >= score])


def miss_rate(hits, objects, images, rates, first_reaching=False, floor=0.0):
    """``hits`` flags the ranked detections."""
    per_image, missed = np.cumsum(np.logical_not(hits)) / images, 1 - np.cumsum(hits) / objects
    read = []
    for rate in rates:
        if first_reaching:
            read.append(next((m for m, f in zip(missed, per_image) if f >= rate), missed[-1] if len(hits) else 1))
        else:
            read.append([1, *missed[per_image <= rate]][-1])
    return np.prod(np.maximum(read, floor)) ** (1 / len(rates))


def froc(scores, hits, objects, images, rates=(0.125, 0.25, 0.5, 1, 2, 4, 8)):
    """The sensitivities, from one point for each distinct score."""
    order = np.argsort(np.negative(scores), kind="stable")
    last = np.append(np.diff(np.asarray(scores)[order]) != 0, True)[: len(order)]
    hits = np.asarray(hits, bool)[order]
    x, y = np.append(0, np.cumsum(~hits)[last] / images), np.append(0, np.cumsum(hits)[last] / objects)
    values = []
    for rate in rates:
        at = np.flatnonzero(x <= rate)[-1]
        values.append(y[at] if at == len(x) - 1 else y[at] + (y[at + 1] - y[at]) * (rate - x[at]) / (x[at + 1] - x[at]))
    return {"froc": np.mean(values)} | {f"froc_{rate:g}": value for rate, value in zip(rates, values)}


def _pedestrian_hits(images, strict):
    """Ranked hits and the number of people. An image is ranked boxes, their scores, objects and which are ignored."""
    rows = []
    for boxes, scores, objects, ignored in images:
        taken = np.zeros(len(objects), bool)
        ious = codec.iou(boxes, objects, ignored.astype(np.uint8)) if len(boxes) and len(objects) else None
        for rank, score in enumerate(scores):
            iou = np.zeros(0) if ious is None else ious[rank]
            passes = iou > 0.5 if strict else iou >= 0.5
            if len(free := np.flatnonzero(passes & ~ignored & ~taken)):
                best = free[iou[free] == iou[free].max()]
                taken[best[0] if strict else best[-1]] = True
            if len(free) or not (passes & ignored).any():
                rows.append((score, bool(len(free))))
    people = sum(int((~image[3]).sum()) for image in images)
    return np.array([hit for _, hit in sorted(rows, key=lambda row: -row[0])], bool), people


def _ranked(pred):
    order = np.argsort(-pred["scores"].numpy(), kind="stable")
    return pred["boxes"].double().numpy()[order], pred["scores"].numpy()[order]


def city_persons(preds, targets, heights=(50, np.inf), visible=(0.65, np.inf)):
    images = []
    for pred, target in zip(preds, targets):
        boxes, scores = (each[:1000] for each in _ranked(pred))
        kept = (boxes[:, 3] >= heights[0] / 1.25) & (boxes[:, 3] < heights[1] * 1.25)
        height, share, ignore = (np.asarray(target[key]) for key in ("height", "vis_ratio", "ignore"))
        ignored = (ignore != 0) | (height < heights[0]) | (height > heights[1])
        ignored |= (share < visible[0]) | (share > visible[1])
        images.append((boxes[kept], scores[kept], target["boxes"].double().numpy(), ignored))
    return {"miss_rate": miss_rate(*_pedestrian_hits(images, strict=False), len(images), CITY_RATES)}


def city_persons_by_pycocotools(preds, targets):
    """The Reasonable setup. CityPersons' own script is pycocotools with every ignored object as a crowd."""
    preds = [{key: column[pred["boxes"][:, 3] >= 40] for key, column in pred.items()} for pred in preds]
    crowds = (
        np.asarray(t["ignore"] != 0) | np.asarray(t["height"] < 50) | np.asarray(t["vis_ratio"] < 0.65) for t in targets
    )
    targets = [{"boxes": t["boxes"], "labels": t["labels"], "iscrowd": flags} for t, flags in zip(targets, crowds)]
    options = {"iouThrs": [0.5], "maxDets": [1000], "areaRng": [[0, 1e10]]}
    ((_, people, rows),) = coco_curves(run_pycocotools(preds, targets, **options))
    return {"miss_rate": miss_rate([iou is not None for _, iou in rows], people, len(preds), CITY_RATES)}


def crowd_human(preds, targets):
    def clipped(boxes, height, width):
        low = boxes[:, :2].clip(0, [width - 1, height - 1])
        return np.hstack([low, (boxes[:, :2] + boxes[:, 2:]).clip(0, [width, height]) - low])

    images = []
    for pred, target in zip(preds, targets):
        (boxes, scores), size = _ranked(pred), target["image_size"]
        objects = clipped(target["boxes"].double().numpy(), *size)
        images.append((clipped(boxes, *size), scores, objects, np.asarray(target["ignore"]) != 0))
    hits, people = _pedestrian_hits(images, strict=True)
    precision, recall = np.cumsum(hits) / np.arange(1, len(hits) + 1), np.cumsum(hits) / people
    return {
        "miss_rate": miss_rate(hits, people, len(images), CITY_RATES, first_reaching=True),
        "raw_ap": np.diff(recall) @ (precision[1:] + precision[:-1]) / 2,
    }


def luna16(preds, targets):
    scores, hits, nodules = [], [], 0
    for pred, target in zip(preds, targets):
        marks = sorted(zip(pred["scores"].tolist(), pred["points"].tolist()), reverse=True)
        marks = [mark for mark in marks if len(marks) <= 100 or mark[0] > marks[100][0]]
        false = set(range(len(marks)))
        for center, diameter, excluded in zip(*(target[key].tolist() for key in ("points", "diameter", "ignore"))):
            radius = 5 if diameter < 0 else diameter / 2
            inside = [n for n, (_, at) in enumerate(marks) if sum((a - b) ** 2 for a, b in zip(at, center)) < radius**2]
            false -= set(inside)
            nodules += not excluded
            if inside and not excluded:
                scores.append(marks[inside[0]][0])
                hits.append(True)
        scores += [marks[n][0] for n in false]
        hits += [False] * len(false)
    return froc(scores, hits, nodules, len(targets))


def open_images(preds, targets, classes):
    """effdet's mAP. Class ids run from 1 to ``classes``. The package's own ``__init__`` is left out."""
    import sys
    from importlib.util import find_spec, module_from_spec
    from unittest import mock

    spec = find_spec("effdet")
    with (
        mock.patch.dict(sys.modules, effdet=module_from_spec(spec)),
        mock.patch.multiple(np, create=True, float_=float, NAN=np.nan),
    ):
        from effdet.evaluation.detection_evaluator import OpenImagesChallengeEvaluator
        from effdet.evaluation.fields import DetectionResultFields as Found
        from effdet.evaluation.fields import InputDataFields as Truth

        def corners(sample):
            x, y, width, height = sample["boxes"].double().numpy().T
            return np.stack([y, x, y + height, x + width], 1)

        evaluator = OpenImagesChallengeEvaluator([{"id": n, "name": str(n)} for n in range(1, classes + 1)])
        for image, (pred, target) in enumerate(zip(preds, targets)):
            truth = {
                Truth.gt_boxes: corners(target),
                Truth.gt_classes: target["labels"].numpy().copy(),
                Truth.gt_group_of: target["iscrowd"].numpy() != 0,
                Truth.gt_image_classes: np.array([*target["pos_category_ids"], *target["neg_category_ids"]], int),
            }
            evaluator.add_single_ground_truth_image_info(image, truth)
            found = {
                Found.detection_boxes: corners(pred),
                Found.detection_scores: pred["scores"].numpy(),
                Found.detection_classes: pred["labels"].numpy().copy(),
            }
            evaluator.add_single_detected_image_info(image, found)
        return next(value for key, value in evaluator.evaluate().items() if "mAP" in key)
