"""Pairing the images of predictions with those of the ground truth."""

import pytest

from tests.files.support import QUIET, SIDE, edit, scored, write
from torchdetmetrics import DetectionWarning
from torchdetmetrics.files import read

pytestmark = QUIET


def test_an_image_that_only_predictions_name_is_background_for_yolo(folder, expected):
    write(folder / "yolo/new.txt", "0 .5 .5 .1 .1 1")
    assert (
        scored(folder / "labels", folder / "yolo", image_sizes=(SIDE, SIDE))["false_positives"]
        == expected["false_positives"] + 1
    )
    with pytest.raises(ValueError, match=r"new.txt, line 1: .*'new'.*does not list"):
        read(folder / "xml", folder / "yolo")


def test_what_may_be_a_mistake_draws_a_warning(folder):
    write(folder / "yolo/new.txt", "0 .5 .5 .1 .1 1")
    with pytest.warns(DetectionWarning, match="neither labels"):
        read(folder / "labels", folder / "yolo")
    edit(folder / "results.json", lambda rows: [{"confidence": row.pop("score"), **row} for row in rows])
    with pytest.warns(DetectionWarning, match="no 'score'"):
        read(folder / "gt.json", folder / "results.json")
    edit(folder / "gt.json", lambda d: d | {"images": [{"id": n, "file_name": f"{7 - n}.jpg"} for n in range(8)]})
    with pytest.warns(DetectionWarning) as caught:
        read(folder / "gt.json", folder / "results.json")
    assert "also the names of other images" in str(caught[0].message)
