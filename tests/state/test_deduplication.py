"""Every image counts once, whichever way real samplers deal and pad the data set, and no real image is dropped."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from accelerate.data_loader import BatchSamplerShard
from torch.utils.data import BatchSampler, DistributedSampler

from tests.support.samples import HIT, MISS, assert_same, dealt_images, numbers, sides, with_masks
from tests.support.simulated_ranks import on_simulated_ranks
from torchdetmetrics import DetectionMetrics, DetectionWarning, MeanAveragePrecision, evaluate

NOISE = (("boxes", 0.05), ("scores", 0.002))


def by_sampler(size, world, batch):
    samplers = (DistributedSampler(range(size), world, rank, shuffle=False) for rank in range(world))
    return [list(BatchSampler(sampler, batch, False)) for sampler in samplers]


def by_accelerate(size, world, batch):
    return [list(BatchSamplerShard(BatchSampler(range(size), batch, False), world, rank)) for rank in range(world)]


def gathered(shards):
    return [[[n for batch in batches for n in batch] for batches in zip(*shards)]] * len(shards)


def with_ids(images, ids):
    return [(pred, target | {"image_id": image_id}) for (pred, target), image_id in zip(images, ids)]


def run(images, shards, kind=DetectionMetrics, repeat=None, **options):
    """``repeat(prediction)`` changes the predictions of the images that a loader deals again."""
    seen = set()

    def fill(rank):
        metric = kind(box_format="xywh", **options)
        for rows in shards[rank]:
            preds, targets = sides([images[n] for n in rows])
            for place, n in enumerate(rows):
                preds[place] = repeat(preds[place]) if repeat and n in seen else preds[place]
                seen.add(n)
            metric.update(preds, targets)
        return metric

    finish = DetectionMetrics.evaluate if kind is DetectionMetrics else kind.compute
    return on_simulated_ranks(fill, len(shards), finish)


def assert_as_one_process(images, shards, **options):
    ours = run(images, shards, **options)
    expected = evaluate(*sides(images), box_format="xywh", iou_type=options.get("iou_type", "bbox"))
    assert ours.per_image(0).to_dicts() == expected.per_image(0).to_dicts()
    assert_same(numbers(ours.summary()), numbers(expected.summary()), 0)


def random_case(seed):
    rng = np.random.default_rng(seed)
    return rng, (int(rng.integers(1, (6, 50)[seed % 3 > 0])), int(rng.integers(2, 6)), int(rng.integers(1, 9)))


@pytest.fixture(params=[by_sampler, by_accelerate])
def deal(request, monkeypatch):
    under_accelerate = request.param is by_accelerate
    monkeypatch.setitem(sys.modules, "accelerate.state", SimpleNamespace(is_initialized=lambda: under_accelerate))
    return request.param


@pytest.mark.parametrize("kind", ["distinct", "background", "fixed camera"])
@pytest.mark.parametrize("seed", range(30))
def test_random_sizes_ranks_and_batches(deal, kind, seed):
    rng, shape = random_case(seed)
    images = dealt_images(shape[0], rng, kind)
    images = with_ids(images, rng.permutation(shape[0])) if seed % 4 == 0 else images
    assert_as_one_process(images, deal(*shape), dataset_size=shape[0] if seed % 5 == 0 else None)


@pytest.mark.parametrize("kind", ["distinct", "background", "fixed camera"])
@pytest.mark.parametrize("seed", range(30, 45))
def test_repeats_whose_predictions_differ_a_little(deal, kind, seed):
    rng, shape = random_case(seed)

    def noisy(pred):
        return pred | {key: pred[key] + torch.tensor(rng.normal(0, spread, pred[key].shape)) for key, spread in NOISE}

    assert len(run(dealt_images(shape[0], rng, kind), deal(*shape), repeat=noisy).image_ids) == shape[0]


@pytest.mark.parametrize("kind", ["distinct", "fixed camera"])
def test_every_length_of_padding(deal, kind):
    """Where Accelerate pads by one image more than whole batches, part of its padding looks like a sampler's."""
    images = dealt_images(24, np.random.default_rng(0), kind)
    for size in range(1, 25):
        assert_as_one_process(images[:size], deal(size, 4, 3))


def test_unique_targets_prove_a_repeat_whatever_it_predicts(deal):
    images = dealt_images(13, np.random.default_rng(0))
    assert len(run(images, deal(13, 3, 2), repeat=lambda pred: MISS[0]).image_ids) == 13


@pytest.mark.parametrize("size", [10, 14])
def test_the_padding_shows_the_order_of_equal_scores_by_itself(size):
    assert_as_one_process(dealt_images(size, np.random.default_rng(size)), by_accelerate(size, 2, 4))


@pytest.mark.parametrize("calls", ["each image", "whole epoch"])
def test_updates_that_are_not_the_loaders_batches(calls):
    shards = [[n for batch in batches for n in batch] for batches in by_accelerate(19, 2, 4)]
    shards = [[[n] for n in rows] if calls == "each image" else [rows] for rows in shards]
    assert_as_one_process(dealt_images(19, np.random.default_rng(0)), shards)


@pytest.mark.parametrize("seed", range(12))
def test_data_that_the_caller_has_gathered(deal, seed):
    rng, shape = random_case(seed)
    images, shards = dealt_images(shape[0], rng, ["distinct", "fixed camera"][seed % 2]), gathered(deal(*shape))
    assert sorted(run(images, shards).per_image(0)["true_positives"]) == sorted(
        evaluate(*sides(images), box_format="xywh").per_image(0)["true_positives"]
    )
    assert_as_one_process(images, [list(BatchSampler(range(shape[0]), shape[2], False))] * shape[1])


def test_masks_that_differ_only_in_where_they_are(deal):
    boxes = torch.tensor([[[8.0 * n, 8, 16, 16]] for n in range(7)])
    images = [[{"boxes": box, "labels": torch.zeros(1).long()} for box in boxes]] * 2
    images = list(zip(*([with_masks([sample])[0] for sample in side] for side in images)))
    for size in (6, 7):
        assert_as_one_process(images[:size], deal(size, 2, 3), iou_type="segm")


def test_the_adapter(deal):
    images = dealt_images(11, np.random.default_rng(0))
    expected = MeanAveragePrecision("xywh", class_metrics=True)(*sides(images))
    torch.testing.assert_close(run(images, deal(11, 3, 2), MeanAveragePrecision, class_metrics=True), expected)


@pytest.mark.parametrize("ids", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_clean_and_corrupted_copies_both_count(deal, seed, ids):
    rng, (size, world, batch) = random_case(seed)
    clean = dealt_images(size + 2, rng)
    clean = with_ids(clean, range(size + 2)) if ids else clean
    corrupted = [(pred, target) for (pred, _), (_, target) in zip(dealt_images(size + 2, rng), clean)]
    images = [image for pair in zip(clean, corrupted) for image in pair]
    assert_as_one_process(images, deal(len(images), world, batch))


def test_real_images_that_look_like_padding_all_count(deal):
    rng = np.random.default_rng(0)
    images, blank = dealt_images(12, rng), (MISS[0], MISS[0])
    assert_as_one_process([*images[:5], images[2], *images[6:]], deal(12, 2, 2))
    assert_as_one_process([blank, *images[1:11], blank], deal(12, 2, 2))
    assert_as_one_process([blank] * 12, deal(12, 2, 2))
    background = [(pred, MISS[0]) for pred, _ in images]
    assert_as_one_process([background[0], *images[1:11], background[11]], deal(12, 2, 2))
    assert_as_one_process(with_ids(background[:4] + images[4:], np.arange(12) // 2), deal(12, 2, 2))
    assert_as_one_process(with_ids([background[0], *images[1:11], background[11]], [0] * 12), deal(12, 2, 2))


def test_frames_of_a_still_video_all_count():
    (pred, target), rng = dealt_images(1, np.random.default_rng(0))[0], np.random.default_rng(1)
    drift = np.cumsum(rng.normal(0, 0.001, (61, 3)), 0)
    frames = [(pred | {"scores": pred["scores"] + torch.tensor(step)}, target) for step in drift]
    assert_as_one_process(frames[:60], by_sampler(60, 3, 4))
    assert_as_one_process(frames, by_sampler(61, 3, 4))


def test_a_known_size_drops_augmented_repeats_and_warns_of_too_many():
    images = dealt_images(6, np.random.default_rng(0))
    assert len(run(images, by_sampler(6, 2, 2), dataset_size=5).image_ids) == 5
    with pytest.warns(DetectionWarning, match="6 images of a data set of 3"):
        run(images, by_sampler(6, 2, 2), dataset_size=3)
    assert len(run([HIT] * 4, by_sampler(4, 2, 2), dataset_size=4).image_ids) == 4


def test_a_still_video_in_one_update_per_rank():
    (pred, target), rng = dealt_images(1, np.random.default_rng(0))[0], np.random.default_rng(1)
    frames = [(pred | {"scores": pred["scores"] + torch.tensor(rng.normal(0, 0.003, 3))}, target) for _ in range(200)]
    assert_as_one_process(frames, by_sampler(200, 2, 100))


@pytest.mark.parametrize("ids", [False, True])
@pytest.mark.parametrize(("size", "world", "batch"), [(100, 3, 4), (97, 2, 4), (499, 4, 8), (50, 8, 16), (20, 3, 4)])
def test_a_corrupted_copy_after_the_whole_clean_set(deal, size, world, batch, ids):
    rng = np.random.default_rng(0)
    clean = with_ids(dealt_images(size, rng), range(size)) if ids else dealt_images(size, rng)
    corrupted = [(pred, target) for (pred, _), (_, target) in zip(dealt_images(size, rng), clean)]
    assert_as_one_process(clean + corrupted, deal(2 * size, world, batch))


@pytest.mark.parametrize("updates", ["whole epoch", "each image of the epoch", "each rank's batch", "each image"])
@pytest.mark.parametrize("known", [False, True])
def test_padding_that_was_gathered_in_other_ways(deal, updates, known):
    shards, images = deal(35, 3, 8), dealt_images(35, np.random.default_rng(0))
    by_step = [batch for batches in zip(*shards) for batch in batches]
    by_epoch = [n for batches in shards for batch in batches for n in batch]
    calls = {
        "whole epoch": [by_epoch],
        "each image of the epoch": [[n] for n in by_epoch],
        "each rank's batch": by_step,
        "each image": [[n] for batch in by_step for n in batch],
    }
    ours = run(images, [calls[updates]] * 3, dataset_size=35 if known else None)
    expected = evaluate(*sides(images), box_format="xywh")
    assert sorted(ours.per_image(0)["true_positives"]) == sorted(expected.per_image(0)["true_positives"])
