import csv
import json
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

from tests.files.support import edit, expected, folder, published, write  # noqa: F401
from tests.support.samples import assert_same, score
from torchdetmetrics.cli import main
from torchdetmetrics.files import read
from torchdetmetrics.geometry import Boxes, Masks
from torchdetmetrics.registries import GEOMETRIES, PROTOCOLS


@pytest.fixture
def run(capsys, monkeypatch):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["torchdetmetrics", *map(str, arguments)])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as stop:
            warnings.simplefilter("default")
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return command


def parsed(output):
    return {key: np.nan if value is None else value for key, value in json.loads(output).items()}


def test_help_imports_no_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "torchdetmetrics", "eval", "--help"], capture_output=True, text=True
    )
    assert done.returncode == 0 and "[bbox|segm|" in done.stdout and " torch\n" not in done.stderr


@pytest.mark.parametrize(
    "name", ["coco_val2014_100", "coco_detr", "coco_maskrcnn", "coco_yolact", "coco_keypoints", "yolo_ppe"]
)
def test_public_sets(run, data, name):
    for results, iou_type, numbers in published(data / name):
        status, output, _ = run(
            "eval", data / name / "gt.json", data / name / results, "--iou-type", iou_type, "--json"
        )
        assert status == 0
        assert_same(parsed(output), numbers)


def test_raw_yolo_and_voc_sets(run, data):
    output = run(
        "eval", data / "yolo_ppe/labels", data / "yolo_ppe/predictions.json", "--image-size", "640x640", "--json"
    )[1]
    assert_same(parsed(output), next(published(data / "yolo_ppe"))[2])
    paths = data / "voc_xml_100/annotations", data / "voc_xml_100/detections"
    output = run("eval", *paths, "--protocol", "voc12", "--columns", "class score x1 y1 x2 y2", "--json")[1]
    assert parsed(output)["map"] == pytest.approx(0.613875, abs=5e-7)


def test_eval_and_compare(run, folder, expected):  # noqa: F811
    paths = folder / "gt.json", folder / "results.json"
    status, output, errors = run("eval", *paths, "--json", "--report", folder / "report.html")
    assert (status, list(parsed(output))) == (0, list(expected))
    assert errors.splitlines() == str(read(*paths)).splitlines()
    assert_same(parsed(output), expected)
    assert "café" in (folder / "report.html").read_text("utf-8")
    output = run("eval", *paths, "--iou", "0.3", "--score", "0.5", "--class-agnostic")[1]
    assert "at score 0.5 and IoU 0.3" in output and "object " in output
    output = run("compare", *paths, folder / "yolo", "--resamples", 10)[1]
    assert "results.json" in output and "+0.000 [+0.000, +0.000]" in output


@pytest.mark.parametrize(("base", "iou_type"), [(Boxes, "bbox"), (Masks, "segm")])
def test_registered_geometries_and_protocols_can_be_chosen(run, folder, monkeypatch, base, iou_type):  # noqa: F811
    monkeypatch.setitem(GEOMETRIES, "mine", type("Mine", (base,), {"name": "mine"})())
    monkeypatch.setitem(PROTOCOLS, "ours", PROTOCOLS["coco"].replace(name="ours"))
    paths = folder / "labels", folder / "yolo"
    ours = run("eval", *paths, "--iou-type", "mine", "--protocol", "ours", "--json")
    assert ours == run("eval", *paths, "--iou-type", iou_type, "--json") and parsed(ours[1])["map"] > 0


def test_iou_gives_distances_to_centers(run, folder):  # noqa: F811
    output = run("eval", folder / "gt.json", folder / "results.json", "--iou-type", "center", "--iou", "12,30")[1]
    assert "map_within_12" in output and "map_within_30" in output


def test_undefined_is_null(run, tmp_path):
    write(tmp_path / "gt.json", {"images": [{"id": 1}], "annotations": []})
    write(tmp_path / "results.json", [])
    assert json.loads(run("eval", tmp_path / "gt.json", tmp_path / "results.json", "--json")[1])["map"] is None


@pytest.mark.parametrize(
    ("arguments", "status", "word"),
    [
        (["gt.json"], 2, "PREDICTIONS"),
        (["gt.json", "absent.json"], 1, "absent.json"),
        (["results.json", "gt.json"], 1, "truth first"),
        (["gt.json", "results.json", "--iou", "50"], 1, "[0, 1]"),
        (["gt.json", "results.json", "--iou", "half"], 2, "half"),
        (["gt.json", "results.json", "--device", "abacus"], 1, "abacus"),
        (["gt.json", "results.json", "--protocol", "lvis"], 1, "neg_category_ids"),
        (["gt.json", "yolo", "--iou-type", "segm"], 1, "segmentation"),
        (["gt.json", "results.json", "--report", "gt.json"], 1, "not overwritten"),
        (["gt.json", "results.json", "--detections", "matches.xlsx"], 1, "matches.csv"),
        (["images", "yolo"], 1, "Name the annotations"),
        (["gt.json", "data.yaml"], 1, ".txt files in one folder"),
    ],
)
def test_failures_are_one_line(run, folder, monkeypatch, arguments, status, word):  # noqa: F811
    monkeypatch.chdir(folder)
    actual, output, errors = run("eval", *arguments)
    assert (actual, output, errors.count("\n")) == (status, "", 1) and word in errors


@pytest.mark.parametrize("source", ["--image-size", "--images", "turned"])
def test_width_and_height_of_an_image_that_is_not_square(run, tmp_path, source):
    write(tmp_path / "labels/a.txt", "0 0.25 0.5 0.25 0.5")
    write(tmp_path / "results.json", [{"image_id": "a", "category_id": 0, "bbox": [25, 25, 50, 50], "score": 0.9}])
    (tmp_path / "pictures").mkdir()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6 if source == "turned" else 1
    Image.new("RGB", (100, 200) if source == "turned" else (200, 100)).save(tmp_path / "pictures/a.jpg", exif=exif)
    size = ["--image-size", "200x100"] if source == "--image-size" else ["--images", tmp_path / "pictures"]
    assert parsed(run("eval", tmp_path / "labels", tmp_path / "results.json", *size, "--json")[1])["map"] == 1


def test_it_says_what_was_read_and_writes_a_table(run, folder, monkeypatch):  # noqa: F811
    monkeypatch.chdir(folder)
    status, _, errors = run("eval", "gt.json", "yolo", "--csv", "classes.csv")
    files = read("gt.json", "yolo")
    with_detections = sum(map(bool, files.preds.counts))
    assert status == 0 and errors.splitlines()[:2] == [
        f"ground truth: gt.json (coco): 8 images, {files.targets.row_count} objects, 3 classes",
        f"predictions: yolo (yolo): {files.preds.row_count} detections in {with_detections} of the images",
    ]
    assert "images paired by name; classes by their names in" in errors
    rows = list(csv.DictReader((folder / "classes.csv").read_text("utf-8-sig").splitlines()))
    assert [row["class"] for row in rows] == ["all", "no", "café", "010"]


def test_a_format_can_be_named(run, folder):  # noqa: F811
    expected = run("eval", folder / "gt.json", folder / "results.json", "--json")[1]  # noqa: F811
    paths = (folder / "gt.json").rename(folder / "gt.dat"), (folder / "results.json").rename(folder / "results.out")
    assert "--truth-format" in run("eval", *paths)[2]
    assert run("eval", *paths, "--json", "--format", "coco", "--truth-format", "coco")[1] == expected


def test_options_are_spelled_as_flags(run, folder):  # noqa: F811
    edit(folder / "results.json", lambda rows: [row | {"category_id": row["category_id"] + 1} for row in rows])
    assert "Pass --class-offset -1 " in run("eval", folder / "gt.json", folder / "results.json")[2]
    assert (
        "--box-format xyxy does not apply"
        in run("eval", folder / "gt.json", folder / "yolo", "--box-format", "xyxy")[2]
    )
    assert run("eval", folder / "gt.json", folder / "yolo", "--iou", "50")[2].startswith("error: --iou: expected")


@pytest.mark.parametrize(
    ("truth", "predictions", "first", "value"),
    [
        ("luna16/newannotations.csv", "luna16/dpn26bs32.csv", "froc", 0.8419657913755723),
        ("crowdpose/example_crowdpose_val.json", "crowdpose/example_crowdpose_preds.json", "map", 0.7877215935879303),
    ],
)
def test_a_data_set_needs_no_option_and_its_own_number_comes_first(run, data, truth, predictions, first, value):
    status, output, errors = run("eval", data / truth, data / predictions)
    assert status == 0 and "warning" not in errors and output.splitlines()[2].split() == [first, f"{value:.3f}"]
    assert parsed(run("eval", data / truth, data / predictions, "--json")[1])[first] == pytest.approx(value, abs=1e-11)


def test_dota_needs_no_option(run, data):
    output = run("eval", data / "dota/row_DOTA_labels", data / "dota/result_classname", "--json")[1]
    assert parsed(output)["map"] == pytest.approx(0.714577, abs=5e-4)  # Its kit leaves the order of equal scores open.


def test_further_files_are_given_or_waived(run, data, tmp_path):
    (tmp_path / "gt.csv").write_bytes((data / "luna16/newannotations.csv").read_bytes())
    paths = tmp_path / "gt.csv", data / "luna16/dpn26bs32.csv"
    assert "Give its path as --excluded, or do without it: --excluded none" in run("eval", *paths)[2]
    paths += "--excluded", "none", "--scans", data / "luna16/newseriesuids.csv"
    status, output, errors = run("compare", *paths, paths[1], "--resamples", 2, "--iou", 2)
    assert status == 0 and "froc" in output and "excluded: none" in errors
    assert "olrp is not defined" in run("eval", *paths, "--statistics", "olrp")[2]


def test_statistics(run, folder):  # noqa: F811
    paths = folder / "gt.json", folder / "results.json"
    output = run("eval", *paths, "--statistics", "olrp,mean_iou", "--statistics", "miss_rate", "--json")[1]
    files = read(*paths)
    assert_same(parsed(output), score(files.preds, files.targets, statistics=["olrp", "mean_iou", "miss_rate"]))
    assert run("eval", *paths, "--statistics", "miss_rate")[1].splitlines()[2].startswith("miss_rate")
    assert run("eval", *paths, "--statistics", "lrp")[0] == 2


def test_lvis_fixed_keeps_the_frequency_groups(run, data, tmp_path):
    write(tmp_path / "results.json", [])
    truth = next((data / "lvis_100").glob("*.json"))
    result = parsed(run("eval", truth, tmp_path / "results.json", "--protocol", "lvis_fixed", "--json")[1])
    assert result["map_frequent"] == result["mar_10000"] == 0


def test_every_match_and_groups_of_real_detections(run, data, tmp_path):
    truth, results = (json.loads((data / "coco_detr" / name).read_text()) for name in ("gt.json", "results_bbox.json"))
    names = {image["id"]: image["file_name"] for image in truth["images"]}
    rows = [f"{name};{'day' if number % 3 else 'night'};{number % 2}" for number, name in enumerate(names.values())]
    (tmp_path / "images.csv").write_text("\r\n".join(["File name;Light;Camera", *rows[1:]]))
    outputs = [each for name in ("detections", "objects") for each in (f"--{name}", tmp_path / f"{name}.csv")]
    arguments = (
        "eval",
        data / "coco_detr/gt.json",
        data / "coco_detr/results_bbox.json",
        "--metadata",
        tmp_path / "images.csv",
    )
    values = json.loads(run(*arguments, "--group-by", "light", "--json", *outputs)[1])
    detections, objects = (pd.read_csv(path) for path in outputs[1::2])
    assert (detections.outcome == "false_positive").sum() == values["false_positives"]
    assert (objects.outcome == "false_negative").sum() == values["false_negatives"]
    for row in detections[::37].itertuples():
        record = [each for each in results if each["image_id"] == row.image_id][row.index]
        assert (row.file_name, row.score, row.x1) == (names[row.image_id], record["score"], record["bbox"][0])
    by_day = objects[objects.file_name.isin([row.split(";")[0] for row in rows if "day" in row])]
    assert (by_day.outcome == "true_positive").sum() == values["groups"]["day"]["true_positives"]

    output = run(*arguments, "--group-by", "Light", "--group-by", "camera")[1]
    assert "night, 1" in output and "1 of the images have no group" in output and "recall low" in output
    assert "Choose with --group-by Camera" in run(*arguments)[2]
    assert "also the file of --detections" in run(*arguments, *outputs[:3], outputs[1])[2]
    assert "one of the inputs" in run(*arguments, "--objects", tmp_path / "images.csv")[2]


@pytest.fixture
def trees(tmp_path, monkeypatch):
    """Of five trees, three are found first. The fourth comes after three false positives, and the last never."""
    monkeypatch.chdir(tmp_path)
    rows = [f"{site}.tif,Tree,{x},0,{x + 9},9,{site}" for site, x in zip("aabbb", range(0, 50, 10))]
    write(tmp_path / "trees.csv", "\n".join(["image_path,label,xmin,ymin,xmax,ymax,site", *rows]))
    found = zip("aabaaab", (0, 10, 20, 70, 80, 90, 30), (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3))
    rows = [f"{site}.tif,Tree,{x},0,{x + 9},9,{value}" for site, x, value in found]
    write(tmp_path / "found.csv", "\n".join(["image_path,label,xmin,ymin,xmax,ymax,score", *rows]))
    return "trees.csv", "found.csv"


def test_a_threshold_for_a_recall_or_a_precision(run, trees):
    for options, threshold in (((), 0.7), (("--min-recall", 0.8), 0.3), (("--min-precision", 1), 0.7)):
        assert json.loads(run("eval", *trees, *options, "--json")[1])["score_threshold"] == threshold
    assert run("compare", *trees, trees[1], "--min-recall", 0.8, "--resamples", 5)[1].count(" 0.300 ") == 2
    status, _, errors = run("eval", *trees, "--min-recall", 0.9)
    assert status == 1 and "found.csv: No score threshold gives --min-recall 0.9. At best, recall can be 0.8" in errors
    assert "Drop it" in run("eval", *trees, "--min-recall", 0.8, "--score", 0.5)[2]


def test_groups_from_a_column_of_the_ground_truth(run, trees):
    groups = json.loads(run("eval", *trees, "--group-by", "site", "--json")[1])["groups"]
    assert {site: own["recall"] for site, own in groups.items()} == pytest.approx({"a": 1, "b": 1 / 3})
