"""NMS of whole batches, against torchvision on each image and class."""

import pytest
import torch
from torchvision.ops import nms

from torchdetmetrics.inputs.nms import suppress
from torchdetmetrics.structures.instances import Instances


def check(boxes, scores, labels, counts, threshold):
    preds = Instances({"boxes": boxes, "scores": scores, "labels": labels}, counts, "xyxy")
    image, expected = preds.image_of_rows(), torch.full_like(labels, -1)
    for number, label in {*zip(image.tolist(), labels.tolist())}:
        rows = ((image == number) & (labels == label)).nonzero()[:, 0]
        expected[rows[nms(boxes[rows].double(), scores[rows].double(), threshold)]] = label
    assert torch.equal(suppress(preds, threshold).columns["labels"], expected)
    return int((expected >= 0).sum())


@pytest.mark.parametrize("threshold", [0, 0.25, 0.5, 0.7, 1])
@pytest.mark.parametrize("seed", range(3))
def test_whole_pixels_with_ties_padding_and_large_labels(seed, threshold, chunking):
    generator = torch.Generator().manual_seed(seed)
    corner, size = torch.randint(8, (2, 600, 2), generator=generator).float()
    scores = torch.randint(9, (600,), generator=generator) / 8
    labels = torch.tensor([-1, 0, 1, 2**40 + 1])[torch.randint(4, (600,), generator=generator)]
    corner[:20] += 1e6 * seed
    kept = check(torch.cat([corner, corner + size], 1) - 4, scores, labels, [200, 0, 1, 399], threshold)
    assert (kept < (labels >= 0).sum()) == (threshold < 1)


@pytest.mark.parametrize("length", [9, 200])
def test_every_other_box_of_a_chain_is_kept(length):
    boxes = torch.tensor([0.0, 0, 3, 1]) + torch.arange(length)[:, None] * torch.tensor([1, 0, 1, 0])
    assert check(boxes, -boxes[:, 0], torch.zeros(length).long(), [length], 0.4) == (length + 1) // 2


def test_a_pile_leaves_one_box():
    boxes = torch.tensor([0.0, 0, 9, 9]).repeat(1500, 1)
    assert check(boxes, torch.ones(1500), torch.zeros(1500).long(), [1500], 0.5) == 1
