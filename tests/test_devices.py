"""Every path gives the CPU's result on an accelerator, within budgets of kernel launches and host syncs.

Each comparison runs on the stand-in of support/stand_in_device.py, and on a real GPU where there is one.
"""

import numpy as np
import pytest
import torch
from pycocotools import mask as codec

from benchmarks.workloads import SHAPES, Shape, box_set, with_masks
from tests.support.samples import (
    HIT,
    MISS,
    A,
    B,
    C,
    assert_same,
    found,
    numbers,
    on,
    random_boxes,
    random_poses,
    random_rotated,
    random_set,
    score,
    sides,
    truth,
    with_ids,
)
from tests.support.stand_in_device import DEVICE, FakeAccelerator
from torchdetmetrics import DetectionMetrics, MeanAveragePrecision, box_iou, evaluate, mask_iou
from torchdetmetrics.geometry import Similarity
from torchdetmetrics.ops.devices import upload

pytestmark = pytest.mark.filterwarnings("ignore:.*(max_detections|broken)")


def paths():
    xywh, (preds, targets) = {"box_format": "xywh"}, random_boxes(0, labels=(0, 1, 10**6))
    lists = [target | {"neg_category_ids": [1], "not_exhaustive_category_ids": [0]} for target in targets]
    relative = [t | {"boxes": t["boxes"] / 256, "image_size": torch.tensor([256, 256])} for t in targets]
    crowded = Shape(images=3, classes=1, objects=150, detections=300, side=28)
    pile = [{"boxes": torch.tensor([[0.0, 0, 9, 9]] * 60), "labels": torch.zeros(60).long()}]
    yield from {
        "boxes": (preds, with_ids(targets, torch.arange(8).flip(0)), xywh),
        "masks": random_set(1, ("bbox", "segm")),
        "masks with ids": (
            random_set(1, "segm")[0],
            with_ids(random_set(1, "segm")[1], range(8)),
            {"iou_type": "segm"},
        ),
        **{name: (preds, lists, xywh | {"protocol": name}) for name in ("voc07", "voc12", "lvis", "ultralytics")},
        "relative": (preds, relative, xywh | {"target_box_format": "rel_xywh"}),
        "broken": ([p | {"scores": p["scores"].log().log()} for p in preds], targets, xywh),
        "nms": (preds, targets, xywh | {"nms_threshold": 0.5}),
        "many lanes": (preds, targets, xywh | {"iou_thresholds": np.linspace(0, 1, 21), "class_agnostic": True}),
        "dense": (*box_set(crowded, 0), {}),
        "pile": (pile, pile, {}),
        "pile without twins": (*[[pile[0] | {"boxes": pile[0]["boxes"] + torch.arange(60)[:, None] / 50}]] * 2, {}),
        "keypoints": (*random_poses(0), xywh | {"iou_type": "keypoints"}),
        "rotated": (*random_rotated(0), {"iou_type": "rotated", "box_format": "cxcywhr"}),
        "center": (preds, targets, xywh | {"iou_type": "center"}),
        "similarity": (preds, targets, {"iou_type": Similarity(lambda a, b: box_iou(a, b, "xywh"))}),
        "paired": (preds, targets, {"iou_type": Similarity(lambda a, b: (a == b).double().mean(1), paired=True)}),
        "no detections": (*sides([MISS]), {}),
        "no objects": ([HIT[0]], [MISS[0]], {}),
        "nothing": ([MISS[0]], [MISS[0]], {}),
        "no masks": (
            *[[{"masks": torch.zeros(0, 1, 8, 8), "labels": torch.zeros(0).long()}]] * 2,
            {"iou_type": "segm"},
        ),
    }.items()


PATHS = dict(paths())


def everything(evaluation):
    values = [evaluation.best(2, per_class=True).f1, evaluation.errors().ap, *evaluation.errors().ap_lost.values()]
    values += [*evaluation.confusion_matrix().flatten().tolist(), *evaluation.pr_curve().precision.tolist()]
    values += [*evaluation.score_curves().f1.tolist(), *evaluation.per_image()["false_positives"]]
    values += [*evaluation.interval(resamples=4), *evaluation.interval("f1", resamples=4), *evaluation.table()["AP"]]
    values += [evaluation.calibration().ece] if evaluation.scores_are_probabilities else []
    return values + evaluation.subset(evaluation.image_ids[:2], evaluation.class_ids[:1]).table()["AP"]


@pytest.mark.parametrize(
    ("path", "chunking"),
    [
        *((path, "whole") for path in PATHS),
        ("masks with ids", "chunked"),
        ("pile", "chunked"),
        ("pile without twins", "chunked"),
    ],
    indirect=["chunking"],
)
def test_the_same_as_on_the_cpu(path, accelerator, chunking):
    (preds, targets, options), (device, context) = PATHS[path], accelerator

    def run(preds, targets, **more):
        metric = DetectionMetrics(per_class=True, **options, **more)
        metric.update(preds[:3], targets[:3])
        metric.update(preds[3:], targets[3:])
        return metric

    expected, analyses = (
        numbers(run(preds, targets).compute()),
        everything(run(preds, targets, diagnostics=True).evaluate()),
    )
    with context:
        result = run(on(device, preds), targets).compute()  # targets that were left on the CPU follow
        assert {value.device.type for value in result.values()} == {device.type}
        assert_same(numbers(result), expected)
        ours = everything(run(on(device, preds), on(device, targets), diagnostics=True).evaluate())
    np.testing.assert_allclose(ours, analyses, rtol=0, atol=1e-12)
    assert not getattr(context, "slow", None)


def test_the_adapter_and_the_functions(accelerator):
    (preds, targets, _), (device, context) = random_set(2, "segm"), accelerator

    def run(preds, targets):
        metric = MeanAveragePrecision("xywh", ("bbox", "segm"), class_metrics=True, extended_summary=True)
        pair = max(zip(preds, targets), key=lambda image: len(image[0]["labels"]) * len(image[1]["labels"]))
        return metric(preds, targets), [
            f(*(s[k] for s in pair)).cpu() for f, k in ((box_iou, "boxes"), (mask_iou, "masks"))
        ]

    expected = run(preds, targets)
    with context:
        ours = run(on(device, preds), on(device, targets))
    torch.testing.assert_close(ours, expected)


@pytest.mark.cuda
def test_on_a_gpu_a_box_update_never_waits_and_the_state_follows_a_move():
    preds, targets = box_set(SHAPES["tiny"], 0)
    metric, batch = DetectionMetrics(), (on("cuda", preds), on("cuda", with_ids(targets, torch.arange(200))))
    torch.cuda.set_sync_debug_mode("error")
    try:
        metric.update(*batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert metric.cpu().compute()["map"].device.type == "cpu"
    assert_same(numbers(metric.compute()), score(preds, targets))


def test_the_stand_in_notices_mixing_and_host_syncs():
    with FakeAccelerator() as counted:
        values = torch.ones(3, device=DEVICE)
        assert (values.sum().item(), values.tolist(), len(values[values > 0])) == (3, [1, 1, 1], 3)
        assert len(counted.host_syncs) == 3
        with pytest.raises(AssertionError, match="mixes"):
            values + torch.ones(3)


def test_the_stand_in_counts_uploads_from_pageable_memory():
    with FakeAccelerator() as counted:
        upload(np.zeros(1000), DEVICE)
        assert not counted.host_syncs
        upload(np.zeros(1 << 20), DEVICE)  # too large to be pinned
        torch.ones(3).to(DEVICE, non_blocking=True)
        torch.ones(3).pin_memory().to(DEVICE)
        assert len(counted.host_syncs) == 3


@pytest.mark.parametrize("images", [16, 200])
@pytest.mark.parametrize("ids", [False, True])
def test_the_budget_of_a_box_update(images, ids):
    preds, targets = (side[:images] for side in box_set(SHAPES["tiny"], 0))
    with FakeAccelerator() as counted:
        batch = on(DEVICE, preds), on(DEVICE, with_ids(targets, torch.arange(images)) if ids else targets)
        counted.ops, counted.host_syncs = [], []
        DetectionMetrics().update(*batch)
    assert not counted.host_syncs and 0 < len(counted.ops) <= 16


@pytest.mark.parametrize("images", [2, 16])
def test_the_budget_of_a_mask_update(images):
    shape = Shape(images=images, classes=3, objects=7, detections=20, side=20, height=48, width=64)
    with FakeAccelerator() as counted:
        batch = [on(DEVICE, [with_masks(sample, shape) for sample in side]) for side in box_set(shape, 0)]
        counted.host_syncs = []
        DetectionMetrics(iou_type="segm").update(*batch)
    assert 0 < len(counted.host_syncs) <= 2


@pytest.mark.parametrize(
    ("shape", "seed"),
    [(SHAPES["coco"], 4), (Shape(images=1000, classes=1203, objects=7.3, detections=100), 0)],
    ids=["coco in four rounds", "many classes"],
)
def test_the_budget_of_compute(shape, seed):
    metric, (preds, targets) = DetectionMetrics(), box_set(shape, seed)
    for first in range(0, shape.images, 16):
        metric.update(preds[first : first + 16], targets[first : first + 16])
    with FakeAccelerator() as counted:
        metric._accumulator.move_to(DEVICE)
        counted.ops, counted.host_syncs = [], []
        metric.compute()
    print(f"{len(counted.ops)} ops and {len(counted.host_syncs)} host syncs")
    assert 100 < len(counted.ops) <= 600 and 0 < len(counted.host_syncs) <= 15


def test_a_limit_on_false_positives_holds_exactly(accelerator):
    """Three in ten images are 0.3, but three times a tenth is more."""
    preds, targets = [found((A, 0.9), *[(C, 0.6)] * 3, (B, 0.5))] + [found()] * 9, [truth(A, B)] + [truth()] * 9
    device, context = accelerator
    with context:
        assert evaluate(on(device, preds), targets).best(2, max_false_positives_per_image=0.3).recall == 1


def test_dense_predictions_against_encoded_targets_are_downloaded_once_per_image():
    shape = Shape(images=2, classes=3, objects=7, detections=100, side=20, height=48, width=64)
    preds, targets = ([with_masks(sample, shape) for sample in side] for side in box_set(shape, 0))
    targets = [t | {"masks": codec.encode(np.asfortranarray(t["masks"].permute(1, 2, 0).byte()))} for t in targets]
    with FakeAccelerator() as counted:
        batch = on(DEVICE, [pred | {"masks": pred["masks"].float()} for pred in preds]), targets
        counted.host_syncs = []
        DetectionMetrics(iou_type="segm").update(*batch)
    assert 2 <= len(counted.host_syncs) <= 6


def test_the_launches_of_a_mask_compute_do_not_grow_with_the_batches():
    preds, targets, options = random_set(1, "segm", images=40)
    launches = []
    for batch in (20, 1):
        metric = DetectionMetrics(**options)
        for first in range(0, 40, batch):
            metric.update(preds[first : first + batch], targets[first : first + batch])
        with FakeAccelerator() as counted:
            metric.to(DEVICE)
            counted.ops = []
            metric.compute()
        launches.append(len(counted.ops))
    assert launches[0] == launches[1] > 100
