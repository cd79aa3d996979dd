"""Of 50 label errors planted in real ground truth, how many are among the top 20, 50 and 100, as means over seeds."""

import sys
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch

from torchdetmetrics import evaluate
from torchdetmetrics.analysis.label_issues import ISSUE_KINDS
from torchdetmetrics.analysis.label_issues.boxes import box_overlaps
from torchdetmetrics.files import read

from .measuring import quietly
from .workloads import voc2007_set

PLANTED, TOPS, KINDS = 50, (20, 50, 100), list(ISSUE_KINDS)
RESULTS = {"coco_detr": "results_bbox.json", "coco_yolact": "results_base.json"}
CLEANLAB_LISTS = {"missing_object": "overlooked", "wrong_class": "swap", "loose_box": "badloc"}


def load(data, name):
    """Both sides as arrays, with corners for boxes and classes from 0 up. Of VOC, only the first 300 images."""
    if name == "voc2007_test":
        sides = [side[:300] for side in voc2007_set(data / name)]
    else:
        files = read(data / name / "gt.json", data / name / RESULTS[name])
        sides = [
            [each | {"boxes": each["boxes"].view(-1, 2, 2).cumsum(1).view(-1, 4)} for each in side]
            for side in (files.preds, files.targets)
        ]
    classes = torch.cat([each["labels"] for side in sides for each in side]).unique()
    return [
        [
            {key: each[key].numpy() for key in ("boxes", "scores", "iscrowd") if key in each}
            | {"labels": torch.searchsorted(classes, each["labels"]).numpy()}
            for each in side
        ]
        for side in sides
    ]


def _iou(box, boxes):
    return box_overlaps(np.reshape(box, (1, 4)), np.reshape(boxes, (-1, 4)))[0]


def _moved(box, low, high, rng):
    """The box with an IoU from low to high. Its sides move at random, or in half of the cases all outward."""
    steps = rng.normal(size=(500, 4)) * rng.uniform(0, 0.4, (500, 1)) * np.tile(box[2:] - box[:2], 2)
    moves = box + (steps if rng.random() < 0.5 else np.abs(steps) * [-1, -1, 1, 1])
    return moves[np.abs(_iou(box, moves) - rng.uniform(low, high)).argmin()]


def plant(preds, targets, kinds, seed):
    """The spoiled targets, and each error as (kind, image, the places of its annotations, its original box).

    Any object but a crowd can be drawn, whether or not the model finds it.
    """
    rng = np.random.default_rng(seed)
    rows = [[list(row) for row in zip(each["boxes"], each["labels"], each["iscrowd"])] for each in targets]
    pool = [(image, row) for image, own in enumerate(rows) for row in own if not row[2]]
    labels, errors = np.array([row[1] for _, row in pool]), []
    for kind, drawn in zip(kinds * (PLANTED // len(kinds)), rng.permutation(len(pool))):
        image, row = pool[drawn]
        box, label, touched = row[0], row[1], [row]
        if kind == "missing_object":
            rows[image] = [each for each in rows[image] if each is not row]
        elif kind == "wrong_class":
            nearby = [each[1] for each in rows[image] if each[1] != label]  # harder to notice than any other class
            row[1] = rng.choice(nearby if nearby and rng.random() < 0.5 else labels[labels != label])
        elif kind == "loose_box":
            row[0] = _moved(box, 0.3, 0.7, rng)
        elif kind == "duplicate_annotation":
            touched.append([_moved(box, 0.7, 0.95, rng), label, 0])
            rows[image].append(touched[-1])
        else:  # The class and size of a real object, in any image, within the span of its boxes and on no object.
            while True:
                image, size = rng.integers(len(rows)), box[2:] - box[:2]
                room = np.vstack([preds[image]["boxes"], targets[image]["boxes"]])[:, 2:].max(0, initial=0) - size
                corner = rng.random(2) * room.clip(min=0)
                touched = [[np.hstack([corner, corner + size]), label, 0]]
                if _iou(touched[0][0], targets[image]["boxes"]).max(initial=0) < 0.3:
                    break
            rows[image].append(touched[0])
        errors.append((kind, image, touched, box))
    spoiled = [
        {
            "boxes": np.array([row[0] for row in own], float).reshape(-1, 4),
            "labels": np.array([row[1] for row in own], int),
            "iscrowd": np.array([row[2] for row in own], int),
        }
        for own in rows
    ]
    return spoiled, [
        (kind, image, [n for n, row in enumerate(rows[image]) if any(row is each for each in touched)], box)
        for kind, image, touched, box in errors
    ]


def ours(preds, targets):
    """The ranking as (kind, image, annotation or None, box), and a suspicion for each image."""
    table = evaluate(preds, targets, diagnostics=True).label_issues()
    boxes, images = zip(*(table[name] for name in ("x1", "y1", "x2", "y2"))), np.zeros(len(targets))
    np.maximum.at(images, table["image_id"], table["likelihood"])
    return list(zip(table["kind"], table["image_id"], table["object_index"], boxes)), images


def cleanlab(preds, targets, sure=None):
    """The same from cleanlab's three scores of boxes and its score of images, under its defaults.

    It has no notion of crowds, so it is spared them and the detections that they absorb. It takes no detection
    below 0.95 as a sign of a missing object or a wrong class, which ``sure`` lowers for the scores of boxes.
    """
    from cleanlab.object_detection import rank

    classes = 1 + max(each["labels"].max(initial=0) for each in (*preds, *targets))
    table = evaluate(preds, targets, diagnostics=True).detections(0).to_pandas().query("outcome == 'ignored'")
    places, labels, predictions = [np.flatnonzero(each["iscrowd"] == 0) for each in targets], [], []
    for image, (pred, target, own) in enumerate(zip(preds, targets, places)):
        labels.append({"bboxes": target["boxes"][own], "labels": target["labels"][own]})
        rows = np.column_stack([pred["boxes"], pred["scores"], pred["labels"]])
        rows = np.delete(rows, table["index"][table["image_id"] == image], 0)
        rows = rows[rows[:, 4] >= 0.5]  # It reads no lower score, and takes a third of the time without them.
        predictions.append([rows[rows[:, 5] == label, :5] for label in range(classes)])
    scored = []
    for kind, name in CLEANLAB_LISTS.items():
        options = {} if name == "badloc" else {"high_probability_threshold": sure}
        scores = getattr(rank, f"compute_{name}_box_scores")(labels=labels, predictions=predictions, **options)
        for image, own in enumerate(scores):
            boxes = np.vstack(predictions[image])[:, :4] if name == "overlooked" else labels[image]["bboxes"]
            annotations = [None] * len(own) if name == "overlooked" else places[image]
            scored += [(score, (kind, image, *row)) for score, *row in zip(own, annotations, boxes) if score < 1]
    images = -quietly(lambda: rank.get_label_quality_scores(labels, predictions))
    return [row for _, row in sorted(scored, key=lambda each: each[0])], images


def hits(ranking, errors):
    """Whether each of the first rows is the first to point at some planted error, under whatever kind."""
    left, seen, found = list(errors), set(), []
    for _, image, place, box in ranking:
        if len(found) < max(TOPS) and (place is None or (image, place) not in seen):  # Repeats cost no rank.
            seen.add((image, place))
            own = [
                number
                for number, (_, where, places, original) in enumerate(left)
                if where == image and (place in places if places else place is None and _iou(box, original)[0] >= 0.5)
            ]
            found.append(bool(own and left.pop(own[0])))
    return np.array(found)


def image_ap(suspicions, errors):
    """The average precision with which a ranking of the images puts those with a planted error first."""
    spoiled = np.isin(np.argsort(-suspicions, kind="stable"), [image for _, image, _, _ in errors])
    return np.mean((spoiled.cumsum() / np.arange(1, len(spoiled) + 1))[spoiled])


def measure(preds, targets, kinds, seeds, method=ours):
    """The means over seeds. For one kind, also the hits in the top 50 of the method's list of that kind alone."""
    runs = []
    for seed in seeds:
        spoiled, errors = plant(preds, targets, kinds, seed)
        ranking, images = method(preds, spoiled)
        found, own = hits(ranking, errors), [row for row in ranking if row[0] in kinds]
        runs.append({f"top {top}": found[:top].sum() for top in TOPS} | {"image AP": image_ap(images, errors)})
        if len(kinds) == 1 and own:
            runs[-1]["top 50 of its kind"] = hits(own, errors)[:50].sum()
    return {key: float(np.mean([each.get(key, 0) for each in runs])) for key in runs[0]}


def run(args):
    if args.data is None:
        print("label_issues needs --data.", file=sys.stderr)
        return
    methods = {"torchdetmetrics": ours}
    if find_spec("cleanlab"):
        methods |= {"cleanlab": cleanlab, "cleanlab from 0.5": partial(cleanlab, sure=0.5)}
    for name in ("coco_detr", "coco_yolact", "voc2007_test"):
        sides, seeds = load(args.data, name), range(args.seed, args.seed + (1 if args.tiny else args.runs))
        for planted, kinds in {"10 of each": KINDS, **{kind: [kind] for kind in KINDS}}.items():
            for label, method in methods.items():
                yield {"data": name, "planted": planted, "ranking": label} | measure(*sides, kinds, seeds, method)
