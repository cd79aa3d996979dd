"""What a release stored opens whole, and gives the numbers that the release itself recorded."""

import json
import pickle
from pathlib import Path

import lightning.pytorch
import pytest
import torch

from torchdetmetrics.lightning import DetectionMetricsCallback

from .replay import loader, module, trainer
from .scenes import A, B, found, truth
from .stored.examples import inputs, numbers_of

pytestmark = pytest.mark.filterwarnings("ignore:.*(max_detections|are broken)")
FOLDER = Path(__file__).parent / "stored/format_1"
RECORDED = json.loads((FOLDER / "numbers.json").read_text())


@pytest.fixture(scope="module")
def stored():
    return pickle.loads((FOLDER / "objects.pkl").read_bytes())


def assert_as_recorded(name, value):
    numbers = numbers_of(name, value)
    assert list(numbers) == list(RECORDED[name])
    for key, expected in RECORDED[name].items():
        names = key in ("image_ids", "class_names")
        assert numbers[key] == (expected if names else pytest.approx(expected, abs=1e-12, rel=0, nan_ok=True)), key


@pytest.mark.parametrize("name", RECORDED)
def test_it_opens_and_can_be_stored_again(stored, name):
    assert_as_recorded(name, stored[name])
    assert_as_recorded(name, pickle.loads(pickle.dumps(stored[name])))


@pytest.mark.parametrize(("name", "case"), inputs().items(), ids=list(inputs()))
def test_a_stored_metric_takes_more_images(stored, name, case):
    resumed, fresh = pickle.loads(pickle.dumps(stored[name])), pickle.loads(pickle.dumps(stored[name]))
    fresh.reset()
    for metric in (resumed, fresh, fresh):
        metric.update(*case[2:])
    torch.testing.assert_close(resumed.compute(), fresh.compute(), rtol=0, atol=1e-12, equal_nan=True)


def test_what_torch_saved_opens():
    for name, value in torch.load(FOLDER / "some.pt", weights_only=False).items():
        assert_as_recorded(name, value)


def test_a_checkpoint_keeps_its_thresholds():
    runner = trainer(lightning.pytorch, [DetectionMetricsCallback(), DetectionMetricsCallback(prefix="ema_")])
    images = loader([(found((A, 0.9), (B, 0.3)), truth(A, B))])
    logged = runner.test(module(lightning.pytorch), images, ckpt_path=FOLDER / "model.ckpt", verbose=False)[0]
    assert logged["test_recall"] == logged["test_ema_recall"] == 0.5
