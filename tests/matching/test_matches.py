"""The merge law: the matches of two sets of images, concatenated, are the matches of their union."""

import numpy as np
import pytest
import torch

from tests.support.samples import random_set, with_ids
from torchdetmetrics.config.settings import Settings
from torchdetmetrics.matching.matches import Matches
from torchdetmetrics.state.accumulator import Accumulator
from torchdetmetrics.state.serialization import matches_to_stored

PREDS, TARGETS, OPTIONS = random_set(3, "bbox")


@pytest.fixture(params=[{}, {"diagnostics": True}, {"statistics": ["mean_iou"]}], ids=str)
def matches_of(request):
    def matches(images):
        accumulator = Accumulator(Settings(**OPTIONS, **request.param))
        accumulator.add([PREDS[n] for n in images], with_ids([TARGETS[n] for n in images], images))
        return accumulator.matches()[0]

    return matches


def assert_equal(a, b):
    torch.testing.assert_close(matches_to_stored(a)[0], matches_to_stored(b)[0], rtol=0, atol=0, equal_nan=True)


def test_concatenating_is_associative_and_empty_is_neutral(matches_of):
    a, b, c, empty, whole = map(matches_of, (range(3), [3], range(4, 8), [], range(8)))
    assert_equal(Matches.concat([Matches.concat([a, empty, b]), c]), whole)
    assert_equal(Matches.concat([empty, a, Matches.concat([b, c])]), whole)
    assert Matches.concat([a, b, c]).findings.units.objects == whole.findings.units.objects > 0


def test_selecting_images_undoes_it(matches_of):
    shuffled = Matches.concat([matches_of([5, 6]), matches_of([0, 1, 2])])
    assert_equal(shuffled.select_images(np.array([2, 4, 0])), matches_of([0, 2, 5]))
