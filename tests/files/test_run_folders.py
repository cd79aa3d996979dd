"""Folders as Ultralytics' val, predict and train leave them."""

import pytest

from tests.files.support import scored, write
from torchdetmetrics import DetectionWarning
from torchdetmetrics.files import read

LABEL, OUTLINE = "0 0.5 0.5 0.5 0.5", "0 0.4 0.4 0.6 0.4 0.6 0.6 0.5 0.7 0.4 0.6 0.9"
RESULT = {"image_id": "a", "file_name": "a.jpg", "category_id": 1, "bbox": [10, 10, 20, 20], "score": 0.9}


@pytest.fixture
def truth(tmp_path):
    write(tmp_path / "set/labels/a.txt", LABEL)
    return tmp_path / "set/labels"


@pytest.mark.parametrize(
    ("line", "more", "source"),
    [
        (LABEL, {}, "predictions.json"),
        (OUTLINE, {"segmentation": {"size": [40, 40], "counts": [1600]}}, "predictions.json"),
        (f"{LABEL} 0.9", {}, "labels"),
    ],
)
def test_the_json_of_a_run_is_read_if_the_text_holds_less(truth, tmp_path, line, more, source):
    write(tmp_path / "val/labels/a.txt", line)
    write(tmp_path / "val/predictions.json", [RESULT | more])
    files = read(truth, tmp_path / "val", image_sizes=(40, 40))
    assert f"{tmp_path / 'val' / source} (" in str(files) and files.preds.columns["scores"].tolist() == [0.9]
    assert scored(truth, tmp_path / "val", image_sizes=(40, 40))["map"] == 1


@pytest.mark.parametrize("names", [["BoxF1_curve.png", "a.jpg"], ["args.yaml", "results.csv", "weights/best.pt"]])
def test_a_run_under_the_default_settings_has_no_predictions(truth, tmp_path, names):
    for name in names:
        write(tmp_path / "run" / name, "")
    with pytest.raises(ValueError, match=r"found none among .* save_json=True"):
        read(truth, tmp_path / "run")
    with pytest.raises(ValueError, match="Name the annotations"):
        read(tmp_path / "run")


def test_shapes_that_stand_in_for_others_are_named(truth, tmp_path):
    write(tmp_path / "val/labels/a.txt", OUTLINE)
    with pytest.warns(DetectionWarning, match="not the model's own"):
        read(truth, tmp_path / "val")
    assert "rectangular masks" in str(read(truth, tmp_path / "val", iou_type="segm", image_sizes=(40, 40)))
