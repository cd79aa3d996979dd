"""Drawings under protocols that repeat or clip rows, and of shapes in another frame than the picture's."""

import pytest
import torch

from tests.support.samples import A, B, found, truth
from torchdetmetrics import draw_matches
from torchdetmetrics.protocols import PRESETS

PICTURE = torch.zeros(3, 64, 64)


def shown(*sides, **options):
    axes = draw_matches(PICTURE, *sides, **options).axes[0]
    outlines = [path.get_extents().extents.tolist() for each in axes.collections[1::2] for path in each.get_paths()]
    return axes.get_title("left"), {text.get_text(): text.xyann for text in axes.texts}, outlines


def test_an_object_is_also_missed_under_its_parent_class():
    target = truth(B, A, labels=[2, 0], pos_category_ids=[0, 2], neg_category_ids=[])
    protocol = PRESETS["openimages"].replace(class_parents={0: [1]})
    title, captions, outlines = shown(found((A, 0.9)), target, protocol=protocol, class_names=["dog", "animal", "car"])
    assert title == "TP 1, FP 0, FN 2" and outlines == [A, B, A, A]
    assert captions.keys() == {"dog 0.90", "animal", "car"} and captions["animal"] != captions["dog 0.90"]


def test_one_mark_finds_two_nodules():
    pred = {"points": [[50.0, 50, 0], [11, 10, 0]], "scores": [0.5, 0.9], "labels": [0, 0]}
    target = {"points": [[10.0, 10, 0], [12, 10, 0]], "diameter": [8.0, 8], "labels": [0, 0]}
    axes = draw_matches(PICTURE, pred, target, protocol="luna16").axes[0]
    assert axes.get_title("left") == "TP 2, FP 1, FN 0"
    assert [each.get_offsets().tolist() for each in axes.collections] == [
        [[10, 10], [12, 10]],
        [[50, 50]],
        [[11, 10], [11, 10]],
    ]


def test_boxes_are_drawn_as_they_were_clipped():
    title, _, outlines = shown(found(([40, 40, 200, 70], 0.9)), truth([40, 40, 70, 200]), protocol="crowdhuman")
    assert title == "TP 1, FP 0, FN 0" and outlines == [[40, 40, 64, 64]] * 2


def test_boxes_of_a_stated_size_are_scaled_to_the_picture():
    assert shown(found((B, 0.9)), truth(B, image_size=(128, 32)))[2] == [[40, 10, 60, 15]] * 2


def test_3d_boxes_are_refused():
    side = {"boxes": [[0.0, 0, 0, 5, 5, 5]], "labels": [0]}
    with pytest.raises(ValueError, match=r"has 3-D boxes\. Pass one slice"):
        draw_matches(PICTURE, side, side, iou_type="bbox3d")
