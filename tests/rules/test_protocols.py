"""VOC, LVIS and derived protocols, each against its reference."""

import json
import logging
from itertools import groupby

import numpy as np
import pytest
import torch

from tests.support.references import annotations, coco_numbers
from tests.support.samples import A, as_xyxy, assert_same, found, numbers, random_boxes, score, truth
from torchdetmetrics import DetectionMetrics, evaluate
from torchdetmetrics.files import read
from torchdetmetrics.geometry import Centers
from torchdetmetrics.protocols import COCO, LVIS, LVIS_FIXED, ULTRALYTICS, VOC12, Protocol

pytestmark = pytest.mark.filterwarnings("ignore:.*max_detections")


def voc_by_the_book(preds, targets, label, eleven_points):
    """The devkit's rules, one detection at a time."""
    ranked = sorted(
        (
            (-value, image, row)
            for image, pred in enumerate(preds)
            for row, (value, own) in enumerate(zip(pred["scores"].tolist(), pred["labels"].tolist()))
            if own == label
        )
    )
    taken, outcomes = set(), []
    for _, image, row in ranked:
        box, best, chosen = preds[image]["boxes"][row].double(), -1, None
        for index in (targets[image]["labels"] == label).nonzero().flatten().tolist():
            other = targets[image]["boxes"][index].double()
            shared = (torch.minimum(box[2:], other[2:]) - torch.maximum(box[:2], other[:2]) + 1).clamp(min=0).prod()
            iou = shared / ((box[2:] - box[:2] + 1).prod() + (other[2:] - other[:2] + 1).prod() - shared)
            best, chosen = (iou, index) if iou > best else (best, chosen)
        if best >= 0.5 and targets[image]["difficult"][chosen]:
            continue
        outcomes.append(bool(best >= 0.5) and (image, chosen) not in taken)
        taken |= {(image, chosen)} if best >= 0.5 else set()
    objects = sum(int(((t["labels"] == label) & (t["difficult"] == 0)).sum()) for t in targets)
    hits = np.cumsum(outcomes)
    recall, precision = hits / objects, hits / np.arange(1, len(hits) + 1)
    if eleven_points:
        return np.mean([precision[recall >= point].max(initial=0) for point in np.linspace(0, 1, 11)])
    return sum(precision[place:].max() for place in np.flatnonzero(outcomes)) / objects


@pytest.mark.parametrize("protocol", ["voc07", "voc12"])
@pytest.mark.parametrize("seed", range(8))
def test_voc_on_random_sets(protocol, seed, chunking):
    preds, targets = map(as_xyxy, random_boxes(seed))
    for target in targets:
        target["difficult"] = target.pop("iscrowd")
    theirs = {f"map/{label}": voc_by_the_book(preds, targets, label, protocol == "voc07") for label in range(3)}
    assert_same(score(preds, targets, batch=3, protocol=protocol, per_class=True), theirs)


def test_voc_adds_a_pixel_to_pixel_formats_only():
    pred, target = found(([0, 0, 9, 4.4], 0.9)), truth([0, 0, 9, 9], image_size=(100, 100))
    assert score([pred], [target], protocol="voc12")["map"] == 1
    relative = [[side | {"boxes": side["boxes"] / 100}] for side in (pred, target)]
    assert score(*relative, protocol="voc12", box_format="rel_xyxy")["map"] == 0


def test_voc2007_gives_the_published_numbers(data, tmp_path):
    folder = data / "voc2007_test"
    for image, objects in json.loads((folder / "gt_voc.json").read_text()).items():
        lines = [" ".join(map(str, (each["name"], *each["bbox"], each["difficult"]))) for each in objects]
        (tmp_path / f"{image}.txt").write_text("\n".join(lines))
    files = read(tmp_path, folder / "results", truth_columns="class x1 y1 x2 y2 difficult")
    ours = score(files.preds, files.targets, protocol="voc07", per_class=True, class_names=files.class_names)
    published = json.loads((folder / "published_voc07_ap.json").read_text())
    # Its script tests IoU with > where the devkit has >=, and sorts equal scores in no fixed order.
    assert ours["map"] == pytest.approx(published["mAP"], abs=1e-4)


def lvis_numbers(dataset, results, iou_type, folder, monkeypatch, per_class=None):
    """With a cap ``per_class``, the results are cut to it by hand and no image is capped."""
    monkeypatch.setattr(np, "float", float, raising=False)
    import lvis

    logging.getLogger("lvis").setLevel(logging.ERROR)
    (folder / "lvis.json").write_text(json.dumps(dataset))
    labelled = lvis.LVIS(str(folder / "lvis.json"))
    if per_class:
        ranked = sorted(results, key=lambda row: (row["category_id"], -row["score"], row["image_id"]))
        best = {id(row) for _, rows in groupby(ranked, lambda row: row["category_id"]) for row in [*rows][:per_class]}
        results = [row for row in results if id(row) in best]
    cap = -1 if per_class else 300
    evaluator = lvis.LVISEval(labelled, lvis.LVISResults(labelled, json.loads(json.dumps(results)), cap), iou_type)
    evaluator.params.max_dets = cap
    evaluator.run()
    keys = f"map map_50 map_75 map_small map_medium map_large map_rare map_common map_frequent mar_{per_class or 300}"
    keys = [*keys.split(), "mar_small", "mar_medium", "mar_large"]
    return {key: np.nan if value == -1 else value for key, value in zip(keys, evaluator.get_results().values())}


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_lvis_100(data, iou_type, tmp_path, monkeypatch, without_opencv):
    from pycocotools import mask as codec

    dataset, rng = json.loads((data / "lvis_100/gt.json").read_text()), np.random.default_rng(0)
    results = []
    for number, image in enumerate(dataset["images"]):
        own = [each for each in dataset["annotations"] if each["image_id"] == image["id"]]
        classes = [each["category_id"] for each in own] + image["neg_category_ids"] + [1, 2, 3]
        for _ in range(350 if number % 10 == 0 else 30):
            source = own[rng.integers(len(own))] if own else dataset["annotations"][0]
            label = source["category_id"] if rng.random() < 0.6 else int(rng.choice(classes))
            result = {"image_id": image["id"], "category_id": label, "score": round(rng.random(), 2)}
            shift = rng.normal(0, 0.08, 2) * source["bbox"][2:]
            if iou_type == "bbox":
                result["bbox"] = [*(source["bbox"][:2] + shift).tolist(), *source["bbox"][2:]]
            else:
                moved = [(np.reshape(part, (-1, 2)) + shift).ravel().tolist() for part in source["segmentation"]]
                mask = codec.merge(codec.frPyObjects(moved, image["height"], image["width"]))
                result["segmentation"] = mask | {"counts": mask["counts"].decode()}
            results.append(result)
    (tmp_path / "results.json").write_text(json.dumps(results))
    files = read(data / "lvis_100/gt.json", tmp_path / "results.json", iou_type=iou_type)
    ours = score(files.preds, files.targets, batch=30, iou_type=iou_type, protocol=files.protocol)
    assert_same(ours, lvis_numbers(dataset, results, iou_type, tmp_path, monkeypatch))
    fixed = LVIS_FIXED.replace(class_frequencies=files.protocol.class_frequencies, max_detections=[15])
    cut = score(files.preds, files.targets, batch=30, iou_type=iou_type, protocol=fixed)
    assert_same(cut, lvis_numbers(dataset, results, iou_type, tmp_path, monkeypatch, 15))
    assert cut["map"] != score(files.preds, files.targets, iou_type=iou_type, protocol="lvis_fixed")["map"]


@pytest.mark.parametrize("seed", range(6))
def test_lvis_on_random_sets(seed, chunking, tmp_path, monkeypatch, without_opencv):
    preds, targets = random_boxes(seed, labels=(1, 2, 3, 4), most=5)
    rng, frequencies = np.random.default_rng(seed), {1: "r", 2: "c", 3: "f", 4: "f"}
    images = []
    for image, target in enumerate(targets):
        present = set(target["labels"].tolist())
        lists = {
            "neg_category_ids": [label for label in frequencies if label not in present and rng.random() < 0.5],
            "not_exhaustive_category_ids": [label for label in present if rng.random() < 0.3],
        }
        target |= lists | {"ignore": target.pop("iscrowd")}
        images.append({"id": image, **lists})
    categories = [{"id": label, "frequency": group} for label, group in frequencies.items()]
    dataset = {"images": images, "categories": categories, "annotations": annotations(targets)}
    ours = score(preds, targets, batch=3, box_format="xywh", protocol=LVIS.replace(class_frequencies=frequencies))
    assert_same(ours, lvis_numbers(dataset, annotations(preds), "bbox", tmp_path, monkeypatch))
    fixed = LVIS_FIXED.replace(class_frequencies=frequencies)
    ours = score(preds, targets, batch=3, box_format="xywh", protocol=fixed, max_detections=4)
    assert_same(ours, lvis_numbers(dataset, annotations(preds), "bbox", tmp_path, monkeypatch, 4))


def test_a_derived_recall_grid():
    preds, targets = random_boxes(2)
    grid = np.array([0.1, 0.25, 0.25, 0.6, 1])
    ours = score(preds, targets, box_format="xywh", per_class=True, protocol=COCO.replace(recall_grid=grid))
    assert_same(ours, coco_numbers(preds, targets, recThrs=grid))


def test_derived_matching_and_ap_rules():
    sides = [found(([1, 0, 11, 10], 0.9), (A, 0.8))], [truth(A, [3, 0, 13, 10])]
    values = {
        (matching, ap): numbers(evaluate(*sides, protocol=COCO.replace(matching=matching, ap=ap)).summary())["map_50"]
        for matching in ("next_best", "best_only")
        for ap in ("points", "area")
    }
    assert list(values.values()) == pytest.approx([1, 1, 51 / 101, 0.5])
    assert score(*sides, protocol=VOC12.replace(matching="next_best"))["map"] == 1


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"protocol": "lvis", "class_agnostic": True}, "cannot be class_agnostic"),
        ({"protocol": "ultralytics", "iou_type": "keypoints"}, "similarities of its own"),
        ({"protocol": "open images"}, "expected one of"),
        ({"iou_type": "rotated", "box_format": "xyxy"}, "takes a box_format"),
        ({"box_format": "cxcywhr"}, "takes a box_format"),
        ({"iou_type": ("bbox", "rotated")}, "two metrics"),
        ({"iou_type": "rotated", "nms_threshold": 0.5}, "upright"),
        ({"iou_type": Centers([2]), "iou_thresholds": [0.5]}, "distances"),
        ({"iou_type": ("bbox", "bbox")}, "different names"),
        ({"iou_type": min}, "Similarity"),
        ({"iou_thresholds": [50]}, r"\[0, 1\]"),
        ({"max_detections": [0]}, "positive"),
        ({"area_ranges": {"50": (0, 9)}}, "another key"),
    ],
)
def test_impossible_options_are_refused_with_the_reason(options, reason):
    with pytest.raises(ValueError, match=reason):
        DetectionMetrics(**options)


def test_a_protocol_checks_its_fields():
    with pytest.raises(ValueError, match="matching"):
        Protocol(matching="hungarian")
    with pytest.raises(ValueError, match="ascending"):
        ULTRALYTICS.replace(recall_grid=[1, 0])
