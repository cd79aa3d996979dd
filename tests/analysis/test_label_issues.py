"""``label_issues()`` names each kind of error in a small scene, and ranks errors that are planted in real labels."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

from benchmarks import label_issues as benchmark
from tests.support.simulated_ranks import on_simulated_ranks
from tests.test_conformance import case  # noqa: F401
from torchdetmetrics import DetectionMetrics, evaluate
from torchdetmetrics.analysis.label_issues import ISSUE_KINDS
from torchdetmetrics.cli import cli
from torchdetmetrics.geometry import Centers

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

BOAT, BUOY, FREE, CORNERS = [4, 4, 24, 24], [34, 4, 54, 24], [4, 34, 28, 58], ["x1", "y1", "x2", "y2"]
# The last image's boxes and labels, and the row's object_index, class, detection_index, predicted_class and box.
ERRORS = {
    "missing_object": ([BOAT], [0], (None, None, 0, "buoy", *BUOY)),
    "wrong_class": ([BOAT, BUOY], [0, 0], (1, "boat", 0, "buoy", *BUOY)),
    "loose_box": ([BOAT, [34, 4, 62, 40]], [0, 1], (1, "buoy", 0, "buoy", 34, 4, 62, 40)),
    "duplicate_annotation": ([[35, 5, 55, 25], BOAT, BUOY], [1, 0, 1], (0, "buoy", None, None, 35, 5, 55, 25)),
    "spurious_annotation": ([BOAT, BUOY, FREE], [0, 1, 0], (2, "boat", None, None, *FREE)),
}


def harbor(boxes=(BOAT, BUOY), labels=(0, 1), **extra):
    """Twenty images in which the model finds a boat and a buoy. The last one has these annotations."""
    preds = [{"boxes": [BUOY, BOAT], "labels": [1, 0], "scores": [0.7 + n / 100, 0.705 + n / 100]} for n in range(20)]
    last = {"boxes": list(boxes), "labels": list(labels), **extra}
    return preds, [{"boxes": [BOAT, BUOY], "labels": [0, 1]} for _ in range(19)] + [last]


def issues(preds, targets, **options):
    return evaluate(preds, targets, class_names=["boat", "buoy", "gull"], diagnostics=True, **options).label_issues()


def as_masks(boxes):
    masks = torch.zeros(len(boxes), 64, 64, dtype=torch.bool)
    for mask, (left, top, right, bottom) in zip(masks, boxes):
        mask[top:bottom, left:right] = True
    return masks


SHAPES = {
    "bbox": lambda boxes: {"boxes": boxes},
    "segm": lambda boxes: {"masks": as_masks(boxes)},
    "bbox3d": lambda boxes: {"boxes": [[*box[:2], 0, *box[2:], 9] for box in boxes]},
    "rotated": lambda boxes: {"boxes": [[(a + c) / 2, (b + d) / 2, d - b, c - a, 90] for a, b, c, d in boxes]},
}


def shaped(sides, iou_type):
    return [[each | {"boxes": None} | SHAPES[iou_type](each["boxes"]) for each in side] for side in sides]


@pytest.mark.parametrize("iou_type", SHAPES)
@pytest.mark.parametrize("kind", ISSUE_KINDS)
def test_one_error_gives_one_row(kind, iou_type):
    *annotations, expected = ERRORS[kind]
    options = {"box_format": "cxcywhr"} if iou_type == "rotated" else {}
    (row,) = issues(*shaped(harbor(*annotations), iou_type), iou_type=iou_type, **options).to_dicts()
    names = ("object_index", "class", "detection_index", "predicted_class", *CORNERS)
    assert (row["image_id"], row["kind"]) == (19, kind)
    assert tuple(row[name] for name in names) == pytest.approx(expected, abs=1e-4)


def test_right_labels_give_no_row():
    assert len(issues(*harbor())) == 0


def test_the_evidence():
    rows = [issues(*harbor(*ERRORS[kind][:2])).to_dicts()[0] for kind in ISSUE_KINDS]
    assert [row["evidence"] for row in rows] == [
        "unlabeled buoy detected",
        "detected as buoy",
        "detected with another outline",
        "repeats object 2",
        "nothing detected here",
    ]
    nan = float("nan")
    assert [row["iou"] for row in rows] == pytest.approx([nan, 1, 400 / 1008, 361 / 439, nan], nan_ok=True)
    assert [row["score"] for row in rows] == pytest.approx([0.89, 0.89, 0.89, nan, nan], nan_ok=True)


def test_centers_have_a_distance():
    preds, targets = harbor([BOAT, [35, 4, 55, 24]], [0, 0])
    (row,) = issues(preds, targets, iou_type=Centers([5])).to_dicts()
    assert (row["kind"], row["object_index"], row["distance"]) == ("wrong_class", 1, 1)


def test_crowds_and_what_they_absorb_are_left_alone():
    assert len(issues(*harbor([BOAT, [30, 0, 64, 64], FREE], [0, 1, 0], iscrowd=[0, 1, 1]))) == 0


def test_a_second_detection_is_no_missing_object_and_two_on_one_thing_are_one():
    preds, targets = harbor([BOAT], [0])
    boxes = [BUOY, BOAT, [35, 5, 55, 25], [5, 5, 25, 25]]
    preds[-1] = {"boxes": boxes, "labels": [1, 0, 1, 0], "scores": [0.89, 0.895, 0.88, 0.88]}
    table = issues(preds, targets)
    assert (table["kind"], table["detection_index"]) == (["missing_object"], [0])


def test_masks_with_the_same_box_are_no_duplicates():
    preds, targets = shaped(harbor([BOAT, BUOY, BUOY], [0, 1, 1]), "segm")
    masks = targets[-1]["masks"]
    masks[1, 4:24, 34:54], masks[2, 4:24, 34:54] = torch.ones(20, 20).triu() > 0, torch.ones(20, 20).tril(-1) > 0
    preds[-1]["masks"][0] = masks[1]
    assert "duplicate_annotation" not in issues(preds, targets, iou_type="segm")["kind"]


def test_a_class_that_only_one_side_knows_is_not_listed():
    for side, extra in enumerate(({"scores": [0.95]}, {})):
        sides = [side * 3 for side in harbor()]
        gull = {"boxes": [FREE], "labels": [2], **extra}
        sides[side] = [{key: each[key] + gull[key] for key in each} for each in sides[side]]
        assert len(issues(*sides)) == 0


def test_every_geometry_and_protocol(case):  # noqa: F811
    preds, targets, options = case[:3]
    evaluation = evaluate(preds, targets, **options | {"diagnostics": True})
    table, objects = evaluation.label_issues().to_pandas(), evaluation.objects().to_pandas()
    assert table.likelihood.is_monotonic_decreasing and table.likelihood.between(0.02, 1).all()
    named = table.dropna(subset="object_index")[["image_id", "object_index"]]
    assert not named.duplicated().any()
    assert set(map(tuple, named.values)) <= set(zip(objects["image_id"], objects["index"]))


@pytest.mark.filterwarnings("ignore::torchdetmetrics.DetectionWarning")
def test_empty_sides_and_broken_detections():
    preds, targets = harbor()
    columns = list(issues(preds, targets).to_pandas())
    for sides in (([], []), ([{}], [{}]), (preds, [{}] * 20), ([{}] * 20, targets)):
        table = issues(*sides).to_pandas()
        assert len(table) == 0 and list(table) == columns
    nan = float("nan")
    boxes = [BUOY, BOAT, [nan, 0, 9, 9], [60, 60, 50, 50], FREE]
    preds[-1] = {"boxes": boxes, "labels": [1, 0, 0, 0, 0], "scores": [0.89, 0.895, 0.99, 0.99, nan]}
    assert len(issues(preds, targets)) == 0


def test_what_is_lacking():
    with pytest.raises(ValueError, match=r"label_issues\(\) needs .* Pass diagnostics=True"):
        evaluate(*harbor()).label_issues()
    stored = pickle.loads((Path(__file__).parents[1] / "stored/format_1/objects.pkl").read_bytes())
    with pytest.raises(ValueError, match=r"label_issues\(\) needs .* stored in format 1 lacks"):
        stored["boxes, diagnostics: bbox evaluation"].label_issues()


@pytest.fixture(scope="module")
def real(data):
    return benchmark.load(data, "coco_detr")


def test_only_the_order_of_the_scores_matters(real):
    preds, targets = real
    evaluation = evaluate(preds, targets, diagnostics=True)
    expected = evaluation.label_issues().to_pandas().drop(columns="score")
    halved = [each | {"scores": each["scores"] / 2} for each in preds]
    for other in (evaluation.with_threshold(0.99), evaluate(halved, targets, diagnostics=True)):
        assert len(expected) > 100 and other.label_issues().to_pandas().drop(columns="score").equals(expected)


def test_any_number_of_ranks(real):
    preds, targets = (side[:30] for side in real)

    def fill(rank):
        metric = DetectionMetrics(diagnostics=True)
        metric.update(preds[rank::3], targets[rank::3])
        return metric

    gathered = on_simulated_ranks(fill, 3, DetectionMetrics.evaluate)
    expected = evaluate(preds, targets, diagnostics=True).label_issues()
    assert len(expected) and gathered.label_issues().to_csv() == expected.to_csv()


@pytest.mark.parametrize(("kind", "floor"), list(zip(ISSUE_KINDS, (14, 25, 12, 47, 30))))
def test_planted_errors_of_one_kind(real, kind, floor):
    assert benchmark.measure(*real, [kind], range(3))["top 50 of its kind"] >= floor


@pytest.mark.parametrize("name", ["coco_detr", "coco_yolact"])
def test_planted_errors_of_all_kinds(data, name):
    found = benchmark.measure(*benchmark.load(data, name), benchmark.KINDS, range(3))
    assert found["top 20"] >= 14 and found["top 50"] >= 20 and found["top 100"] >= 25


@pytest.mark.optional
def test_more_planted_errors_than_cleanlab_finds(real):
    pytest.importorskip("cleanlab")
    own, other = (benchmark.measure(*real, benchmark.KINDS, [0], each) for each in (benchmark.ours, benchmark.cleanlab))
    assert all(own[key] > other[key] for key in own)


def test_the_command_points_at_the_annotation_in_the_file(data, tmp_path):
    truth = json.loads((data / "coco_detr/gt.json").read_text())
    copied = next(each for each in truth["annotations"] if not each["iscrowd"])
    truth["annotations"].append(copied | {"id": 1 + max(each["id"] for each in truth["annotations"])})
    (tmp_path / "gt.json").write_text(json.dumps(truth))
    paths = tmp_path / "gt.json", data / "coco_detr/results_bbox.json", "--label-issues", tmp_path / "issues.csv"
    done = CliRunner().invoke(cli, ["eval", *map(str, paths)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    table, names = pd.read_csv(paths[-1]), {image["id"]: image["file_name"] for image in truth["images"]}
    assert (table.kind[0], table.file_name[0]) == ("duplicate_annotation", names[copied["image_id"]])
    assert set(table.kind) == set(ISSUE_KINDS)
    for row in table.dropna(subset="object_index").itertuples():
        own = [each for each in truth["annotations"] if each["image_id"] == row.image_id]
        assert np.allclose(own[int(row.object_index)]["bbox"], [row.x1, row.y1, row.x2 - row.x1, row.y2 - row.y1])
