"""YOLO's pose files, against the numbers that Ultralytics gives for the same poses."""

import json

import numpy as np
import pytest
import torch
from torchvision.ops import box_convert

from tests.files.support import write
from tests.rules.test_ultralytics_shapes import SETS, recorded
from tests.support.references import annotations
from tests.support.samples import assert_same, numbers, score
from tests.test_cli import run  # noqa: F401
from torchdetmetrics import DetectionMetrics
from torchdetmetrics.files import read
from torchdetmetrics.geometry import Keypoints

HEIGHT, WIDTH = SIZE = 300, 400
POSES = {"iou_type": "keypoints", "image_sizes": SIZE}


def saved(folder, name, described=True, track_ids=False):
    """Save a recorded set as a data set and a run, and return its predictions and targets."""
    preds, targets, options = SETS[name]()
    shape, sigmas = list(preds[0]["keypoints"].shape[1:]), getattr(options["iou_type"], "sigmas", ())
    description = f"kpt_shape: {shape}\n" * described + f"kpt_oks_sigmas: {list(sigmas)}\n" * bool(sigmas)
    write(folder / "set/data.yaml", f"val: images/val\nnames: [cat, dog]\n{description}")
    scale, rows = torch.tensor([WIDTH, HEIGHT, 1.0]).double(), []
    for place, side in (("run/labels", preds), ("set/labels/val", targets)):
        (folder / place).mkdir(parents=True)
        for image, sample in enumerate(side):
            low, high = (corner / scale[:2] for corner in sample["boxes"].chunk(2, 1))
            columns = [sample["labels"], (low + high) / 2, high - low]
            columns += [(sample["keypoints"] / scale[: shape[1]]).flatten(1)]
            columns += [sample["scores"], *[torch.arange(len(low)) + 2] * track_ids] if side is preds else []
            np.savetxt(folder / place / f"{image}.txt", torch.column_stack(columns), "%.9g")
    for image, pred in enumerate(preds):
        for label, points, confidence in zip(*(pred[key].tolist() for key in ("labels", "keypoints", "scores"))):
            pose = {"keypoints": np.ravel(points).tolist(), "score": confidence}
            rows.append({"image_id": image, "file_name": f"{image}.jpg", "category_id": label + 1} | pose)
    write(folder / "run/predictions.json", rows)
    return preds, targets


@pytest.mark.parametrize("predictions", ["run", "run/predictions.json"])
@pytest.mark.parametrize("name", ["poses 0", "5 keypoints", "17 keypoints without flags", "own sigmas"])
def test_a_run_gives_what_ultralytics_gives(tmp_path, run, name, predictions):  # noqa: F811
    saved(tmp_path, name)
    arguments = tmp_path / "set/data.yaml", tmp_path / predictions, "--iou-type", "keypoints", "--json"
    arguments += "--protocol", "ultralytics"
    assert "needs the image's size, found none. Give --image-size" in run("eval", *arguments)[2]
    code, output, errors = run("eval", *arguments, "--image-size", "400x300")
    assert code == 0, errors
    assert_same(json.loads(output), recorded(name), 1e-6)


@pytest.mark.parametrize("track_ids", [False, True])
@pytest.mark.parametrize("name", ["poses 0", "5 keypoints"])
def test_flags_show_the_shape(tmp_path, name, track_ids):
    saved(tmp_path, name, described=False, track_ids=track_ids)
    files = read(tmp_path / "set/data.yaml", tmp_path / "run", protocol="ultralytics", **POSES)
    assert_same(score(files.preds, files.targets, iou_type="keypoints", protocol=files.protocol), recorded(name), 1e-6)


def test_the_sigmas_of_a_data_set_hold_unless_others_are_given(tmp_path):
    preds, targets = saved(tmp_path, "own sigmas")
    files, others = read(tmp_path / "set/data.yaml", **POSES), Keypoints([0.01] * 4)
    assert "sigmas from" in str(files)
    targets = [{key: value for key, value in target.items() if key != "area"} for target in targets]
    for protocol in ("coco", "ultralytics"):
        for given, meant in (("keypoints", Keypoints([0.02, 0.05, 0.1, 0.2])), (others, others)):
            metric = DetectionMetrics(iou_type=given, protocol=protocol, ground_truth=files)
            metric.update(dict(enumerate(preds)))
            expected = score(preds, targets, iou_type=meant, protocol=protocol)
            assert_same(numbers(metric.compute()), {key: expected[key] for key in ("map", "map_75")}, 1e-6)


def test_poses_are_no_masks(tmp_path):
    saved(tmp_path, "poses 0")
    with pytest.raises(ValueError, match="Score them with iou_type='keypoints'"):
        read(tmp_path / "set/data.yaml", iou_type="segm")


def test_yolo_poses_against_coco_annotations(tmp_path):
    preds, targets = saved(tmp_path, "poses 0", described=False)
    for target in targets:
        target["boxes"][:, 2:] -= target["boxes"][:, :2]
    poses = torch.cat([target["keypoints"] for target in targets]).flatten(1).tolist()
    objects = [row | {"keypoints": pose} for row, pose in zip(annotations(targets), poses)]
    images = [{"id": n, "file_name": f"{n}.jpg", "height": HEIGHT, "width": WIDTH} for n in range(len(preds))]
    write(tmp_path / "gt.json", {"images": images, "annotations": objects})
    files = read(tmp_path / "gt.json", tmp_path / "run", iou_type="keypoints", protocol="ultralytics")
    ours = score(files.preds, files.targets, iou_type="keypoints", protocol=files.protocol)
    assert_same(ours, recorded("poses 0"), 1e-6)


@pytest.mark.parametrize(
    ("described", "label", "prediction", "message"),
    [
        ("", "", "", "labels.*line 1: expected a class, a box and keypoints.*kpt_shape"),
        ("kpt_shape: [2, 2]", ".4 .4 .5 .5", "", "run.*line 1: expected a class, a box and 2 keypoints of 2 numbers"),
        ("kpt_shape: [2, 2]", ".4 .4 2 .5 .5 2", "", "labels.*line 1: expected a class, a box and 2 keypoints"),
        ("kpt_shape: [2, 2]", "40 40 50 50", "", "labels.*line 1: expected keypoints in 0..1"),
        ("kpt_shape: [2, 2]", ".4 .4 .5 .5", "40 40 50 50", "run.*line 1: expected keypoints in 0..1"),
        ("kpt_shape: [2, 2]\nkpt_oks_sigmas: [1]", ".4 .4 .5 .5", "", "'kpt_oks_sigmas' as 2 positive numbers"),
    ],
)
def test_what_is_no_such_pose_is_refused(tmp_path, described, label, prediction, message):
    write(tmp_path / "data.yaml", f"names: [cat]\n{described}")
    write(tmp_path / "labels/a.txt", f"0 .5 .5 .2 .2 {label}")
    write(tmp_path / "run/a.txt", f"0 .5 .5 .2 .2 {prediction} .9")
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "labels", tmp_path / "run", protocol="ultralytics", **POSES)


def centered_boxes(path):
    first = read(path).targets[0]
    return box_convert(first["boxes"].double(), first["box_format"].removeprefix("rel_"), "cxcywh")


@pytest.mark.parametrize("points", [6, 12, 17])
def test_large_poses_without_flags_are_no_polygons(tmp_path, points):
    random = np.random.default_rng(points)
    boxes = np.hstack([random.uniform(0.45, 0.55, (20, 2)), random.uniform(0.5, 0.8, (20, 2))])
    poses = boxes[:, None, :2] + random.uniform(-0.45, 0.45, (20, points, 2)) * boxes[:, None, 2:]
    np.savetxt(tmp_path / "a.txt", np.column_stack([np.zeros(20), boxes, poses.reshape(20, -1)]), "%.6g")
    np.testing.assert_allclose(centered_boxes(tmp_path / "a.txt"), boxes, atol=1e-5)


@pytest.mark.parametrize("corners", [5, 8, 40])
def test_large_polygons_with_equally_many_corners_are_no_poses(tmp_path, corners):
    random = np.random.default_rng(corners)
    angles = random.uniform(0, 7, (20, 1)) + np.linspace(0, 2 * np.pi, corners, endpoint=False)
    outlines = 0.5 + random.uniform(0.2, 0.3, (20, corners, 1)) * np.dstack([np.cos(angles), np.sin(angles)])
    np.savetxt(tmp_path / "a.txt", np.column_stack([np.zeros(20), outlines.reshape(20, -1)]), "%.6g")
    boxes = box_convert(torch.from_numpy(np.hstack([outlines.min(1), outlines.max(1)])), "xyxy", "cxcywh")
    np.testing.assert_allclose(centered_boxes(tmp_path / "a.txt"), boxes, atol=1e-5)
