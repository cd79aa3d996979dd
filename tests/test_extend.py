"""Registering extensions, the mistakes that their authors can make, and what they measure."""

import numpy as np
import pytest
import torch

from tests.support.references import coco_numbers, run_pycocotools
from tests.support.samples import HIT, A, B, assert_same, found, random_boxes, score, sides, truth
from tests.support.toy_extensions import VISIBLE, Confidence, Spans
from torchdetmetrics import DetectionMetrics, evaluate
from torchdetmetrics.extend import Field, Protocol, register
from torchdetmetrics.geometry import Boxes
from torchdetmetrics.registries import GEOMETRIES, PROTOCOLS, STATISTICS

pytestmark = pytest.mark.filterwarnings("ignore:.*max_detections")


@pytest.fixture
def registered():
    entries = {
        "spans": (GEOMETRIES, Spans()),
        "visible": (PROTOCOLS, VISIBLE),
        "confidence": (STATISTICS, Confidence()),
    }
    for _, entry in entries.values():
        assert register(entry) is register(entry) is entry
    yield
    for name, (registry, _) in entries.items():
        del registry[name]


def test_a_registered_geometry_equals_boxes_of_one_height(registered):
    sides = [[s | {"boxes": s["boxes"] * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 0, 0, 1])} for s in side]
             for side in random_boxes(1, crowds=False, ties=False)]  # fmt: skip
    spans = [[s | {"spans": s["boxes"][:, ::2].double().cumsum(1)} for s in side] for side in sides]
    ours, theirs = score(*spans, iou_type="spans", per_class=True), coco_numbers(*sides)
    assert_same(ours, {key: value for key, value in theirs.items() if key in ours})


def test_a_registered_protocol_brings_its_rules_and_statistics(registered):
    preds = [found((A, 0.9), (B, 0.95)), found((A, 0.7), (B, 0.8))]
    targets = [truth(A, listed=[]), truth(A, [50, 50, 60, 60], listed=[0], occluded=[0, 0.9])]
    result = score(preds, targets, protocol="visible", statistics=["confidence"], per_class=True)
    assert_same(result, {"recall": 1, "false_positives": 1, "confidence": 0.8, "clutter/0": 0.5}, 1e-7)
    with pytest.raises(ValueError, match=r"targets\[0\]\['listed'\]"):
        score(*sides([HIT]), protocol="visible")


@pytest.mark.parametrize("diagnostics", [False, True])
@pytest.mark.parametrize("iou", [0.5, 0.75])
def test_mean_iou_equals_a_loop_over_the_matches_of_pycocotools(iou, diagnostics, chunking):
    preds, targets = random_boxes(4, ties=False)
    run, ious = run_pycocotools(preds, targets, iouThrs=np.array([iou]), areaRng=[[0, 1e10]], areaRngLbl=["all"]), []
    for cell in filter(None, run.evalImgs):
        place = cell["image_id"], cell["category_id"]
        columns = [each["id"] for each in run._gts[place]]
        for row, (match, ignored, value) in enumerate(zip(cell["dtMatches"][0], cell["dtIgnore"][0], cell["dtScores"])):
            ious += [run.ious[place][row, columns.index(match)]] if match and not ignored and value >= 0.3 else []
    evaluation = evaluate(preds, targets, box_format="xywh", statistics=["mean_iou"], diagnostics=diagnostics)
    assert evaluation.value("mean_iou", score=0.3, iou=iou) == pytest.approx(np.mean(ious), abs=1e-12)


def test_kept_similarities_are_no_diagnostics():
    with pytest.raises(ValueError, match="diagnostics=True"):
        evaluate(*sides([HIT]), statistics=["mean_iou"]).errors()


class Scalar(Confidence):
    def compute(self, query):
        return {"confidence": query.true_positives.score.mean()}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: register(Spans), "an instance"),
        (lambda: register(Boxes()), "built in"),
        (lambda: DetectionMetrics(iou_type=Spans), "Pass an instance"),
        (lambda: DetectionMetrics(statistics=["mean_io"]), "mean_iou"),
        (lambda: DetectionMetrics(statistics=[Confidence(), Scalar()]), "'confidence' twice"),
        (lambda: DetectionMetrics(protocol=Protocol(rules=[min])), "Rule"),
        (
            lambda: score(*sides([HIT]), statistics=[Scalar()]),
            r"Scalar: expected a tensor of shape \[1\].*found shape \[\]",
        ),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


class Weighted(Spans):
    def fields(self, side, keys):
        return [*super().fields(side, keys), Field("weights", shapes=None, required=False)]


def test_an_optional_field_of_any_shape_that_some_images_lack():
    image = {"spans": [[0, 1]], "labels": [0]}
    images = [image, image | {"weights": torch.ones(1, 2, 3)}, image]
    assert (
        score(images, images, iou_type=Weighted())["map"] == score(images, images, 1, iou_type=Weighted())["map"] == 1
    )
