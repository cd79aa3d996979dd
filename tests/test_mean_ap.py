"""The adapter against torchmetrics itself, which gets NumPy's float64 grids."""

import numpy as np
import pytest
import torch
from torchmetrics.detection import MeanAveragePrecision as Theirs

from torchdetmetrics import DetectionWarning, MeanAveragePrecision

from .references import coco_numbers
from .scenes import HIT, MISS, as_xyxy, random_boxes, random_set, sides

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
    pytest.importorskip(backend)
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
