"""The references for 3-D boxes, Ultralytics' tasks, CrowdPose and DOTA. Each gives keys of ``compute()``."""

import contextlib
import io
import os
from collections import defaultdict

import numpy as np
import torch

os.environ["YOLO_OFFLINE"] = "1"


def monai(preds, targets, classes, thresholds):
    """MONAI's matching and averaging, at evenly spaced thresholds."""
    from monai.apps.detection.metrics.coco import COCOMetric
    from monai.apps.detection.metrics.matching import matching_batch
    from monai.data.box_utils import box_iou

    span = thresholds[0], thresholds[-1], round(thresholds[1] - thresholds[0], 2)
    metric = COCOMetric(list(map(str, range(classes))), [0.5], span, (1, 10, 100), per_class=False, verbose=False)
    columns = [[p[key].numpy() for p in preds] for key in ("boxes", "labels", "scores")]
    columns += [[t[key].numpy() for t in targets] for key in ("boxes", "labels")]
    values, named = metric(matching_batch(box_iou, metric.iou_thresholds, *columns))[0], "{:.2f}_{:.2f}_{:.2f}"
    recalls = {f"mar_{cap}": values[f"mAR_IoU_{named.format(*span)}_MaxDet_{cap}"] for cap in (1, 10, 100)}
    ap = {"map": values[f"mAP_IoU_{named.format(*span)}_MaxDet_100"], "map_50": values["AP_IoU_0.50_MaxDet_100"]}
    return {key: float(value) for key, value in (ap | recalls).items()}


def ultralytics(preds, targets, iou_type, sigmas=None):
    """Its validators' matching and its averaging, of detections that descend by score. It is AGPL and no dependency.

    Rotated boxes are ``cxcywha`` or four corners, and the boxes of poses are ``xyxy``.
    """
    from ultralytics.engine.validator import BaseValidator
    from ultralytics.utils.metrics import OKS_SIGMA, ap_per_class, batch_probiou, kpt_iou, mask_iou
    from ultralytics.utils.ops import xyxy2xywh, xyxyxyxy2xywhr

    def similarity(pred, target):
        if iou_type == "segm":
            return mask_iou(*(side["masks"].flatten(1).float() for side in (target, pred)))
        if iou_type == "rotated":
            return batch_probiou(
                *(b if b.shape[1] == 5 else xyxyxyxy2xywhr(b) for b in (target["boxes"], pred["boxes"]))
            )
        points, shape = target["keypoints"], pred["keypoints"].shape[1:]
        if points.shape[2] == 2:  # Its reader of labels adds these flags.
            points = torch.cat([points, (points >= 0).all(2, keepdim=True)], 2)
        default = OKS_SIGMA if shape == (17, 3) else np.ones(shape[0]) / shape[0]
        area = xyxy2xywh(target["boxes"])[:, 2:].prod(1) * 0.53
        return kpt_iou(points, pred["keypoints"], area, default if sigmas is None else np.float32(sigmas))

    validator = BaseValidator.__new__(BaseValidator)
    validator.iouv = torch.linspace(0.5, 0.95, 10)
    hits = [
        validator.match_predictions(pred["labels"], target["labels"], similarity(pred, target))
        if len(pred["labels"]) and len(target["labels"])
        else torch.zeros(len(pred["labels"]), 10, dtype=torch.bool)
        for pred, target in zip(preds, targets)
    ]
    columns = hits, [p["scores"] for p in preds], [p["labels"] for p in preds], [t["labels"] for t in targets]
    _, _, precision, recall, f1, ap, *_ = ap_per_class(*(torch.cat(parts).numpy() for parts in columns))
    rates = {"macro_precision": precision.mean(), "macro_recall": recall.mean(), "macro_f1": f1.mean()}
    return rates | {"map": ap.mean(), "map_50": ap[:, 0].mean(), "map_75": ap[:, 5].mean()}


def crowdpose_documents(preds, targets):
    """CrowdPose's two files as dicts, from poses of class 1 with xywh boxes."""
    annotations, results = [], []
    for image, (pred, target) in enumerate(zip(preds, targets)):
        own = {"image_id": image, "category_id": 1}
        for points, score in zip(pred["keypoints"].flatten(1).tolist(), pred["scores"].tolist()):
            results.append(own | {"keypoints": points, "score": score})
        columns = {"keypoints": target["keypoints"].flatten(1), "bbox": target["boxes"]}
        columns |= {key: target[key] for key in ("iscrowd", "num_keypoints")}
        for row in zip(*(column.tolist() for column in columns.values())):
            annotations.append(own | dict(zip(columns, row)) | {"id": len(annotations) + 1})
    images = [{"id": image, "crowdIndex": target["crowd_index"]} for image, target in enumerate(targets)]
    return {"info": {}, "images": images, "categories": [{"id": 1}], "annotations": annotations}, results


def crowdpose(truth, results, package="pycocotools"):
    """One run for all images and one for each group, as CrowdPose's own script makes them.

    xtcocotools knows the protocol. pycocotools gives the same once each area is 0.53 times the box's.
    """
    if package == "xtcocotools":
        from xtcocotools.coco import COCO
        from xtcocotools.cocoeval import COCOeval
    else:
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval
    sigmas = np.array([0.79, 0.79, 0.72, 0.72, 0.62, 0.62, 1.07, 1.07, 0.87, 0.87, 0.89, 0.89, 0.79, 0.79]) / 10
    groups = defaultdict(list, map=[image["id"] for image in truth["images"]])
    for image in truth["images"]:
        index = image["crowdIndex"]
        groups["map_easy" if index < 0.2 else "map_medium" if index < 0.8 else "map_hard"].append(image["id"])
    values = {}
    with contextlib.redirect_stdout(io.StringIO()):
        labelled = COCO()
        sized = [each | {"area": each["bbox"][2] * each["bbox"][3] * 0.53} for each in truth["annotations"]]
        labelled.dataset = truth if package == "xtcocotools" else truth | {"annotations": sized}
        labelled.createIndex()
        found = labelled.loadRes([dict(result) for result in results])
        if package == "xtcocotools":
            evaluator = COCOeval(labelled, found, "keypoints_crowd", sigmas, use_area=False)
        else:
            evaluator = COCOeval(labelled, found, "keypoints")
            evaluator.params.kpt_oks_sigmas = sigmas
        evaluator.params.areaRng = evaluator.params.areaRng[:1]
        for key, evaluator.params.imgIds in groups.items():
            evaluator.evaluate()
            evaluator.accumulate()
            values[key] = evaluator.eval["precision"].mean()
            values.setdefault("mar_20", evaluator.eval["recall"].mean())
    return values


def dota(preds, targets):
    """The development kit's rules on four corners, detection by detection, with shapely's IoU."""
    import shapely

    def of_class(samples, label, key):
        return [sample[key][sample["labels"] == label].numpy() for sample in samples]

    values = []
    for label in torch.cat([t["labels"][t["difficult"] == 0] for t in targets]).unique():
        objects = [shapely.polygons(own.reshape(-1, 4, 2)) for own in of_class(targets, label, "boxes")]
        difficult, scores = of_class(targets, label, "difficult"), of_class(preds, label, "scores")
        shapes = shapely.polygons(np.concatenate(of_class(preds, label, "boxes")).reshape(-1, 4, 2))
        images, taken, hits = np.repeat(np.arange(len(preds)), list(map(len, scores))), set(), []
        for row in np.argsort(-np.concatenate(scores), kind="stable"):
            image, shape = images[row], shapes[row]
            shared = shapely.area(shapely.intersection(shape, objects[image]))
            iou = shared / (shape.area + shapely.area(objects[image]) - shared)
            if iou.max(initial=0) <= 0.5:
                hits.append(False)
            elif not difficult[image][best := iou.argmax()]:
                hits.append((image, best) not in taken)
                taken.add((image, best))
        recall = np.cumsum(hits) / sum((own == 0).sum() for own in difficult)
        precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
        values.append(np.mean([precision[recall >= step * 0.1].max(initial=0) for step in range(11)]))
    return {"map": np.mean(values)}
