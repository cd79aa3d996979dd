"""Keypoints, rotated boxes, centres and users' similarities, and the IoU functions."""

import math

import numpy as np
import pytest
import shapely
import torch
import torchvision
from pycocotools import mask as codec

from tests.support.references import coco_numbers
from tests.support.samples import as_xyxy, assert_same, random_boxes, random_poses, random_rotated, score, with_masks
from torchdetmetrics import DetectionWarning, box_iou, mask_iou
from torchdetmetrics.geometry import Centers, Keypoints, Similarity

pytestmark = pytest.mark.filterwarnings("ignore:.*max_detections")


@pytest.mark.parametrize("seed", range(8))
def test_keypoints(seed, chunking):
    preds, targets = random_poses(seed)
    ours = score(preds, targets, batch=3, iou_type="keypoints", box_format="xywh", per_class=True)
    assert_same(ours, coco_numbers(preds, targets, "keypoints"))


def test_keypoints_with_own_sigmas():
    sigmas = np.array([0.02, 0.3, 0.1])
    preds, targets = random_poses(1, count=3)
    ours = score(preds, targets, iou_type=Keypoints(sigmas), box_format="xywh", per_class=True)
    assert_same(ours, coco_numbers(preds, targets, "keypoints", kpt_oks_sigmas=sigmas))
    with pytest.raises(ValueError, match=r"Keypoints\(sigmas\)"):
        score(preds, targets, iou_type="keypoints")


def corners(boxes):
    return torchvision.ops.box_convert(torch.as_tensor(boxes, dtype=torch.float64), "cxcywhr", "xyxyxyxy")


def polygon_iou(a, b, crowd=False):
    a, b = (shapely.Polygon(np.asarray(torch.as_tensor(each).tolist()).reshape(4, 2)) for each in (a, b))
    shared = a.intersection(b).area if a.area and b.area else 0
    return shared and shared / (a.area if crowd else a.area + b.area - shared)


@pytest.mark.parametrize("box_format", ["cxcywhr", "xywhr", "xyxyxyxy"])
def test_rotated_iou_equals_shapely(box_format):
    rng = np.random.default_rng(0)
    boxes = np.hstack([rng.uniform(0, 40, (40, 2)), rng.uniform(5, 40, (40, 2)), rng.uniform(-360, 360, (40, 1))])
    given = torchvision.ops.box_convert(torch.tensor(boxes), "cxcywhr", box_format)
    expected = [[polygon_iou(a, b) for b in corners(boxes)] for a in corners(boxes)]
    np.testing.assert_allclose(box_iou(given, given, box_format), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("angle", [0, 1e-9, 30, 45, 90, 180, -270])
@pytest.mark.parametrize("origin", [0, 5e6])
def test_identical_touching_and_degenerate_rotated_boxes(angle, origin):
    along = np.array([math.cos(math.radians(angle)), -math.sin(math.radians(angle))])
    box = [origin, origin, 20, 10, angle]
    others = [
        (box, 1),
        ([origin, origin, 10, 20, angle + 90], 1),
        ([*(origin + 10 * along), 20, 10, angle], 1 / 3),
        ([*(origin + 20 * along), 20, 10, angle], 0),
        ([origin, origin, 10, 10, angle], 0.5),
        ([origin, origin, 0, 10, angle], 0),
        ([origin, origin, 0, 0, angle], 0),
    ]
    iou = box_iou([box], [other for other, _ in others], "cxcywhr")[0]
    assert iou.tolist() == pytest.approx([value for _, value in others], abs=1e-9)
    assert box_iou([others[-1][0]], [others[-1][0]], "cxcywhr").item() == 0


def test_concave_quadrilaterals_in_either_direction():
    dart, square = [0, 0, 10, 4, 0, 8, 4, 4], [2, 7, 8, 7, 8, 1, 2, 1]
    assert box_iou([dart], [square], "xyxyxyxy").item() == pytest.approx(polygon_iou(dart, square), abs=1e-12)


def as_records(samples):
    """pycocotools gets each shape through the record's box, of which it reads only the area."""
    return [sample | {"area": sample["boxes"][:, 2] * sample["boxes"][:, 3]} for sample in samples]


@pytest.mark.parametrize("seed", range(5))
def test_rotated_ap(seed, chunking):
    preds, targets = random_rotated(seed)
    ours = score(preds, targets, batch=3, iou_type="rotated", box_format="cxcywhr", per_class=True)
    theirs = coco_numbers(
        as_records(preds),
        as_records(targets),
        similarity=lambda d, g: polygon_iou(corners([d["bbox"]]), corners([g["bbox"]]), g["iscrowd"]),
    )
    assert_same(ours, theirs)


def by_distance(preds, targets, distances, centre):
    """pycocotools on 1 / (1 + distance), which orders pairs as the distance does."""
    theirs = coco_numbers(
        preds,
        targets,
        similarity=lambda d, g: 1 / (1 + math.dist(centre(d["bbox"]), centre(g["bbox"]))),
        iouThrs=1 / (1 + np.array(distances)),
        areaRng=[(0, 1e10)],
        areaRngLbl=["all"],
    )
    return {key: value for key, value in theirs.items() if key not in ("map_50", "map_75")}


@pytest.mark.parametrize("seed", range(4))
def test_centres_of_boxes(seed, chunking):
    preds, targets = random_boxes(seed, ties=seed % 2 == 0)
    ours = score(preds, targets, iou_type=Centers([10, 2, 4]), box_format="xywh", per_class=True)
    assert_same(ours, by_distance(preds, targets, [10, 4, 2], lambda b: (b[0] + b[2] / 2, b[1] + b[3] / 2)))
    assert ours["map"] == pytest.approx(np.mean([ours[f"map_within_{distance}"] for distance in (2, 4, 10)]))


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("origin", [0, 6_500_000])
def test_points_in_metres_and_on_a_map(dimensions, origin, chunking):
    preds, targets = random_boxes(3, ties=False, labels=(0,), most=40, images=3)
    sides = [
        [{**s, "boxes": None, "points": s["boxes"][:, :dimensions].double() + origin} for s in side]
        for side in (preds, targets)
    ]
    ours = score(*sides, iou_type="center", per_class=True)
    assert_same(ours, by_distance(preds, targets, [4, 2, 1, 0.5], lambda box: box[:dimensions]))


@pytest.mark.parametrize("paired", [False, True])
def test_a_users_similarity(paired, chunking):
    preds, targets = map(as_xyxy, random_boxes(4, crowds=False))
    function = (lambda a, b: box_iou(a, b).diagonal()) if paired else box_iou
    renamed = [[{**sample, "boxes": None, "shapes": sample["boxes"]} for sample in side] for side in (preds, targets)]
    ours = score(*renamed, batch=3, iou_type=Similarity(function, "shapes", paired))
    assert_same(ours, score(preds, targets, area_ranges={}), 0)


def test_a_similarity_of_the_wrong_shape_is_refused():
    preds, targets = random_boxes(4)
    with pytest.raises(ValueError, match="paired"):
        score(preds, targets, iou_type=Similarity(lambda a, b: a[:, 0]))


@pytest.mark.parametrize(("make", "key", "options"), [
    (random_poses, "keypoints", {"iou_type": "keypoints", "box_format": "xywh"}),
    (random_rotated, "boxes", {"iou_type": "rotated", "box_format": "cxcywhr"}),
    (random_boxes, "boxes", {"iou_type": "center", "box_format": "xywh"}),
])  # fmt: skip
def test_broken_shapes_in_every_geometry(make, key, options):
    preds, targets = make(1)
    ruined = [[sample | {key: sample[key] * torch.nan} for sample in side] for side in (preds, targets)]
    with pytest.warns(DetectionWarning, match="broken"):
        assert score(ruined[0], targets, **options)["map"] == 0
    if key == "keypoints":
        ruined[1] = [target | {key: target[key] * torch.tensor([torch.nan, 1, 1])} for target in targets]
    with pytest.raises(ValueError, match=f"targets.'{key}'. of image"):
        score(preds, ruined[1], **options)


def test_box_iou_and_mask_iou_equal_pycocotools(chunking):
    preds, targets = random_boxes(5, decimal=True, images=4)
    for pred, target in zip(with_masks(preds), with_masks(targets)):
        crowd, shape = target["iscrowd"].tolist(), (len(pred["boxes"]), len(target["boxes"]))
        boxes = np.reshape(codec.iou(pred["boxes"].numpy(), target["boxes"].numpy(), crowd), shape)
        np.testing.assert_array_equal(box_iou(pred["boxes"], target["boxes"], "xywh", crowd), boxes)
        encoded = [codec.encode(np.asfortranarray(s["masks"].permute(1, 2, 0).byte().numpy())) for s in (pred, target)]
        masks = np.reshape(codec.iou(*encoded, crowd), shape)
        np.testing.assert_array_equal(mask_iou(pred["masks"], target["masks"], crowd), masks)
        np.testing.assert_array_equal(mask_iou(*encoded, crowd), masks)
