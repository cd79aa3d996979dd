"""The ``dota`` protocol against the development kit's numbers, and against a loop over its rules."""

from dataclasses import replace

import pytest
import torch

from tests.support import shape_references
from tests.support.samples import assert_same, random_rotated, score
from torchdetmetrics.files import read
from torchdetmetrics.structures.box_formats import to_corners

OPTIONS = {"protocol": "dota", "box_format": "xyxyxyxy"}


def test_real_detections(data):
    """Scores have three decimals, and the kit leaves the order of equal ones open. Its numbers are for the files'."""
    files = read(data / "dota/row_DOTA_labels", data / "dota/result_classname", iou_type="rotated")
    by_id = ([side[image] for image in range(4)] for side in (files.preds, files.targets))
    assert_same(score(files.preds, files.targets, protocol="dota"), shape_references.dota(*by_id))

    order = files.targets.positions_of(["P0019", "P0007", "P0003", "P0004"])
    preds, targets = files.preds[order], replace(files.targets[order], image_ids=None)
    ours = score(preds, targets, protocol="dota", class_names=files.class_names, per_class=True)
    expected = {
        "map": 0.714576590825,
        "map/harbor": 0.676437038139,
        "map/large-vehicle": 0.876430219530,
        "map/ship": 0.429752066116,
        "map/small-vehicle": 0.875687039517,
    }
    assert_same(ours, expected, 1e-11)
    plain = targets.with_columns(difficult=torch.zeros_like(targets.columns["difficult"]))
    assert_same(score(preds, plain, protocol="dota"), {"map": 0.731687997003}, 1e-11)


@pytest.mark.parametrize("seed", range(4))
def test_seeded_quadrilaterals(seed, chunking):
    (preds, targets), generator = random_rotated(seed, most=20), torch.Generator().manual_seed(seed)
    for sample in (*preds, *targets):
        corners = to_corners(sample["boxes"], "cxcywhr").permute(2, 1, 0)
        sample["boxes"] = corners + 2 * torch.rand(corners.shape, generator=generator)
        if "iscrowd" in sample:
            sample["difficult"] = sample.pop("iscrowd") * 2
    assert_same(score(preds, targets, batch=3, **OPTIONS), shape_references.dota(preds, targets))


@pytest.mark.parametrize(("right", "expected"), [(10, 0), (10.001, 1)])
@pytest.mark.parametrize("turn", [1, 3 + 4j, 1 + 7j, 5 - 3j])
def test_an_iou_of_one_half_is_no_match(right, expected, turn):
    def box(width):
        corners = torch.tensor([0, width, width + 6j, 6j], dtype=torch.complex128) * turn + (100 + 200j)
        return {"boxes": torch.view_as_real(corners)[None], "labels": [0], "scores": [0.9]}

    assert score([box(right)], [box(20)], **OPTIONS)["map"] == expected
