"""Pascal VOC's XML, its result files, and text with named columns."""

import json

import pytest

from tests.files.support import (
    NAMES,
    QUIET,
    STEMS,
    scored,
    write,
)
from tests.support.samples import assert_same, score
from torchdetmetrics.files import read

pytestmark = QUIET


@pytest.mark.parametrize(("protocol", "expected"), [("voc07", (0.607511, 0.268398)), ("voc12", (0.613875, 0.245687))])
def test_voc_sets(data, protocol, expected):
    folder = data / "voc_xml_100"
    ours = scored(folder / "annotations", folder / "detections", protocol, columns="class score x1 y1 x2 y2")
    assert ours["map"] == pytest.approx(expected[0], abs=5e-7)
    folder = data / "voc_worked_example"
    files = read(
        folder / "groundtruths", folder / "detections", truth_columns="class x y w h", columns="class score x y w h"
    )
    assert score(files.preds, files.targets, protocol=protocol, iou_thresholds=0.3)["map"] == pytest.approx(
        expected[1], abs=5e-7
    )


def test_voc_result_files(folder, expected):
    for stem in STEMS:
        (folder / f"xml/{stem}.xml").rename(folder / f"xml/{stem[-1]}.XML")
    for label, name in enumerate(NAMES):
        rows = [
            (r["image_id"], r["score"], *r["bbox"])
            for r in json.loads((folder / "results.json").read_text())
            if r["category_id"] == label + 1
        ]
        write(
            folder / f"voc/comp4_det_test_{name}.txt",
            "".join(f"{i} {s} {x} {y} {x + w} {y + h}\n" for i, s, x, y, w, h in rows),
        )
    assert_same(scored(folder / "xml", folder / "voc"), expected)


def test_a_voc_release_is_scored_on_the_split_of_the_results(folder):
    (folder / "xml").rename(folder / "Annotations")
    (folder / f"Annotations/{STEMS[0]}.xml").rename(folder / "Annotations/a.xml")
    write(folder / "ImageSets/Main/val.txt", "a\n")
    write(folder / "voc/comp4_det_val_no.txt", "a .9 0 0 9 9")
    assert read(folder / "Annotations", folder / "voc").image_ids == ["a"]
