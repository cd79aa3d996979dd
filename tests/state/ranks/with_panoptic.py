"""Panoptic quality across ranks. See test_distributed.py."""

import lightning.pytorch
import pytest
import torch
from torch.utils.data import DistributedSampler

from tests.support.lightning_replay import loader, module, trainer
from tests.support.panoptic_scenes import STUFFS, THINGS, as_pairs, expected_pq, scenes
from torchdetmetrics import PanopticQuality
from torchdetmetrics.lightning import DetectionMetricsCallback


def _sampled(images, shuffle, **options):
    metric = PanopticQuality(THINGS, STUFFS, True, **options)
    for batch in loader(images, sampler=DistributedSampler(images, shuffle=shuffle)):
        metric.update(*batch)
    return metric.compute().item()


def case_panoptic_padding_counts_once(rank, world):
    for count in (1, 2, 5, 6, 7):
        preds, targets = scenes(count, count, (5, 5))
        named = [target | {"image_id": f"n{n}"} for n, target in enumerate(targets)]
        for sides in ((preds, targets), (preds, named), (as_pairs(preds), as_pairs(targets))):
            expected = PanopticQuality(THINGS, STUFFS, True)(*sides).item()
            for shuffle in (False, True):
                assert _sampled(list(zip(*sides)), shuffle) == pytest.approx(expected, abs=1e-14), count


def case_panoptic_images_that_differ_only_in_position_all_count(rank, world):
    targets = torch.zeros(7, 1, 20, 2).long() + STUFFS[0]
    for n in range(7):
        targets[n, :, n % 6 : n % 6 + 5] = THINGS[0]
    preds = torch.stack([target.roll(n % 6 // 2, 1) for n, target in enumerate(targets)])
    for count in (6, 5):
        expected = PanopticQuality(THINGS, STUFFS)(preds[:count], targets[:count]).item()
        assert _sampled(list(zip(preds[:count], targets[:count])), False) == expected
    expected = PanopticQuality(THINGS, STUFFS)(preds, targets).item()
    assert _sampled(list(zip(preds, targets)), False, dataset_size=7) == expected


def case_panoptic_with_empty_ranks(rank, world):
    sides, metric = scenes(0), PanopticQuality(THINGS, STUFFS)
    assert metric.compute().isnan()
    if rank == 1:
        metric.update(*sides)
    assert metric.summary()["pq"].item() == pytest.approx(expected_pq(*sides), abs=1e-14)


def case_panoptic_in_lightning(rank, world):
    def step(self, batch):
        self.pq.update(*batch)
        self.log("own", self.pq, batch_size=2)
        return batch[0]

    sides, model = scenes(1, 5), module(lightning.pytorch, step)
    model.pq = PanopticQuality(THINGS, STUFFS)
    runner = trainer(lightning.pytorch, [DetectionMetricsCallback(panoptic=model.pq)], devices=world, strategy="ddp")
    runner.fit(model, loader(list(zip(*sides))), loader(list(zip(*sides))))
    for key in ("own", "val_pq"):
        assert runner.callback_metrics[key].item() == pytest.approx(expected_pq(*sides), abs=1e-7)
