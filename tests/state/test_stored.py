"""What a release stored opens whole, and gives the numbers that the release itself recorded."""

import dataclasses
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

from tests.stored.examples import ONLY_IN_FORMAT_1, inputs, numbers_of
from tests.support.lightning_replay import loader, module, trainer
from tests.support.references import coco_numbers
from tests.support.samples import A, B, found, random_set, truth
from torchdetmetrics import DetectionMetrics, compare
from torchdetmetrics.geometry.units import AngleStats, UnitStats
from torchdetmetrics.lightning import DetectionMetricsCallback
from torchdetmetrics.matching.matches import Findings
from torchdetmetrics.protocols import COCO
from torchdetmetrics.state import serialization
from torchdetmetrics.structures.instances import Instances

pytestmark = pytest.mark.filterwarnings("ignore:.*(max_detections|are broken)")
FOLDER = Path(__file__).parents[1] / "stored/format_1"
RECORDED = json.loads((FOLDER / "numbers.json").read_text())


@pytest.fixture(scope="module")
def stored():
    return pickle.loads((FOLDER / "objects.pkl").read_bytes())


def assert_as_recorded(name, value, recorded=RECORDED):
    numbers = numbers_of(name, value)
    assert list(numbers) == list(recorded[name])
    for key, expected in recorded[name].items():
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


def test_format_2_opens():
    folder = FOLDER.with_name("format_2")
    recorded, pickled = json.loads((folder / "numbers.json").read_text()), (folder / "objects.pkl").read_bytes()
    assert list(recorded) == [name for name in RECORDED if not name.startswith(ONLY_IN_FORMAT_1)]
    for name, value in [*pickle.loads(pickled).items(), *torch.load(folder / "some.pt").items()]:
        assert_as_recorded(name, value, recorded)


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_keeps_its_thresholds(version):
    checkpoint = FOLDER.with_name(f"format_{version}") / "model.ckpt"
    runner = trainer(lightning.pytorch, [DetectionMetricsCallback(), DetectionMetricsCallback(prefix="ema_")])
    images = loader([(found((A, 0.9), (B, 0.3)), truth(A, B))])
    logged = runner.test(module(lightning.pytorch), images, ckpt_path=checkpoint, verbose=False)[0]
    assert logged["test_recall"] == logged["test_ema_recall"] == 0.5


def test_the_first_small_pickle_opens():
    metric, evaluation, adapter = pickle.loads((FOLDER.parent / "format_1.pkl").read_bytes())
    preds, targets, _ = random_set(4, ("bbox", "segm"), images=4)
    boxes, masks = (coco_numbers(preds, targets, iou_type)["map"] for iou_type in ("bbox", "segm"))
    assert [metric.compute()[key].item() for key in ("bbox_map", "segm_map")] == pytest.approx(
        [boxes, masks], abs=1e-12
    )
    assert evaluation.value("map") == pytest.approx(masks, abs=1e-12) and sum(evaluation.errors().counts.values())
    assert adapter.compute()["map"].item() == pytest.approx(boxes)


def test_a_later_format_is_refused():
    state = DetectionMetrics().__getstate__()
    state["_accumulator"]["version"] = 99
    with pytest.raises(ValueError, match="Upgrade"):
        DetectionMetrics().__setstate__(state)


def test_every_field_has_a_stored_key():
    """A field that is added without one would be lost in silence."""
    tables = {Instances: serialization._INSTANCES, AngleStats: serialization._ANGLES, **serialization._COLUMNS}
    tables |= {UnitStats: serialization._UNITS | {"d": "detection_angles", "o": "object_angles"}}
    tables |= {Findings: serialization._FINDINGS | {"units": "units"}}
    for kind, table in tables.items():
        assert {field.name for field in dataclasses.fields(kind)} == set(table.values())
