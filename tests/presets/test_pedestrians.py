"""CityPersons and CrowdHuman, against a plain reading of their rules."""

import json
import math

import numpy as np
import pytest
import torch

from tests.support import plain_readings as plain
from tests.support.samples import assert_same, found, random_boxes, score, truth

SETUPS = {
    "citypersons": ((50, math.inf), (0.65, math.inf), 1579),
    "citypersons_small": ((50, 75), (0.65, math.inf), 351),
    "citypersons_heavy": ((50, math.inf), (0.2, 0.65), 735),
    "citypersons_all": ((20, math.inf), (0.2, math.inf), 2875),
}


def street_scenes(seed):
    preds, targets = random_boxes(seed, images=60, labels=(1,), most=3, ties=seed % 2)
    rng = np.random.default_rng(seed)
    for target in targets:
        shares = rng.choice([0.1, 0.2, 0.5, 0.65, 0.9, 1], len(target["labels"]))
        target |= {"ignore": target.pop("iscrowd"), "height": target["boxes"][:, 3], "vis_ratio": shares}
        target["image_size"] = (110, 100)
    return preds, targets


@pytest.mark.parametrize("protocol", SETUPS)
def test_city_persons_validation_set(data, protocol):
    annotations = json.loads((data / "citypersons/val_gt.json").read_text())["annotations"]
    keys = {"boxes": "bbox", "labels": "category_id", "ignore": "ignore", "height": "height", "vis_ratio": "vis_ratio"}
    targets, preds, generator = [], [], torch.Generator().manual_seed(0)
    for image in range(1, 501):
        rows = [row for row in annotations if row["image_id"] == image]
        targets.append({key: torch.tensor(np.array([row[name] for row in rows])) for key, name in keys.items()})
        boxes = targets[-1]["boxes"] = targets[-1]["boxes"].double().view(-1, 4)
        shifts = torch.randn(len(boxes), 4, generator=generator) * 0.1 * boxes[:, 2:].repeat(1, 2)
        scores = torch.rand(len(boxes), generator=generator) - shifts.norm(dim=1) / boxes[:, 3] * 3
        preds.append({"boxes": boxes + shifts, "scores": scores, "labels": targets[-1]["labels"]})
    heights, visible, people = SETUPS[protocol]
    ours = score(preds, targets, 64, protocol=protocol, box_format="xywh")
    assert ours["true_positives"] + ours["false_negatives"] == people
    assert_same(ours, plain.city_persons(preds, targets, heights, visible))
    assert 0.05 < ours["miss_rate"] < 0.95


@pytest.mark.parametrize("protocol", SETUPS)
@pytest.mark.parametrize("seed", range(4))
def test_city_persons_on_random_sets(seed, protocol):
    sides = street_scenes(seed)
    assert_same(
        score(*sides, 7, protocol=protocol, box_format="xywh"), plain.city_persons(*sides, *SETUPS[protocol][:2])
    )


@pytest.mark.parametrize("seed", range(4))
def test_city_persons_is_pycocotools_with_crowds(seed):
    sides = street_scenes(seed)
    assert_same(score(*sides, protocol="citypersons", box_format="xywh"), plain.city_persons_by_pycocotools(*sides))


@pytest.mark.parametrize("seed", range(6))
def test_crowd_human_on_random_sets(seed, chunking):
    sides = street_scenes(seed)
    assert_same(score(*sides, 7, protocol="crowdhuman", box_format="xywh"), plain.crowd_human(*sides))


def test_a_person_without_fields_is_as_high_as_the_box_and_fully_visible():
    boxes = [0, 0, 0.2, 0.6], [0.5, 0, 0.6, 0.4]
    targets = [truth(*boxes, image_size=(100, 100)), truth(boxes[0], image_size=(100, 100), vis_ratio=[0.65])]
    ours = score([found((boxes[0], 0.9)), found()], targets, protocol="citypersons", box_format="rel_xyxy")
    assert (ours["true_positives"], ours["false_negatives"], ours["miss_rate"]) == (1, 1, pytest.approx(0.5))


def test_crowd_human_needs_the_sizes_that_it_clips_to():
    with pytest.raises(ValueError, match=r"image 0 .*needs the image's size.*'image_size'"):
        score([found()], [truth([0, 0, 5, 5])], protocol="crowdhuman")


@pytest.mark.parametrize("protocol", ["citypersons", "crowdhuman"])
def test_boxes_in_another_unit_than_stated_are_refused(protocol):
    preds, targets = street_scenes(0)
    scale = torch.tensor([100.0, 110, 100, 110], dtype=torch.float64)
    small_preds, small_targets = ([s | {"boxes": s["boxes"] / scale / 2} for s in side] for side in (preds, targets))
    with pytest.raises(ValueError, match="measures people in pixels"):
        score(small_preds, small_targets, protocol=protocol, box_format="xywh")
    with pytest.raises(ValueError, match="most are plainly in pixels"):
        score(preds, small_targets, protocol=protocol, box_format="rel_xywh")
    with pytest.raises(ValueError, match="expected relative coordinates"):
        score(small_preds, targets, protocol=protocol, box_format="rel_xywh")
    relative = ([s | {"boxes": s["boxes"] / scale} for s in side] for side in (preds, targets))
    expected = score(preds, targets, protocol=protocol, box_format="xywh")
    assert_same(score(*relative, protocol=protocol, box_format="rel_xywh"), expected)
