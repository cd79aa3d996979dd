"""Any form of masks against any other gives what pycocotools gives for their pixels."""

import itertools
import json

import numpy as np
import pytest
import torch
from pycocotools import mask as codec
from torch.nn.functional import grid_sample, interpolate

from tests.support.coco_sets import load_set
from tests.support.references import finished, run_pycocotools
from tests.support.samples import assert_same, numbers, score
from tests.support.simulated_ranks import on_simulated_ranks
from torchdetmetrics import DetectionMetrics, MeanAveragePrecision, draw_matches, evaluate, mask_iou
from torchdetmetrics.config.settings import Settings
from torchdetmetrics.extend import dense_masks
from torchdetmetrics.files import write_coco_results
from torchdetmetrics.inputs.parse import read_side
from torchdetmetrics.masks.forms import Logits, reordered

pytestmark = pytest.mark.filterwarnings("ignore:.*max_detections")


def encoded(masks):
    return [codec.encode(np.asfortranarray(mask.byte().numpy())) for mask in masks]


def as_map(masks, step=1000):
    return (masks * (torch.arange(1, len(masks) + 1) * step)[:, None, None]).sum(0)


FORMS = {
    "bool": lambda masks: {"masks": masks},
    "float": lambda masks: {"masks": masks[:, None] * 0.7 + 0.1},
    "transposed int": lambda masks: {"masks": (masks * -3).mT.contiguous().mT},
    "rle": lambda masks: {"masks": encoded(masks)},
    "map": lambda masks: {"instance_map": as_map(masks)},
    "logits": lambda masks: {"mask_logits": masks * 2.0 - 1},
    "mask_labels": lambda masks: {"mask_labels": torch.where(masks, 1.0, 255.0 * (masks.cumsum(2) > 1))},
}
PRED_FORMS, TARGET_FORMS = (sorted(set(FORMS) - {other}) for other in ("mask_labels", "logits"))


def cells(seed, images=6):
    """Disjoint ragged masks, in images of several sizes, some of which lack a side."""
    generator, preds, targets = torch.Generator().manual_seed(seed), [], []
    for image in range(images):
        height, width = torch.randint(1, 45, (2,), generator=generator).tolist()
        field = interpolate(torch.randn(1, 6, 4, 4, generator=generator), (height, width), mode="bilinear")[0]
        for side, noise in ((targets, 0), (preds, 0.1)):
            winner = (field + noise * torch.randn(field.shape, generator=generator)).argmax(0)
            ids = winner.unique()
            ids = ids[(ids > 0) & ((seed + image + bool(noise)) % 5 > 0)]
            sample = {"masks": winner == ids[:, None, None], "labels": ids % 2}
            extra = {"scores": torch.rand(len(ids), generator=generator)} if noise else {"iscrowd": (ids == 5).long()}
            side.append(sample | extra)
    return preds, targets


def in_forms(samples, *forms):
    return [
        {key: value for key, value in sample.items() if key != "masks"}
        | FORMS[form](sample["masks"])
        | {"image_size": sample["masks"].shape[1:]}
        for sample, form in zip(samples, itertools.cycle(forms))
    ]


def reference(preds, targets, **parameters):
    precision = run_pycocotools(preds, targets, "segm", **parameters).eval["precision"][:, :, :, 0, -1]
    return precision[precision > -1].mean()


@pytest.mark.parametrize(("pred_form", "target_form"), list(itertools.product(PRED_FORMS, TARGET_FORMS)))
def test_every_pair_of_forms(pred_form, target_form, chunking):
    preds, targets = cells(len(pred_form) + len(target_form))
    ours = score(in_forms(preds, pred_form), in_forms(targets, target_form), batch=4, iou_type="segm")
    assert ours["map"] == pytest.approx(reference(preds, targets), abs=1e-12)
    assert_same(ours, score(preds, targets, iou_type="segm"))


@pytest.mark.parametrize("options", [{"diagnostics": True}, {"iou_thresholds": [0, 0.5]}, {"class_agnostic": True}])
@pytest.mark.parametrize("forms", [["map"], ["rle"], ["bool", "rle", "rle", "map", "float"]])
def test_forms_under_other_options_and_mixed_in_a_batch(forms, options):
    preds, targets = cells(3, images=10)
    ours, plain = (
        evaluate(*sides, iou_type="segm", statistics=["mean_iou"], **options)
        for sides in ((in_forms(preds, *forms), in_forms(targets, *forms[::-1])), (preds, targets))
    )
    assert_same(numbers(ours.summary()), numbers(plain.summary()))
    assert "diagnostics" not in options or torch.equal(ours.confusion_matrix(0), plain.confusion_matrix(0))


@pytest.mark.parametrize(
    ("pred_form", "target_form"), [*zip(PRED_FORMS, TARGET_FORMS[::-1]), ("map",) * 2, ("rle",) * 2]
)
def test_forms_under_sampler_padding(pred_form, target_form):
    preds, targets = cells(1, images=7)
    expected, sides = (
        score(preds, targets, iou_type="segm"),
        (in_forms(preds, pred_form), in_forms(targets, target_form)),
    )

    def fill(rank):
        metric, own = DetectionMetrics(iou_type="segm"), [n % 7 for n in range(rank, 9, 3)]
        metric.update(*([side[n] for n in own] for side in sides))
        return metric

    assert_same(numbers(on_simulated_ranks(fill, 3).summary()), expected)


@pytest.mark.parametrize("shape", [(3, 2500), (2500, 3), (2, 4100)])
def test_very_wide_and_very_tall_masks(shape, chunking):
    masks = torch.rand(3, *shape, generator=torch.Generator().manual_seed(0)) < torch.tensor([0.5, 0.999, 1]).view(
        3, 1, 1
    )
    expected = codec.iou(encoded(masks), encoded(masks), [0, 1, 0])
    for pair in itertools.product((masks, encoded(masks)), repeat=2):
        np.testing.assert_array_equal(mask_iou(*pair, [0, 1, 0]), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("seed", range(12))
def test_logits_have_the_pixels_of_their_resize(seed, dtype, chunking):
    generator = torch.Generator().manual_seed(seed)
    height, width, *size = (torch.rand(4, generator=generator) * torch.tensor([20, 20, 90, 90]) + 1).long().tolist()
    logits = (torch.randn(4, height, width, generator=generator) - torch.arange(4).view(4, 1, 1)).to(dtype)
    resized = interpolate(logits.double()[None], size, mode="bilinear")[0]
    differing = dense_masks(Logits(logits, size=tuple(size))) != (resized > 0)
    assert (resized[differing].abs() < 1e-5).all()


@pytest.mark.parametrize("size", [(40, 40), (100, 60), (120, 121), (160, 160), (27, 333)])
def test_logits_of_two_values_tie_as_in_torch(size):
    logits = torch.full((2, 40, 40), -5.0)
    logits[0, 8:22, 10:20], logits[1, :12, 30:] = 5, 5
    resized = interpolate(logits[None], size, mode="bilinear")[0]
    differing = dense_masks(Logits(logits, size=size)) != (resized > 0)
    assert differing.sum() <= 4 and (resized[differing].abs() < 1e-5).all()
    infinite = dense_masks(Logits(logits * torch.inf, size=size))
    assert (infinite != (resized > 0)).sum() <= 4


def test_a_region_is_the_part_of_the_logits_that_shows_the_image():
    logits, size = torch.randn(3, 32, 32, generator=torch.Generator().manual_seed(0)), (75, 101)
    left, top, right, bottom = region = (0.03, 0.125, 0.97, 0.8)
    y, x = ((torch.arange(n) + 0.5) / n * (b - a) + a for n, a, b in ((75, top, bottom), (101, left, right)))
    grid = torch.stack(torch.meshgrid(x, y, indexing="xy"), 2) * 2 - 1
    masks = grid_sample(logits[None], grid[None], padding_mode="border", align_corners=False)[0] > 0
    assert (dense_masks(Logits(logits, region, size)) != masks).sum() <= 1
    pred = {"mask_logits": logits, "mask_region": torch.tensor(region), "labels": [0, 1, 2]}
    assert score([pred], [{"masks": masks, "labels": [0, 1, 2]}], iou_type="segm")["map"] == 1
    padded = {key: torch.as_tensor(value)[None] for key, value in pred.items()}
    assert evaluate(padded, [{"masks": masks, "labels": [0, 1, 2]}], iou_type="segm").value("map") == 1


def test_logits_of_real_masks_at_odd_scales_equal_upsampling_and_pycocotools(data):
    path, preds, _ = load_set(data, "segm")
    generator, logits, resized = torch.Generator().manual_seed(0), {}, {}
    for key, pred in list(filter(lambda item: item[1], preds.items()))[:30]:
        masks, small = pred.pop("masks"), torch.randint(37, 200, (2,), generator=generator).tolist()
        soft = interpolate(masks[None].float(), small, mode="area")
        values = (soft - 0.5) * 8 + torch.randn(soft.shape, generator=generator) * 0.5
        logits[key] = pred | {"mask_logits": values[0]}
        resized[key] = pred | {"masks": encoded(interpolate(values, masks.shape[1:], mode="bilinear")[0] > 0)}
    results = [
        {"image_id": key, "category_id": int(label), "score": float(own), "segmentation": mask}
        for key, pred in resized.items()
        for label, own, mask in zip(pred["labels"], pred["scores"], pred["masks"])
    ]
    ours = evaluate(logits, iou_type="segm", ground_truth=path).summary()
    stats = finished(path, results, "segm", imgIds=list(logits)).stats
    assert [float(ours[key]) for key in ("map", "map_50", "map_75", "map_small")] == pytest.approx(stats[:4], abs=1e-4)


def test_a_map_needs_no_labels_and_may_have_any_ids():
    truth = np.zeros((20, 30), np.uint16)
    truth[:8, :8], truth[10:, 20:] = 60000, 7
    found = torch.from_numpy(truth.astype(int) * 2**40)
    pred = {"instance_map": found, "scores": [0.1, 0.9], "labels": [4, 5]}
    assert score([pred], [{"instance_map": truth[None], "labels": [4, 5]}], iou_type="segm")["map"] == 1
    options = {"iou_type": "segm", "class_agnostic": True}
    assert (
        evaluate({"instance_map": found[None]}, [{"instance_map": truth / 1}], **options).value("true_positives") == 2
    )
    padded = {"instance_map": torch.stack([found, found * 0]), "labels": torch.tensor([[4, 5, -1], [-1] * 3])}
    assert evaluate(padded, padded, iou_type="segm").value("true_positives") == 2


SQUARE = [2.0, 2, 12, 2, 12, 12, 2, 12]
TRIANGLES = [[20, 1, 30, 1, 25, 9], [20, 12, 30, 12, 25, 19]]


@pytest.mark.parametrize(
    "shapes",
    [
        [[SQUARE], TRIANGLES],
        [[SQUARE], [SQUARE]],
        [SQUARE, TRIANGLES[0]],
        [np.reshape(SQUARE, (4, 2)), torch.tensor(TRIANGLES[0]).view(3, 2)],
        [np.reshape(SQUARE, (4, 2))] * 2,
        [[SQUARE], {"size": [20, 32], "counts": [45, 10, 585]}],
    ],
)
@pytest.mark.parametrize("key", ["masks", "segmentation"])
def test_polygons_as_targets(shapes, key):
    def drawn(shape):
        if isinstance(shape, dict):
            return codec.frPyObjects(shape, 20, 32)
        return codec.merge(
            codec.frPyObjects(shape if isinstance(shape[0], list) else [np.ravel(shape).tolist()], 20, 32)
        )

    masks = torch.from_numpy(codec.decode(list(map(drawn, shapes)))).permute(2, 0, 1)
    target = {key: shapes, "labels": [0, 1]}
    options = {"iou_type": "segm", "iou_thresholds": [1], "area_ranges": {"tiny": (0, 99)}}
    expected = score([{"masks": masks, "labels": [0, 1]}, {}], [{"masks": masks, "labels": [0, 1]}] * 2, **options)
    assert_same(score([{"masks": masks, "labels": [0, 1]}, {}], [target] * 2, **options), expected)
    logits = {"mask_logits": masks - 0.5, "labels": [0, 1]}
    assert_same(score([logits, {}], [target | {"image_size": (20, 32)}] * 2, **options), expected)


def test_nested_lists_of_pixels_are_still_pixels():
    for value in (1, 255, 40):
        side = [{"masks": [[[0, value] * 4] * 3], "labels": [0]}]
        assert score(side, side, iou_type="segm", iou_thresholds=[1])["map"] == 1


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints"])
def test_the_annotation_lists_of_coco_detection(data, iou_type):
    from torchvision.datasets import CocoDetection

    path, preds, stats = load_set(data, iou_type)
    dataset, metric = CocoDetection(path.parent, path), DetectionMetrics(iou_type=iou_type)
    dataset._load_image = lambda image_id: None  # The pictures are not needed.
    for image_id, (_, annotations) in zip(dataset.ids, dataset):
        metric.update([preds[image_id]], (annotations,))
    assert metric.compute()["map"] == pytest.approx(stats[0], abs=1e-12)


@pytest.mark.parametrize(
    ("pred", "target", "problem"),
    [
        ({"mask_logits": torch.ones(1, 4, 4)}, {}, r"preds\[1\]\['mask_logits'\].*image_size"),
        ({"mask_logits": torch.ones(1, 4, 4), "mask_region": (0, 0, 8, 8)}, None, "mask_region.*0..1"),
        ({"mask_logits": torch.ones(1, 4, 4).bool()}, None, "expected floats"),
        ({"mask_logits": torch.ones(2, 4, 4)}, None, r"mask_logits.*expected 1 masks, found 2"),
        ({"instance_map": torch.arange(64).view(8, 8)}, None, "expected 1 ids above 0.*found 63"),
        ({"instance_map": torch.eye(8) - 1}, None, "found -1.*add 1"),
        ({"instance_map": torch.eye(8) / 2}, None, "found 0.5.*nearest"),
        ({"instance_map": torch.eye(9)}, None, "size of the target masks, 8x8, found 9x9"),
        ({"instance_map": torch.ones(2, 8, 8)}, None, r"expected shape \[height, width\]"),
        ({"segmentation": [[[1, 2, 3, 4, 5, float("nan")]]]}, None, "finite polygons"),
    ],
)
def test_bad_masks_are_refused_and_nothing_is_lost(pred, target, problem):
    good, metric = {"masks": torch.eye(8)[None], "labels": [0]}, DetectionMetrics(iou_type="segm")
    metric.update([good], [good])
    with pytest.raises((ValueError, TypeError), match=problem):
        metric.update([good, pred | {"labels": [0]}], [good, good if target is None else target])
    assert metric.compute()["true_positives"] == 1


@pytest.mark.parametrize("form", PRED_FORMS)
def test_every_form_is_written_kept_and_drawn(form, tmp_path, chunking):
    preds, targets = cells(1, images=3)
    given, expected = (
        in_forms(preds, form),
        [mask["counts"].decode() for pred in preds for mask in encoded(pred["masks"])],
    )
    write_coco_results(tmp_path / "results.json", given, range(3), iou_type="segm")
    adapter = MeanAveragePrecision(iou_type="segm")
    adapter.update(given, targets)
    adapter.tm_to_coco(tmp_path / "kept")
    for name in ("results.json", "kept_preds.json"):
        assert [row["segmentation"]["counts"] for row in json.loads((tmp_path / name).read_text())] == expected
    picture = torch.zeros(3, *targets[0]["masks"].shape[1:])
    assert draw_matches(picture, given[0], targets[0], iou_type="segm").axes[0].images[1:]


@pytest.mark.parametrize("form", PRED_FORMS)
def test_every_form_can_be_reordered(form):
    pred = cells(1)[0][0]
    masks, order = (
        read_side("preds", in_forms([pred], form), Settings(iou_type="segm").input_spec).masks[0],
        pred["scores"].argsort(),
    )
    assert len(order) > 2 and torch.equal(dense_masks(reordered(masks, order)), pred["masks"][order])


def test_polygons_are_drawn_at_the_size_of_their_image():
    polygon, pixels = {"segmentation": [[SQUARE]], "labels": [0]}, {"masks": torch.ones(1, 7, 7), "labels": [0]}
    with pytest.raises(ValueError, match="size of the target masks, 14x14, found 7x7"):
        score([pixels], [polygon | {"image_size": (14, 14)}], iou_type="segm")
    with pytest.raises(ValueError, match="polygons reach 12x12, found 7x7"):
        score([pixels], [polygon], iou_type="segm")
    wider = {"segmentation": [[[2, 2, 13, 2, 13, 12, 2, 12]]], "labels": [0]}
    for pred in (wider, wider | {"image_size": (20, 30)}):
        assert score([pred], [polygon], iou_type="segm")["map"] == pytest.approx(0.9)


@pytest.mark.parametrize("pixels", [torch.ones(1, 8, 8), [np.ones((8, 8), bool)], np.ones((8, 8), int)])
def test_pixels_are_no_segmentation(pixels):
    with pytest.raises(TypeError, match=r"'masks'.*'instance_map'"):
        score([{}], [{"segmentation": pixels}], iou_type="segm", class_agnostic=True)


def test_other_keys_do_not_displace_the_usual_ones():
    extras = {"segmentation": torch.eye(4), "segments_info": [{"id": 1, "category_id": 1}], "instance_map": "unread"}
    side = [{"masks": torch.eye(4)[None], "labels": [0]} | extras]
    assert score(side, side, iou_type="segm")["map"] == 1
    large = [{"masks": (torch.nn.functional.pad(torch.ones(1, 99, 99), (0, 1, 0, 1)) * 2).tolist(), "labels": [0]}]
    assert score([{}], large, iou_type="segm")["map_large"] == 0


def test_padded_maps_with_scores_need_no_labels():
    maps = torch.stack([torch.eye(4), torch.eye(4) + 2 * torch.eye(4).flip(0)])
    result = evaluate(
        {"instance_map": maps, "scores": torch.ones(2, 2)}, {"instance_map": maps}, iou_type="segm", class_agnostic=True
    )
    assert (result.value("true_positives"), result.value("false_positives")) == (3, 0)


def test_a_threshold_below_all_of_a_dtype():
    assert mask_iou(torch.zeros(1, 3, 5).half(), torch.ones(1, 3, 5).bool(), threshold=-1e6) == 1


@pytest.mark.parametrize("shape", [(427, 640), (375, 500), (61, 127), (480, 640)])
@pytest.mark.parametrize("dtype", [torch.bool, torch.float16, torch.int64])
def test_no_pixel_escapes_the_tiles(shape, dtype):
    generator, pixels = torch.Generator().manual_seed(0), shape[0] * shape[1]
    places = torch.cat([torch.tensor([0, pixels - 1, 1023, 1024]), torch.randint(pixels, (20,), generator=generator)])
    masks = torch.nn.functional.one_hot(places, pixels).view(-1, *shape).to(dtype)
    for other in (masks, encoded(masks)):
        assert torch.equal(mask_iou(masks, other), (places[:, None] == places).double())


def test_a_damaged_encoding_is_refused_wherever_it_matters():
    good = encoded(torch.eye(8)[None])
    for counts in ("zzzz", "\xe9" + good[0]["counts"].decode(), b"\xff", ""):
        side = {"masks": [{"size": [8, 8], "counts": counts}], "labels": [0]}
        for pred in (side | {"area": [1]}, side | {"labels": [1]}):
            with pytest.raises(ValueError, match=r"preds\[0\].*damaged"):
                score([pred], [{"masks": good, "labels": [0]}], iou_type="segm")
