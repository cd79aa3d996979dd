"""Odd JSON files that pycocotools accepts, names in results, and the flags that protocols read."""

import contextlib
import io
import json
import math
import pickle
import random

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.files.support import KEYS, POSE_KEYS, ROW, scored, write
from tests.support.samples import assert_same, score
from torchdetmetrics.exceptions import DetectionWarning
from torchdetmetrics.files import read
from torchdetmetrics.files.formats import coco_schema
from torchdetmetrics.files.formats.base import ReadOptions
from torchdetmetrics.files.formats.coco import CocoJson
from torchdetmetrics.protocols import ULTRALYTICS

SETS = {"bbox": "coco_val2014_100", "segm": "coco_val2014_100", "keypoints": "coco_keypoints"}
JUNK = [None, math.nan, -math.inf, "", "n/a", "\udc80", [], [[1], "a"], {"a": 1}, -1, 0.5, True, 10**30]
IMAGES = [{"id": 0, "file_name": "a.jpg", "height": 50, "width": 50}]
FAR = ROW | {"bbox": [20, 20, 9, 9]}


def some(rng, rows):
    return rng.sample(rows, max(len(rows) // 5, 1))


def junk(rng, truth, results, kind):
    unused = [] if kind == "keypoints" else ["keypoints", "num_keypoints"]
    unused += ["poly", "ignore", "difficult"] if kind == "segm" else ["poly", "ignore", "difficult", "segmentation"]
    for rows, keys in (
        (truth["annotations"], [*unused, "score", "file_name", "category_name", *["bbox"] * (kind == "segm")]),
        (results, ["area", "iscrowd", "ignore", "poly", "num_keypoints"]),
        (truth["images"], ["coco_url", "license", *["height", "width"] * (kind != "segm")]),
        (truth["categories"], ["supercategory", "frequency"]),
    ):
        for row in some(rng, rows):
            row[rng.choice(keys)] = rng.choice(JUNK)


def renumbered(section, key, change):
    def mutate(rng, truth, results, kind):
        for rows, own in ((truth[section], "id"), (truth["annotations"], key), (results, key)):
            for row in rows:
                row[own] = change(row[own])

    return mutate


def changed(key, *values):
    def mutate(rng, truth, results, kind):
        for row in some(rng, truth["annotations"]):
            row[key] = rng.choice(values)

    return mutate


def repeated_images(rng, truth, results, kind):
    truth["images"] += some(rng, truth["images"])


def unlisted_images(rng, truth, results, kind):
    truth["annotations"] += [row | {"image_id": 7, "id": -row["id"]} for row in some(rng, truth["annotations"])]


def empty_poses(rng, truth, results, kind):
    for row in some(rng, truth["annotations"]):
        row |= {"keypoints": [], "num_keypoints": 0}


def infinite_scores(rng, truth, results, kind):
    rng.choice(results)["score"], rng.choice(results)["score"] = math.inf, -math.inf


MUTATIONS = {
    "junk": junk,
    "float images": renumbered("images", "image_id", float),
    "fractional images": renumbered("images", "image_id", lambda n: n + 0.5),
    "text images": renumbered("images", "image_id", "i{:08}".format),
    "huge images": renumbered("images", "image_id", lambda n: n + 10**20),
    "float classes": renumbered("categories", "category_id", float),
    "digit classes": renumbered("categories", "category_id", str),
    "text classes": renumbered("categories", "category_id", "n{}".format),
    "partly text classes": renumbered("categories", "category_id", lambda n: str(n) if n % 2 else f"n{n}"),
    "negative classes": renumbered("categories", "category_id", lambda n: n - 3),
    "undeclared classes": changed("category_id", 500, "other"),
    "crowds": changed("iscrowd", True, False, 1.0, 2),
    "areas": changed("area", 0, -4.5, math.inf),
    "stated points": changed("num_keypoints", 0, 5),
    "repeated images": repeated_images,
    "unlisted images": unlisted_images,
    "empty poses": empty_poses,
    "infinite scores": infinite_scores,
}


def excerpt(data, kind, rng):
    folder = data / SETS[kind]
    truth, results = (json.loads((folder / name).read_text()) for name in ("gt.json", f"results_{kind}.json"))
    ids = sorted({row["image_id"] for row in results})
    ids = set(rng.sample(ids, min(len(ids), 6)))
    objects, results = ([row for row in rows if row["image_id"] in ids] for rows in (truth["annotations"], results))
    used = {row["category_id"] for row in objects + results}
    images, categories = [i for i in truth["images"] if i["id"] in ids], truth["categories"]
    return {"images": images, "annotations": objects, "categories": [c for c in categories if c["id"] in used]}, results


def compare_with_pycocotools(data, folder, kind, names, seed):
    rng = random.Random(seed)
    truth, results = excerpt(data, kind, rng)
    for name in names:
        MUTATIONS[name](rng, truth, results, kind)
    write(folder / "gt.json", truth), write(folder / "dt.json", results)
    with contextlib.redirect_stdout(io.StringIO()), np.errstate(all="ignore"):
        known = COCO(folder / "gt.json")
        run = COCOeval(known, known.loadRes(str(folder / "dt.json")), kind)
        run.evaluate(), run.accumulate(), run.summarize()
    keys = POSE_KEYS if kind == "keypoints" else KEYS
    expected = {key: math.nan if value == -1 else value for key, value in zip(keys, run.stats) if key}
    assert_same(scored(folder / "gt.json", folder / "dt.json", iou_type=kind), expected)


@pytest.mark.filterwarnings("ignore::torchdetmetrics.exceptions.DetectionWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", SETS)
@pytest.mark.parametrize("name", MUTATIONS)
def test_mutated_files_equal_pycocotools(data, tmp_path, monkeypatch, kind, name):
    monkeypatch.setattr(coco_schema, "_PIECE_BYTES", 2000)
    compare_with_pycocotools(data, tmp_path, kind, [name], seed=name)


def pair(folder, objects, results, **more):
    write(folder / "gt.json", {"images": IMAGES, "annotations": objects} | more), write(folder / "dt.json", results)
    return folder / "gt.json", folder / "dt.json"


def records_of(folder, results):
    write(folder / "dt.json", results)
    return CocoJson().read_preds(folder / "dt.json", ReadOptions(shape_kind="boxes"))


def test_nan_makes_a_broken_detection_and_not_a_missing_field(tmp_path):
    paths = pair(tmp_path, [ROW], [ROW | {"bbox": [math.nan] * 4, "score": 0.9}, ROW, FAR | {"score": math.nan}])
    with pytest.warns(DetectionWarning):
        assert scored(*paths)["map"] == 0.5


def test_missing_sections(tmp_path):
    write(tmp_path / "gt.json", {"images": IMAGES})
    assert read(tmp_path / "gt.json").targets.counts == [0]
    with pytest.raises(ValueError, match="expected a list of COCO results"):
        read(*pair(tmp_path, [ROW], {"predictions": [ROW]}))
    assert scored(*pair(tmp_path, [ROW | {"category_id": "boat"}], [ROW | {"category_id": "boat"}]))["map"] == 1


@pytest.mark.parametrize(
    ("odd", "more", "message"),
    [
        ({"iscrowd": "maybe"}, {}, r"annotations\[0\]: expected 0 or 1 as 'iscrowd', found 'maybe'"),
        ({"bbox": "0 0 5 5"}, {}, "expected 4 numbers as 'bbox'"),
        ({"category_id": None}, {}, "as 'category_id', found none"),
        ({}, {"images": [*IMAGES, {"id": 0, "file_name": "b.jpg"}]}, "each image id once.*'a.jpg', 'b.jpg'"),
        ({}, {"images": ["a.jpg"]}, r"images\[0\]: expected keys and values"),
    ],
)
def test_odd_values_that_matter_are_refused(tmp_path, odd, more, message):
    with pytest.raises(ValueError, match=message):
        read(*pair(tmp_path, [ROW | odd], [ROW], **more))


def test_objects_that_are_left_out_are_warned_of(tmp_path):
    with pytest.warns(DetectionWarning, match=r"annotations\[1\]: expected an image_id from 'images', found 9"):
        assert scored(*pair(tmp_path, [ROW, FAR | {"image_id": 9}], [ROW]))["map"] == 1


@pytest.mark.parametrize("square", [[0, 0, 5, 0, 5, 5, 0, 5], [[0, 0], [5, 0], [5, 5], [0, 5]]])
def test_flat_empty_and_missing_outlines(tmp_path, square):
    paths = pair(tmp_path, [ROW | {"segmentation": square}], [ROW, ROW | {"segmentation": [], "score": 0.9}])
    with pytest.warns(DetectionWarning, match="took the box as the mask"):
        assert scored(*paths, iou_type="segm")["map"] == 0.5


def test_poses_that_are_read_as_boxes_are_warned_of(tmp_path):
    with pytest.warns(DetectionWarning, match="iou_type='keypoints'"):
        assert scored(*pair(tmp_path, [ROW], [ROW | {"bbox": [], "keypoints": [0, 0, 1, 5, 5, 1]}]))["map"] == 1


@pytest.mark.parametrize("piece", [50, 1 << 18])
def test_names_in_results(tmp_path, monkeypatch, piece):
    monkeypatch.setattr(coco_schema, "_PIECE_BYTES", piece)
    boat, buoy = ROW | {"category_name": "boat"}, ROW | {"category_id": 4, "category_name": "buoy"}
    assert records_of(tmp_path, [boat, boat, buoy]).categories == {1: "boat", 4: "buoy"}
    assert records_of(tmp_path, [boat, ROW | {"category_id": 4}]).categories is None
    with pytest.raises(ValueError, match="one category_name for category_id 1, found 'boat', 'buoy'"):
        records_of(tmp_path, [boat, buoy | {"category_id": 1}])

    day, night = ROW | {"file_name": "day.jpg"}, ROW | {"file_name": "night.jpg"}
    records = records_of(tmp_path, [day, night, day | {"image_id": 3}, day])
    assert (records.images, records.image.tolist()) == (["day.jpg", "night.jpg", 3], [0, 1, 2, 0])
    records = records_of(tmp_path, [ROW, day])
    assert (records.images, records.file_names) == ([0], ["day.jpg"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16-le", "utf-16-be"])
def test_byte_order_marks(tmp_path, encoding):
    paths = pair(tmp_path, [ROW], [ROW], categories=[{"id": 1, "name": "café"}])
    for path in paths:
        text = json.dumps(json.loads(path.read_text()), ensure_ascii=False)
        path.write_bytes(("\ufeff" * ("16" in encoding) + text).encode(encoding))
    assert (read(*paths).class_names, scored(*paths)["map"]) == ({1: "café"}, 1)


@pytest.mark.parametrize(
    ("names", "located"),
    [
        (["a.json", "a.jpg", "README.roboflow.txt", "._a.json"], "a.json"),
        (["annotations/a.JSON", "images/a.jpg"], "annotations/a.JSON"),
        (["a.json", "b.json"], ""),
        (["notes.json", "a.txt"], ""),
        (["predictions.json", "labels/a.txt"], ""),
        (["notes.json", "day/a.xml"], ""),
    ],
)
def test_a_folder_stands_for_its_only_json_file(tmp_path, names, located):
    for name in names:
        write(tmp_path / name, "")
    assert CocoJson().locate(tmp_path) == tmp_path / located


@pytest.mark.parametrize("flag", [{"difficult": 1}, {"difficult": "yes"}, {"ignore": True}])
def test_flags_under_voc(tmp_path, flag):
    paths = pair(tmp_path, [ROW, FAR | flag], [FAR, FAR, ROW])
    assert scored(*paths, protocol="voc12")["map"] == 1
    assert scored(*paths)["map"] == pytest.approx((51 + 50 * 2 / 3) / 101)


def test_only_ultralytics_drops_repeated_objects():
    preds = [{"boxes": [[0, 0, 5, 5]], "labels": [0], "scores": [0.5]}]
    targets = [{"boxes": [[0, 0, 5, 5]] * 2, "labels": [0, 0], "repeated": [False, True]}]
    missed = {
        name: score(preds, targets, protocol=name)["false_negatives"] for name in ("coco", "voc12", "ultralytics")
    }
    assert missed == {"coco": 1, "voc12": 1, "ultralytics": 0}
    older = ULTRALYTICS.replace()
    del vars(older)["drops_repeated"]
    assert pickle.loads(pickle.dumps(older)) == ULTRALYTICS


def test_num_keypoints_in_some_images_only():
    pose = [[[n, n * n, 2] for n in range(17)]]
    preds = [{"keypoints": np.zeros((0, 17, 3)), "labels": [], "scores": []}] * 3
    targets = [
        {"keypoints": pose, "labels": [0]} | more for more in ({}, {"num_keypoints": [0]}, {"num_keypoints": [9]})
    ]
    assert score(preds, targets, iou_type="keypoints")["false_negatives"] == 2
