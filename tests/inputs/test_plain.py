"""The one-step reader gives what the general one gives, or declines."""

import dataclasses
from unittest import mock

import pytest
import torch
from torchvision.tv_tensors import BoundingBoxes

from torchdetmetrics import DetectionMetrics
from torchdetmetrics.inputs import parse

SPEC = DetectionMetrics()._accumulator.settings.input_spec


def image(count):
    rows = torch.arange(count)
    columns = {"boxes": torch.rand(count, 4), "labels": rows, "scores": rows / 9, "iscrowd": rows % 2}
    return columns | {"area": rows * 2.0, "image_id": count}


def read(side, samples):
    try:
        instances = dataclasses.asdict(parse.read_side(side, samples, SPEC))
    except (TypeError, ValueError) as error:
        return str(error)
    return instances | {"columns": {key: (each.dtype, each.tolist()) for key, each in instances["columns"].items()}}


CHANGES = {
    "nothing": lambda value: value,
    "half": lambda value: value.half(),
    "double": lambda value: value.double(),
    "integers": lambda value: value.int(),
    "complex": lambda value: value.cfloat(),
    "sparse": lambda value: value.to_sparse(),
    "a column": lambda value: value[:, None],
    "flat": lambda value: value.flatten(),
    "short": lambda value: value[1:],
    "a list": lambda value: value.tolist(),
    "none": lambda value: None,
    "tv_tensors": lambda value: BoundingBoxes(value, format="XYWH", canvas_size=(9, 9)) if value.ndim == 2 else value,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("side", ["preds", "targets"])
def test_the_same_as_the_general_reader(side, change):
    for key in ("boxes", "labels", "scores", "iscrowd", "area"):
        for changed in ([0], [1], [0, 1, 2]):
            samples = [image(3), image(0), image(2)]
            for number in changed:
                samples[number][key] = CHANGES[change](samples[number][key])
            with mock.patch.object(parse, "plain_columns", return_value=None):
                expected = read(side, samples)
            assert read(side, samples) == expected, (key, changed)


@pytest.mark.parametrize("side", ["preds", "targets"])
def test_the_common_input_takes_one_step(side):
    with mock.patch.object(parse, "_from_source", side_effect=AssertionError):
        assert read(side, [image(3), image(0)])["counts"] == [3, 0]
