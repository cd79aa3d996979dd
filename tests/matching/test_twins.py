"""Runs of equal objects give the same numbers as one by one, which is how diagnostics match them."""

from unittest import mock

import numpy as np
import pytest
import torch

from tests.support.samples import assert_same, numbers
from torchdetmetrics import DetectionMetrics
from torchdetmetrics.extend import Rule, Status
from torchdetmetrics.matching.twins import TwinMatcher
from torchdetmetrics.protocols import COCO


class EveryThirdIgnored(Rule):
    def object_status(self, chunk):
        return Status(ignored=torch.arange(len(chunk.object_image)) % 3 == 0)


def piles(seed):
    """Three overlapping runs in each image, around the bound between small and medium, some of them crowds."""
    rng, preds, targets = np.random.default_rng(seed), [], []

    def boxes(count):
        return torch.tensor([10.0, 10, 42, 42]) + torch.tensor(rng.integers(-4, 5, (count, 4)))

    for _ in range(3):
        runs = {
            "boxes": boxes(3),
            "labels": torch.tensor([0, 0, seed % 2]),
            "iscrowd": torch.tensor(rng.random(3) < 0.2),
        }
        lengths = torch.tensor(rng.integers(16, 24, 3))
        targets.append({key: value.repeat_interleave(lengths, 0) for key, value in runs.items()})
        labels = torch.tensor(rng.random(70) < 0.1).long()
        preds.append({"boxes": boxes(70), "scores": torch.tensor(rng.random(70)), "labels": labels})
    return preds, targets


def joins_twins(preds, targets, **options):
    expected = numbers(DetectionMetrics(diagnostics=True, **options)(preds, targets))
    with mock.patch.object(TwinMatcher, "match", autospec=True, side_effect=TwinMatcher.match) as match:
        assert_same(numbers(DetectionMetrics(**options)(preds, targets)), expected)
    assert 0 < expected["map"] < 1
    return match.called


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_runs(seed, chunking):
    assert joins_twins(*piles(seed))


def test_several_words_of_lanes():
    assert joins_twins(*piles(0), iou_thresholds=np.linspace(0.1, 0.9, 20))


@pytest.mark.parametrize("protocol", ["voc12", COCO.replace(name="thirds", rules=[EveryThirdIgnored()])])
def test_twins_stay_apart_where_a_protocol_tells_them_apart(protocol):
    assert not joins_twins(*piles(0), protocol=protocol)
