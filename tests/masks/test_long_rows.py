"""Masks that are measured in longer rows than their image has give the same overlaps, boxes and fingerprints."""

import numpy as np
import pytest
import torch
from pycocotools import mask as codec

from tests.masks.test_forms import encoded, reference
from tests.support.samples import score
from torchdetmetrics import DetectionMetrics, mask_iou
from torchdetmetrics.masks.boxes import mask_boxes
from torchdetmetrics.masks.intersections import CountedMasks
from torchdetmetrics.masks.long_rows import long_row_sizes
from torchdetmetrics.masks.sets import mask_set
from torchdetmetrics.masks.words import padded_width
from torchdetmetrics.ops.devices import CPU, download

# Their long rows are whole rows of the image, or end within one, or are no multiple of eight.
SIZES = [(96, 128), (107, 160), (125, 75), (61, 333), (127, 131), (2, 9000)]


def blobs(count, size, seed):
    """Rectangles with holes. The first fills the image, the second is empty, and the third holds its last pixel."""
    generator = np.random.default_rng(seed)
    masks = np.zeros((count, *size), bool)
    for mask in masks[2:]:
        (top, bottom), (left, right) = (np.sort(generator.integers(0, length + 1, 2)) for length in size)
        mask[top:bottom, left:right] = generator.random((bottom - top, right - left)) < generator.choice([0.7, 1])
    masks[0] = masks[2, -1, -1] = True
    return torch.from_numpy(masks)


@pytest.mark.parametrize("size", SIZES)
def test_iou_is_that_of_pycocotools(size, chunking):
    own, others, crowds = blobs(6, size, 0), blobs(5, size, 1), [0, 0, 1, 0, 0]
    expected = codec.iou(encoded(own), encoded(others), crowds)
    for pair in [(own, others), (own * 0.9, others), (own, encoded(others)), (encoded(own), others.byte() * 255)]:
        np.testing.assert_array_equal(mask_iou(*pair, crowds), expected)


@pytest.mark.parametrize("form", [lambda masks: masks, encoded])
@pytest.mark.parametrize("sizes", [SIZES[:4], SIZES])
def test_a_batch_of_several_sizes(sizes, form, chunking):
    targets = [{"masks": blobs(5, size, n), "labels": torch.arange(5) % 2} for n, size in enumerate(sizes)]
    scores = torch.rand(len(sizes), 5, generator=torch.Generator().manual_seed(0))
    preds = [each | {"masks": each["masks"].roll(3, 2), "scores": own} for each, own in zip(targets, scores)]
    preds[1] = {key: value[:0] for key, value in preds[1].items()}
    ours = score(preds, [each | {"masks": form(each["masks"])} for each in targets], batch=8, iou_type="segm")
    assert ours["map"] == pytest.approx(reference(preds, targets), abs=1e-12)


def test_rows_are_long_unless_padding_them_would_cost_more():
    def sizes(*shapes):
        side = [torch.zeros(1, *shape, dtype=torch.bool) for shape in shapes]
        return long_row_sizes([side, [[]] * len(side)])

    assert sizes((480, 640), (375, 500)).tolist() == [[40, 7680], [25, 7500]]
    assert sizes((479, 641)).tolist() == [[479, 641]]
    assert sizes((480, 640), (479, 641))[:, 1].max() < 2000
    assert long_row_sizes([[torch.zeros(1, 64, 48).mT], [[]]]) is None


@pytest.mark.parametrize("size", SIZES[:4])
def test_a_fingerprint_does_not_depend_on_the_rows(size):
    """Another rank may meet the same image in a batch that is cut differently."""
    masks = blobs(5, size, 2)
    for rows in (None, long_row_sizes([[masks], [[]]])):
        own = mask_set([masks], ["masks"], CPU, 0.5, rows)
        counted = CountedMasks(own, *own.extents(download(own.survey())), padded_width(int(own.sizes[0, 1])), True)
        assert counted.marks.tolist() == [int(mask.flatten().nonzero().sum()) for mask in masks]


@pytest.mark.parametrize("size", [[10**30, 4], [-4, 4], "ab"])
def test_a_bad_size_is_named_where_its_image_has_no_predictions(size):
    good = {"masks": blobs(3, (8, 8), 0), "labels": torch.zeros(3).long()}
    with pytest.raises(ValueError, match=r"targets\[1\]"):
        DetectionMetrics(iou_type="segm").update(
            [good, {}],
            [good | {"masks": encoded(good["masks"])}, {"masks": [{"size": size, "counts": "0"}], "labels": [0]}],
        )


@pytest.mark.parametrize("size", SIZES)
def test_the_box_of_a_mask_is_that_of_pycocotools(size, chunking):
    masks = blobs(9, size, 3)
    expected = codec.toBbox(encoded(masks))
    expected[:, 2:] += expected[:, :2]
    np.testing.assert_array_equal(mask_boxes([masks], "preds", CPU, 0.5), expected)
