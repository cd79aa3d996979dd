"""The adapter against torchmetrics itself, which gets NumPy's float64 grids."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torchmetrics.detection import MeanAveragePrecision as Theirs
from torchvision import tv_tensors
from torchvision.transforms import v2

from tests.support.references import coco_numbers
from tests.support.samples import HIT, MISS, A, B, as_xyxy, found, random_boxes, random_set, sides
from torchdetmetrics import DetectionMetrics, DetectionWarning, MeanAveragePrecision

pytestmark = pytest.mark.filterwarnings("ignore:.*(max_detections|Encountered more than|was called before)")
GRIDS = {"iou_thresholds": np.linspace(0.5, 0.95, 10).tolist(), "rec_thresholds": np.linspace(0, 1, 101).tolist()}


def assert_alike(ours, theirs):
    assert list(ours) == list(theirs)
    for key, value in theirs.items():
        if isinstance(value, dict):
            assert_alike(ours[key], value)
        elif isinstance(value, list):
            assert ours[key] == value == []
        else:
            tolerance = 1e-12 if value.dtype == torch.float64 else 1e-7
            torch.testing.assert_close(ours[key], value, rtol=0, atol=tolerance, msg=lambda m, key=key: f"{key}: {m}")


def both(preds, targets, **options):
    metrics = MeanAveragePrecision(**options), Theirs(**GRIDS | options)
    for metric in metrics:
        metric.update(preds[:3], target=targets[:3])
        metric.update(preds[3:], targets[3:])
    return [metric.compute() for metric in metrics]


@pytest.mark.parametrize("average", ["macro", "micro"])
@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
@pytest.mark.parametrize("seed", range(4))
def test_everything_at_once(seed, iou_type, average, chunking):
    preds, targets, options = random_set(seed, iou_type, labels=[(0, 1, 2), (4,), (3, 70)][seed % 3])
    if iou_type == "segm":  # torchmetrics would drop images that have no object
        preds, targets = sides([image for image in zip(preds, targets) if len(image[1]["labels"])])
    assert_alike(*both(preds, targets, class_metrics=True, extended_summary=True, average=average, **options))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"iou_thresholds": [0.75, 0.3, 0.6], "extended_summary": True},
        {"iou_thresholds": np.linspace(0, 1, 21).tolist(), "extended_summary": True},
        {"rec_thresholds": [0.1, 0.3, 0.35, 1.0], "extended_summary": True},
        {"max_detection_thresholds": [100, 2, 3], "class_metrics": True, "extended_summary": True},
    ],
)
def test_options(options):
    assert_alike(*both(*map(as_xyxy, random_boxes(5)), **options))


@pytest.mark.parametrize("backend", ["pycocotools", "faster_coco_eval"])
def test_a_cap_of_100_that_is_not_the_largest(backend):
    preds, targets = random_boxes(2, images=4, labels=(0,), most=120, crowds=False)
    options = {"max_detection_thresholds": [10, 100, 1000], "class_metrics": True, "backend": backend}
    assert_alike(*both(preds, targets, box_format="xywh", **options))


def test_two_geometries():
    preds, targets, options = random_set(1, ("bbox", "segm"))
    targets = [target | {"area": target["boxes"][:, 2:].prod(1)} for target in targets]
    assert_alike(*both(preds, targets, class_metrics=True, **options))


@pytest.mark.parametrize("images", [[], [MISS] * 4, [(HIT[0], MISS[0])] * 4, [(MISS[0], MISS[0])] * 4])
@pytest.mark.parametrize("class_metrics", [False, True])
def test_empty_sides(images, class_metrics):
    assert_alike(*both(*sides(images), class_metrics=class_metrics))


def test_boxes_in_0_to_1_are_small_as_in_pycocotools():
    preds, targets = ([s | {"boxes": s["boxes"] / 256} for s in side] for side in random_boxes(1))
    assert_alike(*both(preds, targets, box_format="xywh"))


def test_the_default_grids_are_pycocotools():
    preds, targets = random_boxes(6)
    result = MeanAveragePrecision("xywh")(preds, targets)
    assert result["map"].item() == pytest.approx(coco_numbers(preds, targets)["map"], abs=1e-7)


def test_warnings():
    boxes = torch.arange(150.0)[:, None] * 20 + torch.tensor([0, 0, 10, 10])
    image = [{"boxes": boxes, "labels": torch.zeros(150).long(), "scores": torch.ones(150)}]
    metric = MeanAveragePrecision()
    with pytest.warns(DetectionWarning, match="beyond the best 100"):
        metric(image, image)
    metric.warn_on_many_detections = False
    with pytest.warns(DetectionWarning, match="broken") as caught:
        metric([image[0] | {"boxes": boxes * torch.nan}], image)
    assert len(caught) == 1


def test_plot():
    metric = MeanAveragePrecision()
    results = [metric(*sides([image])) for image in (HIT, MISS)]
    for value in (None, results[0], results):
        assert metric.plot(value)[1].lines


@pytest.mark.parametrize(
    "options",
    [{"box_format": "yolo"}, {"iou_type": "keypoints"}, {"average": "weighted"}, {"max_detection_thresholds": [1]},
     {"backend": "other"}, {"class_metrics": "yes"}, {"colour": 1}],
)  # fmt: skip
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        MeanAveragePrecision(**options)


def sanitized(flags, **options):
    """A v2 target, the first of whose three boxes torchvision removes."""
    boxes = tv_tensors.BoundingBoxes([[5, 5, 5, 5], A, B], format="XYXY", canvas_size=(64, 64))
    target = {"boxes": boxes, "labels": torch.zeros(3).long(), "area": torch.tensor([5e3, 100, 100])}
    return v2.SanitizeBoundingBoxes(**options)(torch.zeros(3, 64, 64), target | {"iscrowd": torch.tensor(flags)})[1]


@pytest.mark.parametrize(
    ("kind", "finish"),
    [(MeanAveragePrecision, dict), (MeanAveragePrecision, v2.ToPureTensor()), (DetectionMetrics, dict)],
)
def test_columns_that_sanitizing_left_stale(kind, finish):
    preds = [found((A, 0.9), (B, 0.8)), HIT[0]]
    result = kind()(preds, [finish(sanitized([0, 0, 0])), HIT[1] | {"area": torch.tensor([2e4])}])
    assert result["map"] == result["map_small"] == result["map_large"] == 1 and not result["map_medium"] >= 0
    with pytest.raises(ValueError, match=r"targets\[0\]\['iscrowd'\].*labels_getter"):
        kind()(preds[:1], [finish(sanitized([0, 0, 1]))])
    filtered = sanitized([0, 0, 1], labels_getter=lambda sample: (sample[1]["labels"], sample[1]["iscrowd"]))
    assert kind()([HIT[0]], [finish(filtered)])["map"] == 1


@pytest.mark.parametrize(
    "image_id", [[7], ("a.jpg",), Path("a.jpg"), torch.tensor([7, 7]), 0.5, 2**70, b"a", {"a": 1}, [], None], ids=repr
)
def test_any_image_id(image_id):
    assert MeanAveragePrecision()([HIT[0]] * 2, [HIT[1] | {"image_id": image_id}, HIT[1] | {"image_id": 3}])["map"] == 1


@pytest.mark.parametrize("iou_type", ["bbox", "segm", ("bbox", "segm")])
def test_coco_files_are_those_of_torchmetrics(iou_type, tmp_path):
    preds, targets, options = random_set(1, iou_type, most=4)
    preds, targets = sides([image for image in zip(preds, targets) if all(len(side["labels"]) for side in image)])
    metrics = MeanAveragePrecision(**options), Theirs(**options)
    for name, metric in zip("ab", metrics):
        metric.update(preds[:2], targets[:2])
        metric(preds[2:], targets[2:])
        pickle.loads(pickle.dumps(metric)).tm_to_coco(str(tmp_path / name))
    for end in ("preds", "target"):
        ours, theirs = (json.loads((tmp_path / f"{name}_{end}.json").read_text()) for name in "ab")
        if end == "target":
            assert ours["images"] == theirs["images"] and [each["id"] for each in ours["categories"]] == [0, 1, 2]
            ours, theirs = ours["annotations"], theirs["annotations"]
        assert ours == [{key: value for key, value in row.items() if not key.startswith("area_")} for row in theirs]
    paths = [str(tmp_path / f"a_{end}.json") for end in ("preds", "target")]
    torch.testing.assert_close(*(metric.coco_to_tm(*paths, iou_type) for metric in metrics), rtol=0, atol=0)


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_coco_files_keep_background_images(iou_type, tmp_path):
    preds, targets, options = random_set(1, iou_type, ties=False)
    targets[0] = {key: value[:0] for key, value in targets[0].items()}
    metric = MeanAveragePrecision(**options)
    expected = metric(preds, targets)
    metric.tm_to_coco(tmp_path / "run")
    again = metric.coco_to_tm(tmp_path / "run_preds.json", tmp_path / "run_target.json", iou_type)
    assert len(preds[0]["labels"]) and MeanAveragePrecision(**options)(*again)["map"] == expected["map"]


def test_masks_are_kept_within_a_limit(tmp_path):
    noise = [{"masks": torch.rand(2, 64, 64) > 0.5, "labels": torch.zeros(2).long()}]
    metric = MeanAveragePrecision(iou_type="segm", max_kept_mask_bytes=1000)
    for _ in range(20):
        metric.update(noise, noise)
    assert len(pickle.dumps(metric)) < 150_000 and metric.compute()["map"] == 1
    with pytest.raises(ValueError, match="max_kept_mask_bytes"):
        metric.tm_to_coco(tmp_path / "run")
    metric.reset()
    metric.update(noise, noise)
    metric.tm_to_coco(tmp_path / "run")
    assert len(json.loads((tmp_path / "run_preds.json").read_text())) == 2
