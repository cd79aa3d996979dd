"""The Open Images challenge, against effdet's evaluator."""

import numpy as np
import pytest
import torch

from tests.support import plain_readings as plain
from tests.support.samples import A, B, assert_same, found, random_boxes, score, truth
from torchdetmetrics import DetectionMetrics
from torchdetmetrics.protocols import PRESETS

PARENTS = {1: [4], 2: [4, 5], 4: [6], 5: [6]}  # Class 2 reaches class 6 by two paths.
ANCESTORS = {1: [4, 6], 2: [4, 5, 6], 3: [], 4: [6], 5: [6], 6: []}


def lists(positive=(), negative=()):
    return {"pos_category_ids": list(positive), "neg_category_ids": list(negative)}


def federated_set(seed):
    preds, targets = random_boxes(seed, images=12, labels=tuple(ANCESTORS), ties=seed % 2)
    rng = np.random.default_rng(seed)
    for pred, target in zip(preds, targets):
        pred["scores"] = torch.tensor(rng.random(len(pred["labels"])))
        pred["boxes"][::7, 2], pred["boxes"][3::11, 3] = 0, -5
        target["iscrowd"] = torch.tensor(rng.random(len(target["labels"])) < 0.35)
        target |= lists(*(rng.permutation(6)[: rng.integers(3)] + 1 for _ in range(2)))
    return preds, targets


@pytest.mark.parametrize("seed", range(8))
def test_groups_and_image_labels(seed, chunking):
    sides = federated_set(seed)
    assert_same(score(*sides, 5, protocol="openimages", box_format="xywh"), {"map": plain.open_images(*sides, 6)})


@pytest.mark.parametrize("seed", range(4))
def test_the_hierarchy(seed, chunking):
    preds, targets = federated_set(seed)
    expanded = []
    for target in targets:
        pairs = [(row, each) for row, own in enumerate(target["labels"].tolist()) for each in (own, *ANCESTORS[own])]
        rows, labels = torch.tensor(pairs, dtype=torch.int64).view(-1, 2).T
        positive = [each for own in target["pos_category_ids"] for each in (own, *ANCESTORS[own])]
        negative = [each for each, above in ANCESTORS.items() if {each, *above} & {*target["neg_category_ids"]}]
        own = {"boxes": target["boxes"][rows], "iscrowd": target["iscrowd"][rows], "labels": labels}
        expanded.append(own | lists(positive, negative))
    ours = score(preds, targets, 5, protocol=PRESETS["openimages"].replace(class_parents=PARENTS), box_format="xywh")
    assert_same(ours, {"map": plain.open_images(preds, expanded, 6)})


def test_a_duplicate_inside_a_group_finds_the_group():
    detections = found((A, 0.9), ([0, 0, 10, 9], 0.6), ([50, 50, 60, 60], 0.5), ([300, 300, 310, 310], 0.4))
    objects = truth(A, [200, 200, 210, 210], [0, 0, 100, 100], iscrowd=[0, 0, 1], **lists())
    targets = [objects, truth(**lists(negative=[0])), truth(**lists())]
    ours = score([detections, found((B, 0.8)), found((B, 0.95))], targets, protocol="openimages", score_threshold=0)
    assert_same(ours, {"map": 5 / 9, "true_positives": 2, "false_positives": 2, "false_negatives": 1})


@pytest.mark.parametrize(
    ("parents", "options", "message"),
    [({1: [2], 2: [1]}, {}, "no circle"), (PARENTS, {"iou_type": "segm"}, "neither masks")],
)
def test_a_hierarchy_that_cannot_be_applied_is_refused(parents, options, message):
    with pytest.raises(ValueError, match=message):
        DetectionMetrics(protocol=PRESETS["openimages"].replace(class_parents=parents), **options)


def test_lists_of_classes_may_be_padded():
    preds, targets = federated_set(0)
    padded = [t | {key: [*t[key], -1, -1] for key in lists()} for t in targets]
    options = {"protocol": PRESETS["openimages"].replace(class_parents=PARENTS), "box_format": "xywh"}
    assert_same(score(preds, padded, **options), score(preds, targets, **options), 0)
    with pytest.raises(ValueError, match=r"found -2\. Mark padding with -1"):
        score(preds, [target | lists([-2]) for target in targets], **options)
