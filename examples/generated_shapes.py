"""A generated data set of discs, squares and triangles, and a small torchvision detector that can learn it."""

import torch
from torch import nn
from torchvision.models.detection import FasterRCNN, MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops import Conv2dNormActivation, MultiScaleRoIAlign, masks_to_boxes

NAMES = {1: "disc", 2: "square", 3: "triangle"}  # R-CNN keeps 0 for the background
SIDE = 96


class Shapes(torch.utils.data.Dataset):
    """Each image has one to four shapes, each in its own quarter."""

    def __init__(self, size, seed):
        self.size, self.seed = size, seed

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if not 0 <= index < self.size:
            raise IndexError(index)
        generator = torch.Generator().manual_seed(self.seed * 1_000_000 + index)

        def random(*shape):
            return torch.rand(*shape, generator=generator)

        count = 1 + int(random(1) * 4)
        quarter = random(4).argsort()[:count]
        radius = 8 + 12 * random(count, 1)
        centre = (
            torch.stack([quarter % 2, quarter // 2], 1) * SIDE / 2 + radius + random(count, 2) * (SIDE / 2 - 2 * radius)
        )
        x, y = ((torch.arange(SIDE) - centre[:, :, None]) / radius[:, :, None]).unbind(1)
        x, y = x[:, None, :], y[:, :, None]
        kinds = torch.stack([x**2 + y**2 <= 1, (x.abs() <= 1) & (y.abs() <= 1), (2 * x.abs() <= y + 1) & (y <= 1)])
        labels = (random(count) * 3).long()
        masks = kinds[labels, torch.arange(count)]
        image = 0.3 * random(3, SIDE, SIDE) + (masks[:, None] * (0.2 + 0.5 * random(count, 3, 1, 1))).sum(0)
        boxes = masks_to_boxes(masks) + torch.tensor([0, 0, 1, 1])
        return image, {"boxes": boxes, "labels": labels + 1, "masks": masks.to(torch.uint8)}


def collate(samples):
    return [image for image, _ in samples], [target for _, target in samples]


def detector(masks=False):
    """Faster R-CNN or Mask R-CNN on a five-layer backbone, with no pretrained weights."""
    layers = [(3, 16, 2), (16, 32, 2), (32, 48, 2), (48, 48, 1), (48, 48, 1)]
    backbone = nn.Sequential(
        *(Conv2dNormActivation(inputs, outputs, stride=stride) for inputs, outputs, stride in layers)
    )
    backbone.out_channels = 48
    parts = {
        "min_size": SIDE,
        "max_size": SIDE,
        "rpn_anchor_generator": AnchorGenerator(((20, 34),), ((1.0,),)),
        "rpn_post_nms_top_n_train": 48,
        "rpn_post_nms_top_n_test": 24,
        "box_roi_pool": MultiScaleRoIAlign(["0"], 5, 1),
        "box_head": TwoMLPHead(48 * 5 * 5, 128),
        "box_predictor": FastRCNNPredictor(128, len(NAMES) + 1),
        "box_batch_size_per_image": 32,
        "box_detections_per_img": 10,
    }
    if not masks:
        return FasterRCNN(backbone, **parts)
    return MaskRCNN(
        backbone,
        mask_roi_pool=MultiScaleRoIAlign(["0"], 8, 1),
        mask_head=MaskRCNNHeads(48, (24,), 1),
        mask_predictor=MaskRCNNPredictor(24, 16, len(NAMES) + 1),
        **parts,
    )
