"""Pairing the classes of predictions with those of the ground truth."""

import pytest

from tests.files.support import NAMES, QUIET, edit, scored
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
