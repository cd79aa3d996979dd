"""Tables of boxes, as tools and spreadsheets write them."""

import pytest

from tests.files.support import scored, write
from torchdetmetrics.files import read
from torchdetmetrics.files.formats.base import ReadOptions
from torchdetmetrics.registries import FORMATS

PLAIN = "image,xmin,ymin,xmax,ymax,label,score\na.tif,10,20,50.5,60,Érable,0.9\nb.tif,100,50,160,80,oak tree,0.25\n"


def table(tmp_path, text, side="preds", columns=None, kind="boxes"):
    (path := tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return getattr(FORMATS["csv"], f"read_{side}")(path, ReadOptions(shape_kind=kind, columns=columns))


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (PLAIN.replace("\n", "\r\n").encode("utf-8-sig"), None),
        (PLAIN.replace("\n", "\r"), None),
        (PLAIN.replace(",", "\t").encode("utf-16"), None),
        (PLAIN.replace(",", " , ").replace("xmin", "X Min (px)"), None),
        ("sep=;\n" + PLAIN.replace(",", ";").replace(".5", ",5").replace("0.", "0,"), None),
        ("Survey, spring\n,,,\n\n" + PLAIN.replace("\nb", "\n,,,,,,\n\nb"), None),
        (PLAIN.replace("50.5", '"50,5"').replace("0.9", '"0,9"').replace("0.25", '"0,25"'), None),
        ("".join(f"{n or ''},{line}\n" for n, line in enumerate(PLAIN.splitlines())), None),
        (PLAIN.replace("\nb", f"\n{PLAIN.splitlines()[0]}\nb").replace("É", "E\u0301"), None),
        (PLAIN.replace("image", "name"), None),
        (PLAIN.partition("\n")[2].replace(",", ";"), "image x1 y1 x2 y2 class score"),
        (PLAIN.replace("image,xmin", "photo,links"), "image,x1,y1,x2,y2,class,score"),
    ],
)
def test_one_table_in_everyday_forms(tmp_path, text, columns):
    records = table(tmp_path, text, columns=columns)
    assert (records.images, records.labels.tolist()) == (["a.tif", "b.tif"], ["Érable", "oak tree"])
    assert records.columns["boxes"].tolist() == [[10, 20, 50.5, 60], [100, 50, 160, 80]]
    assert (records.box_format, records.columns["scores"].tolist()) == ("xyxy", [0.9, 0.25])


@pytest.mark.parametrize(
    ("header", "cells", "box_format", "box", "size"),
    [
        ("width,height,xmin,ymin,xmax,ymax", "200,100,1,2,30,40", "xyxy", [1, 2, 30, 40], [[100, 200]]),
        ("width,height,xmin,ymin,xmax,ymax", "29,38,1,2,30,40", "xyxy", [1, 2, 30, 40], None),
        ("XMin,XMax,YMin,YMax", "0.1,0.3,0.2,0.4", "rel_xyxy", [0.1, 0.2, 0.3, 0.4], None),
        ("x,y,width,height", "1,2,30,40", "xywh", [1, 2, 30, 40], None),
        ("width,height,bbox_x,bbox_y,bbox_width,bbox_height", "9,8,1,2,3,4", "xywh", [1, 2, 3, 4], [[8, 9]]),
        ("x_center,y_center,w,h", "0.5,0.5,1,0.2", "rel_cxcywh", [0.5, 0.5, 1, 0.2], None),
        ("x0,y0,x1,y1", "1,2,30,40", "xyxy", [1, 2, 30, 40], None),
        ("x1,y1,x2,y2,x3,y3,x4,y4", "5,0,9,4,5,8,1,4", "xyxy", [1, 0, 9, 8], None),
        ("bbox", '"[50.0, 2, 30, 4e1]"', "xywh", [50, 2, 30, 40], None),
        ("xyxy", "[ 1.  2. 30. 40.]", "xyxy", [1, 2, 30, 40], None),
        ("box", "\"{'x1': 1, 'y1': 2, 'x2': 30, 'y2': 40}\"", "xyxy", [1, 2, 30, 40], None),
    ],
)
def test_spellings_of_a_box(tmp_path, header, cells, box_format, box, size):
    records = table(tmp_path, f"filename,class,name,{header}\na.jpg,3,boat,{cells}", "targets")
    assert (records.box_format, records.columns["boxes"].tolist(), *records.labels) == (box_format, [box], "boat")
    assert (None if records.sizes is None else records.sizes.tolist()) == size


def test_background_rows_flags_and_class_numbers(tmp_path):
    text = "image,class,x1,y1,x2,y2,IsGroupOf,difficult\na,,,,,\nb,1.0,1,2,3,4,1,\nc,0,0,0,0,0\nd\nb,0,1,2,3,4,-1,True"
    records = table(tmp_path, text, "targets")
    assert (records.images, records.image.tolist(), records.labels.tolist()) == (list("abcd"), [1, 1], [1, 0])
    assert [records.columns[flag].tolist() for flag in ("iscrowd", "difficult")] == [[True, False], [False, True]]
    assert "3 rows without a box" in records.notes and records.place_of(1).endswith("line 6")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN.partition("\n")[2], "expected a header.*columns="),
        (PLAIN.replace("50.5", "50,5"), "line 2: expected 7 cells, found 8"),
        (PLAIN.replace("50.5", '"1,050"'), "line 2: .*decimal mark"),
        ('image,class,x,y,w,h\na,0,"1,050",2,3,4', "line 2: .*thousands"),
        (PLAIN.replace("160", ""), "line 3: expected a number as xmax"),
        (PLAIN.replace("0.9", "90%"), "line 2: .*score, found '90%'"),
        (PLAIN.replace("oak tree", ""), "line 3: expected a class"),
        (PLAIN.replace("b.tif", ""), "line 3: expected an image"),
        (PLAIN.replace("oak", '"oak'), "line 3: .*quotes closed"),
        (PLAIN.replace("label", "species"), "called 'class'.*'species'"),
        (PLAIN.replace("score", "label"), "'label' again"),
        (PLAIN.replace("score", "angle"), "line 2: .*turned box"),
        ('image,class,bbox\na,0,"[1, 2, 30, 40]"', "may hold corners.*columns='image class xyxy'"),
        ('image,class,bbox\na,0,"[1, 2, 30]"', "line 2: expected a list of four"),
    ],
)
def test_what_has_no_single_reading_is_refused(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        table(tmp_path, text)


def test_a_folder_stands_for_its_one_table(tmp_path):
    write(tmp_path / "valid/_annotations.csv", PLAIN)
    write(tmp_path / "valid/results.csv", "epoch,loss\n1,0.5")
    assert scored(tmp_path / "valid", tmp_path / "valid")["map"] == 1
    write(tmp_path / "valid/train.csv", PLAIN)
    with pytest.raises(ValueError, match="expected one table"):
        scored(tmp_path / "valid", tmp_path / "valid")


def test_a_table_of_coco_results_keeps_its_category_ids_and_takes_a_box_format(tmp_path):
    truth = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": "boat"}, {"id": 5, "name": "buoy"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [10, 10, 40, 40]}],
    }
    write(tmp_path / "results.csv", 'file_name,category_id,score,bbox\na.jpg,1,0.9,"[10, 10, 50, 50]"')
    assert scored(truth, tmp_path / "results.csv", box_format="xyxy")["map"] == 1


def test_boxes_in_three_dimensions(tmp_path):
    write(tmp_path / "gt.csv", "image,class,xmin,xmax,ymin,ymax,zmin,zmax\na,cyst,0,1,0,1,0,1")
    write(tmp_path / "dt.csv", "image,class,score,x0,y0,z0,x1,y1,z1\na,cyst,0.9,0,0,0,1,1,0.72")
    paths = tmp_path / "gt.csv", tmp_path / "dt.csv"
    assert scored(*paths, iou_type="bbox3d")["map"] == pytest.approx(0.5)
    with pytest.raises(ValueError, match=r"three dimensions. Give iou_type='bbox3d'"):
        read(*paths)
    write(paths[1], "image,class,score,x0,y0,x1,y1\na,cyst,0.9,0,0,1,1")
    with pytest.raises(ValueError, match="expected xmin, ymin, zmin"):
        read(*paths, iou_type="bbox3d")


@pytest.mark.parametrize(
    ("row", "problem"),
    [("c.tif,1,2,x,4,oak,1", "a finite number"), ("c.tif,1,2,3,4,oak,1,2", "7 cells"), ('"c.tif"x,1', "cells of")],
)
def test_an_error_far_down_names_its_line(tmp_path, row, problem):
    filler = 'a.tif,1,2,3,4,"two\nlines",0.5\n\n' * 700
    with pytest.raises(ValueError, match=f"line 2104: expected {problem}"):
        table(tmp_path, f"{PLAIN}{filler}{row}\n{filler}")


@pytest.mark.parametrize("spelled", ["5e-1", ".5", "+0.5", "00.50"])
def test_numbers_need_not_be_spelled_as_in_json(tmp_path, spelled):
    assert table(tmp_path, PLAIN.replace("0.25", spelled)).columns["scores"].tolist() == [0.9, 0.5]
