"""Text files whose columns the user names."""

import numpy as np
import pytest

from tests.files.formats.text_support import labeled, of_text, plant, records
from tests.files.support import scored
from torchdetmetrics.registries import FORMATS

CORNERS, KITTI = "class x1 y1 x2 y2", "0.00 0 -1.58 10 20 30 40 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59"


@pytest.mark.parametrize(
    ("columns", "text", "name"),
    [
        (CORNERS, "life raft 10 20 30 40", "life raft"),
        (CORNERS, "type 2 boat 10 20 30 40", "type 2 boat"),
        (CORNERS, '"limit 30" 10 20 30 40', "limit 30"),
        (CORNERS, "tench, Tinca tinca 10 20 30 40", "tench, Tinca tinca"),
        (CORNERS, "boat 10, 20, 30, 40", "boat"),
        *((CORNERS, separator.join(["limit 30", "10", "20", "30", "40", ""]), "limit 30") for separator in ",;\t|"),
        (CORNERS, "My boxes\r\n\r\nclass,x1,y1,x2,y2\r\n,,,,\r\nboat, 10, 20, 30, 40\r\n", "boat"),
        (CORNERS, "3.000000000000000000e+00 1e1 2e1 3e1 4e1", 3),
        ("X1,Y1,X2,Y2,Class,Difficult", "10 20 30 40 life raft 0", "life raft"),
        ("x1 y1 x2 y2 _ class _ _", "10,20,30,40,1,4,0,0,", 4),
        ("class _ _ _ x1 y1 x2 y2 ...", f"Car {KITTI}", "Car"),
        ("class _ _ _ x1 y1 x2 y2 _ _ _ _ _ _ _ score", f"Car {KITTI} 0.9", "Car"),
        ("image class x1 y1 x2 y2", "a life raft 10 20 30 40", "life raft"),
        ("class x1 y1 x2 y2 x3 y3 x4 y4", "boat 20 20 30 30 20 40 10 30", "boat"),
        ("class cx cy w h degrees", "boat 20 30 20 20 0", "boat"),
    ],
)
def test_one_box_in_many_spellings(tmp_path, columns, text, name):
    read = of_text(tmp_path, text, columns=columns)
    assert (read.labels.tolist(), read.columns["boxes"].tolist()) == ([name], [[10, 20, 30, 40]])
    assert (read.box_format, labeled(read)) == ("xyxy", ["a"])


def test_an_image_and_a_class_with_spaces(tmp_path):
    read = of_text(tmp_path, "my pier.jpg life raft 10 20 30 40", columns=f"image {CORNERS}")
    assert (read.images, read.labels.tolist()) == (["my pier.jpg"], ["life raft"])


@pytest.mark.parametrize("flag", ["difficult", "ignore", "iscrowd"])
def test_flags_may_be_absent(tmp_path, flag):
    text = "\n".join(f"life raft 10 20 30 40 {word}" for word in ("", flag, "0", "1", "True"))
    read = of_text(tmp_path, text, columns=f"{CORNERS} {flag}")
    assert read.columns[flag].tolist() == [False, True, False, True, True] and set(read.labels) == {"life raft"}


@pytest.mark.parametrize(
    ("columns", "text", "message"),
    [
        (CORNERS, "boat 0.9 10 20 30 40", "line 1: expected 5 values"),
        (CORNERS, "x1 y1\nboat 10 20 30", "line 2: expected 5 values"),
        (CORNERS, "boat;10,5;20;30;40", "decimal point"),
        (CORNERS, "boat 10,5 20,5 30,5 40,5", "decimal point"),
        ("class _ x1 y1 x2 y2 ...", "life raft 0 10 20 30 40", "in quotes"),
        (f"{CORNERS} difficult", "10.5 20 30 40 0", "a class name or a whole number"),
        (CORNERS, ",10,20,30,40", "a value for 'class'"),
        (f"{CORNERS} difficult", "boat 0.9 10 20 30 40", "0, 1 or 'difficult'"),
        ("class cx cy w h angle", "boat 1 2 3 4 5", "truth_columns=.*'degrees' or 'radians'"),
        ("class cx cy w h degrees", "boat .5 .5 .2 .2 30", "in pixels"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, columns, text, message):
    with pytest.raises(ValueError, match=message):
        of_text(tmp_path, text, columns=columns)


@pytest.mark.parametrize(
    ("columns", "box"),
    [
        ("cx cy w h degrees", "50 50 50 10 36.869898"),
        ("cx cy w h ccw_degrees", "50 50 50 10 -36.869898"),
        ("cx cy w h radians", "50 50 50 10 0.643501"),
        ("cx cy w h ccw_radians", "50 50 50 10 -0.643501"),
    ],
)
def test_angles_against_corners(tmp_path, columns, box):
    plant(tmp_path, {"gt/a.txt": "boat 33 31 73 61 67 69 27 39", "run/a.txt": f"boat .9 {box}"})
    options = {"truth_columns": f"{CORNERS} x3 y3 x4 y4", "columns": f"class score {columns}"}
    assert scored(tmp_path / "gt", tmp_path / "run", iou_type="rotated", **options)["map"] == 1


def test_upright_boxes_as_rotated_ones(tmp_path):
    read = of_text(tmp_path, "boat 10 20 30 40", columns=CORNERS, shape_kind="rotated boxes")
    assert read.columns["boxes"].tolist() == [[10, 20, 30, 20, 30, 40, 10, 40]]


def test_boxes_within_the_unit_square_are_relative(tmp_path):
    assert of_text(tmp_path, "boat 0 .1 1.01 .4", columns=CORNERS).box_format == "rel_xyxy"
    assert of_text(tmp_path, "boat 0 0 1 1\nboat 0 0 9 9", columns=CORNERS).box_format == "xyxy"


def test_each_other_reading_is_what_its_option_reads(tmp_path):
    read = of_text(tmp_path, "boat .9 10 20 30 40 x", "preds", columns="class score x y w h ...")
    readings = list(FORMATS["columns"].other_readings(read, "preds"))
    assert len({each.option for each in readings}) == 5
    for each in readings:
        named = records(tmp_path, "preds", columns=each.option.split("'")[1])
        assert named.box_format == each.box_format and np.array_equal(named.columns["boxes"], each.boxes)
