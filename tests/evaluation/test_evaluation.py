"""An evaluation is read-only: neither assigning to it nor changing what it returns alters a later answer."""

import dataclasses

import pytest
import torch

from tests.support.samples import random_set
from torchdetmetrics import evaluate

pytestmark = pytest.mark.filterwarnings("ignore:.*max_detections")
CALLS = "summary at best pr_curve score_curves calibration confusion_matrix errors table per_image".split()  # noqa: SIM905


@pytest.fixture
def evaluation():
    preds, targets, options = random_set(0, "bbox")
    return evaluate(preds, targets, diagnostics=True, per_class=True, **options)


def answers(evaluation):
    return [
        evaluation.class_ids,
        evaluation.class_names,
        evaluation.image_ids,
        *(getattr(evaluation, name)() for name in CALLS),
    ]


def ruin(value):
    if isinstance(value, torch.Tensor):
        value.zero_()
    elif isinstance(value, (list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            ruin(item)
        value.clear()
    elif dataclasses.is_dataclass(value):
        ruin(list(vars(value).values()))


def test_changing_its_answers_changes_nothing(evaluation):
    before = list(map(str, answers(evaluation)))
    ruin(answers(evaluation))
    assert list(map(str, answers(evaluation))) == before


@pytest.mark.parametrize("name", ["score_threshold", "class_ids", "summary", "anything"])
def test_it_takes_no_assignment(evaluation, name):
    with pytest.raises(AttributeError):
        setattr(evaluation, name, 0)
