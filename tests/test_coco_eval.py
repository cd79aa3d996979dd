"""COCOeval against pycocotools' own, on what mmdetection, detectron2, YOLOX and Ultralytics set and read."""

import copy
import json
import operator
import pickle
import subprocess
import sys

import faster_coco_eval
import numpy as np
import pytest
import torch
from pycocotools.coco import COCO

from tests.support.coco_doors import (
    as_coco,
    as_results,
    assert_same_eval,
    assert_same_evaluation,
    loaded,
    printed,
    public_set,
    random_set,
    reference,
    run,
)
from torchdetmetrics import evaluate
from torchdetmetrics.analysis.deferred import DeferredDict
from torchdetmetrics.coco import COCOeval
from torchdetmetrics.files import read

TYPES = ["bbox", "segm", "keypoints"]
PARAMS = {
    "defaults": {},
    "mmdetection": {"maxDets": [100, 300, 1000], "catIds": [7, 1, 3, 9, 1], "iouThrs": np.array([0.5, 0.6])},
    "proposals": {"useCats": 0, "maxDets": [2, 5, 100], "catIds": [7, 1, 9]},
    "caps": {"maxDets": [20, 1, 2, 3]},
    "equal caps": {"maxDets": [100, 100, 100]},
    "subsets": {"catIds": np.array([3, 4]), "imgIds": [30, 5, 5, 10, 999]},
    "nothing": {"catIds": [], "imgIds": []},
    "thresholds": {"iouThrs": np.array([0.75, 0, 1, 0.3, 0.75, 0.5], dtype=np.float32)},
    "many thresholds": {"iouThrs": np.linspace(0.05, 0.95, 19)},
    "recall grid": {"recThrs": np.array([0.3, 0, 0.1, 0.7, 0.2, 1.5, 0.05])},
    "areas": {
        "areaRng": [[900, 5000], [0, 1600], [1600, np.inf], [0, 1600]],
        "areaRngLbl": ["all", "small", "large", "tiny"],
    },
    "one area": {"areaRng": [[0, 2304]], "areaRngLbl": ["all"]},
}


def assert_like_pycocotools(dataset, results, iou_type, api=COCO, **params):
    ours, theirs = (
        run(COCOeval, dataset, results, iou_type, api, **params),
        reference(dataset, results, iou_type, **params),
    )
    assert ours.lines == theirs.lines
    assert_same_evaluation(ours, theirs)


def small(iou_type="bbox", seed=0):
    dataset, predictions = random_set(seed, iou_type)
    return dataset, as_results(predictions, iou_type)


@pytest.mark.parametrize("iou_type", TYPES)
def test_public_sets(data, iou_type):
    dataset, results, _ = public_set(data, iou_type)
    assert_like_pycocotools(dataset, results, iou_type)
    if iou_type == "segm":  # mmdetection and detectron2 remove the boxes, which changes the areas
        results = [{key: value for key, value in row.items() if key != "bbox"} for row in results]
        assert_like_pycocotools(dataset, results, "segm", maxDets=[100, 300, 1000])
        assert_like_pycocotools(dataset, results, "bbox")


@pytest.mark.parametrize("iou_type", TYPES)
@pytest.mark.parametrize("name", PARAMS)
def test_params(name, iou_type):
    if (name, iou_type) == ("proposals", "keypoints"):  # pycocotools matches no pose without categories
        dataset, results = small(iou_type)
        for row in (*dataset["annotations"], *results):
            row["category_id"] = 1
        assert (
            run(COCOeval, dataset, results, iou_type, useCats=0).stats == reference(dataset, results, iou_type).stats
        ).all()
        return
    for seed in range(4):
        assert_like_pycocotools(*small(iou_type, seed), iou_type, **PARAMS[name])


def test_in_small_chunks(chunking):
    assert_like_pycocotools(*small(), "bbox", **PARAMS["many thresholds"])


@pytest.mark.parametrize("iou_type", TYPES)
@pytest.mark.parametrize("seed", range(6))
def test_odd_annotations_and_results(seed, iou_type):
    (dataset, results), rng = small(iou_type, seed), np.random.default_rng(seed)
    for row in dataset["annotations"]:
        row["ignore"] = int(rng.random() < 0.3)
        row["area"] *= rng.choice([1, 0.3, 0, -1] if iou_type != "keypoints" else [1, 0.3, 0]).item()
        row |= [{"image_id": 999}, {"category_id": 4}, *[{}] * 10][rng.integers(12)]
        if iou_type == "keypoints" and rng.random() < 0.4:
            row["num_keypoints"] = int(not row["num_keypoints"])
    for row in (*dataset["annotations"], *results) if iou_type == "bbox" else ():
        row["bbox"][2:] = (row["bbox"][2:] * rng.choice([1, 0, -1], 2, p=[0.7, 0.1, 0.2])).tolist()
    for row in results:
        row["score"] -= 0.5
    dataset["images"].append(dataset["images"][0])
    assert_like_pycocotools(dataset, results, iou_type, iouThrs=np.array([0, 0.3, 0.5]))


@pytest.mark.parametrize("iou_type", TYPES)
def test_empty_sides(iou_type):
    dataset, results = small(iou_type)
    assert_like_pycocotools(dataset, [], iou_type)
    evaluator = COCOeval(as_coco(dataset), COCO(), iou_type)
    printed(evaluator.evaluate, evaluator.accumulate, evaluator.summarize)
    assert_same_evaluation(evaluator, reference(dataset, [], iou_type))
    assert_like_pycocotools(dataset | {"annotations": []}, results, iou_type)
    assert_like_pycocotools(dataset | {"annotations": []}, [], iou_type)


def test_an_annotation_with_the_id_0_is_found_like_any_other():
    dataset, results = small()
    renumbered = dataset | {"annotations": [row | {"id": 0} for row in dataset["annotations"]]}
    assert_same_evaluation(run(COCOeval, renumbered, results, "bbox"), reference(dataset, results, "bbox"))


@pytest.mark.parametrize("use_cats", [1, 0])
def test_ids_as_text(use_cats):
    dataset, results = small()
    for row in (*dataset["images"], *dataset["categories"]):
        row["id"] = str(row["id"])
    for row in (*dataset["annotations"], *results):
        row |= {key: str(row[key]) for key in ("image_id", "category_id")}
    assert_like_pycocotools(dataset, results, "bbox", useCats=use_cats)


def test_other_sigmas():
    dataset, results = small("keypoints")
    for row in (*dataset["annotations"], *results):
        row["keypoints"] = row["keypoints"][:15]
    assert_like_pycocotools(dataset, results, "keypoints", kpt_oks_sigmas=np.array([0.1, 0.2, 0.05, 0.3, 0.1]))
    with pytest.raises(ValueError, match="expected 17 keypoints, found 5"):
        run(COCOeval, dataset, results, "keypoints")


class SnakeCase(COCO):
    def get_img_ids(self):
        return self.getImgIds()


@pytest.mark.parametrize("iou_type", TYPES)
@pytest.mark.parametrize("api", [faster_coco_eval.COCO, SnakeCase])
def test_other_coco_classes(api, iou_type):
    assert_like_pycocotools(*small(iou_type), iou_type, api)


def test_numpy_values_in_results():
    dataset, results = small(seed=1)
    kinds = {"image_id": np.int64, "category_id": np.int32, "score": np.float32, "bbox": np.float64}
    results = [{key: kinds[key](value) for key, value in row.items()} for row in results]
    assert_like_pycocotools(dataset, [row | {"bbox": list(row["bbox"])} for row in results], "bbox")


def test_the_inputs_stay_as_they_are(data):
    dataset, results, _ = public_set(data, "segm")
    evaluator = run(COCOeval, dataset, results, "segm")
    assert evaluator.cocoGt.dataset == dataset
    assert evaluator.cocoDt.dataset == loaded(as_coco(dataset), results).dataset


def test_read_takes_the_areas_that_loadres_has_stated():
    dataset, results = small("segm", seed=1)
    files = read(
        dataset | {"categories": [{"id": n} for n in (1, 3, 4, 7)]}, loaded(as_coco(dataset), results), iou_type="segm"
    )
    evaluation, stats = evaluate(files.preds, files.targets, iou_type="segm"), reference(dataset, results, "segm").stats
    assert [evaluation.value(key) for key in ("map_small", "map_medium")] == pytest.approx(stats[3:5], abs=1e-12)


def test_the_arrays_are_filled_when_read_and_then_summarized():
    evaluator = run(COCOeval, *small(), "bbox")
    assert (
        isinstance(evaluator.eval, dict) and evaluator.eval["counts"] == [10, 101, 4, 4, 3] and evaluator.eval.pending
    )
    stats = evaluator.stats
    evaluator.eval["recall"][:] = 0.25
    printed(evaluator.summarize)
    assert evaluator.stats.tolist() == [*stats[:6], *[0.25] * 6]


@pytest.mark.parametrize(
    "use",
    [
        *(dict, len, list, repr, copy.copy, json.dumps, lambda d: pickle.loads(pickle.dumps(d))),
        *(lambda d: {**d}, lambda d: {} | d, lambda d: operator.eq({"a": 1, "b": 2}, d)),
        *(lambda d: d["b"], lambda d: d.get("b"), lambda d: "b" in d, lambda d: d.pop("b")),
    ],
)
def test_a_deferred_dict_is_a_dict(use):
    assert use(DeferredDict.of(lambda: {"b": 2}, a=1)) == use({"a": 1, "b": 2})


def test_torch_load_opens_eval_in_a_new_process(tmp_path):
    evaluator, theirs = run(COCOeval, *small(), "bbox"), reference(*small(), "bbox")
    torch.save(evaluator.eval, tmp_path / "eval.pth")
    assert_same_eval(torch.load(tmp_path / "eval.pth"), theirs.eval)
    code = "import sys, torch, torchdetmetrics; e = torch.load(sys.argv[1]);"
    code += "print(e['params'].recThrs.shape, e['scores'].sum())"
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "eval.pth"], capture_output=True, text=True)
    assert done.stdout == f"(101,) {theirs.eval['scores'].sum()}\n", done.stderr


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_copies_between_the_calls(clone):
    dataset, results = small()
    evaluator = COCOeval(as_coco(dataset), loaded(as_coco(dataset), results), "bbox")
    for call in ("evaluate", "accumulate", "summarize"):
        printed(getattr(evaluator, call))
        evaluator = clone(evaluator)
    assert evaluator.eval["params"] is evaluator.params
    assert_same_evaluation(evaluator, reference(dataset, results, "bbox"))


def test_params_after_evaluate():
    evaluator, later = run(COCOeval, *small(), "bbox", maxDets=[1, 2, 3, 100]), {"maxDets": [1, 3, 100]}
    vars(evaluator.params).update(later, recThrs=np.linspace(0, 1, 11))
    printed(evaluator.accumulate, evaluator.summarize)
    assert_same_evaluation(evaluator, reference(*small(), "bbox", **later, recThrs=np.linspace(0, 1, 11)))
    evaluator.params.catIds = [3]
    with pytest.raises(ValueError, match="another catIds"):
        evaluator.accumulate()
    printed(evaluator.evaluate, evaluator.accumulate, evaluator.summarize)
    assert_same_evaluation(evaluator, reference(*small(), "bbox", **later, recThrs=np.linspace(0, 1, 11), catIds=[3]))


def test_a_subclass_that_replaces_summarize():
    class AtLargestCap(COCOeval):
        def summarize(self):
            values = self.eval["precision"][..., 0, -1]
            self.stats = values[values > -1].mean()

    assert run(AtLargestCap, *small(), "bbox").stats == reference(*small(), "bbox").stats[0]


@pytest.mark.parametrize(("iou_type", "caps"), [("bbox", [1, 10, 100]), ("segm", [1, 2, 3]), ("keypoints", [20])])
def test_stats_as_dict(iou_type, caps):
    arguments = *small(iou_type), iou_type, faster_coco_eval.COCO
    ours, theirs = (run(kind, *arguments, maxDets=caps) for kind in (COCOeval, faster_coco_eval.COCOeval_faster))
    assert ours.stats_as_dict == pytest.approx(theirs.stats_as_dict, abs=1e-12)


def test_lvis_style_and_print_function(data):
    dataset, rng = json.loads((data / "lvis_100/gt.json").read_text()), np.random.default_rng(0)
    images, results = {image["id"]: image for image in dataset["images"]}, []
    for row in dataset["annotations"] * 2:
        label = int(rng.choice([row["category_id"]] * 9 + images[row["image_id"]]["neg_category_ids"][:2] + [3]))
        box = (row["bbox"] * rng.uniform(0.95, 1.05, 4)).tolist()
        results.append({"image_id": row["image_id"], "category_id": label, "bbox": box, "score": rng.random()})
    values, lines = [], []
    for kind in (faster_coco_eval.COCOeval_faster, COCOeval):
        coco = as_coco(dataset, faster_coco_eval.COCO)
        evaluator = kind(coco, coco.loadRes(results), iouType="bbox", lvis_style=True, print_function=lines.append)
        assert not printed(lines.clear, evaluator.evaluate, evaluator.accumulate, evaluator.summarize)
        values.append(evaluator.stats_as_dict)
    assert values[1] == pytest.approx(values[0], abs=1e-12) and values[1]["APf"] > 0 and len(lines) == 17


def test_what_is_not_offered_says_so():
    evaluator = run(COCOeval, *small(), "bbox")
    for name in ("evalImgs", "ious", "_prepare", "computeIoU", "_gts", "extended_metrics"):
        with pytest.raises(AttributeError, match=f"does not offer '{name}'"):
            getattr(evaluator, name)
    with pytest.raises(TypeError, match="does not offer the argument 'extra_calc'"):
        COCOeval(extra_calc=True)
    evaluator.evalImgs = [None]
    with pytest.raises(NotImplementedError, match="'evalImgs' would have no effect"):
        evaluator.accumulate()

    class Rotated(COCOeval):
        def computeIoU(self, imgId, catId):
            return []

    with pytest.raises(NotImplementedError, match="'computeIoU' would have no effect"):
        run(Rotated, *small(), "bbox")


def test_mistakes():
    dataset, results = small()
    for call, error, message in [
        (COCOeval(as_coco(dataset)).accumulate, RuntimeError, r"Call evaluate\(\)"),
        (COCOeval(as_coco(dataset)).summarize, RuntimeError, r"Call accumulate\(\)"),
        (COCOeval(as_coco(dataset), results, "bbox").evaluate, TypeError, "cocoDt: .*loadRes"),
        (COCOeval(as_coco(dataset), as_coco(dataset), "bbox").evaluate, ValueError, "'score'"),
        (lambda: COCOeval(iouType="boxes"), ValueError, "iouType"),
        (lambda: run(COCOeval, dataset, results, "bbox", maxDets=[100]), IndexError, "three params.maxDets"),
        (lambda: run(COCOeval, dataset, results, "bbox", maxDets=[]), ValueError, "maxDets"),
    ]:
        with pytest.raises(error, match=message):
            call()
