"""Compares a device's results with the CPU's on small inputs. Unlike the tests, this needs no other package."""

from argparse import Namespace
from functools import partial

import numpy as np

from torchdetmetrics import evaluate
from torchdetmetrics.geometry import Centers

from ..races import RACES
from ..workloads import Shape, box_set, on, rotated, with_poses

SPARSE, CROWDED = Shape(12, 3, 5, 30), Shape(3, 1, 150, 300, side=28)


def _analyses(args, shape=SPARSE, change=dict, **options):
    sides = on(args.device, [list(map(change, side)) for side in box_set(shape, args.seed)])
    evaluation = evaluate(*sides, diagnostics=True, per_class=True, **options)
    values = [value.item() for value in evaluation.summary().values()]
    values += [*evaluation.interval(resamples=8), *evaluation.interval("f1", resamples=8)]
    values += [*evaluation.confusion_matrix().flatten().tolist(), *evaluation.errors().ap_lost.values()]
    values += [*evaluation.pr_curve().precision.tolist(), *evaluation.score_curves().f1.tolist()]
    return [*values, evaluation.best(2, per_class=True).f1, evaluation.calibration().ece]


def _raced(name, args):
    return RACES[name](Namespace(**vars(args) | {"tiny": True})).ours()


def _federated(sample):
    return sample if "scores" in sample else sample | {"neg_category_ids": [1], "not_exhaustive_category_ids": [0]}


CASES = {
    "boxes": _analyses,
    "crowded boxes": partial(_analyses, shape=CROWDED),
    "nms": partial(_analyses, nms_threshold=0.5),
    **{name: partial(_analyses, protocol=name) for name in ("voc07", "voc12", "ultralytics")},
    "lvis": partial(_analyses, change=_federated, protocol="lvis"),
    "keypoints": partial(_analyses, change=with_poses, iou_type="keypoints"),
    "rotated": partial(_analyses, shape=CROWDED, change=rotated, iou_type="rotated", box_format="cxcywhr"),
    "center": partial(_analyses, iou_type=Centers((2, 8))),
    **{
        name: partial(_raced, name)
        for name in ("piles", "masks", "float_masks", "mask_logits", "rle_targets", "instance_map")
    },
}


def compare(name, args):
    ours, expected = (CASES[name](Namespace(**vars(args) | {"device": device})) for device in (args.device, "cpu"))
    np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-12)
    return f"{len(ours)} numbers agree"
