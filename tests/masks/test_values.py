"""The pixels of a mask may hold any byte for True, but neither logits nor several ids."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from pycocotools import mask as codec
from torch.nn.functional import interpolate

from tests.support.samples import assert_same, random_set, score
from torchdetmetrics import DetectionMetrics, MeanAveragePrecision, evaluate, mask_iou
from torchdetmetrics.files import write_coco_results
from torchdetmetrics.geometry import Masks

pytestmark = pytest.mark.filterwarnings("ignore:.*max_detections")
SQUARE = torch.zeros(1, 32, 32, dtype=torch.bool)
SQUARE[0, 4:20, 4:20] = True
LAYOUTS = {
    "contiguous": lambda masks: masks,
    "cropped": lambda masks: torch.nn.functional.pad(masks, (0, 8))[:, :, :-8],
    "transposed": lambda masks: masks.transpose(1, 2).contiguous().transpose(1, 2),
    "channels last": lambda masks: masks.permute(1, 2, 0).contiguous().permute(2, 0, 1),
}


def image(masks, labels=None):
    return [{"masks": masks, "labels": labels or [0] * len(masks)}]


def encoded(masks):
    return [codec.encode(np.asfortranarray(mask.byte().numpy())) for mask in masks]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(6))
def test_true_may_be_any_byte(layout, seed, chunking):
    generator = torch.Generator().manual_seed(seed)
    clean = torch.rand(4, 120, 64, generator=generator) < 0.6
    stored = clean.byte().view(-1)
    odd = torch.randperm(len(stored), generator=generator)[: (1, 5, len(stored))[seed % 3]]
    stored[odd] = torch.randint(2, 256, odd.shape, generator=generator, dtype=torch.uint8)
    masks, clean = LAYOUTS[layout](stored.view(clean.shape)).view(torch.bool), stored.view(clean.shape) > 0
    expected = codec.iou(encoded(clean), encoded(clean), [0] * 4)
    for pair in ((masks, clean), (clean, masks), (masks, encoded(clean))):
        np.testing.assert_array_equal(mask_iou(*pair), expected)


@pytest.mark.parametrize("objects", [SQUARE, encoded(SQUARE)], ids=["dense", "encoded"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_logits_are_refused_and_both_remedies_work(objects, dtype, chunking):
    logits, metric = torch.where(SQUARE, 0.3, -6.0).to(dtype), DetectionMetrics(iou_type="segm")
    metric.update(image(logits.sigmoid()), image(objects))
    with pytest.raises(ValueError, match=r"preds\[1\]\['masks'\].*logits.*mask_threshold=0"):
        metric.update(image(SQUARE) + image(torch.cat([SQUARE, logits])), image(objects) * 2)
    assert metric.compute()["true_positives"] == 1
    assert evaluate(image(logits), image(objects), iou_type="segm", mask_threshold=0).value("map") == 1


def test_logits_are_refused_wherever_masks_are_read(tmp_path):
    logits = torch.where(SQUARE, 4.0, -4.0)
    with pytest.raises(ValueError, match=r"targets\[0\].*logits"):
        evaluate(image(SQUARE), image(logits), iou_type="segm")
    with pytest.raises(ValueError, match="logits"):
        mask_iou(logits, SQUARE)
    with pytest.raises(ValueError, match="logits"):
        write_coco_results(tmp_path / "results.json", image(logits), [1], iou_type="segm")


def test_the_remedies_for_logits_suit_callers_without_mask_threshold():
    logits = torch.where(SQUARE, 0.3, -6.0)
    with pytest.raises(ValueError, match=r"mask_logits\.sigmoid\(\).* threshold=0 in mask_iou"):
        mask_iou(logits, SQUARE)
    assert mask_iou(logits.sigmoid(), SQUARE) == mask_iou(logits, SQUARE, threshold=0) == 1
    metric = MeanAveragePrecision(iou_type="segm")
    with pytest.raises(ValueError, match=r"mask_logits\.sigmoid\(\)"):
        metric.update(image(logits), image(SQUARE))
    assert metric(image(logits.sigmoid()), image(SQUARE))["map"] == 1


def test_overshoot_and_padding_are_no_logits():
    noise = (torch.rand(1, 1, 40, 40, generator=torch.Generator().manual_seed(0)) < 0.8).float()
    resized = interpolate(noise, (160, 160), mode="bicubic")[0]
    assert resized.min() < -0.2 and mask_iou(resized, resized > 0.5) == 1
    padded = torch.cat([SQUARE.float(), torch.full((1, 32, 32), -100.0)])
    assert evaluate(image(padded, [0, -1]), image(SQUARE), iou_type="segm").value("map") == 1


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.int32, np.int64])
def test_a_map_of_ids_is_refused_and_the_remedy_works(dtype):
    cells = np.zeros((1, 32, 32), dtype)
    cells[0, :9, :9], cells[0, 9:20, :20] = 3, 700
    with pytest.raises(ValueError, match=r"targets\[0\].*several ids.*instance_map"):
        evaluate([{"masks": cells > 0}], [{"masks": cells}], iou_type="segm", class_agnostic=True)
    instance_map = torch.tensor(cells.astype(int))
    planes = instance_map == instance_map.unique()[1:, None, None]
    assert evaluate(image(planes), image(planes), iou_type="segm").value("true_positives") == 2


def test_one_id_and_antialiased_bytes_are_masks():
    antialiased = SQUARE * torch.arange(1, 33, dtype=torch.uint8)
    assert mask_iou(SQUARE * 700, SQUARE) == mask_iou(antialiased, SQUARE) == 1


@dataclass(frozen=True)
class Strict(Masks):
    name = "strict"


@pytest.mark.parametrize("first", [0, 1])
def test_two_mask_geometries_each_give_what_they_give_alone(first):
    preds, targets, options = random_set(1, "segm")
    preds = [pred | {"masks": pred["masks"] * torch.linspace(1, 0.5, pred["masks"].shape[2])} for pred in preds]
    geometries = [Masks(), Strict(0.9)]
    both = score(preds, targets, batch=3, **options | {"iou_type": geometries[first:] + geometries[:first]})
    for geometry in geometries:
        alone = score(preds, targets, **options | {"iou_type": geometry})
        assert_same(both, {f"{geometry.name}_{key}": value for key, value in alone.items()}, 0)
    assert both["segm_map"] != both["strict_map"]
