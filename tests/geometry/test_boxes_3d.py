"""3-D boxes against MONAI where it is installed, and everywhere against its record and against flat boxes.

``python -m tests.geometry.test_boxes_3d`` writes the record anew.
"""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from tests.support import shape_references
from tests.support.samples import as_xyxy, assert_same, random_boxes, score
from torchdetmetrics import DetectionMetrics, DetectionWarning, evaluate

pytestmark = pytest.mark.filterwarnings("ignore:.*max_detections")
RECORD = Path(__file__).with_name("monai_1.6.2.json")
THRESHOLDS = {"coco": np.linspace(0.5, 0.95, 10).tolist(), "monai": np.linspace(0.1, 0.5, 9).tolist()}
CASES = [(seed, name) for seed in range(4) for name in THRESHOLDS]
CUBE = [0.0, 0, 0, 10, 10, 10]


def volumes(seed, images=16):
    """Noisy copies of the objects. Each class has a prime number of them, so that no recall is on MONAI's grid."""
    rng, count = np.random.default_rng(seed), (53, 101 * 3 + 4)[seed == 3]
    low, labels = rng.uniform(0, 60, (3 * count, 3)), np.arange(3 * count) % 3
    boxes, image = np.hstack([low, low + rng.uniform(15, 50, low.shape)]), rng.integers(1, images, len(low))
    image = image % 2 + 1 if seed == 3 else image  # Dense scenes pass the cap.
    source = rng.integers(0, len(low), 2 * len(low))
    noise = rng.uniform(-7, 7, (len(source), 6)) * rng.random((len(source), 1))
    found_in = np.where(rng.random(len(source)) < 0.1, 0, image[source])
    found = {"boxes": np.float32(boxes[source] + noise), "labels": labels[source], "scores": rng.random(len(source))}
    return [
        [{key: torch.from_numpy(column[where == n]) for key, column in side.items()} for n in range(images)]
        for side, where in ((found, found_in), ({"boxes": np.float32(boxes), "labels": labels}, image))
    ]


def monai_numbers(seed, name):
    return shape_references.monai(*volumes(seed), 3, THRESHOLDS[name])


@pytest.mark.parametrize(("seed", "name"), CASES)
def test_as_recorded(seed, name):
    ours = score(
        *volumes(seed), batch=5, iou_type="bbox3d", iou_thresholds=THRESHOLDS[name] if name != "coco" else None
    )
    assert_same(ours, json.loads(RECORD.read_text())[f"{name} {seed}"], 1e-7)  # MONAI divides in float32.
    assert "map_small" not in ours


@pytest.mark.optional
@pytest.mark.parametrize(("seed", "name"), CASES)
def test_the_record_is_what_monai_gives(seed, name):
    pytest.importorskip("monai")
    assert_same(monai_numbers(seed, name), json.loads(RECORD.read_text())[f"{name} {seed}"], 1e-9)


@pytest.mark.parametrize("flat_axis", range(3))
def test_boxes_of_one_depth_score_as_flat_ones(flat_axis, chunking):
    """With ties, crowds and empty images."""

    def deep(sample):
        ends = [end.tolist() for end in sample["boxes"].view(-1, 2, 2)]
        boxes = [np.insert(end, flat_axis, [1, 3], axis=1).ravel() for end in ends]
        return sample | {"boxes": np.reshape(boxes, (-1, 6))}

    sides = list(map(as_xyxy, random_boxes(flat_axis, most=30)))
    assert_same(score(*(list(map(deep, side)) for side in sides), iou_type="bbox3d"), score(*sides, area_ranges={}))


def test_a_padded_batch_in_which_boxes_of_zeros_are_padding():
    sides = volumes(0)
    padded = [{key: pad_sequence([s[key] for s in side], batch_first=True) for key in side[0]} for side in sides]
    assert evaluate(*padded, iou_type="bbox3d").value("map") == score(*sides, iou_type="bbox3d")["map"]


@pytest.mark.parametrize("unit", [1e-3, 1e5])
def test_any_unit(unit):
    scaled = [[s | {"boxes": s["boxes"].double() * unit} for s in side] for side in volumes(1)]
    assert_same(score(*scaled, iou_type="bbox3d"), score(*volumes(1), iou_type="bbox3d"))


@pytest.mark.parametrize("box", [[0, 0, 10, 10, 10, 0], [0, 0, 0, 10, 10, math.nan], [0, 0, 0, 10, 10, math.inf]])
def test_broken_boxes(box):
    preds = [{"boxes": [box, CUBE], "scores": [0.9, 0.8], "labels": [0, 0]}]
    with pytest.warns(DetectionWarning, match="1 of 2 predictions are broken"):
        assert score(preds, [{"boxes": [CUBE], "labels": [0]}], iou_type="bbox3d")["map"] == 0.5
    with pytest.raises(ValueError, match="expected finite x0, y0, z0, x1, y1, z1 of no negative size"):
        score([{}], [{"boxes": [box], "labels": [0]}], iou_type="bbox3d")


@pytest.mark.parametrize(
    ("iou_type", "width", "message"),
    [("bbox3d", 4, r"\[1, 6\], found \[1, 4\].*x0, y0, z0"), ("bbox3d", 7, r"\[1, 6\]"), ("bbox", 6, r"\[1, 4\]")],
)
def test_the_wrong_width_is_refused_in_update(iou_type, width, message):
    sample = {"boxes": torch.ones(1, width), "scores": torch.ones(1), "labels": torch.zeros(1).long()}
    with pytest.raises(ValueError, match=rf"preds\[0\]\['boxes'\]: expected shape {message}"):
        DetectionMetrics(iou_type=iou_type).update([sample], [sample])


@pytest.mark.parametrize("options", [{"box_format": "xywh"}, {"nms_threshold": 0.5}, {"iou_type": ["bbox", "bbox3d"]}])
def test_options_for_flat_boxes_are_refused(options):
    with pytest.raises(ValueError, match=r"xyzxyz|3-D"):
        DetectionMetrics(**{"iou_type": "bbox3d"} | options)


if __name__ == "__main__":
    lines = [f'"{name} {seed}": {json.dumps(monai_numbers(seed, name))}' for seed, name in CASES]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
