"""Every COCO number equals pycocotools, however the work is cut up."""

import numpy as np
import pytest
import torch

from tests.support.references import coco_numbers, counts_at, verdicts
from tests.support.samples import as_xyxy, assert_same, random_boxes, random_set, score, with_ids

pytestmark = pytest.mark.filterwarnings("ignore:.*max_detections")


@pytest.mark.parametrize("seed", range(40))
def test_boxes_full_of_ties(seed, chunking):
    labels = [(0, 1, 2), (5,), (7, 3000, 1_000_000, 2**40)][seed % 3]
    preds, targets = random_boxes(seed, labels=labels, decimal=seed % 2 == 1)
    ours = score(preds, targets, batch=1 + seed % 5, box_format="xywh", per_class=True)
    assert_same(ours, coco_numbers(preds, targets))


@pytest.mark.parametrize("seed", range(12))
def test_masks_full_of_ties(seed, chunking):
    preds, targets, options = random_set(seed, "segm", ties=seed % 3 > 0)
    assert_same(
        score(preds, targets, batch=1 + seed % 5, per_class=True, **options), coco_numbers(preds, targets, "segm")
    )


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
@pytest.mark.parametrize(
    "thresholds", [[0.0], [1.0], [0.1, 0.3], [0.75, 0.9], np.linspace(0, 1, 17), np.linspace(0.2, 0.9, 70)], ids=len
)
def test_any_thresholds_caps_and_ranges(iou_type, thresholds, chunking):
    ranges = {"a": (0, 1024), "b": (1024, 1024), "c": (800, 4000), "d": (3000, 1e10), "e": (1e6, 1e7)}
    preds, targets, options = random_set(len(thresholds), iou_type, images=5)
    options |= {"iou_thresholds": thresholds, "max_detections": (2, 1, 4, 3), "area_ranges": ranges}
    theirs = coco_numbers(
        preds,
        targets,
        iou_type,
        iouThrs=np.array(thresholds),
        maxDets=[1, 2, 3, 4],
        areaRng=[(0, 1e10), *ranges.values()],
        areaRngLbl=["all", *ranges],
    )
    assert_same(score(preds, targets, per_class=True, **options), theirs)


@pytest.mark.parametrize("seed", range(4))
def test_supplied_areas(seed):
    preds, targets = random_boxes(seed)
    generator = torch.Generator().manual_seed(seed)
    for sample in (*preds[1::2], *targets[::2]):
        sample["area"] = torch.randint(0, 12, sample["labels"].shape, generator=generator) * 1024.0
    assert_same(score(preds, targets, batch=1 + seed, box_format="xywh", per_class=True), coco_numbers(preds, targets))


@pytest.mark.parametrize("threshold", [0.05, 0.5, 0.8])
@pytest.mark.parametrize("seed", range(3))
def test_dense_scenes_that_are_pruned_by_a_grid(seed, threshold, chunking):
    rng = np.random.default_rng(seed)
    preds, targets = [], []
    for image in range(3):
        boxes = np.hstack([rng.integers(0, 300, (70, 2)) + 10**image, rng.integers(4, 24, (70, 2))]).astype(float)
        boxes[0, 2:] = 150
        near = boxes[rng.integers(0, 70, 90)] + rng.integers(-3, 4, (90, 4))
        targets.append(
            {"boxes": torch.tensor(boxes), "labels": torch.zeros(70).long(), "iscrowd": torch.arange(70) < 2}
        )
        preds.append(
            {"boxes": torch.tensor(near), "labels": torch.zeros(90).long(), "scores": torch.tensor(rng.random(90))}
        )
    ours = score(preds, targets, box_format="xywh", iou_thresholds=[threshold], per_class=True)
    assert_same(ours, coco_numbers(preds, targets, iouThrs=np.array([threshold])))


@pytest.mark.parametrize("spread", [0, 1, 12])
def test_piles_of_contested_objects(spread, chunking):
    rng = np.random.default_rng(spread)

    def pile(count):
        boxes = np.array([10.0, 10, 30, 32]) + rng.integers(0, spread + 1, (count, 4))
        return {"boxes": torch.tensor(boxes), "labels": torch.zeros(count).long()}

    preds = [pile(110) | {"scores": torch.tensor(rng.random(110).round(1))} for _ in range(3)]
    targets = [pile(50) | {"iscrowd": torch.arange(50) == 100 * image} for image in range(3)]
    assert_same(score(preds, targets, box_format="xywh", per_class=True), coco_numbers(preds, targets))


def test_a_chain_in_which_each_match_waits_for_the_last(chunking):
    x = torch.arange(80.0)[:, None] * torch.tensor([4.0, 0, 0, 0]) + torch.tensor([0, 0, 20.0, 20])
    targets = [{"boxes": x, "labels": torch.zeros(80).long()}]
    preds = [
        {
            "boxes": x - torch.tensor([3.0, 0, 0, 0]),
            "labels": torch.zeros(80).long(),
            "scores": torch.linspace(1, 0, 80),
        }
    ]
    assert_same(score(preds, targets, box_format="xywh", per_class=True), coco_numbers(preds, targets))


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
@pytest.mark.parametrize("seed", range(6))
def test_counts_come_from_the_same_matching(seed, iou_type):
    preds, targets, options = random_set(seed, iou_type)
    detections, objects = verdicts(preds, targets, iou_type)
    keys = "true_positives", "false_positives", "false_negatives"
    fixed = score(preds, targets, score_threshold=0.5, max_detections=1, per_class=True, **options)
    assert tuple(fixed[key] for key in keys) == counts_at(detections, objects, 0.5)

    def f1(threshold, label=None):
        hits, false, misses = counts_at(detections, objects, threshold, label)
        return 2 * hits / (2 * hits + false + misses)

    by_class = {f"f1/{label}": f1(0.5, label) for _, label in objects}
    assert_same(fixed, by_class | {"macro_f1": np.mean(list(by_class.values()))})
    best = max(sorted({row[2] for row in detections}, reverse=True), key=f1)
    assert_same(score(preds, targets, **options), {"score_threshold": best, "f1": f1(best)})


def test_class_agnostic_is_one_class():
    preds, targets = random_boxes(1)
    one_class = [[sample | {"labels": sample["labels"] * 0} for sample in side] for side in (preds, targets)]
    unlabelled = [[{k: v for k, v in sample.items() if k != "labels"} for sample in side] for side in (preds, targets)]
    expected = score(*one_class, box_format="xywh")
    assert_same(score(preds, targets, box_format="xywh", class_agnostic=True), expected, 0)
    assert_same(score(*unlabelled, box_format="xywh", class_agnostic=True), expected, 0)


@pytest.mark.parametrize(
    "ids", [range(8), [f"image {n}" for n in range(8)], torch.arange(8) * 7, torch.arange(8)[:, None]]
)
def test_equal_scores_go_by_image_id_in_any_order_of_arrival(ids, chunking):
    preds, targets = random_boxes(3)
    order = [5, 2, 7, 0, 1, 6, 4, 3]
    labelled = with_ids(targets, ids)
    ours = score([preds[i] for i in order], [labelled[i] for i in order], batch=3, box_format="xywh", per_class=True)
    assert_same(ours, coco_numbers(preds, targets))


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_diagnostics_change_no_number(iou_type, chunking):
    preds, targets, options = random_set(2, iou_type)
    assert_same(score(preds, targets, diagnostics=True, **options), score(preds, targets, **options), 0)


def test_both_geometries_at_once_equal_each_alone():
    preds, targets, _ = random_set(5, "segm")
    preds, targets = as_xyxy(preds), as_xyxy(targets)
    both = score(preds, targets, batch=3, iou_type=("bbox", "segm"))
    alone = {
        f"{kind}_{key}": value
        for kind in ("bbox", "segm")
        for key, value in score(preds, targets, iou_type=kind).items()
    }
    assert list(both) == list(alone)
    assert_same(both, alone, 0)
