"""YOLO text files, as people have them."""

import unicodedata

import pytest

from tests.files.support import NAMES, QUIET, published, rewrite, scored, write
from tests.support.samples import assert_same
from torchdetmetrics.files import read

pytestmark = QUIET


@pytest.mark.parametrize("truth", ["gt.json", "labels", "."])
def test_yolo_ppe_in_every_form(data, truth):
    folder = data / "yolo_ppe"
    expected = next(published(folder))[2]
    assert_same(scored(folder / truth, folder / "predictions.json", image_sizes=(640, 640)), expected)
    if truth == "gt.json":
        assert_same(scored(folder / truth, folder / "results_bbox.json"), expected)


def test_yolo_folders_as_people_have_them(folder, expected):
    def respelt(text):
        lines = []
        for number, (label, x, y, w, h) in enumerate(map(float, line.split()) for line in text.splitlines()):
            polygon = [x - w / 2, y - h / 2, x + w / 2, y, x, y + h / 2]
            lines.append("\t".join([str(label), *(f"{v:.17e}" for v in (polygon if number % 2 else (x, y, w, h)))]))
        return "\n".join(lines)

    rewrite(folder / "labels", respelt)
    for file in list((folder / "labels").iterdir()):
        file.rename(
            file.with_name(unicodedata.normalize("NFD", file.stem) + ".TXT")
        ) if file.read_text() else file.unlink()
    (folder / "data.yaml").unlink()
    write(folder / "labels/classes.txt", "\n".join(NAMES))
    write(folder / "labels/._junk.txt", "\0\5")
    assert read(folder / "labels").class_names == dict(enumerate(NAMES))
    assert_same(scored(folder / "labels", folder / "yolo"), expected)


def test_yolo_polygons_oriented_boxes_and_poses(tmp_path):
    write(tmp_path / "labels/a.txt", "0 .5 .1 .9 .5 .5 .9 .1 .5\n1 .2 .2 .2 .2")
    write(tmp_path / "preds/a.txt", "0 .1 .1 .9 .1 .9 .9 .1 .9 .8\n1 .1 .1 .3 .1 .3 .3 .1 .3 .7")
    paths = tmp_path / "labels", tmp_path / "preds"
    assert scored(*paths)["map"] == 1
    assert (
        scored(*paths, iou_type="rotated")["map_75"]
        == scored(*paths, iou_type="segm", image_sizes=(99, 77))["map_75"]
        == 0.5
    )
    with pytest.raises(ValueError, match="line 1: drawing a polygon needs the image's size"):
        read(*paths, iou_type="segm")
    write(tmp_path / "data.yaml", "names: [a, b]\nkpt_shape: [2, 2]")
    write(tmp_path / "labels/a.txt", "0 .5 .5 .2 .2 0 0 1 1")
    write(tmp_path / "preds/a.txt", "0 .5 .5 .2 .2 .4 .4 .5 .5 .9")
    assert scored(*paths)["map"] == 1


def test_poses_are_not_taken_for_polygons(tmp_path):
    write(tmp_path / "labels/a.txt", "0 .5 .5 .2 .2")
    write(tmp_path / "preds/a.txt", "0 .5 .5 .2 .2 .45 .45 .5 .5 .55 .55 .9")
    paths = tmp_path / "labels", tmp_path / "preds"
    with pytest.raises(ValueError, match=r"line 1: .*kpt_shape"):
        read(*paths)
    write(tmp_path / "tiger-pose.yaml", "names: [tiger]\nkpt_shape: [3, 2]")
    assert scored(*paths)["map"] == scored(*paths, names=["cat"])["map"] == 1
