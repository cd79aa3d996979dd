"""oLRP, the miss rate, FROC and the mean IoU, against plain loops over pycocotools' matches."""

import numpy as np
import pytest

from tests.support import plain_readings as plain
from tests.support.references import run_pycocotools
from tests.support.samples import A, B, C, assert_same, found, numbers, random_boxes, score, truth
from torchdetmetrics import evaluate
from torchdetmetrics.files import read
from torchdetmetrics.protocols import LVIS

pytestmark = pytest.mark.filterwarnings("ignore:.*max_detections")
RATES = [10 ** (step / 4) for step in range(-8, 1)]  # NumPy 1's power puts the middle one just below 0.1.


@pytest.mark.parametrize(
    ("folder", "iou_type", "parts", "by_size"),
    [
        (
            "coco_detr",
            "bbox",
            (0.632665427897, 0.191097704633, 0.180188241063, 0.345278213355),
            (0.831083, 0.542668, 0.380567),
        ),
        (
            "coco_maskrcnn",
            "segm",
            (0.476434732698, 0.160822974657, 0.102962962963, 0.145),
            (0.661980, 0.440428, 0.262152),
        ),
    ],
)
def test_olrp_of_real_detections(data, folder, iou_type, parts, by_size):
    files = read(data / folder / "gt.json", data / folder / f"results_{iou_type}.json", iou_type=iou_type)
    ours = score(files.preds, files.targets, iou_type=iou_type, statistics=["olrp"])
    assert_same(ours, dict(zip(plain.LRP_PARTS, parts)))
    assert_same(ours, dict(zip(("olrp_small", "olrp_medium", "olrp_large"), by_size)), 1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_olrp_and_mean_iou_on_random_sets(seed, chunking):
    sides = random_boxes(seed, ties=False)
    ours = score(*sides, 3, box_format="xywh", statistics=["olrp", "mean_iou"], per_class=True, score_threshold=0.3)
    assert_same(ours, plain.olrp(*sides) | {"mean_iou": plain.mean_iou(*sides, 0.3)})


def test_olrp_by_frequency():
    lists = {"neg_category_ids": [], "not_exhaustive_category_ids": []}
    preds, targets = [found((A, 0.9), (C, 0.8), labels=[1, 2])], [truth(A, B, labels=[1, 2], **lists)]
    ours = score(preds, targets, protocol=LVIS.replace(class_frequencies={1: "r", 2: "f"}), statistics=["olrp"])
    assert_same(ours, {"olrp": 0.5, "olrp_rare": 0, "olrp_common": np.nan, "olrp_frequent": 1, "olrp_localization": 0})


@pytest.mark.parametrize("seed", range(8))
def test_miss_rate_and_froc_on_random_sets(seed):
    preds, targets = random_boxes(seed, images=30, most=4, ties=seed % 2)
    evaluation = evaluate(preds, targets, box_format="xywh", statistics=["miss_rate", "froc"], per_class=True)
    curves = list(plain.coco_curves(run_pycocotools(preds, targets)))
    missed = {
        f"miss_rate/{label}": plain.miss_rate([iou is not None for _, iou in rows], objects, 30, RATES, floor=1e-10)
        for label, objects, rows in curves
    }
    scores, ious = zip(*(row for _, _, rows in curves for row in rows))
    pooled = plain.froc(scores, [iou is not None for iou in ious], sum(curve[1] for curve in curves), 30)
    assert_same(numbers(evaluation.summary()), missed | {"miss_rate": np.mean(list(missed.values()))} | pooled)


def test_the_curve_has_the_points_that_the_statistics_read():
    preds, targets = random_boxes(3, images=30, labels=(0,), most=4, ties=False)
    evaluation = evaluate(preds, targets, box_format="xywh", statistics=["miss_rate", "froc"])
    curve = evaluation.froc_curve()
    assert curve.recall[curve.false_positives_per_image <= 0.5][-1] == evaluation.value("froc_0.5")
    read = [[1, *curve.miss_rate[curve.false_positives_per_image <= rate]][-1] for rate in RATES]
    assert np.prod(read) ** (1 / 9) == pytest.approx(evaluation.value("miss_rate"), abs=1e-12)
    for figure, key in ((evaluation.plot_froc(), "froc"), (evaluation.plot_miss_rate(), "miss_rate")):
        assert f"{evaluation.value(key):.3f}" in figure.axes[0].get_title("left") and figure.png()
    assert evaluate([], []).plot_miss_rate().png() and evaluate([found((A, 1))], [truth(A)]).plot_miss_rate().png()
