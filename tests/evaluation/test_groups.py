"""``group_by`` gives each group what its images alone would give, at the threshold of the whole set."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
import torch

from tests.support.samples import A, assert_same, found, numbers, random_boxes, truth
from torchdetmetrics import evaluate

WEATHER = ["sun", "$rain$", "sun", "fog"] * 5


@pytest.fixture(scope="module")
def scenes():
    preds, targets = random_boxes(4, images=20, ties=False)
    return preds, [target | {"image_id": 100 + number} for number, target in enumerate(targets)]


def test_each_group_is_its_own_evaluation_at_the_shared_threshold(scenes, tmp_path):
    whole = evaluate(*scenes, box_format="xywh")
    groups = whole.group_by({100 + number: weather for number, weather in enumerate(WEATHER)})
    assert list(groups) == ["$rain$", "fog", "sun"] and groups.table()["images"] == [5, 5, 10]
    for name, group in groups.items():
        own = ([each for each, weather in zip(side, WEATHER) if weather == name] for side in scenes)
        alone = evaluate(*own, box_format="xywh", score_threshold=whole.score_threshold)
        assert_same(numbers(group.summary()), numbers(alone.summary()), 0)
        assert groups.interval("recall", resamples=50)[name] == alone.interval("recall", resamples=50)
    assert sum(group.value("false_positives") for group in groups.values()) == whole.value("false_positives")
    assert groups.intervals(["map"], resamples=20)["map"] == groups.table()["AP"]
    assert "$rain$" in str(groups) and groups.plot(resamples=20).png()
    torch.save(groups, tmp_path / "groups.pt")
    assert str(torch.load(tmp_path / "groups.pt")) == str(pickle.loads(pickle.dumps(groups))) == str(groups)


def test_groups_as_people_hold_them(scenes):
    whole = evaluate(*scenes, box_format="xywh")
    cameras = pd.Series([10, 9, 10, np.nan, 9], index=["100", "101", "102", "103", "7"])
    groups = whole.group_by(cameras)
    assert {name: group.image_ids for name, group in groups.items()} == {9: [101], 10: [100, 102]}
    assert list(groups) == [9, 10] and "17 of the images have no group" in str(groups)
    assert list(whole.group_by(pd.Series([None, "a"], index=[100, 101], dtype="string"))) == ["a"]
    depths = pd.cut(pd.Series([50, 7, 1], index=[100, 101, 102]), [0, 5, 10, 100])
    assert whole.group_by(depths).table()["group"] == ["(0, 5]", "(5, 10]", "(10, 100]"]
    assert list(whole.group_by({100: "a", 101: 2})) == [2, "a"]
    assert whole.group_by(lambda image_id: ("site", image_id % 2)).table()["group"] == ["('site', 0)", "('site', 1)"]


def test_a_class_that_a_group_lacks_is_undefined_there():
    whole = evaluate([found((A, 0.9), labels=[n]) for n in (1, 2)], [truth(A, labels=[n]) for n in (1, 2)])
    groups = whole.group_by({0: "a", 1: "b"})
    own, other = groups.interval("map/1", resamples=5).values()
    assert own == (1, 1) and math.isnan(other[0])
    with pytest.raises(ValueError, match="Expected a key"):
        groups.interval("map/3")


@pytest.mark.parametrize(
    ("groups", "error", "message"),
    [
        ({"a.jpg": "sun"}, ValueError, r"\[100, 101, 102\].*a.jpg"),
        (WEATHER, TypeError, "image_id: group"),
        ({100: [1]}, TypeError, "overlap"),
        (pd.Series(["sun", "sun", "fog"], index=[100] * 3), ValueError, "image 100, found 'sun' and then 'fog'"),
    ],
)
def test_what_is_no_grouping_is_refused(scenes, groups, error, message):
    with pytest.raises(error, match=message):
        evaluate(*scenes, box_format="xywh").group_by(groups)
