"""``ground_truth=`` gives the official number, whatever the pipeline has done to the targets."""

import copy
import io
import json
import pickle

import lightning.pytorch as pl
import numpy as np
import pytest
import torch
from pycocotools.coco import COCO

from tests.support.coco_sets import SETS, load_set
from tests.support.samples import assert_same, numbers
from tests.support.simulated_ranks import on_simulated_ranks
from tests.support.stand_in_device import DEVICE, FakeAccelerator
from torchdetmetrics import DetectionMetrics, evaluate
from torchdetmetrics.files import read
from torchdetmetrics.lightning import DetectionMetricsCallback

KEYS = ("map", "map_50", "map_75", "map_small", "map_medium", "map_large", "mar_1", "mar_10", "mar_100")
POSE_KEYS = ("map", "map_50", "map_75", "map_medium", "map_large", "mar_20")


@pytest.fixture(scope="module", params=SETS)
def public(request, data):
    return request.param, *load_set(data, request.param)


def document(shift=0):
    """Three images with one object each, of the categories 3, 7 and 3, and one background image."""
    return {
        "images": [{"id": n, "height": 100, "width": 200} for n in (30, 10, 20, 40)],
        "annotations": [
            {"id": n, "image_id": n, "category_id": label, "bbox": [n + shift, 0, 20, 20], "area": 400, "iscrowd": 0}
            for n, label in ((10, 3), (20, 7), (30, 3))
        ],
        "categories": [{"id": 3, "name": "boat"}, {"id": 7, "name": "buoy"}],
    }


def hit(image_id, label=None, shift=0.0):
    box = torch.tensor([[image_id, 0, image_id + 20, 20]]) + shift
    label = {20: 7}.get(image_id, 3) if label is None else label
    return {"boxes": box, "scores": torch.tensor([0.9]), "labels": torch.tensor([label])}


def assert_official(result, iou_type, stats):
    keys = POSE_KEYS if iou_type == "keypoints" else KEYS
    assert [float(result[key].nan_to_num(-1)) for key in keys] == pytest.approx(stats[: len(keys)], abs=1e-12)


@pytest.mark.parametrize("world", [1, 2, 3])
def test_the_public_sets_equal_pycocotools_under_a_padding_sampler(public, world):
    iou_type, path, preds, stats = public
    ids = list(preds)[::-1]

    def fill(rank):
        metric = DetectionMetrics(iou_type=iou_type, ground_truth=path)
        own = [ids[n] for n in torch.utils.data.DistributedSampler(ids, world, rank, shuffle=False)]
        for first in range(0, len(own), 5):
            spoiled = [{"image_id": torch.tensor([key]), "boxes": "unread"} for key in own[first : first + 5]]
            metric.update([preds[key] for key in own[first : first + 5]], spoiled)
        return metric

    evaluation = fill(0).evaluate() if world == 1 else on_simulated_ranks(fill, world)
    assert_official(evaluation.summary(), iou_type, stats)
    assert evaluation.image_ids == sorted(ids)


def test_every_source_gives_the_same(public):
    iou_type, path, preds, stats = public
    files = read(path, iou_type=iou_type)
    for source in (str(path), json.loads(path.read_text()), COCO(path), files, files.targets):
        assert_official(evaluate(preds, iou_type=iou_type, ground_truth=source).summary(), iou_type, stats)


def test_a_stored_metric_needs_no_file(public):
    iou_type, path, preds, stats = public
    metric, ids = DetectionMetrics(iou_type=iou_type, ground_truth=path), list(preds)
    metric.update({key: preds[key] for key in ids[:7]})
    torch.save(metric, saved := io.BytesIO())
    restored = torch.load(io.BytesIO(saved.getvalue()))
    restored.update({key: preds[key] for key in ids[7:]})
    assert_official(restored.compute(), iou_type, stats)


def test_targets_by_position_and_by_id(public):
    iou_type, path, preds, stats = public
    files = read(path, iou_type=iou_type)
    one_by_one, backwards = DetectionMetrics(iou_type=iou_type), files.image_ids[::-1]
    for position, key in enumerate(files.image_ids):
        one_by_one.update([preds[key]], files.targets[position])
    assert_official(one_by_one.compute(), iou_type, stats)
    for targets in (files.targets.by_id(backwards), [files.targets.by_id(key) for key in backwards]):
        assert_official(
            evaluate([preds[key] for key in backwards], targets, iou_type=iou_type).summary(), iou_type, stats
        )
    assert [target["image_id"] for target in files.targets] == files.image_ids
    with pytest.raises(IndexError, match="by_id"):
        files.targets[len(preds)]


@pytest.mark.filterwarnings("ignore:.*hardly any lies on it")  # The boxes are all the same.
def test_boxes_and_masks_together(data):
    path, preds, stats = load_set(data, "segm")
    boxed = {
        key: pred and pred | {"boxes": torch.tensor([[0, 0, 99, 99]] * len(pred["labels"]))}
        for key, pred in preds.items()
    }
    metric = DetectionMetrics(iou_type=("bbox", "segm"), ground_truth=path)
    metric.update(boxed)
    assert_official(metric.evaluate("segm").summary(), "segm", stats)
    assert_same(numbers(metric.evaluate("bbox").summary()), numbers(evaluate(boxed, ground_truth=path).summary()))


@pytest.mark.filterwarnings("ignore:.*max_detections")
@pytest.mark.parametrize("options", [{}, {"protocol": "lvis"}])
def test_an_lvis_file_brings_its_protocol(data, options):
    path = data / "lvis_100/gt.json"
    rows = json.loads(path.read_text())["annotations"]
    files = read(
        path,
        [row | {"score": 1 / (1 + n), "category_id": rows[n // 2 * 2]["category_id"]} for n, row in enumerate(rows)],
    )
    expected = evaluate(files.preds, files.targets, protocol=files.protocol).summary()
    result = evaluate(files.preds, files.image_ids, ground_truth=files, **options).summary()
    assert "map_rare" in result
    assert_same(numbers(result), numbers(expected))


@pytest.mark.parametrize(
    "targets",
    [
        [10, 20],
        ["10", "20"],
        np.array([10, 20]),
        torch.tensor([10, 20]),
        {"image_id": torch.tensor([[10], [20]])},
        [[{"image_id": 10, "bbox": [0, 0, 1, 1]}], [{"image_id": 20}]],
        {"labels": [{"image_id": torch.tensor([n]), "class_labels": torch.tensor([0])} for n in (10, 20)]},
        None,
    ],
)
def test_only_the_images_that_were_passed_are_scored(targets):
    evaluation = evaluate([hit(n) | {"image_id": n} for n in (10, 20)], targets, ground_truth=document())
    assert (evaluation.value("map"), evaluation.image_ids, evaluation.class_names) == (1, [10, 20], ["boat", "buoy"])


@pytest.mark.parametrize("category_ids", [[3, 7], torch.tensor([3, 7]), {0: 3, 1: 7}])
def test_labels_index_the_category_ids(category_ids):
    padded = {"boxes": torch.cat([hit(10)["boxes"]] * 2), "labels": torch.tensor([0, -1]), "scores": [1, 1]}
    metric = DetectionMetrics(ground_truth=document(), category_ids=category_ids, per_class=True)
    assert metric({10: padded, 20: hit(20, 1)})["map/buoy"] == 1 == metric.compute()["precision"]
    metric.update({30: hit(30, 3)})
    with pytest.raises(ValueError, match=r"image_id 30 .*index into the 2 category_ids, found 3"):
        metric.compute()


def test_bad_ids_are_refused_and_nothing_is_lost():
    metric = DetectionMetrics(ground_truth=document())
    metric.update({10: hit(10)})
    for arguments, problem in (
        (({11: hit(10)},), "ground truth's 4 images .* found 11"),
        (([hit(10)], [{"boxes": []}]), r"targets\[0\].*'image_id'"),
        (([hit(10)], [[]]), r"targets\[0\].*'image_id'"),
        (([hit(10)],), r"preds\[0\].*'image_id'"),
        (([hit(10)], [10, 20]), "same images"),
    ):
        with pytest.raises(ValueError, match=problem):
            metric.update(*arguments)
    assert metric.evaluate().image_ids == [10]
    with pytest.raises(TypeError, match="ground_truth"):
        DetectionMetrics().update({10: hit(10)})
    with pytest.raises(ValueError, match="there is none"):
        DetectionMetrics(category_ids=[3, 7])
    with pytest.raises(ValueError, match="different options"):
        metric.merge_state(DetectionMetrics(ground_truth=document(shift=1)))


@pytest.mark.parametrize("world", [1, 2])
def test_a_repeated_image_counts_once_and_tiles_are_refused(world):
    def result(repeat):
        def fill(rank):
            metric = DetectionMetrics(ground_truth=document())
            for key, pred in [(10, hit(10)), (10, repeat), (20, hit(20)), (40, {})][rank::world]:
                metric.update({key: pred})
            return metric

        return fill(0).evaluate() if world == 1 else on_simulated_ranks(fill, world)

    assert result(hit(10, shift=0.05)).at(0).true_positives == 2 == result(hit(10)).at(0).precision * 2
    for tile in (hit(10, shift=50), {}, hit(10, 7)):
        with pytest.raises(ValueError, match=r"image_id 10.*merge them"):
            result(tile)


def test_a_box_update_never_waits_for_the_device():
    metric = DetectionMetrics(ground_truth=document(), category_ids=[3, 7])
    with FakeAccelerator() as device:
        preds = [{key: value.to(DEVICE) for key, value in hit(n, n // 10 - 1).items()} for n in (10, 20)]
        targets = [{"image_id": torch.tensor(n).to(DEVICE)} for n in (10, 20)]
        device.host_syncs.clear()
        metric.update(preds, targets)
        metric.update(preds, [torch.tensor(10), torch.tensor(20)])
        assert not device.host_syncs
        result = metric.compute()["map"]
        assert result.device == DEVICE and result.item() == 1


def test_a_document_with_numpy_values_is_read_and_left_unchanged():
    given = document()
    for row in given["annotations"]:
        row.update(bbox=np.array(row["bbox"], np.float32), image_id=np.int64(row["image_id"]), area=torch.tensor(400))
    before = repr(given)
    assert evaluate({10: hit(10)}, ground_truth=given).value("map") == 1
    assert repr(given) == before


def test_relative_files_need_their_image_sizes(tmp_path):
    (tmp_path / "a.txt").write_text("0 0.1 0.1 0.1 0.2")
    with pytest.raises(ValueError, match="image_sizes"):
        DetectionMetrics(ground_truth=tmp_path)
    assert evaluate({"a": hit(10, 0)}, ground_truth=read(tmp_path, image_sizes=(100, 200))).value("map") == 1


class Replay(pl.LightningModule):
    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return [{key: value.cpu() for key, value in hit(int(target["image_id"])).items()} for target in batch[1]]

    def test_step(self, batch):
        return {int(target["image_id"]): hit(int(target["image_id"])) for target in batch[1]}


def test_the_callback_has_one_for_each_stage_and_loader():
    targets = [{"image_id": torch.tensor(n), "boxes": torch.rand(1, 4)} for n in (10, 20, 30)]
    loader = torch.utils.data.DataLoader([(torch.zeros(3), targets)], batch_size=None)
    callback = DetectionMetricsCallback(ground_truth={"val": [document(), document(50)], "test": document(4)})
    callback = copy.deepcopy(pickle.loads(pickle.dumps(callback)))
    trainer = pl.Trainer(
        callbacks=[callback], accelerator="cpu", precision="bf16-true", logger=False, enable_progress_bar=False
    )
    trainer.validate(Replay(), [loader, loader], verbose=False)
    assert [trainer.callback_metrics[f"val_map/dataloader_idx_{n}"] for n in (0, 1)] == [1, 0]
    assert trainer.test(Replay(), loader, verbose=False)[0]["test_map"] == pytest.approx(0.4)
    with pytest.raises(ValueError, match="loader 2 of the 'val' stage"):
        trainer.validate(Replay(), [loader] * 3, verbose=False)


@pytest.mark.parametrize("names", [["ship", "float"], {0: "ship", 1: "float"}, {3: "ship", 7: "float"}])
def test_class_names_follow_the_category_ids(names):
    evaluation = evaluate({10: hit(10, 0)}, ground_truth=document(), category_ids=[3, 7], class_names=names)
    assert (evaluation.class_ids, evaluation.class_names) == ([3, 7], ["ship", "float"])


def test_category_ids_without_one_reading_are_refused():
    with pytest.raises(ValueError, match="Pass a list"):
        DetectionMetrics(ground_truth=document(), category_ids={3: 7, 7: 3}, class_names={3: "ship", 7: "float"})
    with pytest.raises(ValueError, match="found none of them"):
        DetectionMetrics(ground_truth=document(), category_ids=[100, 101])


def test_keyed_predictions_may_be_lists_of_results():
    results = {10: [{"category_id": 3, "bbox": [10, 0, 20, 20], "score": 0.9}], 40: []}
    assert evaluate(results, ground_truth=document()).value("map") == 1
