"""Each protocol and geometry, against hotcoco and, but for the large size, its Python reference."""

from functools import partial
from importlib.util import find_spec

import numpy as np

from torchdetmetrics.geometry import Centers

from . import references as ref
from .measuring import agree, filled, race
from .workloads import Shape, box_set, on, rotated, with_poses

SIZES = {
    "small": Shape(150, 3, 4, 25, crowd=0),
    "medium": Shape(500, 40, 9, 80, crowd=0),
    "large": Shape(3000, 40, 9, 80, crowd=0),
}


def _entries(preds, targets):
    """For each: our inputs and options, and {rival: (the package that it needs, its call)}."""
    for name in ("voc07", "voc12"):
        yield (
            name,
            preds,
            targets,
            {"protocol": name},
            {"NumPy port": ("numpy", partial(ref.voc, preds, targets, name == "voc07"))},
        )
    yield (
        "ultralytics",
        preds,
        targets,
        {"protocol": "ultralytics"},
        {"ultralytics": ("ultralytics", partial(ref.ultralytics, preds, targets))},
    )

    lists = [
        t | {"neg_category_ids": [0, 1], "not_exhaustive_category_ids": t["labels"][:1].tolist()[: n % 5 == 0]}
        for n, t in enumerate(targets)
    ]
    yield (
        "lvis",
        preds,
        lists,
        {"protocol": "lvis"},
        {"lvis": ("lvis", partial(ref.lvis, *ref.documents(preds, lists, ref.box)))},
    )

    sides = [list(map(with_poses, side)) for side in (preds, targets)]
    documents = ref.documents(*sides, ref.pose)
    rivals = {name: (name, partial(getattr(ref, name), *documents, "keypoints")) for name in ("pycocotools", "hotcoco")}
    yield "keypoints", *sides, {"iou_type": "keypoints"}, rivals

    sides = [list(map(rotated, side)) for side in (preds, targets)]
    documents = ref.documents(*sides, ref.turned)
    rivals = {
        "pycocotools with shapely": ("shapely", partial(ref.pycocotools, *documents, similarity=ref.polygon_iou)),
        "hotcoco": ("hotcoco", partial(ref.hotcoco, *documents, "obb")),
    }
    yield "rotated", *sides, {"iou_type": "rotated", "box_format": "cxcywhr"}, rivals

    distances = np.array([16.0, 8, 4, 2])
    call = partial(ref.pycocotools, *ref.documents(preds, targets, ref.box), "bbox", ref.nearness, 1 / (1 + distances))
    yield "center", preds, targets, {"iou_type": Centers(distances)}, {"pycocotools with NumPy": ("pycocotools", call)}


def _ours(sides, options):
    return filled(*sides, **options).compute()["map"]


def run(args):
    for size, shape in SIZES.items():
        for name, preds, targets, options, rivals in _entries(*box_set(shape, args.seed)):
            sides = on(args.device, (preds, targets))
            allowed = {who: rival for who, rival in rivals.items() if size != "large" or who == "hotcoco"}
            calls = {who: call for who, (package, call) in allowed.items() if find_spec(package)}
            times, results = race({"ours": partial(_ours, sides, options)} | calls, args.runs, patience=1000)
            row = {"rules": name, "size": size, "our ms": times["ours"]}
            for who in calls:
                agree(who, [results["ours"]], [results[who]], 1e-6 if name == "ultralytics" else 1e-12)
                yield row | {"against": who, "its ms": times[who], "times ours": times[who] / times["ours"]}
            if not calls:
                yield row
