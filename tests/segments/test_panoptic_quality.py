"""``PanopticQuality`` against the rules and torchmetrics, and in the places where a metric is used."""

import copy
import io
import pickle

import lightning.pytorch
import numpy as np
import pytest
import torch
import torchmetrics
from torchmetrics.detection import PanopticQuality as Reference

from tests.support.lightning_replay import loader, module, trainer
from tests.support.panoptic_scenes import STUFFS, THINGS, as_pairs, by_the_rules, expected_pq, scenes, with_merged_stuff
from tests.support.stand_in_device import DEVICE, FakeAccelerator
from torchdetmetrics import PanopticQuality
from torchdetmetrics.lightning import DetectionMetricsCallback
from torchdetmetrics.segments import histogram


def close(found, expected, tolerance=1e-14):
    np.testing.assert_allclose(np.array(found), expected, rtol=0, atol=tolerance)


def per_class(preds, targets):
    return PanopticQuality(THINGS, STUFFS, True, True, True)(preds, targets)


def image(ids, *categories, **fields):
    listed = [{"id": n, "category_id": each, **fields} for n, each in enumerate(categories, 1)]
    return [{"segmentation": torch.tensor([ids]), "segments_info": listed}]


@pytest.mark.parametrize("seed", range(15))
def test_both_forms_follow_the_rules(seed, chunking):
    preds, targets = scenes(seed, 20)
    close(per_class(preds, targets), np.nan_to_num(by_the_rules(preds, targets)))
    preds, targets = scenes(seed, size=(5, 4), crowds=False)
    merged = with_merged_stuff(preds), with_merged_stuff(targets)
    expected, pairs = np.nan_to_num(by_the_rules(*merged)), (as_pairs(preds), as_pairs(targets))
    channels_first = pairs[0].permute(0, 3, 1, 2).contiguous().permute(0, 2, 3, 1)
    for sides in (pairs, (channels_first, merged[1]), (list(pairs[0].to(torch.int8)), pairs[1].numpy())):
        close(per_class(*sides), expected)


def test_colliding_hashes_change_nothing(monkeypatch):
    monkeypatch.setattr(histogram, "_MIXER", 0)
    close(per_class(*scenes(0)), np.nan_to_num(by_the_rules(*scenes(0))))


@pytest.mark.parametrize("flags", [(a, b) for a in (False, True) for b in (False, True)])
@pytest.mark.parametrize("spatial", [(48,), (6, 8), (2, 3, 8)])
def test_torchmetrics_agrees_where_no_prediction_is_void(flags, spatial):
    preds, targets = scenes(1, size=(6, 4), crowds=False)
    sides = as_pairs(preds, void=STUFFS[0]).view(6, *spatial, 2), as_pairs(targets).view(6, *spatial, 2)
    ours, theirs = (kind({*THINGS, 55}, STUFFS, False, *flags) for kind in (PanopticQuality, Reference))
    for part in (slice(2), slice(2, 6)):
        torch.testing.assert_close(*(m(*(side[part] for side in sides)) for m in (ours, theirs)), rtol=0, atol=1e-7)
    torch.testing.assert_close(ours.compute(), theirs.compute(), rtol=0, atol=1e-7)


def test_nothing_gives_nan():
    metric = PanopticQuality(THINGS, STUFFS)
    assert metric.compute().isnan()
    for shape in ((0, 4, 2), (2, 0, 2)):
        assert metric(torch.zeros(shape).long(), torch.zeros(shape).long()).isnan()
    assert metric(image([0, 0]), image([0, 0])).isnan()
    metric.update(image([1, 1], 7), image([1, 1], 7))
    assert metric.summary()["pq_things"] == 1 and metric.summary()["pq_stuff"].isnan()


def test_pixels_are_counted_whatever_area_is_listed():
    assert PanopticQuality(THINGS, STUFFS)(image([1, 1], 7), image([1, 1], 7, area=800)) == 1


@pytest.mark.parametrize(
    ("preds", "message"),
    [
        (image([1, 1], 5), r"preds\[0\]: Unknown categories found: \[5\]"),
        (torch.full((1, 1, 2, 2), 5), "Unknown categories"),
        (image([1, 2], 7), "2 only in the map"),
        (image([1, 1], 7, 7), "2 only in the list"),
        (image([1, 1], 7, 3, id=1), "several with the id 1"),
        (image([1, 1], None), "'category_id'"),
        (image([1, 1, 1], 7), "same shape"),
        (image([1, 1], 7) * 2, "equally many images"),
        (image([1, 0.5], 7), "whole ids"),
        (torch.zeros(1, 2, 3), "2 channels"),
        ([{"masks": 0}], "'segmentation' and 'segments_info'"),
    ],
)
def test_bad_predictions_are_refused_and_lose_nothing(preds, message):
    metric = PanopticQuality(THINGS, STUFFS)
    metric.update(image([1, 1], 7), image([1, 1], 7))
    with pytest.raises(ValueError, match=message):
        metric.update(preds, image([1, 1], 7))
    assert metric.compute() == 1


@pytest.mark.parametrize("arguments", [([1], [1]), ([], []), ([1.5], [2]), (["a"], [2])])
def test_bad_categories_are_refused_as_in_torchmetrics(arguments):
    with pytest.raises((TypeError, ValueError)) as theirs:
        Reference(*arguments)
    with pytest.raises(theirs.type):
        PanopticQuality(*arguments)


@pytest.mark.parametrize("pairs", [False, True])
def test_pixels_stay_on_the_device(pairs):
    preds, targets = scenes(2, 16, (6, 6))
    sides = (as_pairs(preds), as_pairs(targets)) if pairs else (preds, targets)
    expected, metric = PanopticQuality(THINGS, STUFFS, True)(*sides), PanopticQuality(THINGS, STUFFS, True)
    with FakeAccelerator() as accelerator:
        moved = [
            side.to(DEVICE) if pairs else [each | {"segmentation": each["segmentation"].to(DEVICE)} for each in side]
            for side in sides
        ]
        accelerator.host_syncs.clear()
        metric.update(*moved)
        assert len(accelerator.host_syncs) == 3 and not accelerator.slow
        result = metric.compute()
        assert result.device == metric.device == DEVICE and result.cpu() == expected


def test_collections_copies_and_merging():
    (preds, targets), metric = scenes(3), PanopticQuality(THINGS, STUFFS)
    collection = torchmetrics.MetricCollection({"pq": metric, "all": PanopticQuality(THINGS, STUFFS, False, True)})
    collection.update(preds[:2], targets[:2])
    close(collection(preds=preds[2:4], target=targets[2:4])["pq"], expected_pq(preds[2:4], targets[2:4]))
    close(collection.compute()["all"], np.nanmean(by_the_rules(preds[:4], targets[:4]), 0))
    torch.save(metric.half(), file := io.BytesIO())
    for twin in (copy.deepcopy(metric), pickle.loads(pickle.dumps(metric)), torch.load(io.BytesIO(file.getvalue()))):
        rest = PanopticQuality(THINGS, STUFFS)
        rest.update(preds[4:], targets[4:])
        twin.merge_state(rest)
        close(twin.compute(), expected_pq(preds, targets))
    with pytest.raises(ValueError, match="different options"):
        metric.merge_state(PanopticQuality([1], [2]))
    collection.reset()
    assert metric.compute().isnan()


def test_the_stored_keys():
    batch = {"counts": torch.tensor([[2], [1]]), "true": torch.tensor([[0.0, 0], [0, 0], [0.5, 0.5], [0.25, 0.75]])}
    batch |= {"predicted": torch.tensor([[0.0], [0], [0.375], [0.2], [0.75]]), "image_ids": ["a"]}
    stored = {"version": 1, "things": [1], "stuffs": [], "allow_unknown_preds_category": False, "dataset_size": None}
    metric = PanopticQuality([5], [6])
    metric.__setstate__(metric.__getstate__() | {"_accumulator": stored | {"batches": [batch]}})
    assert metric.compute() == 0.5
    with pytest.raises(ValueError, match="Upgrade"):
        metric.__setstate__(metric.__getstate__() | {"_accumulator": stored | {"version": 2}})


def test_logged_from_a_module_and_by_the_callback(tmp_path, capsys):
    def step(self, batch):
        self.pq(*batch)
        self.log("own", self.pq, on_step=True, on_epoch=True, batch_size=2)
        return batch[0]

    (preds, targets), model = scenes(4), module(lightning.pytorch, step)
    model.pq = PanopticQuality(THINGS, STUFFS)
    callback = DetectionMetricsCallback(panoptic=model.pq, print_table=True)
    model.hparams.update(metric=model.pq, callback=callback)
    runner, images = trainer(lightning.pytorch, [callback], max_epochs=2), loader(list(zip(preds, targets)))
    runner.fit(model, images, images)
    logged, rules = runner.callback_metrics, by_the_rules(preds, targets)
    close([logged["own_epoch"], logged["val_pq"]], [expected_pq(preds, targets)] * 2, 1e-7)
    close([logged["val_sq_things"], logged["val_rq_stuff"]], [rules[:3, 1].mean(), rules[3:, 2].mean()], 1e-7)
    assert "val_pq, epoch 1" in capsys.readouterr().out

    runner.save_checkpoint(tmp_path / "model.ckpt")
    restored = torch.load(tmp_path / "model.ckpt")["hyper_parameters"]
    assert restored["metric"].things == set(THINGS)
    tester = trainer(lightning.pytorch, [restored["callback"]])
    first, second = tester.test(module(lightning.pytorch), [images, loader([(preds[0], targets[0])])], verbose=False)
    close(first["test_pq/dataloader_idx_0"], expected_pq(preds, targets), 1e-7)
    close(second["test_pq/dataloader_idx_1"], expected_pq(preds[:1], targets[:1]), 1e-7)
    with pytest.raises(ValueError, match="second callback"):
        DetectionMetricsCallback(panoptic=model.pq, iou_type="segm")
