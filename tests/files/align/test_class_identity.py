"""Numbers, names and lists that look like those of another class."""

import json

import pytest

from tests.files.scenes import IMAGES, PETS, ROWS, coco, results, scene, table, text, voc, yolo
from tests.files.support import scored
from torchdetmetrics.files import read

COLUMNS = "class score x y w h"


@pytest.mark.parametrize("truth", ["v", "g.json"])
def test_an_offset_leads_into_the_models_list(ap, truth):
    files = voc("v", ROWS) | {"g.json": coco(ROWS)} | yolo("p", ROWS, 0.9, [2, 3, 1])
    with pytest.raises(ValueError, match=r"Pass class_offset=-1 to add that to each\.$"):
        ap(files, truth, "p", prediction_names=["bird", "cat", "dog"])
    assert ap({}, truth, "p", prediction_names=["bird", "cat", "dog"], class_offset=-1) == 1


def test_an_offset_that_fits_only_some_classes_is_not_advised(ap):
    with pytest.raises(ValueError, match=r"No offset fits.*prediction_names"):
        ap(yolo("labels", ROWS) | yolo("p", ROWS, 0.9, [1, 2, 0]), "labels", "p")


def test_an_offset_into_alphabetical_order_is_checked(ap):
    assert ap(voc("v", ROWS) | yolo("p", ROWS, 0.9, [2, 3, 1]), "v", "p", class_offset=-1) == 1
    with pytest.raises(ValueError, match="alphabetical order"):
        ap(yolo("p", ROWS, 0.9), "v", "p", class_offset=0)


@pytest.mark.parametrize("truth", ["v", "g.json"])
def test_a_list_that_begins_with_the_background(ap, truth):
    found = [row | {"image_id": IMAGES[row["image_id"] - 1]} for row in results(ROWS, [2, 3, 1])]
    files = voc("v", ROWS) | {"g.json": coco(ROWS), "p.json": found}
    assert ap(files, truth, "p.json", prediction_names=["__background__", "bird", "cat", "dog"]) == 1


@pytest.mark.parametrize("gap", ["N/A", "unused"])
def test_cocos_list_of_91(data, gap):
    paths = data / "coco_maskrcnn/gt.json", data / "coco_maskrcnn/results_bbox.json"
    names = {each["id"]: each["name"] for each in json.loads(paths[0].read_text())["categories"]}
    assert scored(*paths, prediction_names=[names.get(n, gap) for n in range(91)])["map"] == scored(*paths)["map"]


@pytest.mark.parametrize("rows", [ROWS, ROWS[:3]])
def test_category_ids_of_a_table_and_of_json(ap, rows):
    truth = table(rows, [1, 2, 3], "image_id,category_id", lambda name: IMAGES.index(name) + 1)
    assert ap({"g.csv": truth, "p.json": results(rows)}, "g.csv", "p.json") == 1


@pytest.mark.parametrize("stray", ["set/predefined_classes.txt", "labels.txt", "set/v/classes.txt"])
def test_a_list_that_lacks_a_class_is_not_used(ap, stray):
    assert ap(voc("set/v", ROWS) | text("p", ROWS, PETS) | {stray: "dog\ncat\ntv"}, "set/v", "p", columns=COLUMNS) == 1
    assert ap(yolo("q", ROWS, 0.9) | {"pets.names": "cat\ndog\nbird"}, "set/v", "q") == 1


def test_only_the_data_sets_own_list_has_to_have_every_number(ap):
    assert ap(yolo("x/labels", ROWS) | yolo("p", ROWS, 0.9) | {"names.txt": "Alice\nBob"}, "x/labels", "p") == 1
    with pytest.raises(ValueError, match="one of the 2 classes"):
        ap({"x/data.yaml": "names: [cat, dog]"}, "x/labels", "p")


@pytest.mark.parametrize("path", ["run", "run/labels", "table", "table/p.csv"])
def test_the_models_list_beside_its_predictions(ap, path):
    files = yolo("labels", ROWS) | yolo("run/labels", ROWS, 0.9, [0, 2, 1]) | {"table/p.csv": table(ROWS, [0, 2, 1])}
    files |= {"labels/classes.txt": "cat\ndog\nbird"} | {
        f"{at}/classes.txt": "cat\nbird\ndog" for at in ("run", "table")
    }
    assert ap(files, "labels", path, image_sizes=(100, 200)) == 1


@pytest.mark.parametrize("digits", [["10", "20", "50"], ["1", "2", "3"], ["2", "0", "1"], ["01", "02", "10"]])
def test_names_in_digits(ap, digits):
    files = voc("v", ROWS, digits) | text("p", ROWS, digits) | text("q", ROWS, range(3)) | yolo("y", ROWS, 0.9)
    files |= {"g.json": coco(ROWS, digits), "n.csv": table(ROWS, digits, "filename,class_name")}
    files |= {"l.csv": table(ROWS, digits)}
    for truth in ("v", "g.json"):
        for options in ({}, {"names": digits}, {"prediction_names": digits}):
            assert ap(files, truth, "n.csv", **options) == ap({}, truth, "l.csv", **options) == 1
        assert (
            ap({}, truth, "p", columns=COLUMNS, names=digits) == ap({}, truth, "q", columns=COLUMNS, names=digits) == 1
        )
    assert ap({}, "n.csv", "y", names=digits, image_sizes=(100, 200)) == 1


def test_a_table_of_ground_truth_whose_digits_have_two_readings(ap):
    digits = sorted(map(str, range(12)))
    rows = scene(classes=12)
    with pytest.raises(ValueError, match="class_name or class_id"):
        ap({"g.csv": table(rows, digits)} | yolo("p", rows, 0.9), "g.csv", "p", names=digits, image_sizes=(100, 200))


def test_names_are_paired_however_their_words_are_joined(ap):
    files = voc("v", ROWS, ["cat", "hot dog", "bird"]) | {"p.csv": table(ROWS, ["cat", "Hot_dog", "bird"])}
    assert ap(files | {"q.csv": table(ROWS, ["cat", "sausage", "bird"])}, "v", "p.csv") == 1
    assert "12 are of classes without objects ('sausage')" in str(read("v", "q.csv"))


def test_an_offset_beyond_all_ids(ap):
    with pytest.raises(ValueError, match=r"class_offset.*15 digits"):
        ap(yolo("labels", ROWS) | yolo("p", ROWS, 0.9), "labels", "p", class_offset=10**20)


def test_numbers_are_checked_where_they_are_also_the_names(ap):
    files = yolo("labels", ROWS) | {"data.yaml": "val: x\nnc: 3"} | text("p", ROWS, [1, 2, 3])
    with pytest.raises(ValueError, match="class_offset=-1"):
        ap(files, "labels", "p", columns=COLUMNS, image_sizes=(100, 200))


def test_an_offset_does_not_override_a_list_unnoticed(ap):
    files = {"g.json": coco(ROWS), "p/classes.txt": "bird\ncat\ndog"} | yolo("p", ROWS, 0.9, [2, 3, 1])
    with pytest.raises(ValueError, match=r"places in .*classes\.txt.*prediction_names"):
        ap(files, "g.json", "p", class_offset=-1)
    assert ap({}, "g.json", "p", class_offset=-1, prediction_names="p/classes.txt") == 1
    assert ap(yolo("q", ROWS, 0.9), "g.json", "q", class_offset=1, names=PETS) == 1
