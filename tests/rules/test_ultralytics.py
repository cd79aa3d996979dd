"""The ``ultralytics`` protocol against Ultralytics itself where it is installed, and everywhere against its record.

``python -m tests.rules.test_ultralytics`` writes the record anew.
"""

import functools
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.support.samples import A, B, as_xyxy, assert_same, found, random_set, score, truth
from torchdetmetrics.files import read

pytestmark = pytest.mark.filterwarnings("ignore:.*max_detections")
RECORD = Path(__file__).with_name("ultralytics_8.4.190.json")


def ultralytics_numbers(preds, targets, iou_type="bbox"):
    """Its own matching and averaging, on xyxy boxes. It is AGPL, so this runs only where someone has installed it."""
    pytest.importorskip("ultralytics", minversion="8.4.190")
    from ultralytics.engine.validator import BaseValidator
    from ultralytics.utils.metrics import ap_per_class, box_iou, mask_iou

    validator, hits, scores, labels = SimpleNamespace(iouv=torch.linspace(0.5, 0.95, 10)), [], [], []
    classes = []
    for pred, target in zip(preds, targets):
        if "iscrowd" in target:  # Its converter of COCO's labels leaves crowds out.
            target = {key: value[target["iscrowd"] == 0] for key, value in target.items()}
        classes.append(target["labels"])
        best = pred["scores"].argsort(descending=True, stable=True)[:300]
        if iou_type == "bbox":
            iou = box_iou(target["boxes"].float(), pred["boxes"][best].float())
        else:
            iou = mask_iou(target["masks"].flatten(1).float(), pred["masks"][best].flatten(1).float())
        hit = torch.zeros(len(best), 10, dtype=torch.bool)
        if iou.numel():
            hit = BaseValidator.match_predictions(validator, pred["labels"][best], target["labels"], iou)
        hits, scores, labels = [*hits, hit], [*scores, pred["scores"][best]], [*labels, pred["labels"][best]]
    columns = (torch.cat(parts).numpy() for parts in (hits, scores, labels, classes))
    _, _, precision, recall, f1, ap, *_ = ap_per_class(*columns)
    rates = {"macro_precision": precision.mean(), "macro_recall": recall.mean(), "macro_f1": f1.mean()}
    return rates | {"map": ap.mean(), "map_50": ap[:, 0].mean(), "map_75": ap[:, 5].mean()}


def seeded(seed, iou_type="bbox", **options):
    preds, targets, _ = random_set(seed, iou_type, **{"images": 12, "crowds": False, "ties": seed % 2 == 0} | options)
    generator = torch.Generator().manual_seed(seed)
    preds = [pred | {"scores": torch.rand(len(pred["scores"]), generator=generator)} for pred in as_xyxy(preds)]
    return preds, as_xyxy(targets), iou_type


def rounding_in_float32():
    """Boxes whose IoU is a threshold to within float32's rounding."""
    widths = torch.linspace(0.5, 0.95, 10).repeat(4) * torch.tensor([7.3, 11.1, 130.7, 0.9]).repeat_interleave(10)
    wholes = torch.tensor([7.3, 11.1, 130.7, 0.9]).repeat_interleave(10)
    preds = [found(([0, 0, width, 3.3], 1 - n / 50)) for n, width in enumerate(widths.tolist())]
    return preds, [truth([0, 0, whole, 3.3]) for whole in wholes.tolist()], "bbox"


SETS = {f"seed {seed}": functools.partial(seeded, seed, "segm" if seed % 4 == 3 else "bbox") for seed in range(12)} | {
    "crowds": functools.partial(seeded, 1, crowds=True),
    "beyond the cap": functools.partial(seeded, 5, images=4, most=400),
    "equal overlaps": lambda: ([found(([2, 0, 12, 10], 0.9), (A, 0.8))], [truth(A, [4, 0, 14, 10])], "bbox"),
    "float32": rounding_in_float32,
}


@pytest.mark.parametrize("name", SETS)
def test_as_recorded(name, chunking):
    preds, targets, iou_type = SETS[name]()
    ours = score(preds, targets, batch=5, protocol="ultralytics", iou_type=iou_type)
    assert_same(ours, json.loads(RECORD.read_text())[name], 1e-6)


@pytest.mark.optional
@pytest.mark.parametrize("name", SETS)
def test_the_record_is_what_ultralytics_gives(name):
    assert_same(ultralytics_numbers(*SETS[name]()), json.loads(RECORD.read_text())[name], 1e-9)


def _ppe(data):
    files = read(data / "yolo_ppe/gt.json", data / "yolo_ppe/results_bbox.json")
    split = (
        {key: side.columns[key].split(side.counts) for key in side.columns} for side in (files.preds, files.targets)
    )
    return files, [as_xyxy([dict(zip(side, rows)) for rows in zip(*side.values())]) for side in split]


@pytest.mark.optional
def test_ultralytics_on_yolo_ppe(data, monkeypatch):
    """Saved scores have five decimals, so some tie. Its sort leaves their order to the CPU; here it is made stable."""
    monkeypatch.setattr(np, "argsort", functools.partial(np.argsort, kind="stable"))
    files, sides = _ppe(data)
    assert_same(score(files.preds, files.targets, protocol="ultralytics"), ultralytics_numbers(*sides), 1e-6)


def test_ultralytics_on_yolo_ppe_as_recorded(data):
    """What the test above gets from Ultralytics 8.4.190, for machines that do not have it."""
    files, recorded = (
        _ppe(data)[0],
        {
            "macro_precision": 0.862747995,
            "macro_recall": 0.848792527,
            "macro_f1": 0.855115436,
            "map": 0.609356472,
            "map_50": 0.877461456,
            "map_75": 0.66844009,
        },
    )
    assert_same(score(files.preds, files.targets, protocol="ultralytics"), recorded, 1e-6)


def test_ultralytics_without_the_package():
    """A perfect detector gets 0.995, and precision 1 at recall 0.5 gets 0.495."""
    assert score([found((A, 0.9))], [truth(A)], protocol="ultralytics")["map"] == pytest.approx(0.995)
    assert score([found((A, 0.9))], [truth(A, B)], protocol="ultralytics")["map"] == pytest.approx(0.495)


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(ultralytics_numbers(*make()))}" for name, make in SETS.items()]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
