"""Cases that every process of a distributed run goes through together. See test_distributed.py."""

import copy
import pickle
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler

from tests.support.samples import (
    HIT,
    MISS,
    A,
    B,
    assert_same,
    found,
    numbers,
    random_boxes,
    random_poses,
    random_rotated,
    random_set,
    score,
    sides,
    truth,
    with_ids,
)
from torchdetmetrics import DetectionMetrics, DetectionWarning, MeanAveragePrecision, box_iou, evaluate
from torchdetmetrics.geometry import Similarity
from torchdetmetrics.lightning import DetectionMetricsCallback


def shared(images, **options):
    metric = DetectionMetrics(**options)
    for first in range(0, len(images), 2):
        metric.update(*sides(images[first : first + 2]))
    return metric


def result(images, **options):
    return numbers(shared(images, **options).compute())


def case_uneven_and_empty_ranks(rank, world):
    assert result([[HIT, MISS], [MISS], []][rank])["map"] == pytest.approx(34 / 101)
    for holder in range(world):
        assert result([HIT] * (rank == holder))["map"] == 1
    assert np.isnan(result([], iou_type=("bbox", "segm"))["segm_map"])


def case_sampler_padding(rank, world):
    for size in (1, 3, 4, 5):
        images = [HIT, MISS, MISS, MISS, HIT][:size]
        expected = score(*sides(images))
        with_id = [(pred, target | {"image_id": f"image {n}"}) for n, (pred, target) in enumerate(images)]
        for shuffle in (False, True):
            own = list(DistributedSampler(images, shuffle=shuffle))
            assert_same(result([images[n] for n in own], dataset_size=size), expected, 0)
            assert_same(result([with_id[n] for n in own]), expected, 0)
        assert_same(result(with_id), expected, 0)  # every rank saw everything


def case_ids_that_name_tiles_or_restart_on_each_rank(rank, world):
    box = [0, 0, 10 + rank, 10]
    tile = found((box, 0.9)), truth(box, image_id=0)
    assert result([tile, tile])["true_positives"] == 2 * world
    assert result([tile])["true_positives"] == world


def case_equal_scores(rank, world):
    images = [HIT, HIT, (found((B, 0.9)), truth(A)), (found((B, 0.9)), truth(A))]
    assert result(images[rank::world])["map"] == pytest.approx(51 / 101)


def case_every_geometry_and_protocol_under_any_sharding(rank, world):
    xywh, (preds, targets) = {"box_format": "xywh"}, random_boxes(5)
    federated = [target | {"neg_category_ids": [1], "not_exhaustive_category_ids": [2]} for target in targets]
    sets = [random_set(seed, kind) for seed, kind in enumerate(["bbox", "segm", ("bbox", "segm")])]
    sets += [(preds, federated, xywh | {"protocol": name}) for name in ("voc07", "voc12", "lvis", "ultralytics")]
    sets += [
        (*random_boxes(6, labels=(0, 300, 2**40), decimal=True), xywh),
        (*random_poses(1), xywh | {"iou_type": "keypoints"}),
        (*random_rotated(1), {"iou_type": "rotated", "box_format": "cxcywhr"}),
        (preds, targets, xywh | {"iou_type": "center"}),
        (preds, targets, {"iou_type": Similarity(lambda a, b: box_iou(a, b, "xywh"))}),
    ]
    for seed, (preds, targets, options) in enumerate(sets):
        expected, rng = score(preds, targets, per_class=True, **options), np.random.default_rng(seed)
        assert_same(result(list(zip(preds, targets))[rank::world], per_class=True, **options), expected, 0)
        images, owner = list(zip(preds, with_ids(targets, torch.arange(8)))), rng.integers(seed % 2, world, 8)
        own = [images[n] for n in rng.permutation(8) if owner[n] == rank or n == 3]
        assert_same(result(own, per_class=True, **options), expected, 0)


def case_analyses(rank, world):
    for iou_type in ("bbox", "segm"):
        preds, targets, options = random_set(2, iou_type)
        evaluations = (
            shared(list(zip(preds, targets))[rank::world], diagnostics=True, **options).evaluate(),
            evaluate(preds, targets, diagnostics=True, **options),
        )
        ours, expected = (
            [e.best(2, per_class=True).table().to_dicts(), e.pr_curve(1).table().to_dicts(), e.per_image().to_dicts(),
             e.score_curves().f1.tolist(), e.confusion_matrix().tolist(), e.errors().ap_lost, e.calibration().ece,
             e.interval(resamples=20), e.interval("f1", resamples=20)]
            for e in evaluations
        )  # fmt: skip
        assert ours == expected


def case_the_adapter(rank, world):
    preds, targets = random_boxes(3)
    options = {"class_metrics": True, "extended_summary": True, "average": "micro"}
    metric = MeanAveragePrecision("xywh", **options)
    metric.update(preds[rank::world], targets[rank::world])
    torch.testing.assert_close(
        metric.compute(), MeanAveragePrecision("xywh", **options)(preds, targets), rtol=0, atol=0
    )


def case_ranks_with_different_dtypes(rank, world):
    dtype = (torch.bfloat16, torch.float64, torch.float32)[rank]
    pred = {key: value.to(dtype) for key, value in found((A, 0.5), labels=[rank * 128]).items()}
    assert result([(pred, truth(A, labels=[rank * 128]))])["map"] == 1


def case_a_later_update_on_one_rank(rank, world):
    metric = shared([HIT])
    assert metric.compute()["recall"] == 1
    if rank == 0:
        assert metric(*sides([MISS]))["recall"] == 0  # forward is no collective call
    assert metric.compute()["recall"].item() == world / (world + 1)
    assert result([HIT if rank else MISS], sync_on_compute=False)["recall"] == bool(rank)


def case_a_group_of_some_ranks(rank, world):
    group, box = dist.new_group([0, world - 1]), [0, 0, 10 + rank, 10]
    if rank in (0, world - 1):
        metric = shared([(found((box, 0.9)), truth(box))], process_group=group)
        for twin in (metric, copy.deepcopy(metric), metric.clone(), pickle.loads(pickle.dumps(metric))):
            assert twin.compute()["true_positives"] == 2
        assert copy.deepcopy(DetectionMetricsCallback(process_group=group))._session.group is group


def case_a_group_that_another_process_stored(rank, world):
    metric, box = DetectionMetrics(), [0, 0, 10 + rank, 10]
    metric.update([found((box, 0.9))], [truth(box)])
    state = metric.__getstate__()
    metric.__setstate__(state | {"process_group": {"name": "gone", "ranks": list(range(world))}})
    assert metric.compute()["true_positives"] == world
    metric.__setstate__(state | {"process_group": {"name": "gone", "ranks": [0]}})
    with pytest.raises(ValueError, match=r"metric.process_group = .*new_group\(\[0\]\)"):
        metric.compute()


def case_trouble_on_one_rank_reaches_all(rank, world):
    with pytest.raises(ValueError, match=r"On rank 1: targets\['boxes'\] of image 1"):
        result([HIT, (HIT[0], truth([9, 9, 1, 1]))] if rank == 1 else [HIT])
    with pytest.raises(ValueError, match="different options"):
        result([HIT], iou_thresholds=[0.5 + rank / 10])
    with pytest.warns(DetectionWarning, match="1 of"):
        result([(found(([torch.nan] * 4, 0.9)), truth(A))] if rank == 1 else [HIT])
    assert result([HIT])["map"] == 1


def case_collectives_and_bytes(rank, world):
    preds, targets = random_boxes(rank, images=300, labels=range(80), ties=False)
    metric = shared(list(zip(preds, with_ids(targets, range(300 * rank, 300 * rank + 300)))), box_format="xywh")
    with torch.profiler.profile() as profile, mock.patch.object(dist, "all_gather", wraps=dist.all_gather) as gather:
        metric.compute()
    assert sum(event.name.startswith("c10d::") for event in profile.events()) == gather.call_count == 2
    assert sum(call.args[1].nbytes for call in gather.call_args_list) <= 32 * sum(len(p["labels"]) for p in preds)
