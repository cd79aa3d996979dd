"""Both metric classes, without ids or options, behind the real loaders of each library. See test_distributed.py."""

import accelerate
import lightning
import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from tests.support.lightning_replay import loader, module, trainer
from tests.support.samples import dealt_images, sides
from torchdetmetrics import DetectionMetrics, MeanAveragePrecision

SIZES = (1, 5, 9, 12, 14)


def metrics():
    return torch.nn.ModuleList([DetectionMetrics(box_format="xywh"), MeanAveragePrecision("xywh")])


def assert_counted_once(size, deliver):
    """``deliver(loader)`` yields this rank's batches of image numbers."""
    images, ours = dealt_images(size, np.random.default_rng(size), "background"), metrics()
    for rows in deliver(DataLoader(range(size), batch_size=4)):
        for metric in ours:
            metric.update(*sides([images[n] for n in rows]))
    for metric, alone in zip(ours, metrics()):
        torch.testing.assert_close(metric.compute(), alone(*sides(images)), rtol=0, atol=0, equal_nan=True)


def case_a_distributed_sampler(rank, world):
    for size in SIZES:
        sampler = DistributedSampler(range(size), shuffle=False)
        assert_counted_once(size, lambda plain, sampler=sampler: DataLoader(plain.dataset, 4, sampler=sampler))


def case_fabric(rank, world):
    fabric = lightning.Fabric(accelerator="cpu", devices=world, strategy="ddp")
    fabric.launch()
    for size in SIZES:
        assert_counted_once(size, fabric.setup_dataloaders)


def case_metrics_held_in_a_lightning_module(rank, world):
    images, results = dealt_images(7, np.random.default_rng(0)), []
    model = module(lightning.pytorch, lambda self, batch: [metric.update(*batch) for metric in self.metrics])
    model.metrics = metrics()
    model.on_validation_epoch_end = lambda: results.extend(metric.compute() for metric in model.metrics)
    trainer(lightning.pytorch, [], devices=world, strategy="ddp").validate(model, loader(images), verbose=False)
    torch.testing.assert_close(results, [alone(*sides(images)) for alone in metrics()], rtol=0, atol=0, equal_nan=True)


class Stream(IterableDataset):
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        return iter(range(self.size))


def case_accelerate(rank, world):
    accelerator = accelerate.Accelerator(cpu=True)
    assert accelerator.num_processes == world
    try:
        for size in SIZES:
            assert_counted_once(size, accelerator.prepare)
            assert_counted_once(size, lambda plain: map(accelerator.gather_for_metrics, accelerator.prepare(plain)))
            assert_counted_once(size, lambda plain: map(accelerator.gather, accelerator.prepare(plain)))
        assert_counted_once(19, lambda plain: accelerator.prepare(DataLoader(Stream(19), batch_size=4)))
        assert_counted_once(19, lambda plain: DataLoader(Stream(19), batch_size=4))
    finally:
        accelerate.state.AcceleratorState._reset_state(True)
