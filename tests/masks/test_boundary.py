"""Boundary AP against faster-coco-eval and published numbers, and each similarity against a plain erosion."""

import contextlib
import io
import itertools
import json
import sys

import lightning.pytorch
import numpy as np
import pytest
import torch
from faster_coco_eval import COCO, COCOeval_faster
from torch.nn.functional import interpolate, max_pool2d, pad

from tests.masks.test_forms import PRED_FORMS, TARGET_FORMS, cells, encoded, in_forms
from tests.support.lightning_replay import loader, module, trainer
from tests.support.references import annotations
from tests.support.samples import assert_same, numbers, random_set, score
from torchdetmetrics import DetectionMetrics, evaluate
from torchdetmetrics.cli import main
from torchdetmetrics.files import read
from torchdetmetrics.geometry import Boundary
from torchdetmetrics.geometry.base import Measurement
from torchdetmetrics.inputs.parse import read_batch
from torchdetmetrics.lightning import DetectionMetricsCallback

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not have many workers|LeafSpec|max_detections)")

KEYS = ("map", "map_50", "map_75", "map_small", "map_medium", "map_large")
KEYS += ("mar_1", "mar_10", "mar_100", "mar_small", "mar_medium", "mar_large")
LISTS = ("neg_category_ids", "not_exhaustive_category_ids")
PUBLISHED = {
    "coco_val2014_100": (0.2263940005023755, 0.3775010774391817, 0.2255798462421854, 0.3140431150818811),
    "coco_maskrcnn": (0.4298260254596887, 0.7169760726072607, 0.3948491277699198, 0.4846547619047620),
}


def reference(preds, targets, ratio=0.02, **options):
    images = [dict(zip(("height", "width"), t["masks"].shape[1:]), id=n) for n, t in enumerate(targets)]
    images = [image | {key: targets[image["id"]][key] for key in LISTS if options} for image in images]
    records = [annotations(side, "segm") for side in (targets, preds)]
    labels = sorted({record["category_id"] for side in records for record in side})
    categories = [{"id": label, "frequency": "f"} for label in labels]
    with contextlib.redirect_stdout(io.StringIO()):
        sets = [COCO({"images": images, "categories": categories, "annotations": side}) for side in records]
        evaluator = COCOeval_faster(*sets, "boundary", boundary_dilation_ratio=ratio, boundary_cpu_count=1, **options)
        evaluator.run()
    return {key: np.nan if value == -1 else value for key, value in zip(KEYS, evaluator.stats)}


def similarities(masks, other_masks, ratio):
    def band(masks):
        reach = max(1, round(ratio * np.hypot(*masks.shape[1:])))
        outside = pad(1 - masks.float(), (reach,) * 4, value=1)
        for window in ((1, 2 * reach + 1), (2 * reach + 1, 1)):
            outside = max_pool2d(outside, window, 1)
        return masks & outside.bool()

    def iou(a, b):
        return ((a[:, None] & b).sum((2, 3)).double() / (a[:, None] | b).sum((2, 3))).nan_to_num()

    return torch.minimum(iou(masks, other_masks), iou(band(masks), band(other_masks)))


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_numbers_from_files_and_the_command(data, name, capsys, monkeypatch):
    expected = dict(zip(("map", "map_50", "map_75", "mar_100"), PUBLISHED[name]))
    paths = data / name / "gt.json", data / name / "results_segm.json"
    files = read(*paths, iou_type="boundary")
    assert_same(numbers(evaluate(files.preds, files.targets, iou_type="boundary").summary()), expected)
    monkeypatch.setattr(sys, "argv", ["torchdetmetrics", "eval", *map(str, paths), "--iou-type", "boundary", "--json"])
    with pytest.raises(SystemExit):
        main()
    assert_same(json.loads(capsys.readouterr().out), expected)


@pytest.mark.parametrize(("seed", "ratio"), [(0, 0.02), (1, 0.005), (2, 0.06)])
def test_crowds_borders_and_mixed_sizes(seed, ratio, chunking):
    preds, targets, _ = random_set(seed, "segm", ties=seed == 1)
    expected = reference(preds, targets, ratio)
    assert 0 < expected["map"] < score(preds, targets, iou_type="segm")["map"]
    for forms in (["bool"], ["rle"], ["bool", "rle", "float"]):
        sides = in_forms(preds, *forms), in_forms(targets, *forms[::-1])
        assert_same(score(*sides, batch=5, iou_type=Boundary(ratio), box_format="xywh"), expected)


@pytest.mark.parametrize(("pred_form", "target_form"), list(itertools.product(PRED_FORMS, TARGET_FORMS)))
def test_every_pair_of_forms_in_tiny_images(pred_form, target_form):
    # faster-coco-eval finds an interior in images that are one pixel high, which the reference does not.
    preds, targets = ([s for s in side if s["masks"].shape[1] > 1] for side in cells(len(pred_form + target_form)))
    expected, sides = reference(preds, targets), (in_forms(preds, pred_form), in_forms(targets, target_form))
    assert_same(score(*sides, iou_type="boundary"), expected)


@pytest.mark.parametrize("form", ["bool", "rle"])
@pytest.mark.parametrize(
    ("size", "reach"),
    [
        ((1, 1), 1),
        ((1, 28), 1),
        ((28, 1), 1),
        ((3, 3), 1),
        ((64, 128), 2),
        ((63, 127), 7),
        ((96, 160), 5),
        ((7, 2100), 2),
        ((2100, 7), 2),
    ]
    + [((320, 300), reach) for reach in (31, 63, 64, 65, 128, 140)],
)
def test_every_similarity_at_any_reach(size, reach, form):
    generator, ratio = torch.Generator().manual_seed(reach), reach / np.hypot(*size)
    field = interpolate(torch.randn(1, 5, 3, 4, generator=generator), size, mode="bilinear")[0]
    masks = field > torch.tensor([-9, -1.2, -0.5, 0.3, 9]).view(5, 1, 1)
    others = masks.roll((1, 2), (1, 2)).flip(0) & (torch.rand(5, *size, generator=generator) > 2e-5)
    sides = [
        [{"masks": encoded(each) if form == "rle" else each, "labels": [0] * 5, "scores": [1.0] * 5}]
        for each in (masks, others)
    ]
    metric = DetectionMetrics(iou_type="boundary")
    batch = read_batch(*sides, metric._accumulator.settings.input_spec)
    edges = Boundary(ratio).reduce(batch, Measurement(min_similarity=0)).edges["boundary"]
    assert torch.equal(edges.similarity.view(5, 5), similarities(masks, others, ratio))


def test_halves_of_a_pixel_round_to_even():
    masks = torch.zeros(2, 1, 75, 100, dtype=torch.bool)  # The diagonal is 125, so 0.02 of it is 2.5.
    masks[0, 0, 10:50, 10:50] = masks[1, 0, 10:50, 11:51] = True
    sides = [[{"masks": each, "labels": [0], "scores": [1.0]}] for each in masks]
    ours = score(*sides, iou_type="boundary", iou_thresholds=[0.1], statistics=["mean_iou"])["mean_iou"]
    assert ours == pytest.approx(similarities(*masks, 2 / 125).item(), abs=1e-12)


def test_polygons_are_drawn_at_the_size_of_the_image():
    square = [{"segmentation": [[[x, 40, x + 200, 40, x + 200, 240, x, 240]]], "labels": [0]} for x in (40, 46)]
    masks = torch.zeros(2, 1, 480, 640, dtype=torch.bool)
    masks[0, 0, 40:240, 40:240] = masks[1, 0, 40:240, 46:246] = True
    sides = [square[0] | {"scores": [1.0]}], [square[1] | {"image_size": (480, 640)}]
    ours = score(*sides, iou_type="boundary", statistics=["mean_iou"])["mean_iou"]
    assert ours == pytest.approx(similarities(*masks, 0.02).item(), abs=1e-12)
    with pytest.raises(ValueError, match=r"targets\[0\].*image_size"):
        score(sides[0], [square[1]], iou_type="boundary")


def test_beside_masks_and_with_a_mask_threshold():
    preds, targets, options = random_set(3, "segm", ties=False)
    soft = [pred | {"masks": pred["masks"] * 0.3 + 0.1} for pred in preds]
    ours = score(soft, targets, **options | {"iou_type": ("segm", "boundary")}, mask_threshold=0.2)
    assert_same(ours, {f"boundary_{key}": value for key, value in reference(preds, targets).items()})
    assert ours["segm_map"] == score(preds, targets, **options)["map"]


def test_lvis():
    preds, targets, options = random_set(4, "segm", ties=False, crowds=False)
    targets = [target | dict(zip(LISTS, ([n % 3], [(n + 1) % 3]))) for n, target in enumerate(targets)]
    ours = score(preds, targets, **options | {"iou_type": "boundary"}, protocol="lvis")
    expected = reference(preds, targets, lvis_style=True)
    assert_same(ours, {key: expected[key] for key in KEYS[:6]})
    assert ours["map"] != reference(preds, targets)["map"]


def test_diagnostics_see_the_bands_of_other_classes():
    preds, targets, options = random_set(5, "segm", ties=False, crowds=False)
    evaluation = evaluate(preds, targets, **options | {"iou_type": "boundary"}, diagnostics=True)
    assert_same(numbers(evaluation.summary()), reference(preds, targets))
    masks = torch.zeros(2, 1, 200, 200, dtype=torch.bool)
    masks[0, 0, 10:150, 10:150] = masks[1, 0, 20:160, 20:160] = True
    sides = [[{"masks": each, "labels": [label], "scores": [1.0]}] for label, each in enumerate(masks)]
    confused = [
        evaluate(*sides, iou_type=kind, diagnostics=True).confusion_matrix(0)[:2, :2].sum()
        for kind in ("segm", "boundary")
    ]
    assert confused == [1, 0]


def test_the_callback():
    preds, targets, options = random_set(2, "segm", ties=False)
    runner = trainer(lightning.pytorch, DetectionMetricsCallback(**options | {"iou_type": "boundary"}))
    logged = runner.validate(module(lightning.pytorch), loader(list(zip(preds, targets))), verbose=False)[0]
    assert logged["val_map"] == pytest.approx(reference(preds, targets)["map"], abs=1e-7)


def test_a_saved_metric_opens_and_keeps_its_ratio(tmp_path):
    preds, targets, options = random_set(2, "segm", ties=False)
    metric = DetectionMetrics(**options | {"iou_type": Boundary(0.05)})
    metric.update(preds[:4], targets[:4])
    torch.save(metric, tmp_path / "metric.pt")
    metric = torch.load(tmp_path / "metric.pt")
    metric.update(preds[4:], targets[4:])
    assert_same(numbers(metric.compute()), reference(preds, targets, 0.05))
    with pytest.raises(ValueError, match=r"options|settings"):
        metric.merge_state(DetectionMetrics(**options | {"iou_type": "boundary"}))


@pytest.mark.parametrize("ratio", [-0.1, 2, float("nan"), "0.02"])
def test_a_bad_ratio_is_refused(ratio):
    with pytest.raises(ValueError, match="dilation_ratio"):
        Boundary(ratio)
