"""Small inputs that other tools get wrong. Those about ranks and Lightning are in their own files."""

import math

import numpy as np
import pytest
import torch

from tests.support.samples import HIT, MISS, A, B, C, found, numbers, score, sides, truth
from torchdetmetrics import DetectionMetrics, DetectionWarning, evaluate, mask_iou

HALF = pytest.approx(0.504950, abs=1e-6)


def square(size=8):
    mask = torch.zeros(1, size, size, dtype=torch.bool)
    mask[0, 2:6, 2:6] = True
    return mask


def one(pred, target, **options):
    return score([pred], [target], **options)


@pytest.mark.parametrize("shape", [(0,), (0, 4)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64, torch.uint8, torch.bool, torch.bfloat16])
@pytest.mark.parametrize("batch", [1, 2])
def test_empty_sides_of_any_shape_and_dtype(shape, dtype, batch):
    empty = {
        "boxes": torch.zeros(shape, dtype=dtype),
        "scores": torch.zeros(0, dtype=dtype),
        "labels": torch.zeros(0, dtype=dtype),
    }
    assert score([HIT[0], empty], [HIT[1], truth(A)], batch)["map"] == HALF
    result = score([found((A, 0.7)), empty], [truth(A), empty], batch, score_threshold=0.7)
    assert (result["map"], result["true_positives"]) == (1, 1)


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_objects_but_no_prediction(iou_type):
    result = one(found(masks=torch.zeros(0, 1, 8, 8)), truth(A, masks=square()), iou_type=iou_type)
    assert [result[key] for key in ("map", "mar_100", "precision", "recall", "f1", "macro_precision")] == [0] * 6
    assert result["false_negatives"] == 1
    assert math.isfinite(result["score_threshold"])


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_false_alarms_on_background_images_count(iou_type):
    preds = [found((A, 0.8), masks=square()), found((A, 0.9), masks=square())]
    assert score(preds, [truth(A, masks=square()), truth(masks=square()[:0])], iou_type=iou_type)["map"] == 0.5


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints", "rotated", "center", ("bbox", "segm")])
@pytest.mark.parametrize("protocol", ["coco", "voc12", "lvis"])
def test_no_update_is_nan(iou_type, protocol):
    result = DetectionMetrics(iou_type=iou_type, protocol=protocol, per_class=True, diagnostics=True).compute()
    assert all(value.isnan() if value.is_floating_point() else value == 0 for value in result.values())


def test_no_object_is_nan():
    result = one(found((A, 0.9)), truth())
    assert all(math.isnan(value) for value in result.values() if isinstance(value, float))
    assert result["false_positives"] == 1


def test_equal_scores_keep_their_input_order():
    assert one(found((A, 0.5), (B, 0.5)), truth(A))["map"] == 1
    assert one(found((B, 0.5), (A, 0.5)), truth(A))["map"] == 0.5
    wrong = found((B, 0.9)), truth(A)
    assert score(*sides([HIT, HIT, wrong, wrong]))["map"] == HALF


def test_equal_iou_goes_to_the_later_object():
    preds, other = found(([2, 0, 12, 10], 0.9), (A, 0.8)), [4, 0, 14, 10]
    assert one(preds, truth(A, other))["map_50"] == 1
    assert one(preds, truth(other, A))["map_50"] == HALF


def test_a_detection_takes_the_next_best_object():
    assert one(found((A, 0.9), ([1, 0, 11, 10], 0.8)), truth(A, [3, 0, 13, 10]))["map_50"] == 1


def test_a_crowd_excuses_any_number_of_detections():
    preds = found(([100, 100, 110, 110], 0.9), ([120, 120, 130, 130], 0.8), (A, 0.7))
    assert one(preds, truth(A, [100, 100, 200, 200], iscrowd=torch.tensor([0, 1])))["map"] == 1


def test_caps():
    boxes = [[20 * i, 0, 20 * i + 10, 10] for i in range(150)]
    scored = [(box, 0.9) for box in boxes]
    with pytest.warns(DetectionWarning, match="max_detections"):
        result = one(found(*scored), truth(*boxes))
    assert (result["map"], result["recall"]) == (pytest.approx(0.663366, abs=1e-6), 1)
    assert one(found(*scored), truth(*boxes), max_detections=(300,))["map"] == 1
    assert one(found(*scored, labels=[0, 1] * 75), truth(*boxes, labels=[0, 1] * 75))["map"] == 1


def test_grids_are_numpys():
    assert one(found(([0, 0, 60, 100], 0.9)), truth([0, 0, 100, 100]))["map"] == pytest.approx(0.3, abs=1e-12)
    assert score(*sides([HIT] * 3 + [MISS] * 2))["map"] == pytest.approx(0.603960, abs=1e-6)


def test_sizes():
    result = one(found(([0, 0, 32, 32], 0.9)), truth([0, 0, 32, 32]))
    assert (result["map_small"], result["map_medium"]) == (1, 1)
    result = one(found(([0, 0, 40, 40], 0.9)), truth([0, 0, 40, 40], area=torch.tensor([500.0])))
    assert result["map_small"] == 1
    assert math.isnan(result["map_medium"])


def test_box_sizes_do_not_come_from_masks():
    box = [0, 0, 40, 40]
    result = one(found((box, 0.9), masks=square()), truth(box, masks=square()), iou_type=("bbox", "segm"))
    assert (result["bbox_map_medium"], result["segm_map_small"]) == (1, 1)
    assert math.isnan(result["bbox_map_small"])


def test_an_area_that_overflowed_comes_from_the_geometry():
    box = [0, 0, 300, 300]
    assert one(found((box, 0.9)), truth(box, area=torch.tensor([9e4]).half()))["map_large"] == 1


def test_ap_and_counts_come_from_one_matcher():
    images = found((A, 0.9), (C, 0.6), (B, 0.3)), truth(A, B)
    at_half, best = one(*images, score_threshold=0.5), one(*images)
    assert at_half["map"] == best["map"] == pytest.approx(0.834983, abs=1e-6)
    assert (at_half["true_positives"], at_half["false_positives"], at_half["false_negatives"]) == (1, 1, 1)
    assert (best["f1"], best["score_threshold"]) == (0.8, pytest.approx(0.3))


def test_the_confusion_matrix_takes_same_class_matches_first():
    preds = found((A, 0.9), ([0, 0, 8, 10], 0.8), labels=[1, 0])
    matrix = evaluate([preds], [truth(A)], diagnostics=True).confusion_matrix(score=0.5)
    assert matrix.tolist() == [[1, 0, 0], [0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_thresholds_are_compared_in_the_scores_own_precision(dtype):
    pred = found((A, 0)) | {"scores": torch.tensor([0.7], dtype=dtype)}
    assert one(pred, truth(A), score_threshold=0.7)["true_positives"] == 1


def test_false_alarms_that_ap_cannot_see():
    result = one(found((A, 0.9), (B, 0.8), (C, 0.7)), truth(A), score_threshold=0)
    assert (result["map"], result["precision"]) == (1, 1 / 3)


def test_sparse_labels():
    assert one(found((A, 0.9), labels=[7]), truth(A, B, labels=[7, 1_000_000]))["map"] == 0.5


@pytest.mark.parametrize("convert", [torch.tensor, np.array, list])
def test_float_labels_integer_scores_arrays_and_lists(convert):
    pred = {"boxes": convert([B, A]), "scores": convert([90, 80]), "labels": convert([3.0, 3.0])}
    result = one(pred, {"boxes": convert([A]), "labels": convert([3])})
    assert (result["map"], result["score_threshold"]) == (0.5, 80)


def test_padding_rows():
    zero = [0, 0, 0, 0]
    assert one(found((B, 1), (A, 0.9), labels=[-1, 0]), truth([math.nan] * 4, A, labels=[-1, 0]))["map"] == 1
    metric = DetectionMetrics()
    metric.update(
        *({key: value[None] for key, value in side.items()} for side in (found((zero, 1), (A, 0.9)), truth(A, zero)))
    )
    assert metric.compute()["map"] == 1


def test_low_precision_boxes_are_upcast_before_any_arithmetic():
    box = [1000, 1000, 10, 10]
    pred = found((box, 0.9))
    assert one(pred | {"boxes": pred["boxes"].bfloat16()}, truth(box), box_format="cxcywh")["map"] == 1


def test_casting_a_parent_module_leaves_the_state_alone():
    parent = torch.nn.ModuleDict({"metric": DetectionMetrics()})
    parent["metric"].update([found(([1001, 0, 1011, 10], 0.9))], [truth([1002.5, 0, 1012.5, 10])])
    result = parent.to(torch.bfloat16).half()["metric"].compute()
    assert (result["map"], result["map"].dtype) == (0.5, torch.float64)


def test_pixels_are_counted_exactly_under_autocast():
    mask = (torch.arange(400) < 257).view(1, 20, 20)
    pred = found((A, 0.9), masks=mask)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        result = one(
            pred | {"scores": pred["scores"].half()},
            truth(A, masks=mask),
            iou_type="segm",
            area_ranges={"it": (257, 257)},
        )
        assert mask_iou(mask, torch.ones_like(mask)).item() == 257 / 400
    assert result["map_it"] == 1


def test_masks_of_different_sizes():
    with pytest.raises(ValueError, match=r"8x8, found 4x4"):
        one(found((A, 0.9), masks=torch.ones(1, 4, 4)), truth(A, masks=square()), iou_type="segm")


@pytest.mark.parametrize("threshold", [0.0, 0.5])
@pytest.mark.parametrize(
    ("pred", "expected"),
    [
        (found(([math.nan] * 4, 0.9)), 0),
        (found(([0, 0, math.inf, 10], 0.9)), 0),
        (found(([30, 20, 20, 30], 0.9), (A, 0.8)), 0.5),
        (found((A, math.nan)), 0),
        (found((B, math.nan), (A, 0.1)), 1),
    ],
)
def test_broken_predictions_are_false_positives(pred, expected, threshold):
    with pytest.warns(DetectionWarning, match=r"1 of \d predictions are broken") as caught:
        assert one(pred, truth(A), iou_thresholds=[threshold])["map"] == expected
    assert len(caught) == 1


def test_wrong_formats():
    with pytest.raises(ValueError, match="box_format"):
        one(HIT[0], truth([100, 100, 20, 20]))
    with pytest.raises(ValueError, match="rel_"):
        one(HIT[0], truth([0.1, 0.1, 0.5, 0.5]))


def test_the_keys_and_their_dtypes():
    metric = DetectionMetrics(class_names=["cat", "dog"], per_class=True)
    result = metric(*sides([HIT]))
    assert list(result)[:22] == [
        *("map", "map_50", "map_75", "map_small", "map_medium", "map_large"),
        *("mar_1", "mar_10", "mar_100", "mar_small", "mar_medium", "mar_large"),
        *("precision", "recall", "f1", "true_positives", "false_positives", "false_negatives"),
        *("macro_precision", "macro_recall", "macro_f1", "score_threshold"),
    ]
    assert set(list(result)[22:]) == {
        f"{key}/{name}" for key in ("map", "map_50", "precision", "recall", "f1") for name in ("cat", "dog")
    }
    assert all(value.shape == () for value in result.values())
    assert {key for key, value in result.items() if value.dtype != torch.float64} == {
        "true_positives",
        "false_positives",
        "false_negatives",
    }
    assert math.isnan(numbers(result)["map/dog"])
    assert not {"map_50", "map_75"} & set(one(*HIT, iou_thresholds=[0.3]))
