"""One examination for every registered geometry, protocol and statistic, and for toy ones from outside the package.

File formats have theirs in files/test_conformance.py.
"""

import math
import pickle

import numpy as np
import pytest
import torch

from tests.support.samples import (
    as_xyxy,
    assert_same,
    numbers,
    on,
    random_boxes,
    random_poses,
    random_rotated,
    random_set,
    score,
)
from tests.support.simulated_ranks import on_simulated_ranks
from tests.support.toy_extensions import VISIBLE, Confidence, Spans
from torchdetmetrics import DetectionMetrics, box_iou, compare, evaluate
from torchdetmetrics.analysis.bootstrap import Resampling, resample
from torchdetmetrics.geometry import Similarity
from torchdetmetrics.presets.pedestrians import Setup
from torchdetmetrics.registries import GEOMETRIES, PROTOCOLS, STATISTICS

pytestmark = pytest.mark.filterwarnings("ignore:.*max_detections")


def plain_boxes(geometry):
    preds, targets = map(as_xyxy, random_boxes(2, ties=False))
    return *([s | {"spans": s["boxes"][:, ::2]} for s in side] for side in (preds, targets)), {}


def volumes(geometry):
    preds, targets, options = plain_boxes(geometry)
    if geometry.name != "bbox3d":
        return preds, targets, options
    return *([s | {"boxes": s["boxes"][:, [0, 1, 0, 2, 3, 2]]} for s in side] for side in (preds, targets)), options


def spheres(geometry):
    preds, targets, options = plain_boxes(geometry)
    if geometry.threshold_name == "distance":
        return preds, targets, options
    sides = (
        [s | {"points": s["boxes"][:, :3], "diameter": s["boxes"][:, 3] / 8} for s in side] for side in (preds, targets)
    )
    return *sides, options


# For each kind of shape, eight images with distinct scores and the options that read them.
SAMPLES = {
    "boxes": plain_boxes,
    "points": spheres,
    "other": volumes,
    "masks": lambda _: (*random_set(2, "segm", ties=False)[:2], {}),
    "keypoints": lambda geometry: (*random_poses(2, len(geometry.sigmas) or 5), {"box_format": "xywh"}),
    "rotated boxes": lambda _: (*random_rotated(2), {"box_format": "cxcywhr"}),
}
ENTRIES = [
    *(("iou_type", each) for each in (*GEOMETRIES.values(), Similarity(box_iou), Spans())),
    *(("protocol", each) for each in (*PROTOCOLS.values(), VISIBLE)),
    *(("statistics", each) for each in (*STATISTICS.values(), Confidence())),
]


@pytest.fixture(params=ENTRIES, ids=lambda entry: f"{entry[0]}-{entry[1].name}")
def case(request):
    """Predictions, targets, options, and the numbers of one update in one process."""
    option, entry = request.param
    geometry = entry if option == "iou_type" else GEOMETRIES["bbox"]
    if option == "protocol":
        geometry = DetectionMetrics(protocol=entry)._accumulator.settings.plans[0].geometry
    preds, targets, options = SAMPLES[geometry.shape_kind](geometry)
    if option == "statistics":
        entry = [entry.name if entry.name in STATISTICS else entry]
    options |= {option: entry, "per_class": True}
    rng, rules = np.random.default_rng(0), DetectionMetrics(**options)._accumulator.settings.plans[0].rules
    for sample in (*preds, *targets) if any(isinstance(rule, Setup) for rule in rules) else ():
        sample["boxes"] = sample["boxes"] * 0.7  # Most are then as high as a small person.
    for target in targets:  # Whatever the protocol's rules read gets random values.
        target |= {key: torch.tensor(rng.random(len(target["labels"])) < 0.2) for r in rules for key in r.target_keys}
        for setup in (rule for rule in rules if isinstance(rule, Setup)):
            target["height"], target["vis_ratio"] = ~target["height"] * setup.heights[0], ~target["vis_ratio"] * 0.65
        target |= {key: float(rng.random()) for rule in rules for key in rule.image_keys}
        target |= {"image_size": (150, 160)} if any(rule.needs_image_sizes for rule in rules) else {}
        target |= {key: rng.permutation(3)[: rng.integers(3)].tolist() for rule in rules for key in rule.class_lists}
    expected = score(preds, targets, **options)
    assert 0 < expected["map"] < 1
    return preds, targets, options, expected


def filled(preds, targets, options):
    metric = DetectionMetrics(**options)
    metric.update(preds, targets)
    return metric


def test_any_batching(case, chunking):
    preds, targets, options, expected = case
    for batch in (1, 3):
        assert_same(score(preds, targets, batch, **options), expected)
    assert_same(score(preds, targets, **options, diagnostics=True), expected)


def test_any_order_of_detections_and_padding_rows(case):
    preds, targets, options, expected = case

    def padded(sample, rows):
        sample = {key: value[rows] if torch.is_tensor(value) else value for key, value in sample.items()}
        sample["labels"][-1] = -1
        return sample

    preds = [padded(p, [*reversed(range(len(p["labels"]))), 0]) if len(p["labels"]) else p for p in preds]
    targets = [padded(t, [*range(len(t["labels"])), 0]) if len(t["labels"]) else t for t in targets]
    assert_same(score(preds, targets, **options), expected)


@pytest.mark.parametrize("shards", [[[0, 3, 6], [1, 4, 7], [2, 5, 0]], [[0, 1, 2, 3, 4, 5, 6], [], [7]]])
def test_ranks(case, shards):
    preds, targets, options, expected = case

    def fill(rank):
        return filled([preds[n] for n in shards[rank]], [targets[n] for n in shards[rank]], options)

    assert_same(numbers(on_simulated_ranks(fill, 3, DetectionMetrics.compute)), expected)


def test_devices(case, accelerator):
    *sides, options, expected = case
    device, context = accelerator
    with context:
        result = filled(*(on(device, side) for side in sides), options).compute()
        assert {value.device.type for value in result.values()} == {device.type}
        assert_same(numbers(result), expected)


def test_pickling_and_merging(case):
    preds, targets, options, expected = case
    metric = pickle.loads(pickle.dumps(filled(preds[:3], targets[:3], options)))
    metric.update(preds[3:5], targets[3:5])
    metric.merge_state(filled(preds[5:], targets[5:], options))
    assert_same(numbers(metric.compute()), expected)
    assert_same(numbers(pickle.loads(pickle.dumps(metric.evaluate())).summary()), expected)


@pytest.mark.parametrize("entry", [*GEOMETRIES.values(), *PROTOCOLS.values()], ids=lambda entry: entry.name)
def test_a_built_in_entry_opens_under_the_defaults_of_torch_load(entry, tmp_path):
    metric = DetectionMetrics(**{"protocol" if entry in PROTOCOLS.values() else "iou_type": entry})
    torch.save(metric, tmp_path / "metric.pt")
    assert torch.load(tmp_path / "metric.pt")._accumulator.signature(True) == metric._accumulator.signature(True)


def test_empty_input(case):
    preds, targets, options, expected = case
    no_objects = [{key: value for key, value in target.items() if not torch.is_tensor(value)} for target in targets]
    results = [score(*sides, **options) for sides in (([], []), ([{}] * 8, no_objects), (preds, no_objects))]
    assert all(math.isnan(result["map"]) for result in results)
    results.append(score([{}] * 8, targets, **options))
    assert results[-1]["map"] == 0
    assert all([k for k in result if "/" not in k] == [k for k in expected if "/" not in k] for result in results)


def test_every_key_has_a_value_an_interval_and_a_comparison(case):
    """A resample must equal the score of the images that it drew. Only the copies of one detection tie."""
    preds, targets, options, _ = case
    options |= {"score_threshold": 0.4}
    evaluation, resampling = evaluate(preds, targets, **options), Resampling(resamples=3, seed=1)
    summary = numbers(evaluation.summary())
    assert_same({key: evaluation.value(key) for key in summary}, summary, 0)
    keys = [key for key in summary if key != "score_threshold"]
    samples = resample(evaluation._results, keys, resampling)
    for number, weights in enumerate(next(resampling.weights(8, 3)).T):
        drawn = np.repeat(np.arange(8), weights)
        expected = score([preds[n] for n in drawn], [targets[n] for n in drawn], **options)
        assert_same({key: samples[key][number] for key in keys}, {k: expected[k] for k in keys if k in expected})
    estimates = compare({"a": evaluation, "b": evaluation}, keys, resamples=3, seed=1).estimates["b"]
    np.testing.assert_allclose(estimates[keys[-1]], (summary[keys[-1]], *evaluation.interval(keys[-1], 0.95, 3, 1)))
