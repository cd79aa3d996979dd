"""Pairing the classes of predictions with those of the ground truth."""

import re

import pytest

from tests.files.support import NAMES, QUIET, STEMS, TRUTHS, edit, rewrite, scored, write
from tests.support.samples import assert_same
from torchdetmetrics import DetectionWarning
from torchdetmetrics.files import read

pytestmark = QUIET


def test_predictions_that_declare_their_own_classes(folder, expected):
    categories = [{"id": 3 - n, "name": name} for n, name in enumerate(NAMES)]
    edit(
        folder / "results.json",
        lambda rows: {
            "categories": categories,
            "annotations": [r | {"category_id": 4 - r["category_id"]} for r in rows],
        },
    )
    assert_same(scored(folder / "gt.json", folder / "results.json"), expected)


def test_classes_that_the_truth_lacks(folder):
    edit(folder / "results.json", lambda rows: [rows[0] | {"category_id": 77}, *rows[1:]])
    with pytest.warns(DetectionWarning, match=r"1 of \d+ predictions .*77"):
        read(folder / "gt.json", folder / "results.json")
    edit(folder / "results.json", lambda rows: [r | {"category_id": 77} for r in rows])
    with pytest.raises(ValueError, match="no class is in common"):
        read(folder / "gt.json", folder / "results.json")
    assert read(folder / "gt.json", folder / "results.json", class_agnostic=True).preds.row_count


def test_a_model_whose_list_is_in_another_order(folder, expected):
    rewrite(folder / "yolo", lambda text: re.sub(r"(?m)^\d", lambda number: str(2 - int(number[0])), text))
    write(folder / "model/own.names", "\n".join(NAMES[::-1]))
    with pytest.raises(ValueError, match=r"another order.*prediction_names="):
        read(folder / "labels", folder / "yolo", names=folder / "model/own.names")
    for truth in TRUTHS:
        assert_same(scored(folder / truth, folder / "yolo", prediction_names=folder / "model/own.names"), expected)
    assert (
        read(folder / "labels", folder / "yolo", names=NAMES[::-1], prediction_names=NAMES).class_names[0] == NAMES[2]
    )


def test_a_name_that_two_categories_share(folder, expected):
    categories = [{"id": n, "name": name} for n, name in enumerate(["crane", "boat", "crane"], 1)]
    edit(folder / "gt.json", lambda document: document | {"categories": categories})
    edit(folder / "results.json", lambda rows: {"categories": categories, "annotations": rows})
    assert_same(scored(folder / "gt.json", folder / "results.json"), expected)
    assert_same(scored(folder / "gt.json", folder / "yolo", prediction_names=["crane", "boat", "crane"]), expected)
    write(folder / f"named/{STEMS[0]}.txt", "crane 0.5 0 0 9 9")
    with pytest.raises(ValueError, match=r"line 1: the classes 1, 3 all have the name 'crane'"):
        read(folder / "gt.json", folder / "named", columns="class score x y w h")


def test_a_stray_list_is_left_alone_and_mentioned(folder):
    write(folder / "data.yaml", "names: [cat, dog]")
    files = read(folder / "xml")
    assert sorted(files.class_names.values()) == sorted(NAMES) and "data.yaml names other classes" in str(files)


def test_names_that_differ_only_in_case_draw_a_warning_whose_advice_works(folder):
    (folder / "data.yaml").unlink()
    rewrite(folder / f"xml/{STEMS[0]}.xml", lambda text: text.replace(" no ", " No ").replace("café", "Café"))
    with pytest.warns(DetectionWarning, match="differ only in letter case"):
        read(folder / "xml")
    assert read(folder / "xml", names=NAMES).class_names == dict(enumerate(NAMES))
