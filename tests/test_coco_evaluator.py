"""CocoEvaluator against pycocotools, in the ways that torchvision's references, DETR, RT-DETR and D-FINE use it."""

import copy
import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import faster_coco_eval
import numpy as np
import pytest
import torch
from faster_coco_eval.utils.pytorch import FasterCocoEvaluator
from torchvision.models import detection

from tests.support.coco_doors import (
    as_coco,
    as_results,
    assert_as_pycocotools,
    assert_same_evaluation,
    feed,
    finish,
    printed,
    public_set,
    random_set,
    reference,
)
from tests.support.samples import on
from tests.test_coco_eval import PARAMS, TYPES
from torchdetmetrics import DetectionWarning
from torchdetmetrics.coco import CocoEvaluator


def with_params(evaluator, **params):
    for each in evaluator.coco_eval.values():
        vars(each.params).update(copy.deepcopy(params))
    return evaluator


@pytest.mark.parametrize("iou_type", TYPES)
def test_public_sets(data, iou_type):
    dataset, _, predictions = public_set(data, iou_type)
    coco = as_coco(dataset)
    assert_as_pycocotools(feed(CocoEvaluator(coco, [iou_type]), predictions), dataset, predictions)
    assert coco.dataset == dataset


def test_on_two_processes(data):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command += ["--nproc-per-node=2", "-m", "tests.support.coco_ranks", data]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and done.stdout.count("passed") == 2, done.stderr[-4000:]


@pytest.mark.parametrize("iou_types", [("bbox", "segm"), ("bbox", "keypoints")])
@pytest.mark.parametrize("name", PARAMS)
def test_params_set_after_construction(name, iou_types):
    iou_types = iou_types[:1] if (name, iou_types[1]) == ("proposals", "keypoints") else iou_types
    for seed in range(2):
        dataset, predictions = random_set(seed, iou_types[-1])
        evaluator = feed(with_params(CocoEvaluator(as_coco(dataset), iou_types), **PARAMS[name]), predictions)
        assert_as_pycocotools(evaluator, dataset, predictions, **PARAMS[name])


@pytest.mark.parametrize(
    ("iou_type", "name"),
    [("bbox", "recall grid"), ("bbox", "proposals"), ("segm", "proposals"), ("keypoints", "defaults")],
)
def test_on_an_accelerator(iou_type, name, accelerator):
    (dataset, predictions), (device, context) = random_set(0, iou_type), accelerator
    evaluator = with_params(CocoEvaluator(as_coco(dataset), [iou_type]), **PARAMS[name])
    with context:
        there = dict(zip(predictions, on(device, predictions.values())))
        syncs = getattr(context, "host_syncs", [])
        syncs.clear()
        feed(evaluator, there)
        assert iou_type == "segm" or not syncs
        finish(evaluator)
        ours = evaluator.coco_eval[iou_type]
        assert ours._matched.index.device.type == device.type and ours.eval["precision"].size
    assert_same_evaluation(ours, reference(dataset, as_results(predictions, iou_type), iou_type, **PARAMS[name]))


def test_params_set_after_update():
    dataset, predictions = random_set(0, "segm")
    for name in ("proposals", "thresholds"):
        evaluator = with_params(feed(CocoEvaluator(as_coco(dataset), ["bbox"]), predictions), **PARAMS[name])
        assert_as_pycocotools(evaluator, dataset, predictions, **PARAMS[name])
    evaluator = with_params(feed(CocoEvaluator(as_coco(dataset), ["segm"]), predictions), iouThrs=np.array([0.3]))
    with pytest.raises(ValueError, match=r"params.iouThrs: .* before update\(\)"):
        finish(evaluator)
    stricter = {"iouThrs": np.array([0.6, 0.75]), "catIds": [3, 7], "maxDets": [1, 2, 3]}
    assert_as_pycocotools(with_params(evaluator, **stricter), dataset, predictions, **stricter)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int64])
def test_sizes_are_subtracted_in_the_dtype_of_the_boxes(dtype, chunking):
    dataset, predictions = random_set(1, "bbox")
    for sample in predictions.values():
        sample["boxes"] = sample["boxes"].to(dtype)
    given = copy.deepcopy(predictions)
    assert_as_pycocotools(feed(CocoEvaluator(as_coco(dataset), ["bbox"]), given), dataset, predictions)
    assert all(torch.equal(given[key]["boxes"], sample["boxes"]) for key, sample in predictions.items())


def test_a_size_that_rounds_onto_a_threshold():
    objects = [{"id": 1, "image_id": 0, "category_id": 0, "bbox": [1, 0, 1024, 8], "area": 8192, "iscrowd": 0}]
    dataset = {"images": [{"id": 0}], "categories": [{"id": 0}], "annotations": objects}
    boxes = torch.tensor([[0.5, 0, 2048, 8]], dtype=torch.float16)  # 2,047.5 wide, which rounds to 2,048
    predictions = {0: {"boxes": boxes, "scores": torch.ones(1), "labels": torch.zeros(1).long()}}
    params = {"iouThrs": np.array([0.5, 0.5001])}
    evaluator = feed(with_params(CocoEvaluator(as_coco(dataset), ["bbox"]), **params), predictions)
    assert_as_pycocotools(evaluator, dataset, predictions, **params)
    assert evaluator.coco_eval["bbox"].eval["recall"][:, 0, 0, 0].tolist() == [1, 0]


@pytest.mark.parametrize("seed", range(4))
def test_odd_predictions(seed):
    (dataset, predictions), rng = random_set(seed, "bbox"), np.random.default_rng(seed)
    for sample in predictions.values():
        low, high = sample["boxes"].split(2, 1)
        high.copy_(low + (high - low) * torch.from_numpy(rng.choice([1, 0, -1], high.shape, p=[0.7, 0.1, 0.2])))
        sample["labels"][::5] = -seed
    assert_as_pycocotools(feed(CocoEvaluator(as_coco(dataset), ["bbox"]), predictions), dataset, predictions)


def test_a_box_of_nan_is_a_false_positive_with_a_warning():
    dataset, predictions = random_set(1, "bbox")
    max(predictions.values(), key=lambda sample: len(sample["labels"]))["boxes"][0] = torch.nan
    with pytest.warns(DetectionWarning, match="1 of .* predictions are broken"):
        finish(feed(CocoEvaluator(as_coco(dataset), ["bbox"]), predictions))


@pytest.mark.parametrize("iou_type", TYPES)
@pytest.mark.parametrize("use_cats", [1, 0])
def test_only_the_images_that_were_passed_count_and_each_once(iou_type, use_cats):
    dataset, predictions = random_set(1, iou_type)
    ids, params = list(predictions), {"useCats": use_cats or iou_type == "keypoints"}
    for first in ({}, {key: {} for key in ids}, {key: predictions[key] for key in ids[:5]} | {ids[1]: {}}):
        evaluator = feed(with_params(CocoEvaluator(as_coco(dataset), [iou_type]), **params), first)
        evaluator.update({})
        feed(evaluator, {np.int64(key): predictions[key] for key in list(first)[:2]})
        assert_as_pycocotools(evaluator, dataset, first, **params)


def test_string_ids():
    dataset, predictions = random_set(0, "bbox")
    for rows, key in ((dataset["images"], "id"), (dataset["annotations"], "image_id")):
        for row in rows:
            row[key] = str(row[key])
    predictions = {str(key): sample for key, sample in predictions.items()}
    assert_as_pycocotools(feed(CocoEvaluator(as_coco(dataset), ["bbox"]), predictions), dataset, predictions)


def test_an_error_adds_nothing():
    dataset, predictions = random_set(1, "segm")
    evaluator, (key, sample) = CocoEvaluator(as_coco(dataset), ["bbox", "segm"]), predictions.popitem()
    with pytest.raises(ValueError, match="999"):
        evaluator.update({key: sample, 999: sample})
    with pytest.raises((KeyError, ValueError), match="masks"):
        evaluator.update({key: {name: value for name, value in sample.items() if name != "masks"}})
    with pytest.raises(TypeError, match="image_id: prediction"):
        evaluator.update([sample])
    assert_as_pycocotools(feed(evaluator, predictions), dataset, predictions)
    assert evaluator.img_ids == list(predictions)


@pytest.mark.parametrize("model", [detection.maskrcnn_resnet50_fpn, detection.keypointrcnn_resnet50_fpn])
def test_the_output_of_torchvision_s_models(model):
    torch.manual_seed(0)
    iou_type = "segm" if model is detection.maskrcnn_resnet50_fpn else "keypoints"
    dataset, _ = random_set(0, iou_type)
    options = {"num_classes": 2, "min_size": 64, "box_detections_per_img": 3, "box_score_thresh": -1}
    model, image = model(weights_backbone=None, rpn_post_nms_top_n_test=10, **options).eval(), dataset["images"][0]
    evaluator = CocoEvaluator(as_coco(dataset), ["bbox", iou_type])
    with torch.inference_mode():
        predictions = {image["id"]: model([torch.rand(3, max(image["height"], 64), max(image["width"], 64))])[0]}
        assert len(predictions[image["id"]]["labels"])
        assert_as_pycocotools(feed(evaluator, predictions), dataset, predictions)


def test_a_subclass_built_from_a_config_over_epochs():
    class Registered(CocoEvaluator):
        pass

    assert inspect.getfullargspec(Registered.__init__).args[1:3] == ["coco_gt", "iou_types"]
    dataset, predictions = random_set(0, "segm")
    evaluator = Registered(coco_gt=as_coco(dataset, faster_coco_eval.COCO), iou_types=["bbox", "segm"])
    for count in (8, 3):
        evaluator.cleanup()
        some = dict(list(predictions.items())[:count])
        with torch.inference_mode():
            finish(feed(evaluator, some))
        stored = evaluator.coco_eval["bbox"].eval
        assert_as_pycocotools(evaluator, dataset, some)
        assert np.array_equal(stored["scores"], evaluator.coco_eval["bbox"].eval["scores"])
    theirs = FasterCocoEvaluator(as_coco(dataset, faster_coco_eval.COCO), ["bbox", "segm"])
    finish(feed(theirs, some))
    for kind, values in theirs.stats_as_dict.items():
        assert evaluator.stats_as_dict[kind] == pytest.approx(values, abs=1e-12)


@pytest.mark.parametrize("iou_type", ["segm", "keypoints"])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_copies_at_every_stage(clone, iou_type):
    dataset, predictions = random_set(1, iou_type)
    items, evaluator = list(predictions.items()), CocoEvaluator(as_coco(dataset), ["bbox", iou_type])
    for part in (items[:4], items[4:]):
        evaluator = feed(clone(evaluator), dict(part))
        printed(evaluator.accumulate, evaluator.summarize)
    assert_as_pycocotools(clone(evaluator), dataset, predictions)


def test_what_is_not_offered_says_so():
    dataset, predictions = random_set(0, "bbox")
    with pytest.raises(AttributeError, match="does not offer 'eval_imgs'"):
        _ = CocoEvaluator(as_coco(dataset), ["bbox"]).eval_imgs
    with pytest.raises(TypeError, match="does not offer the argument 'ranges'"):
        CocoEvaluator(as_coco(dataset), ["bbox"], ranges={})

    class Shifted(CocoEvaluator):
        def prepare_for_coco_detection(self, predictions):
            return []

    with pytest.raises(NotImplementedError, match="would have no effect"):
        Shifted(as_coco(dataset), ["bbox"]).update(predictions)
