"""Files that can be read, and whose number would mislead without a word."""

import pytest

from tests.files.support import write
from torchdetmetrics import DetectionWarning
from torchdetmetrics.files import read

TREES = [(f"plot_{n % 6}.tif", "Tree", 30 * n, 0.3 + n / 100) for n in range(60)]


def tables(folder, found, objects=TREES, score="score"):
    for name, rows, last in (("truth", objects, "site"), ("found", found, score)):
        lines = [f"{image},{label},{x},0,{x + 20},20,{value}" for image, label, x, value in rows]
        write(folder / f"{name}.csv", "\n".join([f"image_path,label,xmin,ymin,xmax,ymax,{last}", *lines]))
    return folder / "truth.csv", folder / "found.csv"


def test_missing_scores_come_with_the_fix_for_their_format(tmp_path):
    with pytest.warns(DetectionWarning, match="Call their column 'score'"):
        read(*tables(tmp_path, TREES, score="certainty"))
    write(tmp_path / "labels/a.txt", "0 .5 .5 .1 .1")
    with pytest.warns(DetectionWarning, match="save_conf=True"):
        read(tmp_path / "labels", tmp_path / "labels")


def test_scores_that_were_cut_off_are_noted(tmp_path):
    assert "no score is below 0.3;" in str(read(*tables(tmp_path, TREES)))
    assert "no score" not in str(read(*tables(tmp_path, [*TREES, ("plot_0.tif", "Tree", 5, 0.01)])))


def test_some_images_have_other_names(tmp_path):
    renamed = [(image.replace("t_", "t-") if image > "plot_1" else image, *rest) for image, *rest in TREES]
    with pytest.warns(DetectionWarning, match=r"50 detections .*'plot-1.tif'.* 50 objects .*'plot_1.tif'"):
        read(*tables(tmp_path, renamed))
    assert "5 without labels as background" in str(read(*tables(tmp_path, renamed + TREES)))


def test_a_model_of_one_class_against_several(tmp_path):
    objects = [(image, n % 3, *rest) for n, (image, _, *rest) in enumerate(TREES)]
    paths = tables(tmp_path, [(image, 0, *rest) for image, _, *rest in TREES], objects)
    with pytest.warns(DetectionWarning, match=r"40 are of others.*class_agnostic=True"):
        read(*paths)
    read(*paths, class_agnostic=True)
    read(*tables(tmp_path, objects[::3], objects))  # This model finds only one of the classes.


def test_map_coordinates_against_pixels(tmp_path):
    with pytest.warns(DetectionWarning, match="same coordinates"):
        read(*tables(tmp_path, [(image, label, x + 404_000, score) for image, label, x, score in TREES]))


def test_messages_speak_of_ids_only_where_the_predictions_have_them(tmp_path):
    write(tmp_path / "gt.json", {"images": [{"id": 1, "file_name": "a.png"}], "annotations": []})
    (tmp_path / "run").mkdir()
    assert "paired" not in str(read(tmp_path / "gt.json", tmp_path / "run"))
    write(tmp_path / "run/b.txt", "0 .5 .5 .1 .1 .9")
    with pytest.raises(ValueError, match=r"are for 'b', and the ground truth has 'a.png'"):
        read(tmp_path / "gt.json", tmp_path / "run")
