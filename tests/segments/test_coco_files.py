"""COCO's panoptic files, against the numbers of panopticapi."""

import json
import shutil

import pytest
from click.testing import CliRunner

from torchdetmetrics import DetectionWarning
from torchdetmetrics.cli import cli
from torchdetmetrics.panoptic import evaluate_files

PANOPTICAPI = {"pq": 0.632150527629, "sq": 0.666814430633, "rq": 0.823426573427}
PANOPTICAPI |= {"pq_things": 0.446209529890, "pq_stuff": 0.818091525368}


@pytest.fixture
def files(data, tmp_path):
    folder = shutil.copytree(data / "panoptic_coco", tmp_path / "set", copy_function=shutil.copyfile)
    return folder / "panoptic_examples.json", folder / "shifted.json"


def edit(file, change):
    document = json.loads(file.read_text())
    change(document["annotations"])
    file.write_text(json.dumps(document))


def test_the_function_and_the_command(files, tmp_path):
    values = evaluate_files(*files, per_class=True)
    assert {key: values[key] for key in PANOPTICAPI} == pytest.approx(PANOPTICAPI, abs=1e-12)
    assert sum(key.startswith("pq/") for key in values) == 8 and "rq/person" in values
    moved = shutil.copyfile(files[1], tmp_path / "moved.json")
    arguments = ["panoptic", str(files[0]), str(moved), "--prediction-folder", str(files[1].with_suffix(""))]
    assert json.loads(CliRunner().invoke(cli, [*arguments, "--json"]).stdout) == evaluate_files(*files)
    rows = [line.split() for line in CliRunner().invoke(cli, arguments).stdout.splitlines()]
    assert ["pq", "0.632"] in rows and [sum(int(row[n]) for row in rows[-8:]) for n in (-3, -2, -1)] == [38, 9, 9]


def test_listed_areas_are_used_with_a_warning(files):
    edit(files[0], lambda images: images[0]["segments_info"][0].update(area=10**6))
    with pytest.warns(DetectionWarning, match="'area' of 1000000 and 3528 pixels"):
        assert evaluate_files(*files)["rq"] < PANOPTICAPI["rq"] - 1e-3


@pytest.mark.parametrize(
    ("side", "change", "message"),
    [
        (1, list.pop, "found none for 1 of 2, such as image_id 439180"),
        (1, lambda images: images.append(images[0]), "found 2 for image_id 142238"),
        (1, lambda images: images[1]["segments_info"].pop(), "image_id 439180: .* only in the map"),
        (1, lambda images: images[0]["segments_info"][0].update(category_id=999), "found 999"),
        (1, lambda images: images[0].update(file_name="absent.png"), "absent.png: expected a PNG"),
        (1, lambda images: images[0].update(file_name="../shifted.json"), "'file_name' within"),
        (1, lambda images: images[0].update(file_name=images[1]["file_name"]), "same shape"),
        (0, lambda images: images[0].pop("segments_info"), "COCO's panoptic JSON.*segments_info"),
        (0, lambda images: images[0]["segments_info"][0].update(area=5), "'area' of 5 and 3528"),
    ],
)
def test_bad_files_are_refused(files, side, change, message):
    edit(files[side], change)
    with pytest.raises(ValueError, match=message):
        evaluate_files(*files)
