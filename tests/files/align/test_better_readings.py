"""Meanings of the numbers, and numberings of the classes, that would silently score about 0."""

import json
import random

import pytest

from tests.files.support import QUIET, ROW, edit, scored, write
from tests.support.samples import assert_same
from torchdetmetrics import DetectionWarning
from torchdetmetrics.files import read

pytestmark = QUIET


@pytest.mark.parametrize(
    ("truth", "predictions", "shift"),
    [("gt.json", "results.json", -1), ("gt.json", "results.json", 1), ("labels", "predictions.json", 1)],
)
def test_shifted_class_ids_are_named_with_the_fix(folder, expected, truth, predictions, shift):
    edit(folder / predictions, lambda rows: [r | {"category_id": r["category_id"] + shift} for r in rows])
    offset = -shift - (truth == "labels")
    with pytest.raises(ValueError, match=f"shifted.*class_offset={offset} "):
        read(folder / truth, folder / predictions)
    assert_same(scored(folder / truth, folder / predictions, class_offset=offset), expected)


def one_class(folder, categories, label):
    images = [{"id": n, "file_name": f"{n}a.jpg", "height": 10, "width": 10} for n in range(30)]
    objects = [ROW | {"image_id": n, "category_id": label} for n in range(30)]
    write(folder / "gt.json", {"images": images, "categories": categories, "annotations": objects})
    for n in range(30):
        write(folder / f"yolo/{n}a.txt", "0 .25 .25 .5 .5 .9")
    return folder / "gt.json", folder / "yolo"


def test_numberings_that_would_silently_score_0(tmp_path):
    categories = [{"id": 0, "name": "holes"}, {"id": 1, "name": "hole", "supercategory": "holes"}]
    assert scored(*one_class(tmp_path, categories, 1))["map"] == 1  # as Roboflow exports it
    categories = [{"id": n, "name": name} for n, name in enumerate("abcdefgh")]
    with pytest.raises(ValueError, match="class_offset=1 "):
        read(*one_class(tmp_path, categories, 1))
    with pytest.warns(DetectionWarning, match="only 0 have its class"):
        read(*one_class(tmp_path, categories, 7))
    write(tmp_path / "classes.txt", "\n".join("Hgfedcbx"))
    assert scored(tmp_path / "gt.json", tmp_path / "yolo")["map"] == 1


SPELLINGS = {
    "xyxy": lambda x, y, w, h, width, height: [x, y, x + w, y + h],
    "cxcywh": lambda x, y, w, h, width, height: [x + w / 2, y + h / 2, w, h],
    "rel_xywh": lambda x, y, w, h, width, height: [x / width, y / height, w / width, h / height],
}


@pytest.mark.parametrize("box_format", SPELLINGS)
@pytest.mark.parametrize("option", ["box_format", "truth_box_format"])
@pytest.mark.parametrize("name", ["coco_detr", "coco_maskrcnn"])
def test_another_box_format_is_named_with_the_fix(data, name, box_format, option):
    truth, results = (json.loads((data / name / each).read_text()) for each in ("gt.json", "results_bbox.json"))
    expected, sizes = scored(truth, results), {each["id"]: (each["width"], each["height"]) for each in truth["images"]}
    for row in results if option == "box_format" else truth["annotations"]:
        row["bbox"] = SPELLINGS[box_format](*row["bbox"], *sizes[row["image_id"]])
    with pytest.raises(ValueError, match=f"Pass {option}='{box_format}'"):
        read(truth, results)
    assert_same(scored(truth, results, **{option: box_format}), expected)


@pytest.mark.parametrize("seed", range(5))
def test_a_model_that_finds_little_is_not_refused(data, seed):
    rng, rows = random.Random(seed), json.loads((data / "coco_val2014_100/results_bbox.json").read_text())
    spread = 0.2 * 2**seed
    rows = [row | {"bbox": [abs(value * rng.gauss(1, spread)) for value in row["bbox"]]} for row in rows]
    assert read(data / "coco_val2014_100/gt.json", rows).preds.row_count == len(rows)
