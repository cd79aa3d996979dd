"""The callback under DDP. See test_distributed.py."""

import warnings

import lightning.pytorch
import pytorch_lightning
from torch.utils.data import DataLoader, SequentialSampler

from tests.support.lightning_replay import loader, module, trainer
from tests.support.logged_images import as_lists, assert_on_the_rectangle, drawings, scene
from tests.support.samples import HIT, MISS, assert_same, numbers, random_set, score, sides
from torchdetmetrics.lightning import DetectionMetricsCallback


def validated(package, world, loaders, **options):
    callback = DetectionMetricsCallback(**options)
    runner = trainer(package, [callback], devices=world, strategy="ddp", max_epochs=2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        runner.fit(module(package), loader([HIT] * 4), loaders)
    assert not [each for each in caught if "sync_dist" in str(each.message) or "Detection" in each.category.__name__]
    return callback, numbers(runner.callback_metrics)


def case_padding_is_dropped_without_ids(rank, world):
    for package, images in ((lightning.pytorch, [HIT, MISS, MISS, MISS, MISS]), (pytorch_lightning, [HIT])):
        logged = validated(package, world, loader(images))[1]
        assert_same(logged, {f"val_{k}": v for k, v in score(*sides(images)).items() if v == v}, 1e-7)


class Custom(SequentialSampler):
    """Lightning wraps a sampler that it does not know."""

    def __iter__(self):
        return iter(range(len(self.data_source)))


def case_several_loaders_of_masks(rank, world):
    preds, targets, options = random_set(0, "segm", images=7)
    images = list(zip(preds, targets))
    loaders = {"all": loader(images), "some": loader(images[:5], sampler=Custom(range(5)))}
    callback, logged = validated(lightning.pytorch, world, loaders, **options)
    for index, count in enumerate((7, 5)):
        expected = score(preds[:count], targets[:count], **options)
        assert_same(numbers(callback.evaluations[index]["segm"].summary()), expected, 0)
        assert_same(logged, {f"val_map/dataloader_idx_{index}": expected["map"]}, 1e-7)


def case_rank_0_draws_the_images_of_all_ranks(rank, world):
    def places(scenes, **strategy):
        callback = DetectionMetricsCallback(log_images=4, iou_type="segm", sync_on_compute=bool(strategy))
        logger = lightning.pytorch.loggers.logger.DummyLogger()
        runner = trainer(lightning.pytorch, [callback], logger=logger, max_epochs=2, **strategy)
        loaders = [DataLoader(own, 2, shuffle=True, collate_fn=as_lists) for own in (scenes, scenes[:1])]
        with drawings() as seen:
            runner.fit(module(lightning.pytorch, lambda self, batch: batch[2]), DataLoader(range(4)), loaders)
        for _, images in seen:
            assert_on_the_rectangle(images)
        return [[sides[1].extents.tolist() for _, _, sides, _ in images] for _, images in seen]

    scenes = [scene(number) for number in range(11)]
    together, alone = places(scenes, devices=world, strategy="ddp"), places(scenes)
    assert together == ([] if rank else alone) and (rank or list(map(len, together)) == [4, 1, 4, 1])
