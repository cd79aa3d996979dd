"""Mask2Former's real outputs and labels, as they come."""

import numpy as np
import pytest
import torch
from transformers import Mask2FormerImageProcessor
from transformers.models.mask2former.modeling_mask2former import Mask2FormerForUniversalSegmentationOutput

from tests.support.samples import assert_same, numbers
from torchdetmetrics import evaluate


@pytest.fixture(scope="module")
def processed():
    """A padded batch with a background image, and outputs that find its objects, the second one too small."""
    images, maps = [], []
    for height, width, objects in ((96, 128, 1), (128, 96, 1), (96, 96, 0)):
        ids = np.full((height, width), 255, np.uint8)
        if objects:
            ids[8:40, 8:40], ids[48:90, 50:90] = 1, 2
        images.append(np.zeros((height, width, 3), np.uint8))
        maps.append(ids)
    processor = Mask2FormerImageProcessor(ignore_index=255, size={"shortest_edge": 96, "longest_edge": 128})
    batch = processor(images, maps, instance_id_to_semantic_id={1: 0, 2: 1}, return_tensors="pt")
    masks = torch.full((3, 2, 32, 32), -9.0)
    masks[:2, 0, 2:10, 2:10], masks[:2, 1, 12:20, 13:22] = 9, 9
    classes = torch.tensor([[9.0, 0, 0], [0, 5, 0]]).expand(3, 2, 3)
    return (
        processor,
        batch,
        Mask2FormerForUniversalSegmentationOutput(class_queries_logits=classes, masks_queries_logits=masks),
    )


@pytest.mark.parametrize("binary_maps", [False, True])
def test_both_forms_against_the_padded_labels(processed, binary_maps):
    processor, batch, outputs = processed
    assert batch["mask_labels"][0].max() == 255
    decode = processor.post_process_instance_segmentation
    preds = decode(outputs, target_sizes=[(128, 128)] * 3, return_binary_maps=binary_maps)
    plain = [
        {
            "masks": result["segmentation"] > 0,
            "labels": [each["label_id"] for each in result["segments_info"]],
            "scores": [each["score"] for each in result["segments_info"]],
        }
        for result in decode(outputs, target_sizes=[(128, 128)] * 3, return_binary_maps=True)[:2]
    ]
    targets = [{"masks": masks == 1, "labels": own} for masks, own in zip(batch["mask_labels"], batch["class_labels"])]
    expected = numbers(evaluate([*plain, {}], targets, iou_type="segm").summary())
    assert expected["map_50"] == 1 > expected["map"]
    per_image = [{"mask_labels": a, "class_labels": b} for a, b in zip(batch["mask_labels"], batch["class_labels"])]
    for given in (batch, per_image):
        assert_same(numbers(evaluate(preds, given, iou_type="segm").summary()), expected)


def test_its_own_run_lengths_are_refused(processed):
    processor, batch, outputs = processed
    with pytest.raises(ValueError, match="return_binary_maps=True"):
        evaluate(
            processor.post_process_instance_segmentation(outputs, return_coco_annotation=True), batch, iou_type="segm"
        )
