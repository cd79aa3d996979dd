"""Names and ids that look like those of another image."""

import json

import pytest

from tests.files.scenes import IMAGES, ROWS, coco, results, scene, table, voc, yolo
from torchdetmetrics import DetectionWarning

NUMBERED = [f"{n}.jpg" for n in range(12)]


@pytest.mark.parametrize("spell", [str, float])
def test_a_tables_image_id_is_an_id(ap, spell):
    rows = scene(NUMBERED)
    found = table(rows[:-3], header="image_id,label", image=lambda name: spell(NUMBERED.index(name) + 1))
    assert ap({"g.json": coco(rows), "p.csv": found}, "g.json", "p.csv") == 0.911


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
@pytest.mark.parametrize("meant", ["ids", "names"])
def test_ids_that_are_also_names_are_read_as_the_shapes_fit(ap, meant, iou_type):
    names = [f"{n}.jpg" for n in range(1, 13)]
    rows = scene(sorted(names))  # as a converter numbers them: 1, 10, 11, 12, 2, ...
    truth, found = json.loads(coco(rows)), results(rows, images=names if meant == "names" else sorted(names))
    for row in (*truth["annotations"], *found):
        x, y, w, h = row["bbox"]
        row["segmentation"] = [[x, y, x + w, y, x + w, y + h, x, y + h]]
    assert ap({"g.json": json.dumps(truth), "p.json": found}, "g.json", "p.json", iou_type=iou_type) == 1


def test_ids_that_fit_neither_way_stay_ids(ap):
    rows = scene(sorted(f"{n}.jpg" for n in range(1, 13)))
    found = [row | {"bbox": [0, 0, 5, 5]} for row in json.loads(coco(rows))["annotations"]]
    with pytest.warns(DetectionWarning, match="favor neither reading"):
        assert ap({"g.json": coco(rows), "p.json": found}, "g.json", "p.json") == 0


def test_a_table_with_ids_and_names_goes_with_either(ap):
    truth = table(ROWS, header="image_id,file_name,label", image=lambda name: f"{IMAGES.index(name) + 1},{name}")
    assert ap({"g.csv": truth, "p.csv": table(ROWS)}, "g.csv", "p.csv") == 1
    assert ap({"p.json": results(ROWS, ["cat", "dog", "bird"])}, "g.csv", "p.json") == 1


@pytest.mark.parametrize("names", [("a.jpg", "a.flip.jpg"), ("a.flip.jpg", "a.jpg")])
def test_a_dot_in_a_stem_begins_no_extension(ap, names):
    files = yolo("labels", scene([names[0], "b.v2.jpg"])) | yolo("p", scene([names[1], "b.v2.jpg"]), 0.9)
    assert ap(files, "labels", "p") == 0.252


def test_sequences_with_their_own_images_and_labels(ap):
    rows = scene([f"seq{n % 2}/images/{n // 2}.jpg" for n in range(8)])
    mirrored = [(name.replace("images", "labels"), *rest) for name, *rest in rows]
    assert ap({"g.json": coco(rows)} | yolo("p", mirrored, 0.9), "g.json", "p") == 1
    assert ap(yolo("d", mirrored) | {"p.csv": table(rows, range(3))}, "d", "p.csv", image_sizes=(100, 200)) == 1


@pytest.mark.parametrize("copy", [voc("v/old", ROWS), yolo("labels/old", ROWS), yolo("p/old", ROWS[::-1], 1)])
def test_copies_in_a_sub_folder_are_skipped(ap, copy):
    files, truth = (
        voc("v", ROWS) | yolo("labels", ROWS) | yolo("p", ROWS, 0.9) | copy,
        "v" if "v/old/im0.xml" in copy else "labels",
    )
    with pytest.warns(DetectionWarning, match="'old'.*skipped as copies"):
        assert ap(files, truth, "p", names=["cat", "dog", "bird"]) == 1


def test_a_sub_folder_that_both_sides_have_is_no_copy(ap):
    rows = scene(["1.jpg", "night/1.jpg"])
    assert ap(yolo("labels", rows) | yolo("p", rows[:4], 0.9), "labels", "p") == 0.67
