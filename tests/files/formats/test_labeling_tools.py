"""CVAT, LabelMe, DOTA and the XML of Pascal VOC's many writers, and the formats that are only named."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as rle

from tests.files.support import QUIET, scored, write
from torchdetmetrics.files import read
from torchdetmetrics.files.detect import detect
from torchdetmetrics.files.formats.base import ReadOptions
from torchdetmetrics.files.unread import name_unread

pytestmark = QUIET
BOX = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>"
VOC = f"<annotation><object><name>船</name>{BOX}</object></annotation>"


def records(path, kind="boxes", side="targets", **options):
    options = ReadOptions(shape_kind=kind, **options)
    found = detect(path, side, options)
    return getattr(found.format, f"read_{side}")(found.path, options)


def cvat(folder, shapes):
    write(
        folder / "annotations.xml",
        f'<annotations><image name="a.jpg" width="8" height="6">{shapes}</image></annotations>',
    )
    return folder


def labelme(folder, *shapes):
    shapes = [{"label": "boat", "shape_type": kind, "points": points} | more for kind, points, more in shapes]
    write(folder / "a.json", {"version": "5.5.0", "shapes": shapes, "imageHeight": 6, "imageWidth": 8})
    return folder


@pytest.mark.parametrize("export", ["cvat.xml", "labelme", "openimages.csv"])
def test_real_exports(data, export):
    folder = data / "voc_xml_100"
    options = {"names": folder / "voc.names", "columns": "class score x1 y1 x2 y2"}
    if export.endswith(".csv"):  # It is relative, and rounded.
        images = json.loads((folder / "exports/coco.json").read_text())["images"]
        options["image_sizes"] = {each["file_name"]: (each["height"], each["width"]) for each in images}
    result = scored(folder / "exports" / export, folder / "detections", **options)
    assert result["map"] == pytest.approx(0.346958, abs=4e-5 if export.endswith(".csv") else 1e-6)


def test_cvat_shapes_and_attributes(tmp_path):
    shapes = """<box label="a" xtl="0" ytl="2" xbr="4" ybr="4" rotation="90">
        <attribute name="difficult">true</attribute></box>
        <polygon label="b" points="1,1;3,1;2,2.5" group_id="1"/><polygon label="b" points="5,5;6,5;6,4" group_id="1"/>
        <ellipse label="c" cx="4" cy="3" rx="2" ry="1"/><tag label="day"/>"""
    found = records(cvat(tmp_path, shapes))
    np.testing.assert_allclose(found.columns["boxes"], [[1, 1, 3, 5], [1, 1, 6, 5], [2, 2, 6, 4]])
    assert found.columns["difficult"].tolist() == [True, False, False] and "skipped 1 of the shape tag" in found.notes
    with pytest.raises(ValueError, match="line 3: expected one rectangle or four corners"):
        records(tmp_path, "rotated boxes")
    turned = records(cvat(tmp_path, shapes.partition("<polygon")[0]), "rotated boxes")
    np.testing.assert_allclose(turned.columns["boxes"], [[3, 1, 3, 5, 1, 5, 1, 1]])  # clockwise on the screen


def test_masks_of_both_tools(tmp_path):
    patch = np.array([[1, 1, 0], [0, 1, 0], [0, 1, 0], [0, 0, 0], [0, 0, 1], [1, 1, 1]], dtype=bool)
    Image.fromarray(patch).save(png := io.BytesIO(), "PNG")
    for folder in (
        cvat(tmp_path / "c", '<mask label="a" left="2" top="0" width="3" height="6" rle="0, 2, 2, 1, 2, 1, 6, 4"/>'),
        labelme(tmp_path / "l", ("mask", [[2, 0], [4, 5]], {"mask": base64.b64encode(png.getvalue()).decode()})),
    ):
        np.testing.assert_array_equal(rle.decode(records(folder, "masks").shapes[0]), np.pad(patch, ((0, 0), (2, 3))))
        assert records(folder).columns["boxes"].tolist() == [[2, 0, 5, 6]]
        assert len(read(folder, iou_type="segm").targets) == 1


def test_cvat_tracks_and_subsets(tmp_path):
    write(tmp_path / "a.xml", '<annotations><meta/><track id="0" label="a"/></annotations>')
    with pytest.raises(ValueError, match=r"tracks for video.*CVAT for images"):
        records(tmp_path / "a.xml")
    write(
        tmp_path / "a.xml", '<annotations><image name="a" subset="Train"/><image name="b" subset="Test"/></annotations>'
    )
    with pytest.raises(ValueError, match="expected one split, found 'Test', 'Train'"):
        records(tmp_path)
    assert records(tmp_path, split="Test").images == ["b"]


def test_labelme_shapes(tmp_path):
    parts = [[[0, 0], [2, 0], [2, 2]], [[4, 4], [6, 4], [6, 5]]]
    labelme(
        tmp_path / "day",
        ("rectangle", [[5, 1], [2, 4]], {"flags": {"iscrowd": True}}),
        ("circle", [[4, 3], [4, 1]], {}),
        *(("polygon", part, {"group_id": 0}) for part in parts),
        ("point", [[1, 1]], {}),
    )
    write(tmp_path / "day/stats.json", {"count": 1})
    found = records(tmp_path)
    np.testing.assert_allclose(found.columns["boxes"], [[2, 1, 5, 4], [2, 1, 6, 5], [0, 0, 6, 5]])
    assert found.images == ["day/a"] and found.columns["iscrowd"].tolist() == [True, False, False]
    assert {"skipped stats.json", "skipped 1 of the shape point"} <= set(found.notes)
    assert records(tmp_path / "day/a.json", "masks").shapes[2] == [np.ravel(part).tolist() for part in parts]
    with pytest.raises(ValueError, match=r"a\.json, shapes\[0\]: .*'cuboid'"):
        records(labelme(tmp_path / "day", ("cuboid", [[0, 0]], {})))


def test_real_dota_files(data):
    objects = records(data / "dota/row_DOTA_labels", "rotated boxes")
    assert (len(objects.images), len(objects.labels), objects.columns["difficult"].sum()) == (4, 429, 97)
    assert objects.columns["boxes"][0].tolist() == [937, 913, 921, 912, 923, 874, 940, 875]
    files = read(data / "dota/row_DOTA_labels", data / "dota/result_classname", iou_type="rotated")
    lines = sum(len(file.read_text().splitlines()) for file in (data / "dota/result_classname").iterdir())
    assert files.preds.row_count == lines


def test_dota_as_upright_boxes(tmp_path):
    write(tmp_path / "labelTxt/a.txt", "\r\n5 0 9 4 5 8 1 4 storage tank\r\n5 0 9 4 5 8 1 4 ship 2\r\n")
    write(tmp_path / "run/Task1_ship.txt", "a 0.5 5 0 9 4 5 8 1 4")
    write(tmp_path / "run/Task2_ship.txt", "a 0.25 1 0 9 8")
    objects, preds = records(tmp_path), records(tmp_path / "run", side="preds")
    assert (*objects.labels, *objects.columns["difficult"]) == ("storage tank", "ship", False, True)
    assert objects.columns["boxes"][:1].tolist() == preds.columns["boxes"].tolist() == [[1, 0, 9, 8]]
    assert preds.notes == ["skipped Task1_ship.txt"]
    assert records(tmp_path / "run", "rotated boxes", "preds").columns["scores"].tolist() == [0.5]
    write(tmp_path / "run/Task2_ship.txt", "a 0.5 5 0 9 4 5 8 1 4")
    with pytest.raises(ValueError, match="line 1: expected an image, a score and 4 coordinates"):
        records(tmp_path / "run", side="preds")
    write(tmp_path / "labelTxt/b.txt", "gsd:1\n5 0 9 4 ship")
    with pytest.raises(ValueError, match=r"b\.txt, line 2: expected eight"):
        records(tmp_path)


@pytest.mark.parametrize(
    "contents",
    [
        f'<?xml version="1.0" encoding="gb2312"?>{VOC}'.encode("gb2312"),
        f'<?xml version="1.0" encoding="UTF-16"?>{VOC}'.encode("utf-16"),
        VOC.encode("utf-8-sig"),
        f'\r\n<?xml version="1.0"?><!-- <by> hand -->{VOC}'.encode(),
        VOC.replace("<annotation>", '<annotation xmlns="urn:x"><object/><size><width/></size>').encode(),
        VOC.replace("annotation", "Annotation").replace("xmin", "XMin").replace(">1<", "> 1.0\n<").encode(),
    ],
)
def test_voc_in_everyday_forms(tmp_path, contents):
    write(tmp_path / "day/a.tif.aux.xml", "<PAMDataset/>")
    (tmp_path / "day/a.xml").write_bytes(contents)
    found = records(tmp_path)
    assert (found.images, *found.labels, found.columns["boxes"].tolist()) == (["day/a"], "船", [[1, 2, 30, 40]])
    assert found.notes == ["skipped a.tif.aux.xml"]


def test_voc_flags_rotation_and_splits(tmp_path):
    turned = "<robndbox><cx>2</cx><cy>3</cy><w>4</w><h>2</h><angle>1.5707963267949</angle></robndbox>"
    write(tmp_path / "valid/a.xml", VOC.replace(BOX, f"<ignore>1</ignore>{turned}"))
    write(tmp_path / "train/b.xml", VOC)
    with pytest.raises(ValueError, match=r"expected one split.*split='valid'"):
        records(tmp_path)
    found = records(tmp_path, "rotated boxes", split="valid")
    np.testing.assert_allclose(found.columns["boxes"], [[3, 1, 3, 5, 1, 5, 1, 1]])
    assert found.columns["ignore"].all() and found.notes == ["skipped train"]
    write(tmp_path / "valid/a.xml", VOC.replace(BOX, f"{BOX}<polygon><x1>1</x1></polygon>"))
    with pytest.raises(ValueError, match="found <polygon>"):
        records(tmp_path / "valid", "rotated boxes")


@pytest.mark.parametrize("declaration", ['<!ENTITY b "c">', '<!ENTITY b SYSTEM "own.txt">', '<!ENTITY % b "c">'])
def test_xml_entities_are_refused(tmp_path, declaration):
    write(tmp_path / "a.xml", f"<!DOCTYPE annotation [{declaration}]>{VOC}")
    with pytest.raises(ValueError, match="found the entity 'b'"):
        records(tmp_path)


@pytest.mark.parametrize(
    ("name", "contents", "said"),
    [
        ("val.tfrecord-00000-of-00010", "", "TFRecord"),
        ("a.XLSX", "", "spreadsheet.*CSV"),
        ("a.zip", "", "Unpack"),
        ("a.json", '{"a": 1}\n{"a": 2}\n', "JSON Lines"),
        ("a.json", [{"annotations": [{"result": [{"from_name": "label", "to_name": "image"}]}]}], "Label Studio.*COCO"),
        ("a.json", {"a.jpg1": {"regions": [{"shape_attributes": {}}]}}, "VIA"),
        ("a.json", [{"image": "a.jpg", "annotations": [{"label": "a", "coordinates": {}}]}], "CreateML"),
        ("a.jpg.json", {"size": {}, "objects": [{"classTitle": "a"}]}, "Supervisely"),
        ("a.json", {"dm_format_version": "1.0", "items": []}, "Datumaro"),
        ("a.xml", "<annotation><object><polygon><pt><x>1</x>", "web tool"),
    ],
)
def test_formats_that_are_not_read_are_named(tmp_path, name, contents, said):
    write(tmp_path / name, contents)
    for path in (tmp_path / name, tmp_path):
        with pytest.raises(ValueError, match=said):
            raise ValueError(name_unread(path))
    write(tmp_path / "b.txt", "0 0.5 0.5 0.1 0.1")
    assert name_unread(tmp_path) is None


def test_no_real_file_that_is_read_is_named_as_unread(data):
    paths = [*data.glob("coco_*/*.json"), *data.glob("voc_xml_100/*"), *data.glob("voc_xml_100/exports/*")]
    assert paths and not any(map(name_unread, paths))
