"""Masks of every form give the CPU's result on the stand-in device, and on a real GPU where there is one."""

import pytest
import torch

from benchmarks.workloads import Shape, mask_set
from tests.masks.test_forms import PRED_FORMS, TARGET_FORMS, cells, in_forms
from tests.support.panoptic_scenes import STUFFS, THINGS, scenes
from tests.support.samples import assert_same, on, score
from torchdetmetrics import evaluate
from torchdetmetrics.panoptic import PanopticQuality

pytestmark = pytest.mark.filterwarnings("ignore:.*max_detections")

PAIRS = sorted(
    {*zip(PRED_FORMS, TARGET_FORMS[::-1])}
    | {(form, form) for form in PRED_FORMS if form in TARGET_FORMS}
    | {("logits", form) for form in TARGET_FORMS}
)


@pytest.mark.parametrize("iou_type", ["segm", "boundary"])
@pytest.mark.parametrize("forms", PAIRS, ids=" against ".join)
def test_every_form(forms, iou_type, accelerator):
    sides, (device, context) = cells(1, images=7), accelerator
    expected, (preds, targets) = score(*sides, iou_type=iou_type), map(in_forms, sides, forms)
    with context:
        assert_same(score(on(device, preds), on(device, targets), iou_type=iou_type), expected)
        assert_same(score(on(device, preds), targets, iou_type=iou_type), expected)
    assert not getattr(context, "slow", None)


CHANGES = {
    "as they are": lambda masks: masks,
    "True as 255": lambda masks: (masks.byte() * 255).view(torch.bool),
    "cropped, True as 2": lambda masks: (masks.byte() * 2).view(torch.bool)[:, 1:, 3:-2],
    "at an odd address": lambda masks: torch.cat([masks.new_zeros(1), masks.flatten()])[1:].view(masks.shape),
    "channels last": lambda masks: masks.permute(1, 2, 0).contiguous().permute(2, 0, 1),
    "bfloat16": lambda masks: masks.bfloat16() * 0.9,
    "float32": lambda masks: masks * 0.9,
    "int64": lambda masks: masks.long(),
}


@pytest.mark.parametrize("size", [(96, 128), (75, 101)])
@pytest.mark.parametrize("change", CHANGES)
def test_dense_masks_in_any_layout_and_dtype(change, size, accelerator):
    sides = mask_set(Shape(images=3, classes=2, objects=5, detections=20, side=25, height=size[0], width=size[1]), 0)
    device, context = accelerator

    def results(sides, then=lambda masks: masks):
        sides = [[each | {"masks": then(CHANGES[change](each["masks"]))} for each in side] for side in sides]
        evaluation = evaluate(*sides, iou_type="segm", diagnostics=True, statistics=["mean_iou"])
        return {key: value.item() for key, value in evaluation.summary().items()} | evaluation.errors().ap_lost

    expected = results(sides, lambda masks: (masks.float() > 0).contiguous())
    with context:
        assert_same(results([on(device, side) for side in sides]), expected)


def test_panoptic_quality(accelerator):
    sides, (device, context) = scenes(2, 16), accelerator
    expected = PanopticQuality(THINGS, STUFFS, True)(*sides)
    with context:
        torch.testing.assert_close(
            PanopticQuality(THINGS, STUFFS, True)(*(on(device, side) for side in sides)).cpu(),
            expected,
            rtol=0,
            atol=1e-12,
        )
