"""Runs pycocotools and its stand-ins on the same input, and compares all that a caller sees, bit for bit."""

import contextlib
import copy
import io
import json
import re

import numpy as np
import torch
from pycocotools import cocoeval
from pycocotools import mask as codec
from pycocotools.coco import COCO

from tests.support.coco_sets import SETS, load_set
from tests.support.references import annotations
from tests.support.samples import as_xyxy, random_boxes, random_poses, with_masks


def printed(*calls):
    """The lines that some calls print, without their timings."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        for call in calls:
            call()
    return re.sub(r"t=\d+\.\d\ds", "t=", output.getvalue()).splitlines()


def as_coco(dataset, kind=COCO):
    coco = kind()
    coco.dataset = copy.deepcopy(dataset)
    printed(coco.createIndex)
    return coco


def loaded(coco, results):
    with contextlib.redirect_stdout(io.StringIO()):
        return coco.loadRes(copy.deepcopy(results)) if results else as_coco({"annotations": []}, type(coco))


def run(kind, dataset, results, iou_type, api=COCO, **params):
    """A finished COCOeval of this kind, with what it has printed as ``lines``."""
    coco = as_coco(dataset, api)
    evaluator = kind(coco, loaded(coco, results), iou_type)
    vars(evaluator.params).update(copy.deepcopy(params))
    evaluator.lines = printed(evaluator.evaluate, evaluator.accumulate, evaluator.summarize)
    return evaluator


def reference(dataset, results, iou_type, **params):
    evaluator = run(cocoeval.COCOeval, dataset, results, iou_type, **params)
    evaluator.lines = [line for line in evaluator.lines if not line.startswith("Please run")]  # said of no images too
    return evaluator


def as_results(predictions, iou_type):
    """What training code hands to pycocotools: sizes in the tensor's dtype, and no box beside another shape."""
    results = []
    for image_id, sample in predictions.items():
        for row in range(len(sample.get("labels", ()))):
            if iou_type == "bbox":
                box = sample["boxes"][row]
                shape = {"bbox": [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()]}
            elif iou_type == "segm":
                shape = {"segmentation": codec.encode(np.asfortranarray((sample["masks"][row, 0] > 0.5).numpy()))}
            else:
                shape = {"keypoints": sample["keypoints"][row].flatten().tolist()}
            label, score = sample["labels"][row].item(), sample["scores"][row].item()
            results.append({"image_id": image_id, "category_id": label, "score": score} | shape)
    return results


def feed(evaluator, predictions, batch=3):
    items = list(predictions.items())
    for first in range(0, len(items), batch):
        evaluator.update(dict(items[first : first + batch]))
    return evaluator


def finish(evaluator):
    return printed(evaluator.synchronize_between_processes, evaluator.accumulate, evaluator.summarize)


def assert_same_evaluation(ours, theirs):
    assert type(ours.stats) is np.ndarray and ours.stats.tolist() == theirs.stats.tolist()
    assert_same_eval(ours.eval, theirs.eval)


def assert_same_eval(ours, theirs):
    assert list(ours) == list(theirs) and ours["counts"] == theirs["counts"]
    for name in ("precision", "recall", "scores"):
        np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name, strict=True)
    assert vars(ours["params"]).keys() == vars(theirs["params"]).keys()
    for name, value in vars(theirs["params"]).items():
        np.testing.assert_array_equal(getattr(ours["params"], name), value, err_msg=name)


def assert_as_pycocotools(evaluator, dataset, predictions, **params):
    """Finishes a CocoEvaluator, which with those of the other ranks has been given these predictions."""
    lines, accumulating, tables = finish(evaluator), [], []
    for kind in evaluator.iou_types:
        theirs = reference(dataset, as_results(predictions, kind), kind, **params | {"imgIds": list(predictions)})
        assert_same_evaluation(evaluator.coco_eval[kind], theirs)
        accumulating += theirs.lines[3:5]
        tables += [f"IoU metric: {kind}", *theirs.lines[5:]]
    assert lines == accumulating + tables


def public_set(data, iou_type):
    """The annotations, the results as published, and the predictions as a model gives them."""
    path, predictions, _ = load_set(data, iou_type)
    for sample in predictions.values():
        sample |= {key: value.float() for key, value in sample.items() if key != "labels"}
        if "masks" in sample:
            sample["masks"] = sample["masks"][:, None] * 0.25 + 0.5
    return json.loads(path.read_text()), json.loads((path.parent / SETS[iou_type][1]).read_text()), predictions


def random_set(seed, iou_type):
    """Annotations and predictions with ties, crowds, unordered ids, an unused category and an unknown label."""
    options = {"labels": (1, 3, 7), "ties": seed % 2 == 0}
    preds, targets = (random_poses if iou_type == "keypoints" else random_boxes)(seed, **options)
    sizes = [(1, 1)] * len(preds)
    if iou_type == "segm":
        preds, targets = with_masks(preds, seed), with_masks(targets, seed)
        sizes = [sample["masks"].shape[1:] for sample in targets]
        preds = [sample | {"masks": sample["masks"][:, None] * 0.25 + 0.5} for sample in preds]
    rng = np.random.default_rng(seed)
    ids = (rng.permutation(len(preds)) * 5).tolist()
    for sample in preds:
        sample["labels"][torch.from_numpy(rng.random(len(sample["labels"])) < 0.1)] = 4
    dataset = {
        "images": [{"id": each, "height": height, "width": width} for each, (height, width) in zip(ids, sizes)],
        "categories": [{"id": label} for label in (7, 1, 3, 9)],
        "annotations": [row | {"image_id": ids[row["image_id"]]} for row in annotations(targets, iou_type)],
    }
    return dataset, dict(zip(ids, as_xyxy(preds)))
