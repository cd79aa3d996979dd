"""What a folder stands for, and options that do not apply to it."""

import pytest

from tests.files.scenes import ROWS, coco, results, scene, table, voc, yolo
from torchdetmetrics import DetectionWarning

PLATES = scene([f"license_plate_{n}.jpg" for n in range(4)])


def test_labels_are_no_notes_for_their_name(ap):
    files = yolo("labels", PLATES) | yolo("run/labels", PLATES, 0.9) | {"labels/info.json": "{}", "run/args.json": "{}"}
    assert ap(files, "labels", "run") == 1
    assert ap(voc("v", PLATES) | {"v/info.json": "{}", "p.csv": table(PLATES)}, "v", "p.csv") == 1
    corners = {f"dota/{PLATES[0][0][:-4]}.txt": "10 0 50 0 50 8 10 8 cat 0", "p.csv": table(PLATES[:1])}
    assert ap(corners, "dota", "p.csv") == 1


def test_a_class_called_train_is_no_split(ap):
    rows = scene([f"{name}/{n}.jpg" for name in ("car", "train", "bus") for n in range(2)])
    assert ap(yolo("labels", rows) | yolo("p", rows, 0.9), "labels", "p") == 1
    with pytest.raises(ValueError, match="split='all' reads them together"):
        ap(yolo("two", rows[:12]) | yolo("q", rows[:12], 0.9), "two", "q")
    assert ap({}, "two", "q", split="all") == 1


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("set/{}/_annotations.coco.json", coco),
        ("set/{}/_annotations.csv", table),
        ("set/annotations/instances_{}2017.json", coco),
        ("set/{}_labels.csv", table),
    ],
)
def test_one_file_for_each_split(ap, name, spell):
    files = {name.format("train"): spell(PLATES), name.format("valid"): spell(ROWS), "p.csv": table(ROWS)}
    files |= {"set/README.roboflow.txt": "Exported in 2023"}
    with pytest.raises(ValueError, match=r"one split.*split='.*valid"):
        ap(files, "set", "p.csv")
    assert ap({}, "set", "p.csv", split="val") == 1


def test_no_option_is_passed_over_in_silence(ap):
    files = {"g.json": coco(ROWS), "p.json": results(ROWS)} | yolo("p", ROWS, 0.9)
    with pytest.raises(ValueError, match="split='test' chooses nothing"):
        ap(files, "g.json", "p.json", split="test")
    with pytest.raises(ValueError, match="leave out format="):
        ap({}, "g.json", "p", format="yolo", columns="class cx cy w h score")
    assert ap({}, "g.json", "p", columns="class cx cy w h score") == 1
    with pytest.warns(DetectionWarning, match="does not apply to the coco format"):
        assert ap({}, "g.json", "p.json", columns="class x y w h") == 1


@pytest.mark.parametrize("box_format", ["cxcywh", "rel_cxcywh"])
def test_a_stated_box_format_leaves_a_table_relative(ap, box_format):
    rows = [(name, k, [(x + w / 2) / 200, (y + h / 2) / 100, w / 200, h / 100]) for name, k, (x, y, w, h) in ROWS]
    assert ap({"g.json": coco(ROWS), "p.csv": table(rows)}, "g.json", "p.csv", box_format=box_format) == 1
