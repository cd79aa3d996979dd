"""A mask ``update()`` stays within its budgets on an accelerator, and no predicted pixel leaves it."""

import pytest
import torch

from tests.masks.test_forms import in_forms
from tests.support.stand_in_device import DEVICE, FakeAccelerator
from torchdetmetrics import DetectionMetrics

# The forms of both sides, and the host syncs of a call.
BUDGETS = {
    ("bool", "bool"): 2,
    ("float", "bool"): 2,
    ("bool", "rle"): 2,
    ("float", "mask_labels"): 2,
    ("rle", "rle"): 1,
    ("logits", "bool"): 4,
    ("logits", "rle"): 4,
    ("map", "bool"): 7,
    ("map", "rle"): 7,
    ("map", "map"): 13,
}


def stripes(count, height, width, **extra):
    masks = torch.zeros(count, height, width, dtype=torch.bool)
    for number, mask in enumerate(masks):
        mask[number * 2 : number * 2 + 2, 3 : 40 + number] = True
    return {"masks": masks, "labels": torch.arange(count) % 3, **extra}


class _Downloads(FakeAccelerator):
    downloaded = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if (
            func.overloadpacket.__name__ == "_to_copy"
            and args[0].device == DEVICE
            and kwargs.get("device") == torch.device("cpu")
        ):
            self.downloaded += args[0].numel()
        return super().__torch_dispatch__(func, types, args, kwargs)


@pytest.mark.parametrize("images", [2, 16])
@pytest.mark.parametrize("forms", BUDGETS, ids=" against ".join)
def test_the_budget_of_an_update(forms, images):
    preds = [stripes(20, 48 + n, 61 + n, scores=torch.rand(20)) for n in range(images)]
    targets = [stripes(7, 48 + n, 61 + n, iscrowd=torch.zeros(7)) for n in range(images)]
    sides, metric = list(map(in_forms, (preds, targets), forms)), DetectionMetrics(iou_type="segm")
    with _Downloads() as counted:
        batch = [
            [
                {k: v.to(DEVICE) if torch.is_tensor(v) else v for k, v in each.items() if k != "image_size"}
                for each in side
            ]
            for side in sides
        ]
        counted.ops, counted.host_syncs = [], []
        metric.update(*batch)
    assert 0 < len(counted.ops) <= 100 + 4 * images and not counted.slow
    assert 0 < len(counted.host_syncs) <= BUDGETS[forms]
    assert 0 < counted.downloaded <= 8 * 27 * images  # a few numbers for each of an image's 27 masks
