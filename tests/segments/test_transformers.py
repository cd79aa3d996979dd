"""What ``post_process_panoptic_segmentation`` and the processors really return."""

import numpy as np
import pytest
import torch
import transformers as hf
from transformers.utils import ModelOutput

from tests.support.panoptic_scenes import by_the_rules, with_merged_stuff
from torchdetmetrics import PanopticQuality

SIZE = 64


def decoded(family, labels, **options):
    """Two images. Each query of the first covers a quarter of the rows, and the second has no segment."""
    masks, classes = torch.full((2, 4, SIZE, SIZE), -20.0), torch.zeros(2, 4, 4)
    for query, label in enumerate(labels):
        masks[0, query, 16 * query : 16 * query + 16], classes[0, query, label] = 20, 20
    classes[0, len(labels) :, -1] = classes[1, :, -1] = 20
    names = ("logits", "pred_masks") if family == "Detr" else ("class_queries_logits", "masks_queries_logits")
    size = {"size": {"shortest_edge": SIZE, "longest_edge": SIZE}} if family == "Eomt" else {}
    processor, outputs = getattr(hf, f"{family}ImageProcessor")(**size), ModelOutput(zip(names, (classes, masks)))
    return processor.post_process_panoptic_segmentation(outputs, target_sizes=[(SIZE, SIZE)] * 2, **options)


@pytest.mark.parametrize(
    ("family", "options"),
    [("Eomt", {}), ("Eomt", {"stuff_classes": [2]}), ("Mask2Former", {}), ("MaskFormer", {}), ("Detr", {})]
    + [(family, {"label_ids_to_fuse": {2}}) for family in ("Mask2Former", "MaskFormer", "Detr")],
)
def test_outputs_against_the_labels_of_a_processor(family, options):
    maps = np.full((2, SIZE, SIZE), 255, np.uint8)
    maps[0, :12], maps[0, 12:34], maps[0, 34:], maps[1, :8] = 1, 2, 3, 1
    processor = hf.Mask2FormerImageProcessor(ignore_index=255, do_resize=False)
    images = [np.zeros((SIZE, SIZE, 3), np.uint8)] * 2
    batch = processor(images, list(maps), instance_id_to_semantic_id={1: 0, 2: 1, 3: 2}, return_tensors="pt")
    preds = decoded(family, [0, 1, 2, 2], **options)
    renamed = [p | {"segments_info": [s | {"category_id": s["label_id"]} for s in p["segments_info"]]} for p in preds]
    listed = [{"id": n, "category_id": n - 1} for n in (1, 2, 3)]
    targets = [{"segmentation": torch.tensor(ids), "segments_info": listed[:n]} for ids, n in zip(maps, (3, 1))]
    expected = by_the_rules(with_merged_stuff(renamed, [2]), targets, range(3))
    assert expected[:, 2].tolist() == [1 / 1.5, 1, 1]
    np.testing.assert_allclose(PanopticQuality({0, 1}, {2}, False, True, True)(preds, batch), expected, atol=1e-14)


def test_ids_that_fusing_has_reused_are_refused_with_a_fix_that_works():
    target = torch.zeros(2, SIZE, SIZE, 2).long() - 1
    target[0, :, :, 0] = torch.tensor([2, 0, 2, 1]).repeat_interleave(16)[:, None]
    metric = PanopticQuality({0, 1}, {2})
    with pytest.raises(ValueError, match=r"label_ids_to_fuse=set\(\)"):
        metric.update(decoded("Mask2Former", [2, 0, 2, 1], label_ids_to_fuse={2}), target)
    assert metric(decoded("Mask2Former", [2, 0, 2, 1], label_ids_to_fuse=set()), target) == 1
