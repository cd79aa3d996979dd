"""What a release stored opens whole, and gives the numbers that the release itself recorded."""

import io
import json
import pickle
import subprocess
import sys
from pathlib import Path

import lightning.pytorch
import numpy as np
import pytest
import torch

from torchdetmetrics import DetectionMetrics, compare
from torchdetmetrics.lightning import DetectionMetricsCallback
from torchdetmetrics.protocols import COCO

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


def test_torch_load_opens_everything_under_its_defaults(stored):
    evaluation = stored["boxes, diagnostics: bbox evaluation"]
    results = [evaluation.best(per_class=True), evaluation.errors(), evaluation.score_curves(), evaluation.table()]
    results += [evaluation.pr_curve(), evaluation.calibration(), compare({"a": evaluation}, resamples=3)]
    options = {"dataset_size": np.int64(4), "per_class": np.True_, "protocol": COCO.replace(iou_thresholds=np.ones(1))}
    file = io.BytesIO()
    torch.save([stored, results, DetectionMetrics(**options), DetectionMetricsCallback(**options)], file)
    file.seek(0)
    loaded, loaded_results, *_ = torch.load(file)
    for name, value in loaded.items():
        assert_as_recorded(name, value)
    assert list(map(str, loaded_results)) == list(map(str, results))


def test_torch_load_needs_only_the_package_imported():
    code = f"import torch, torchdetmetrics; print(len(torch.load({str(FOLDER / 'some.pt')!r})))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "4\n"


def test_what_torch_saved_opens():
    for name, value in torch.load(FOLDER / "some.pt", weights_only=True).items():
        assert_as_recorded(name, value)


def test_a_checkpoint_keeps_its_thresholds():
    runner = trainer(lightning.pytorch, [DetectionMetricsCallback(), DetectionMetricsCallback(prefix="ema_")])
    images = loader([(found((A, 0.9), (B, 0.3)), truth(A, B))])
    logged = runner.test(module(lightning.pytorch), images, ckpt_path=FOLDER / "model.ckpt", verbose=False)[0]
    assert logged["test_recall"] == logged["test_ema_recall"] == 0.5
