"""The protocols and statistics of particular fields, against their Python references."""

from functools import partial
from importlib.util import find_spec
from itertools import groupby

import torch

from tests.support import plain_readings as plain

from . import references as ref
from .measuring import agree, filled, race
from .workloads import Shape, box_set, on

SIZES = {"small": Shape(150, 3, 4, 25, crowd=0.05), "large": Shape(2000, 40, 9, 80, crowd=0.05)}


def _xywh(sample, **changes):
    boxes = sample["boxes"].double()
    distinct = (
        {"scores": sample["scores"] + torch.rand(len(boxes), dtype=torch.float64) * 1e-6} if "scores" in sample else {}
    )
    return sample | {"boxes": torch.cat([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1)} | distinct | changes


def _person(sample):
    boxes, flags = sample["boxes"], sample.get("iscrowd")
    own = {"boxes": boxes, "labels": sample["labels"] * 0 + 1}
    if flags is None:
        return own | {"scores": sample["scores"]}
    return own | {"ignore": flags, "height": boxes[:, 3], "vis_ratio": torch.rand(len(boxes)), "image_size": (480, 640)}


def _nodule(sample):
    own = _person(sample)
    return own | {"points": own["boxes"][:, :3], "diameter": own["boxes"][:, 3] / 4}


def _froc(preds, targets):
    curves = list(plain.coco_curves(plain.run_pycocotools(preds, targets, iouThrs=[0.5], areaRng=[[0, 1e10]])))
    scores, ious = zip(*(row for _, _, rows in curves for row in rows))
    return plain.froc(scores, [iou is not None for iou in ious], sum(curve[1] for curve in curves), len(preds))["froc"]


def _fixed_lvis(truth, results, cap):
    ranked = sorted(results, key=lambda row: (row["category_id"], -row["score"]))
    best = [row for _, rows in groupby(ranked, lambda row: row["category_id"]) for row in [*rows][:cap]]
    return ref.lvis(truth, best, cap=-1)


def _entries(preds, targets, classes):
    """For each: the key, our inputs and options, the reference's name, the package that it needs, and its call."""
    lists = [
        t | {"neg_category_ids": [0, 1], "not_exhaustive_category_ids": [], "iscrowd": t["iscrowd"] * 0}
        for t in targets
    ]
    cap, documents = len(preds), ref.documents(preds, lists, ref.box)
    options = {"protocol": "lvis_fixed", "max_detections": cap, "box_format": "xyxy"}
    yield "lvis_fixed", "map", (preds, lists), options, "lvis", "lvis", partial(_fixed_lvis, *documents, cap)

    sides = preds, targets = [[_xywh(each, labels=each["labels"] + 1) for each in side] for side in (preds, targets)]
    loop = "a loop over pycocotools' matches", "pycocotools"
    yield "olrp", "olrp", sides, {"statistics": "olrp"}, *loop, lambda: plain.olrp(*sides)["olrp"]
    options = {"statistics": "mean_iou", "score_threshold": 0}
    yield "mean_iou", "mean_iou", sides, options, *loop, partial(plain.mean_iou, *sides, 0)
    yield "froc", "froc", sides, {"statistics": "froc"}, *loop, partial(_froc, *sides)

    checked = preds, [t | {"pos_category_ids": [], "neg_category_ids": [1, 2]} for t in targets]
    call = partial(plain.open_images, *checked, classes)
    yield "openimages", "map", checked, {"protocol": "openimages"}, "effdet", "effdet", call

    people, nodules = ([list(map(kind, side)) for side in sides] for kind in (_person, _nodule))
    for name, key, own, who, reading in (
        ("citypersons", "miss_rate", people, loop[0], plain.city_persons_by_pycocotools),
        ("citypersons", "miss_rate", people, "a NumPy port", plain.city_persons),
        ("crowdhuman", "miss_rate", people, "a NumPy port", plain.crowd_human),
        ("luna16", "froc", nodules, "a loop over the rules", plain.luna16),
    ):
        yield name, key, own, {"protocol": name}, who, "pycocotools", lambda r=reading, o=own, k=key: r(*o)[k]


def _ours(sides, key, options):
    return filled(*sides, **{"box_format": "xywh"} | options).compute()[key]


def run(args):
    torch.manual_seed(args.seed)
    for size, shape in SIZES.items():
        for name, key, sides, options, who, package, call in _entries(*box_set(shape, args.seed), shape.classes):
            calls = {"ours": partial(_ours, on(args.device, sides), key, options)}
            times, results = race(calls | ({who: call} if find_spec(package) else {}), args.runs, patience=1000)
            row = {"rules": name, "size": size, "our ms": times["ours"]}
            if who in times:
                agree(who, [results["ours"]], [results[who]], 1e-9)
                row |= {"against": who, "its ms": times[who], "times ours": times[who] / times["ours"]}
            yield row
