"""The ``crowdpose`` protocol against published numbers, pycocotools with its areas, and xtcocotools if installed."""

import io
import json
import math

import pytest
import torch

from tests.support import shape_references
from tests.support.samples import assert_same, numbers, random_poses, score
from torchdetmetrics import DetectionMetrics
from torchdetmetrics.files import read
from torchdetmetrics.geometry import Keypoints

pytestmark = pytest.mark.filterwarnings("ignore:.*max_detections")
OPTIONS = {"protocol": "crowdpose", "box_format": "xywh"}
GROUPS = "map_easy", "map_medium", "map_hard"


def seeded(seed, count=14):
    """Some images lie on the bounds of the groups, some have over 20 detections, and ``area`` is misleading."""
    preds, targets = random_poses(seed, count, images=18, most=14)
    for pred in preds:
        pred["keypoints"][..., 2] = 1  # xtcocotools alone drops detections whose third values are all 0.
    for image, target in enumerate(targets):
        target["num_keypoints"] = (target["keypoints"][:, :3, 2] == 2).sum(1)
        target |= {"area": torch.ones(len(target["labels"])), "crowd_index": (0, 0.19, 0.2, 0.79, 0.8, 1.3)[image % 6]}
    return preds, targets


def test_published_numbers(data):
    truth, results = (data / f"crowdpose/example_crowdpose_{name}.json" for name in ("val", "preds"))
    files = read(truth, results, iou_type=Keypoints([1] * 14))
    index = {image["id"]: image["crowdIndex"] for image in json.loads(truth.read_text())["images"]}
    targets = [files.targets.by_id(image) | {"crowd_index": index[image]} for image in files.image_ids]
    ours = score(files.preds, targets, protocol="crowdpose")
    expected = {"map": 0.7877215935879303, "map_50": 0.9881188118811886, "map_75": 0.7314356435643564}
    assert_same(ours, expected | {"mar_20": 0.8222222222222223})
    assert [round(ours[key], 4) for key in GROUPS] == [1.0, 0.9802, 0.4116]


@pytest.mark.parametrize("package", ["pycocotools", pytest.param("xtcocotools", marks=pytest.mark.optional)])
@pytest.mark.parametrize("seed", range(3))
def test_seeded_sets(seed, package, chunking):
    pytest.importorskip(package)
    sides = seeded(seed)
    expected = shape_references.crowdpose(*shape_references.crowdpose_documents(*sides), package)
    assert_same(score(*sides, batch=5, **OPTIONS), expected)


def test_crowd_indexes_in_float32_stay_in_their_groups():
    preds, targets = seeded(0)
    rounded = [target | {"crowd_index": torch.tensor(target["crowd_index"]).float()} for target in targets]
    assert_same(score(preds, rounded, **OPTIONS), score(preds, targets, **OPTIONS))


def test_an_image_without_a_crowd_index_counts_but_is_in_no_group():
    preds, targets = seeded(1)
    some = [{k: v for k, v in t.items() if k != "crowd_index" or v < 0.8} for t in targets]
    whole = score(preds, targets, **OPTIONS)
    assert_same(score(preds, some, batch=1, **OPTIONS), whole | {"map_hard": math.nan, "mar_hard": math.nan})


def test_own_sigmas_keep_the_scale_of_the_box():
    preds, targets = seeded(2, 5)
    sized = [target | {"area": target["boxes"][:, 2:].double().prod(1) * 0.53} for target in targets]
    geometry = Keypoints([0.05] * 5)
    expected = score(preds, sized, iou_type=geometry, box_format="xywh")["map"]
    assert score(preds, targets, iou_type=geometry, **OPTIONS)["map"] == pytest.approx(expected, abs=1e-12)


def test_objects_need_boxes():
    pose = {"keypoints": torch.ones(1, 14, 3), "scores": [0.9], "labels": [0]}
    with pytest.raises(ValueError, match="expected the key 'boxes'"):
        DetectionMetrics(**OPTIONS).update([pose], [pose])


def test_torch_load_opens_a_metric_that_holds_the_protocol_itself():
    from torchdetmetrics.presets.crowdpose import CROWDPOSE

    metric, file = DetectionMetrics(protocol=CROWDPOSE, box_format="xywh"), io.BytesIO()
    metric.update(*seeded(0))
    torch.save(metric, file)
    assert_same(numbers(torch.load(io.BytesIO(file.getvalue())).compute()), numbers(metric.compute()))
