"""Ultralytics' rotated boxes, poses and masks: against it where it is installed, and everywhere against its record.

``python -m tests.rules.test_ultralytics_shapes`` writes the record anew.
"""

import json
import math
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import shapely
import torch

from tests.support import shape_references
from tests.support.samples import as_xyxy, assert_same, random_boxes, random_poses, random_set, score
from tests.test_cli import run  # noqa: F401
from torchdetmetrics import DetectionMetrics, DetectionWarning
from torchdetmetrics.geometry import Keypoints, probiou
from torchdetmetrics.structures.box_formats import to_corners

pytestmark = pytest.mark.filterwarnings("ignore:.*max_detections")
RECORD = Path(__file__).with_name("ultralytics_8.4.190_shapes.json")
SIZE = 300, 400


def ranked(preds, targets, **options):
    """Detections by descending score, as Ultralytics has them, and objects without the flag that it does not know."""
    orders = [pred["scores"].argsort(descending=True) for pred in preds]
    preds = [{key: column[order] for key, column in pred.items()} for pred, order in zip(preds, orders)]
    return preds, [{key: t[key] for key in t if key != "iscrowd"} for t in targets], options


def rotated(seed, **options):
    sides = random_boxes(seed, **{"images": 12, "ties": False} | options)
    for sample in (*sides[0], *sides[1]):
        x, y, width, height = sample["boxes"].T
        sample["boxes"] = torch.stack([x + 100, y + 100, width, height, x / 20 - 1], 1)
    return ranked(*sides, iou_type="rotated", box_format="cxcywha")


def cornered(seed):
    """Predicted rectangles, and labels that are skewed by some pixels.

    They stay parallelograms: around other shapes two rectangles can be equally small, and OpenCV's rounding picks one.
    """
    (preds, targets, _), generator = rotated(seed), torch.Generator().manual_seed(seed)
    for side, noise in ((preds, 0), (targets, 4)):
        for sample in side:
            corners = to_corners(sample["boxes"], "cxcywha").permute(2, 1, 0).flatten(1).float()
            shifts = noise * torch.rand(len(corners), 4, generator=generator)
            sample["boxes"] = corners + torch.cat([shifts, -shifts], 1)
    return preds, targets, {"iou_type": "rotated", "box_format": "xyxyxyxy"}


def degenerate():
    """Boxes without an area, which Ultralytics matches at any distance, and squares, whose angle has no effect."""
    boxes = torch.tensor([[50, 50, 0, 0, 0], [9, 9, 20, 20, 0], [200, 90, 80, 0.01, 1], [90, 200, 30, 0, 0.0]])
    found, labels = (
        boxes + torch.tensor([[99, 0, 0, 0, 0], [0, 0, 0, 0, 0.7], [0] * 5, [0, 9, 0, 0, 0]]),
        torch.arange(4),
    )
    preds = [{"boxes": found, "scores": torch.tensor([0.9, 0.8, 0.7, 0.6]), "labels": labels}]
    return ranked(preds, [{"boxes": boxes, "labels": labels}], iou_type="rotated", box_format="cxcywha")


def poses(seed, count=17, flags=True, sigmas=None, **options):
    preds, targets = map(as_xyxy, random_poses(seed, count, **{"images": 12, "labels": (0, 1)} | options))
    for sample in () if flags else (*preds, *targets):
        points = sample["keypoints"]
        sample["keypoints"] = points[..., :2].masked_fill((points[..., 2:] == 0) & ("scores" not in sample), -1)
    targets = [target | {"area": torch.ones(len(target["labels"]))} for target in targets]  # It plays no part.
    return ranked(preds, targets, iou_type="keypoints" if sigmas is None else Keypoints(sigmas))


def masks(seed):
    preds, targets, _ = random_set(seed, "segm", ties=False)
    sides = (as_xyxy([s | {"masks": s["masks"][:, ::4, ::4]} for s in side]) for side in (preds, targets))
    return ranked(*sides, iou_type="segm")  # At a quarter of the size, many an IoU equals a threshold.


SETS = {
    f"{make.__name__} {seed}": partial(make, seed) for make in (rotated, cornered, poses, masks) for seed in range(3)
}
SETS |= {
    "dense rotated": partial(rotated, 3, images=3, most=140, labels=(0,)),
    "degenerate": degenerate,
    "dense poses": partial(poses, 3, images=3, most=60, labels=(0,)),
    "5 keypoints": partial(poses, 4, 5),
    "17 keypoints without flags": partial(poses, 5, flags=False),
    "own sigmas": partial(poses, 6, 4, sigmas=[0.02, 0.05, 0.1, 0.2]),
}


def recorded(name):
    return json.loads(RECORD.read_text())[name]


def ultralytics_numbers(preds, targets, options):
    pytest.importorskip("ultralytics", minversion="8.4.190")
    kind = options["iou_type"]
    return shape_references.ultralytics(preds, targets, getattr(kind, "name", kind), getattr(kind, "sigmas", None))


@pytest.mark.parametrize("name", SETS)
def test_as_recorded(name, chunking):
    preds, targets, options = SETS[name]()
    assert_same(score(preds, targets, batch=5, protocol="ultralytics", **options), recorded(name), 1e-6)


@pytest.mark.optional
@pytest.mark.parametrize("name", SETS)
def test_the_record_is_what_ultralytics_gives(name):
    assert_same(ultralytics_numbers(*SETS[name]()), recorded(name), 1e-9)


@pytest.mark.optional
@pytest.mark.parametrize("name", ["rotated 0", "poses 0", "5 keypoints", "masks 0"])
def test_its_results(name):
    pytest.importorskip("ultralytics", minversion="8.4.190")
    from ultralytics.engine.results import Results

    def result(pred):
        table = torch.column_stack([pred["boxes"], pred["scores"], pred["labels"]])
        shapes = {"obb" if "rotated" in name else "boxes": table, "keypoints": pred.get("keypoints")}
        size = pred["masks"].shape[1:] if "masks" in pred else SIZE
        return Results(np.zeros((*size, 3), np.uint8), "", {}, masks=pred.get("masks"), **shapes)

    preds, targets, options = SETS[name]()
    assert_same(score(list(map(result, preds)), targets, protocol="ultralytics", **options), recorded(name), 1e-6)


def test_yolo_files_of_rotated_boxes_through_the_command(tmp_path, run):  # noqa: F811
    for folder, side in zip(("predictions", "labels"), cornered(0)):
        (tmp_path / folder).mkdir()
        for image, sample in enumerate(side):
            columns = [
                sample["boxes"].double() / torch.tensor(SIZE[::-1] * 4),
                *filter(torch.is_tensor, [sample.get("scores")]),
            ]
            np.savetxt(tmp_path / folder / f"{image}.txt", torch.column_stack([sample["labels"], *columns]), "%.9g")
    arguments = tmp_path / "labels", tmp_path / "predictions", "--iou-type", "rotated", "--protocol", "ultralytics"
    assert "needs the image's size" in run("eval", *arguments)[2]
    code, output, errors = run("eval", *arguments, "--image-size", "400x300", "--json")
    assert code == 0, errors
    assert_same(json.loads(output), recorded("cornered 0"), 1e-6)


@pytest.mark.parametrize("protocol", ["coco", "ultralytics"])
def test_relative_boxes_go_with_keypoints_in_pixels(protocol):
    *sides, options = poses(0)
    sides = [[{key: value for key, value in s.items() if key != "area"} for s in side] for side in sides]
    options["protocol"], scale = protocol, torch.tensor([*SIZE[::-1], 1])
    small = [[s | {"boxes": s["boxes"] / scale[:2].repeat(2), "image_size": SIZE} for s in side] for side in sides]
    assert_same(score(*small, box_format="rel_xyxy", **options), score(*sides, **options), 1e-6)
    small = [[s | {"keypoints": s["keypoints"] / scale} for s in side] for side in small]
    with pytest.raises(ValueError, match="expected coordinates in pixels"):
        score(*small, box_format="rel_xyxy", **options)


def test_every_format_of_one_rectangle_scores_alike():
    preds, targets, _ = rotated(1)
    degrees = [p | {"boxes": torch.column_stack([p["boxes"][:, :4], -p["boxes"][:, 4].rad2deg()])} for p in preds]
    corners = [t | {"boxes": to_corners(t["boxes"], "cxcywha").permute(2, 1, 0)} for t in targets]
    options = {"iou_type": "rotated", "box_format": "cxcywhr", "target_box_format": "xyxyxyxy"}
    assert_same(score(degrees, corners, protocol="ultralytics", **options), recorded("rotated 1"), 1e-6)


def test_any_four_corners_get_a_smallest_rectangle():
    corners = torch.rand(2, 4, 500, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    fitted = to_corners(probiou._smallest_rectangles(corners).T, "cxcywha")
    points, ours = (
        shapely.multipoints(corners.permute(2, 1, 0).numpy()),
        shapely.polygons(fitted.permute(2, 1, 0).numpy()),
    )
    assert shapely.contains(shapely.buffer(ours, 1e-9), points).all()
    np.testing.assert_allclose(shapely.area(ours), shapely.area(shapely.oriented_envelope(points)), atol=1e-9)


@pytest.mark.parametrize("least", [0.01, 0.1, 0.5, 0.9])
def test_windows_lose_no_pair(least):
    """Boxes that do not touch can be similar, and the more so the longer one of them is."""
    generator = torch.Generator().manual_seed(0)
    a, b = torch.rand(2, 5, 200_000, generator=generator)
    a, b = (probiou._gaussians(torch.cat([x[:2] * 30, (x[2:4] * 6 - 1).exp(), x[4:] * 3])) for x in (a, b))
    reaching = probiou._paired(a, b) >= least
    assert reaching.any() and ((a[:2] - b[:2]).abs() <= probiou._max_offset(b, least))[:, reaching].all()


@pytest.mark.parametrize("box", [[9, 9, -4, 8, 0], [9, 9, 4, 8, math.nan], [math.inf, 9, 4, 8, 0]])
def test_broken_rotated_boxes(box):
    whole, options = [9, 9, 4, 8, 0], {"iou_type": "rotated", "box_format": "cxcywha", "protocol": "ultralytics"}
    preds = [{"boxes": [box, whole], "scores": [0.9, 0.8], "labels": [0, 0]}]
    with pytest.warns(DetectionWarning, match="1 of 2 predictions are broken"):
        assert score(preds, [{"boxes": [whole], "labels": [0]}], **options)["precision"] == 0.5
    with pytest.raises(ValueError, match="a finite box of no negative size"):
        score([{}], [{"boxes": [box], "labels": [0]}], **options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"keypoints": torch.ones(1, 4, 3)}, "as many keypoints in preds as in targets, found 5 and 4"),
        ({"keypoints": torch.ones(1, 15)}, r"\[N, P, 3\] or \[N, P, 2\], found rows of shape \[15\]"),
        ({"boxes": None}, "expected the key 'boxes'"),
    ],
)
def test_poses_that_it_cannot_measure_are_refused_in_update(changes, message):
    pose = {"keypoints": torch.ones(1, 5, 3), "boxes": [[0, 0, 9, 9]], "scores": [0.9], "labels": [0]}
    with pytest.raises(ValueError, match=message):
        DetectionMetrics(iou_type="keypoints", protocol="ultralytics").update([pose], [pose | changes])


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(ultralytics_numbers(*make()))}" for name, make in SETS.items()]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
