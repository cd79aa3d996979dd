"""Tables, plots and drawings. Users' names stay text in all of them."""

import csv
import io

import numpy as np
import pytest
import torch
from matplotlib.text import Text
from PIL import Image

from tests.support.samples import (
    A,
    B,
    C,
    found,
    random_boxes,
    random_poses,
    random_rotated,
    random_set,
    truth,
    with_ids,
)
from torchdetmetrics import compare, draw_grid, draw_matches, evaluate
from torchdetmetrics.report.overview import overview

NAMES = ["<script>alert(1)</script>", r"$\oops{$ or $5", "=1+1", "_hidden", "bell\x07\x1b[2J"]


@pytest.fixture(scope="module")
def evaluation():
    preds, targets = random_boxes(0, labels=range(5), ties=False)
    targets = with_ids(targets, [f"{NAMES[0]}{NAMES[1]}{n}" for n in range(8)])
    return evaluate(preds, targets, box_format="xywh", class_names=NAMES, diagnostics=True)


def texts(figure):
    figure.png(40)
    return [text.get_text().strip() for text in figure.findobj(Text)]


def test_tables(evaluation, tmp_path):
    table = evaluation.table()
    assert table.columns == ["class", "objects", "P", "R", "F1", "AP50", "AP"]
    assert table["class"] == ["all", *NAMES]
    assert table.to_dicts()[0]["AP"] == pytest.approx(evaluation.summary()["map"].item())
    assert "\x1b" not in str(evaluation) and NAMES[0] in str(evaluation)
    assert "<script>" not in evaluation._repr_html_() + evaluation.per_image()._repr_html_()
    table.to_csv(tmp_path / "classes.csv")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "classes.csv").read_text("utf-8"))))
    assert [row["class"] for row in rows] == ["all", *NAMES[:2], "'=1+1", *NAMES[3:]]
    assert [float(row["AP"]) for row in rows] == table["AP"]


def test_plots_show_names_as_they_are(evaluation):
    for figure in (evaluation.plot_pr_curves(), evaluation.plot_per_class(), evaluation.plot_confusion_matrix()):
        assert {r"\$\oops{\$ or \$5", "=1+1", "_hidden"} <= set(texts(figure))
    assert "duplicate" in texts(evaluation.plot_errors())
    assert "false positives" in texts(evaluation.plot_per_image())
    assert "calibrated" in texts(evaluation.plot_calibration())
    assert "F1" in texts(evaluation.plot_score_curves(NAMES[1]))
    assert "f1 difference" in texts(compare({NAMES[1]: evaluation, "low": evaluation.at(0)}, resamples=5).plot())


def test_plots_of_many_classes_stay_small():
    preds, targets = random_boxes(0, images=200, labels=range(1203), ties=False)
    figures, _ = overview(evaluate(preds, targets, box_format="xywh", diagnostics=True)._results)
    for figure in figures.values():
        assert max(figure.get_size_inches()) < 11 and len(texts(figure)) < 600


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints", "rotated", "center"])
def test_drawings_count_as_the_metric_does(iou_type):
    preds, targets, options = random_set(1, iou_type if iou_type == "segm" else "bbox", images=4)
    options["iou_type"] = iou_type
    if iou_type == "keypoints":
        preds, targets = random_poses(1, images=4)
    if iou_type == "rotated":
        (preds, targets), options["box_format"] = random_rotated(1, images=4), "cxcywhr"
    shown = texts(draw_grid([torch.rand(3, 150, 200)] * 4, preds, targets, 0.3, **options))
    for row in evaluate(preds, targets, **options).per_image(0.3).to_dicts():
        assert "TP {true_positives}, FP {false_positives}, FN {false_negatives}".format(**row) in shown


@pytest.mark.parametrize(
    "image", [torch.randn(64, 64), torch.zeros(1, 64, 64).byte(), np.ones((64, 64, 3)), Image.new("P", (64, 64))]
)
def test_each_role_is_drawn_where_its_box_is(image):
    figure = draw_matches(
        image, found((C, 0.5), (B, 0.1), (A, 0.9)), truth(A, B), {0: 0.3, 9: 1}, class_names=[NAMES[1]]
    )
    drawn = [
        path.get_extents().extents.tolist() for each in figure.axes[0].collections[1::2] for path in each.get_paths()
    ]
    assert drawn == [A, B, C, A]  # the object found, the miss, the false alarm and the hit
    assert "TP 1, FP 1, FN 1" in texts(figure)


@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
def test_a_16_bit_picture_is_drawn_in_either_byte_order(dtype):
    thermal = np.full((30, 40), 3000, dtype)
    thermal[:10] = 3100
    shown = draw_matches(Image.fromarray(thermal), {}, {}).axes[0].images[0].get_array()
    assert shown[0, 0, 0] == 1 and shown[20, 0, 0] == 0
