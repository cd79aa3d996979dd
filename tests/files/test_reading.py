"""``read`` on pairs of formats, and on broken and damaged files."""

import json
import random
import warnings

import pytest

from tests.files.support import (
    PAIRS,
    PREDICTIONS,
    QUIET,
    ROW,
    STEMS,
    TRUTHS,
    rewrite,
    scored,
    write,
)
from tests.support.samples import assert_same, random_set
from torchdetmetrics import DetectionWarning
from torchdetmetrics.files import disk, read, write_coco_results

pytestmark = QUIET


@pytest.mark.parametrize(("truth", "predictions"), PAIRS)
@pytest.mark.parametrize(
    "change",
    [str, lambda t: "\ufeff" + t, lambda t: t.replace("\n", "\r\n"), lambda t: t.replace("\n", "\n \n\n"), str.rstrip],
    ids=["clean", "byte-order mark", "CRLF", "blank lines", "no final newline"],
)
def test_every_pair_of_formats_as_editors_save_them(folder, expected, truth, predictions, change):
    for name in (truth, predictions, "data.yaml"):
        rewrite(folder / name, change)
    assert_same(scored(folder / truth, folder / predictions), expected)


FIRST = f"{STEMS[0]}.txt"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("results.json", [ROW, ROW | {"image_id": 99}], "record 2: .*99.*does not list"),
        ("results.json", [ROW | {"image_id": "other"}], "no image is in common"),
        ("results.json", [ROW, ROW | {"bbox": [1, 2, 3]}], "record 2: expected 4 numbers"),
        (
            "results.json",
            [ROW, {"image_id": 0, "category_id": 1, "bbox": [0, 0, 5, 5]}],
            "record 2: expected a 'score'",
        ),
        ("results.json", [ROW | {"bbox": [1, 2, 3]}, ROW | {"bbox": [1] * 5}], "record 1: expected 4 numbers"),
        ("results.json", [ROW, ROW | {"category_id": "cat"}], r"\[1\].category_id"),
        ("results.json", '[\n{"score": NaN}]', "line 2: .*NaN"),
        ("results.json", "", "line 1: expected JSON"),
        ("results.json", '[{"x": ' + "[" * 200_000, "nested"),
        ("gt.json", [ROW], "Give the ground truth first"),
        ("gt.json", {"images": [{"id": 0}, {"id": 0}], "annotations": []}, "each image id once"),
        ("gt.json", {"images": [{"id": 1}], "annotations": [ROW]}, r"annotations\[0\]: expected an image_id"),
        ("gt.json", {"images": [{"id": 0}], "annotations": [ROW | {"bbox": [9, 9, -1, 2]}]}, "negative size"),
        (f"labels/{FIRST}", "\n0 .5 .5 .1", "line 2: expected a class and 4"),
        (f"labels/{FIRST}", "0 0,5 0,5 0,1 0,1", "line 1: .*decimal point"),
        (f"labels/{FIRST}", "0 50 50 10 10", "line 1: expected coordinates in 0..1"),
        (f"labels/{FIRST}", "0 .5 .5 .1 .1 .9", "line 1: .*without a score"),
        (f"labels/{FIRST}", "0.5 .5 .5 .1 .1", "line 1: expected a whole class"),
        (f"labels/{FIRST}", "3 .5 .5 .1 .1", "line 1: expected one of the 3 classes"),
        (f"yolo/{FIRST}", "0 .5 .5 .1 .1 .9\n0 .5 .5 .1 .1", "line 2: expected a score"),
        ("xml/a.xml", "<annotation><object>", "well-formed XML.*line 1"),
        ("xml/a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation/>', "entity"),
        ("xml/a.xml", "<annotation><object><name>no</name></object></annotation>", "object 1: .*bndbox"),
        ("data.yaml", "names: [[a]]", "expected 'names'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_broken_is_named(folder, name, content, message):
    write(folder / name, content)
    truth, preds = ("gt.json", "results.json") if ".json" in name else ("xml" if "xml" in name else "labels", "yolo")
    with pytest.raises(ValueError, match=message) as error:
        read(folder / truth, folder / preds)
    assert str(folder / name) in str(error.value)


def test_missing_sizes_and_files_beyond_the_limit(folder, monkeypatch):
    (folder / "images").rename(folder / "elsewhere")
    with pytest.raises(ValueError, match="image_sizes="):
        read(folder / "labels", folder / "predictions.json")
    assert read(folder / "labels", folder / "predictions.json", image_sizes=folder / "elsewhere").preds.row_count
    monkeypatch.setitem(disk.LIMITS, "JSON", 100)
    with pytest.raises(ValueError, match="at most"):
        read(folder / "gt.json")


@pytest.mark.parametrize("name", [*TRUTHS, *PREDICTIONS, "data.yaml", "masks.json"])
def test_damaged_files_give_a_sane_result_or_a_clear_error(folder, name):
    preds, _, options = random_set(0, "segm", images=2)
    write_coco_results(folder / "masks.json", preds, range(2), **options)
    objects = json.loads((folder / "masks.json").read_text())
    objects.append(objects[0] | {"segmentation": [[1, 1, 30, 1, 30, 30]]})
    sizes = [{"id": n, "height": p["masks"].shape[1], "width": p["masks"].shape[2]} for n, p in enumerate(preds)]
    write(folder / "masks.json", {"images": sizes, "annotations": objects})

    pair = (name, name) if name == "masks.json" else next((p for p in PAIRS if name in p), ("labels", "yolo"))
    file = max((folder / name).iterdir(), key=lambda f: f.stat().st_size) if (folder / name).is_dir() else folder / name
    clean, rng = file.read_bytes(), random.Random(name)
    for _ in range(60):
        at = rng.randrange(len(clean))
        junk = rng.choice([b"", b"-", b"\xff", b"\0", b"e999", b"9" * 30, b'"', b"\n", b"[", b" ", b"null", b","])
        file.write_bytes(clean[:at] + junk + clean[at + rng.choice([0, 1, 1, 7, len(clean)]) :])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DetectionWarning)
            try:
                result = scored(folder / pair[0], folder / pair[1], iou_type="segm" if name == "masks.json" else "bbox")
            except ValueError as error:
                assert str(folder) in str(error)
            else:
                assert 0 < result["map"] <= 1
