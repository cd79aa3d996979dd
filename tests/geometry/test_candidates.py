"""The join of detections and objects, against all pairs."""

from dataclasses import replace

import pytest
import torch

from torchdetmetrics.geometry.candidates import Pairing, Windows, candidate_pairs


def scene(seed, detections, objects, images=3, classes=2):
    generator = torch.Generator().manual_seed(seed)
    image, object_image = (
        torch.randint(images, (n,), generator=generator).sort().values for n in (detections, objects)
    )
    groups = [
        each * classes + torch.randint(classes, each.shape, generator=generator) for each in (image, object_image)
    ]
    pairing = Pairing(
        detection_group=groups[0],
        object_group=groups[1],
        groups=images * classes,
        detection_image=image,
        object_image=object_image,
        images=images,
    )
    anchors, centers, sizes = (torch.rand(2, n, generator=generator).double() for n in (detections, objects, objects))
    return pairing, anchors * 100, centers * 100, sizes * 6


def joined(pairing, windows=None):
    blocks = [list(zip(detection.tolist(), object.tolist())) for detection, object in candidate_pairs(pairing, windows)]
    owners = [{detection for detection, _ in block} for block in blocks]
    assert sum(map(len, owners)) == len(set().union(*owners))  # No block splits a detection.
    return [pair for block in blocks for pair in block]


def pairs(flags):
    return list(map(tuple, flags.nonzero().tolist()))


@pytest.mark.parametrize(("detections", "objects"), [(0, 5), (5, 0), (1, 1), (40, 15)])
def test_without_windows_every_pair_of_a_group_comes_in_order(detections, objects, chunking):
    pairing = scene(0, detections, objects)[0]
    assert joined(pairing) == pairs(pairing.detection_group[:, None] == pairing.object_group)


@pytest.mark.parametrize("objects", [20, 600], ids=["sparse", "through the grid"])
@pytest.mark.parametrize("seed", range(4))
def test_windows_lose_no_pair_and_keep_no_far_one(seed, objects, chunking):
    pairing, anchors, centers, sizes = scene(seed, 300, objects)
    anchors[:, :objects] = (centers + sizes)[:, :300]  # These lie exactly on a window's corner.
    offsets = (anchors[:, :, None] - centers[:, None]).abs() / sizes[:, None]
    same_group = pairing.detection_group[:, None] == pairing.object_group
    result = joined(pairing, Windows.around(anchors, centers, sizes))
    assert result == sorted(result)
    assert set(pairs(same_group & (offsets <= 1 + 1e-12).all(0))) <= set(result)
    assert set(result) <= set(pairs(same_group & (offsets <= 1.1).all(0))) and result


def with_outliers(anchors, centers, sizes, reach):
    centers[:, 0] += 1e6
    anchors[:, 0] += 1e6
    centers[0, 1], anchors[1, 2] = -1e12, 1e12
    sizes[:, 3], sizes[0, 4], sizes[1, 5], sizes[:, 6] = torch.inf, 500, 500, 0
    reach[:, 7], reach[0, 8], reach[:, 9], reach[:, 10] = 1e9, 40, 200, 0


@pytest.mark.parametrize("outliers", [False, True])
@pytest.mark.parametrize("objects", [20, 600], ids=["sparse", "through the grid"])
@pytest.mark.parametrize("seed", range(3))
def test_touching_extents_are_paired_once_and_in_order(seed, objects, outliers, chunking):
    pairing, anchors, centers, sizes = scene(seed, 300, objects)
    reach = torch.randn(anchors.shape, generator=torch.Generator().manual_seed(seed)).double().exp()
    if outliers:
        with_outliers(anchors, centers, sizes, reach)
    sizes.clamp_(max=1e15)
    gaps = (anchors[:, :, None] - centers[:, None]).abs() / (sizes[:, None] + reach[:, :, None] + 1e-9)
    same_group = pairing.detection_group[:, None] == pairing.object_group
    result = joined(
        pairing, Windows.touching(pairing, anchors - reach, anchors + reach, centers - sizes, centers + sizes)
    )
    assert result == sorted(set(result))
    assert set(pairs(same_group & (gaps <= 1).all(0))) <= set(result)
    assert len(result) <= len(pairs(same_group & (gaps <= 1.1).all(0))) + 1


@pytest.mark.parametrize("touching", [False, True])
def test_outliers_leave_the_others_few_pairs_to_test(touching, monkeypatch):
    pairing, anchors, centers, sizes = scene(0, 2000, 2000, images=1, classes=1)
    sizes, reach, tested, hold = sizes / 6, torch.full_like(anchors, 0.5), [], Windows.hold
    with_outliers(anchors, centers, sizes, reach)
    monkeypatch.setattr(Windows, "hold", lambda self, *rows: tested.append(len(rows[0])) or hold(self, *rows))
    windows = Windows.around(anchors, centers, sizes)
    result = joined(pairing, replace(windows, reach=reach.T.float().contiguous()) if touching else windows)
    within = (anchors[:, :, None] - centers[:, None]).abs() <= sizes[:, None] + touching * reach[:, :, None]
    assert result == sorted(set(result)) and set(pairs(within.all(0))) <= set(result)
    assert sum(tested) < 15 * 2000
