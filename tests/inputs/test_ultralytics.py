"""Ultralytics' Results. Where the package is absent, an object with the same attributes stands in."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support.samples import score
from torchdetmetrics import DetectionMetrics
from torchdetmetrics.files import read
from torchdetmetrics.inputs.ultralytics import from_result


def result(size=(24, 48), masks=None, path="image0.jpg"):
    boxes = SimpleNamespace(xyxy=torch.tensor([[12.0, 6, 36, 18]]), conf=torch.ones(1), cls=torch.zeros(1))
    masks = None if masks is None else SimpleNamespace(data=masks)
    return SimpleNamespace(orig_shape=size, boxes=boxes, masks=masks, obb=None, keypoints=None, path=str(path))


@pytest.mark.parametrize("stated", [{}, {"image_size": (24, 48)}])
def test_letterboxed_masks_are_scored_in_the_image_s_pixels(stated):
    masks = torch.zeros(1, 96, 96, dtype=torch.uint8)
    masks[0, 36:60, 24:72] = 1
    target = {"segmentation": [[[12, 6, 36, 6, 36, 18, 12, 18]]], "labels": [0], **stated}
    assert score([result(masks=masks)], [target], iou_type="segm")["map"] == 1


@pytest.mark.optional
@pytest.mark.parametrize("size", [(90, 160), (131, 77), (33, 50), (64, 64), (427, 640)])
def test_the_letterbox_is_undone_as_ultralytics_does(size):
    pytest.importorskip("ultralytics", minversion="8.4.190")
    from ultralytics.engine.results import Results
    from ultralytics.utils.ops import scale_masks

    masks = (torch.rand(3, 64, 96, generator=torch.Generator().manual_seed(0)) > 0.5).byte()
    given = Results(np.zeros((*size, 3), np.uint8), "", {}, boxes=torch.zeros(3, 6), masks=masks)
    for each in (given, given.numpy()):
        assert torch.equal(from_result(each, False, True)["masks"], scale_masks(masks[None], size)[0] > 0.5)


def test_results_in_another_order_than_the_targets_are_refused(tmp_path):
    for name in ("images", "labels"):
        (tmp_path / name).mkdir()
    for name in "abc":
        Image.new("L", (48, 24)).save(tmp_path / f"images/{name}.png")
    for name in "bc":  # So the background image comes last.
        (tmp_path / f"labels/{name}.txt").write_text("0 .5 .5 .5 .5")
    targets, results = read(tmp_path / "labels").targets, [result(path=tmp_path / f"images/{n}.png") for n in "abc"]
    for sides in ((results, targets), (results[:1], [targets[0]])):
        with pytest.raises(ValueError, match=r"preds\[0\].*image 'b', found that for 'a.png'"):
            score(*sides)
    assert score(results, targets.by_id(list("abc")))["recall"] == 1
    assert score([result()] * 3, targets)["recall"] == 1  # These were predicted from arrays.
    assert score(results, [{**targets[n], "image_id": f"frame {n}"} for n in range(3)])["recall"] == 1
    with pytest.raises(ValueError, match="pass the ids themselves"):
        DetectionMetrics(ground_truth=tmp_path / "labels").update(results)


def test_a_stream_of_results_is_told_to_become_a_list():
    with pytest.raises(TypeError, match=r"found generator\. Pass list\(\) of it"):
        DetectionMetrics().update((each for each in [{}]), [{}])


def test_the_order_is_checked_against_the_file_names_of_coco_too(tmp_path):
    images = [{"id": n, "file_name": f"{name}.png", "height": 24, "width": 48} for n, name in enumerate("cab")]
    boxes = [{"id": n, "image_id": n, "category_id": 0, "bbox": [12, 6, 24, 12]} for n in range(3)]
    files = read({"images": images, "annotations": boxes, "categories": [{"id": 0, "name": "boat"}]})
    for name in files.file_names:
        Image.new("L", (48, 24)).save(tmp_path / name)
    results = [result(path=path) for path in sorted(tmp_path.iterdir())]
    for part in (slice(None), slice(1, 3)):
        with pytest.raises(ValueError, match=r"preds\[0\].*files\.file_names"):
            score(results[part], files.targets[part])
    metric, by_id = DetectionMetrics(), DetectionMetrics(ground_truth=files)
    metric.update([result(path=tmp_path / name) for name in files.file_names], files.targets)
    by_id.update(results, files.targets.by_id([1, 2, 0]))
    torch.save([metric, by_id], tmp_path / "saved.pt")
    assert [each.compute()["map"] for each in torch.load(tmp_path / "saved.pt")] == [1, 1]
