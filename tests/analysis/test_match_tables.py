"""``detections()`` and ``objects()`` agree with every count, and point at the rows that were passed."""

import io
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from tests.masks.test_forms import in_forms
from tests.support.references import run_pycocotools
from tests.support.samples import A, B, C, as_xyxy, found, random_boxes, random_rotated, random_set, truth
from tests.support.simulated_ranks import on_simulated_ranks
from torchdetmetrics import DetectionMetrics, Evaluation, evaluate

CORNERS = ["x1", "y1", "x2", "y2"]


@pytest.mark.parametrize("seed", range(6))
def test_the_tables_agree_with_the_counts_and_with_pycocotools(seed, chunking):
    preds, targets = random_boxes(seed)
    evaluation = evaluate(preds, targets, box_format="xywh", diagnostics=True)
    for score, iou in ((None, None), (0, 0.75), ({0: 0.2, 1: 0.5, 2: 0.7}, 0.5)):
        detections, objects, point = (
            call(score, iou) for call in (evaluation.detections, evaluation.objects, evaluation.at)
        )
        own, true = Counter(detections["outcome"]), Counter(objects["outcome"])
        assert own["true_positive"] == true["true_positive"] == point.true_positives
        assert (own["false_positive"], true["false_negative"]) == (point.false_positives, point.false_negatives)
    kinds = Counter(evaluation.detections(0)["error"]) + Counter(missed=evaluation.objects(0)["error"].count("missed"))
    assert {kind: kinds[kind] for kind in evaluation.errors().counts} == evaluation.errors().counts

    firsts = [np.cumsum([1, *(len(each["labels"]) for each in side)]) for side in (preds, targets)]
    cells = filter(None, run_pycocotools(preds, targets, areaRng=[[0, 1e10]]).evalImgs)
    expected = {own: other or None for cell in cells for own, other in zip(cell["dtIds"], cell["dtMatches"][0])}
    rows = evaluation.detections(0).to_dicts()
    for row in rows:
        image, other = row["image_id"], row["object_index"]
        assert expected[firsts[0][image] + row["index"]] == (None if other is None else firsts[1][image] + other)
        assert [row[name] for name in CORNERS] == as_xyxy(preds)[image]["boxes"][row["index"]].tolist()
    assert len(rows) == len(expected)


def test_each_column():
    pred = found(
        (C, 0.1), (A, 0.6), (A, 0.9), ([0, 0, 1, 1], 0.9), (B, 0.7), ([80, 80, 90, 90], 0.8), labels=[0, 0, 0, -1, 0, 1]
    )
    target = truth(C, A, B, labels=[0, 0, 1], image_id="harbor")
    evaluation = evaluate([pred], [target], class_names=["boat", "=buoy"], diagnostics=True, score_threshold=0.5)
    assert evaluation.detections().to_csv().splitlines() == [
        "image_id,index,class,score,outcome,object_index,iou,error,nearest_index,nearest_iou,x1,y1,x2,y2",
        "harbor,1,boat,0.6000000238418579,false_positive,,,duplicate,1,1.0,0.0,0.0,10.0,10.0",
        "harbor,2,boat,0.8999999761581421,true_positive,1,1.0,,,,0.0,0.0,10.0,10.0",
        "harbor,4,boat,0.699999988079071,false_positive,,,class,2,1.0,20.0,20.0,30.0,30.0",
        "harbor,5,'=buoy,0.800000011920929,false_positive,,,background,,,80.0,80.0,90.0,90.0",
    ]
    objects = evaluation.objects()
    assert objects["outcome"] == ["false_negative", "true_positive", "false_negative"]
    assert (objects["detection_index"], objects["error"]) == ([None, 2, None], ["missed", None, "class"])
    assert objects["nearest_index"] == [None, None, 4] and "=buoy" in str(objects)
    frame = objects.to_pandas()
    assert frame["detection_index"].dtype == "Int64" and frame["class"].tolist() == ["boat", "boat", "=buoy"]
    assert frame["iou"].equals(pd.read_csv(io.StringIO(objects.to_csv()))["iou"])


def test_any_number_of_ranks_and_a_stored_copy(tmp_path):
    preds, targets = map(as_xyxy, random_boxes(1, ties=False))
    expected = evaluate(preds, targets, diagnostics=True)

    def fill(rank):
        metric, shard = DetectionMetrics(diagnostics=True), [[0, 3, 6], [1, 4, 7], [2, 5, 0]][rank]
        metric.update([preds[n] for n in shard], [targets[n] for n in shard])
        return metric

    gathered = on_simulated_ranks(fill, 3, DetectionMetrics.evaluate)
    torch.save([gathered, gathered.detections(0)], tmp_path / "stored.pt")
    stored, table = torch.load(tmp_path / "stored.pt")
    assert table.to_csv() == stored.detections(0).to_csv() == expected.detections(0).to_csv()
    assert stored.objects().to_csv() == expected.objects().to_csv()
    some = expected.subset(image_ids=[2, 5], classes=[1]).detections(0).to_pandas()
    whole = expected.detections(0).to_pandas().query("image_id in (2, 5) and `class` == 1")
    assert len(some) and some[["index", *CORNERS]].values.tolist() == whole[["index", *CORNERS]].values.tolist()


@pytest.mark.parametrize("form", ["bool", "float", "rle", "logits"])
def test_the_boxes_of_masks(form, chunking):
    preds, targets = random_set(1, "segm")[:2]
    preds[0]["masks"][0], preds[0]["masks"][1] = False, True
    evaluation = evaluate(in_forms(preds, form), in_forms(targets, "rle"), iou_type="segm", diagnostics=True)
    for table, side in ((evaluation.detections(0), preds), (evaluation.objects(), targets)):
        for row in table.to_dicts():
            y, x = side[row["image_id"]]["masks"][row["index"]].nonzero().T.tolist()
            assert [row[name] for name in CORNERS] == ([min(x), min(y), max(x) + 1, max(y) + 1] if x else [0] * 4)


@pytest.mark.parametrize(
    ("sample", "options", "box"),
    [
        ({"boxes": [[0.5, 0.5, 0.2, 0.5]], "image_size": (20, 50)}, {"box_format": "rel_cxcywh"}, [20, 5, 30, 15]),
        ({"boxes": [[10, 10, 8, 2, 90]]}, {"box_format": "cxcywhr", "iou_type": "rotated"}, [9, 6, 11, 14]),
        ({"boxes": [[0, 1, 2, 3, 4, 5]]}, {"iou_type": "bbox3d"}, [0, 1, 3, 4]),
        ({"points": [[3.0, 4.0]]}, {"iou_type": "center"}, [3, 4, 3, 4]),
        ({"keypoints": [[[0, 0, 0], [2, 3, 1], *[[8, 9, 2]] * 15]]}, {"iou_type": "keypoints"}, [2, 3, 8, 9]),
    ],
)
def test_the_boxes_of_other_shapes(sample, options, box):
    sample = sample | {"labels": [0]}
    (row,) = evaluate([sample], [sample], diagnostics=True, **options).objects().to_dicts()
    assert [row[name] for name in CORNERS] == pytest.approx(box) and row["outcome"] == "true_positive"


def test_unseen_points_at_the_origin_do_not_stretch_a_pose():
    pose = {"keypoints": [[[0, 0, 0.1], *([20 + n, 30 + n, 0.9] for n in range(16))]], "labels": [0], "scores": [1]}
    (row,) = evaluate([pose], [{}], iou_type="keypoints", diagnostics=True).detections(0).to_dicts()
    assert [row[name] for name in CORNERS] == [20, 30, 35, 45]


def test_empty_tables_and_what_is_lacking():
    for sides in (([], []), ([{}], [{}])):
        evaluation = evaluate(*sides, diagnostics=True)
        assert len(evaluation.detections().to_pandas()) == len(evaluation.objects()) == 0
    with pytest.raises(ValueError, match="diagnostics=True"):
        evaluate(*random_rotated(0), iou_type="rotated", box_format="cxcywhr").detections()
    stored = pickle.loads((Path(__file__).parents[1] / "stored/format_1/objects.pkl").read_bytes())
    old = [each for each in stored.values() if isinstance(each, Evaluation) and each._results.settings.diagnostics]
    assert old and old[0].errors().counts
    with pytest.raises(ValueError, match="stored in format 1 lacks"):
        old[0].objects()
