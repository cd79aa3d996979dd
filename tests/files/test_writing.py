"""Writing COCO results."""

import json

import numpy as np
import pytest
import torch

from tests.files.support import (
    QUIET,
)
from tests.support.references import annotations
from tests.support.samples import random_poses, random_set, score, with_ids
from torchdetmetrics.files import write_coco_results

pytestmark = QUIET


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints"])
def test_written_results_score_the_same_in_pycocotools(tmp_path, iou_type):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    preds, targets = random_poses(1) if iou_type == "keypoints" else random_set(1, iou_type)[:2]
    options = {"iou_type": iou_type, "box_format": "xywh"}
    write_coco_results(tmp_path / "out.json", iter(preds), torch.arange(8), **options)
    reference = COCO()
    images, categories = [{"id": n, "height": 1, "width": 1} for n in range(8)], [{"id": n} for n in range(3)]
    reference.dataset = {
        "info": {},
        "images": images,
        "categories": categories,
        "annotations": annotations(targets, iou_type),
    }
    reference.createIndex()
    evaluator = COCOeval(reference, reference.loadRes(str(tmp_path / "out.json")), iou_type)
    evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()
    assert score(preds, with_ids(targets, range(8)), **options)["map"] == pytest.approx(evaluator.stats[0], abs=1e-12)


def test_the_writer_maps_labels_drops_padding_and_refuses_nan(tmp_path):
    path, pred = tmp_path / "out.json", {"boxes": [[1, 2, 4, 8]] * 2, "scores": [0.5, 0], "labels": [1, -1]}
    write_coco_results(path, [pred], ["a"], category_ids=[7, 9])
    for preds, ids, message in (([pred | {"scores": [np.nan, 0]}], ["a"], "NaN"), ([pred], [], "image_ids")):
        with pytest.raises(ValueError, match=message):
            write_coco_results(path, preds, ids)
    assert json.loads(path.read_text()) == [{"image_id": "a", "category_id": 9, "score": 0.5, "bbox": [1, 2, 3, 6]}]


def test_written_numbers_read_back_exactly_across_batches(tmp_path):
    generator = torch.Generator().manual_seed(0)
    counts = [0] * 70 + [3, 1] * 40 + [0] * 130 + [2]
    preds = [
        {"boxes": torch.rand(n, 4, generator=generator), "scores": torch.rand(n, generator=generator)}
        | {"labels": torch.arange(n)}
        for n in counts
    ]
    write_coco_results(tmp_path / "out.json", preds, range(len(preds)), box_format="xywh")
    assert json.loads((tmp_path / "out.json").read_text()) == [
        {"image_id": image, "category_id": label, "score": value, "bbox": box}
        for image, pred in enumerate(preds)
        for box, value, label in zip(*(column.tolist() for column in pred.values()))
    ]
    write_coco_results(tmp_path / "out.json", preds[:3], range(3))
    assert (tmp_path / "out.json").read_text() == "[]"
