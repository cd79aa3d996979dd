"""The files of LUNA16, CityPersons, CrowdHuman, CrowdPose, DOTA and LVIS, and the protocols that they imply."""

import json
import pickle

import pytest
from PIL import Image

from tests.files.support import write
from tests.support.samples import assert_same, score
from torchdetmetrics import DetectionMetrics, evaluate
from torchdetmetrics.files import read
from torchdetmetrics.protocols import COCO, LVIS_FIXED, PRESETS


def numbers(*paths, **options):
    files = pickle.loads(pickle.dumps(read(*paths, **options)))
    return score(files.preds, files.targets, protocol=files.protocol)


def by_id(truth, files, **options):
    metric = DetectionMetrics(ground_truth=truth, **options)
    metric.update(files.preds, files.image_ids)
    return {key: value.item() for key, value in metric.compute().items()}


UIDS = [f"1.3.6.1.4.1.14519.5.2.1.6279.6001.10022528722236566367866683686{n}" for n in range(4)]


@pytest.fixture(params=[(UIDS, UIDS), (["000", "001", "002", "010"], ["0", "1", "2", "10"])], ids=["uids", "digits"])
def luna(tmp_path, request):
    (a, b, *_), (x, y, z, _) = scans, _ = request.param
    head = "seriesuid,coordX,coordY,coordZ,"
    write(tmp_path / "annotations.csv", f"{head}diameter_mm\n{a},0,0,0,8\n{b},50,0,0,4\n")
    write(tmp_path / "annotations_excluded.csv", f"{head}diameter_mm\n{a},30,0,0,-1\n")
    write(tmp_path / "seriesuids.csv", "\n".join(scans))
    marks = [f"{x},34,0,0,0.95", f"{x},0,0,3,0.9", f"{z},0,0,0,0.8", f"{y},50,1,0,0.7"]
    write(tmp_path / "marks.csv", "\n".join([f"{head}probability", *marks]))
    return tmp_path / "annotations.csv", tmp_path / "marks.csv"


def test_luna16(luna):
    result, files = numbers(*luna), read(*luna)
    assert (result["froc_0.125"], result["froc_0.25"], len(files.targets)) == (0.5, 1, 4)
    assert "annotations_excluded.csv, found beside it" in str(files) and "2 nodules and 1 excluded" in str(files)
    assert_same(by_id(luna[0], files), result)
    assert read(*luna, protocol="coco").protocol == COCO.replace(iou_type="center")
    with pytest.raises(ValueError, match="of points for the luna16 format"):
        read(*luna, iou_type="bbox")


@pytest.mark.parametrize(("name", "option"), [("annotations_excluded.csv", "excluded"), ("seriesuids.csv", "scans")])
def test_luna16_never_does_without_a_file_in_silence(luna, tmp_path, name, option):
    expected, moved = numbers(*luna)["froc"], (tmp_path / name).rename(tmp_path / "other.csv")
    with pytest.raises(ValueError, match=f"beside it as {name}.* {option}=False"):
        read(*luna)
    assert numbers(*luna, **{option: moved})["froc"] == expected > numbers(*luna, **{option: False})["froc"]


def test_luna16_on_some_scans(data, tmp_path):
    write(tmp_path / "some.csv", "\n".join(map(str, range(100))))
    paths = data / "luna16/newannotations.csv", data / "luna16/dpn26bs32.csv"
    with pytest.warns(UserWarning, match="left out") as caught:
        assert numbers(*paths, scans=tmp_path / "some.csv")["froc"] == pytest.approx(0.8845714285714286, abs=1e-12)
    assert sum("left out" in str(each.message) for each in caught) == 2


def test_a_further_file_of_another_format_is_refused(luna):
    with pytest.raises(ValueError, match=r"hierarchy=\.\.\. goes with the openimages format, found luna16"):
        read(*luna, hierarchy=luna[0])


@pytest.mark.parametrize(
    ("protocol", "count"),
    [(None, 1579), ("citypersons_small", 351), ("citypersons_heavy", 735), ("citypersons_all", 2875)],
)
def test_the_setups_of_citypersons(data, protocol, count):
    files = read(data / "citypersons/val_gt.json", protocol=protocol)
    assert files.file_names[0].startswith("frankfurt") and files.class_names == {1: "pedestrian"}
    evaluation = evaluate([{}] * 500, files.targets, protocol=files.protocol)
    assert evaluation.at(0).false_negatives == count


def test_citypersons_scores_only_pedestrians():
    rows = [{"image_id": 1, "category_id": n, "bbox": [100 * n, 0, 30, 80], "vis_ratio": 1, "score": n} for n in (1, 2)]
    categories = [{"id": n, "name": name} for n, name in enumerate(["ignore region", "pedestrian", "rider"])]
    truth = {"images": [{"id": 1, "im_name": "a.png"}], "annotations": rows, "categories": categories}
    files = read(truth, rows)
    assert files.preds.columns["labels"].tolist() == files.targets.columns["labels"].tolist() == [1]
    assert str(files).count("left out") == 2
    assert read(truth, rows, protocol="coco").preds.row_count == 2


PEOPLE = [
    {"tag": "person", "fbox": [-20, 0, 40, 80], "vbox": [0, 0, 9, 9], "extra": {"box_id": 0}},
    {"tag": "person", "fbox": [100, 0, 40, 80], "head_attr": {"ignore": 1}},
    {"tag": "person", "fbox": [200, 0, 40, 80], "extra": {"ignore": 1}},
    {"tag": "mask", "fbox": [0, 100, 200, 100]},
]
FOUND = [([0, 0, 19, 80], 0.6), ([200, 0, 40, 80], 0.9), ([10, 110, 20, 20], 0.8), ([250, 100, 20, 20], 0.5)]


@pytest.fixture
def crowd(tmp_path):
    images = [{"ID": "1,a", "gtboxes": PEOPLE}, {"ID": "2,b", "gtboxes": []}]
    write(tmp_path / "annotation_val.odgt", "".join(json.dumps(each) + "\n" for each in images))
    found = [{"box": box, "tag": 1, "score": own} for box, own in FOUND]
    write(tmp_path / "dump-30.json", json.dumps({"ID": "1,a", "height": 200, "width": 300, "dtboxes": found}) + "\n")
    write(tmp_path / "coco.json", [{"image_id": "1,a", "category_id": 1, "bbox": b, "score": s} for b, s in FOUND])
    return tmp_path / "annotation_val.odgt", tmp_path / "dump-30.json", tmp_path / "coco.json"


def test_crowdhuman(crowd, tmp_path):
    truth, lines, coco = crowd
    result = numbers(truth, lines)
    assert (result["map"], result["miss_rate"]) == pytest.approx((0.5, 0.5))
    for door in (lambda: read(truth, coco), lambda: DetectionMetrics(ground_truth=truth)):
        with pytest.raises(ValueError, match=r"needs each image's size.*image_sizes="):
            door()
    (tmp_path / "Images").mkdir()
    Image.new("L", (300, 200)).save(tmp_path / "Images/1,a.jpg")
    assert_same(numbers(truth, coco), result)
    assert_same(by_id(truth, read(truth, lines)), result)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"ID": "a", "gtboxes": [{"tag": "person"}]}', "line 1: expected one image's 'ID'.*fbox"),
        ('{"ID": "a", "gtboxes": []}\n\n{"ID": "a", "gtboxes": []}', "line 3: expected each image once"),
        ('{"ID": "a", "gtboxes": [{"tag": "person", "fbox": [0, 0, -1, 1]}]}', "line 1: expected a finite box"),
    ],
)
def test_broken_odgt(tmp_path, text, message):
    write(tmp_path / "a.odgt", text)
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "a.odgt")


def test_crowdpose_is_read_as_poses_unless_the_results_are_boxes(data):
    truth, preds = (data / f"crowdpose/example_crowdpose_{name}.json" for name in ("val", "preds"))
    result = numbers(truth, preds)
    assert result["map"] == pytest.approx(0.7877215935879303)
    assert [round(result[f"map_{name}"], 4) for name in ("easy", "medium", "hard")] == [1, 0.9802, 0.4116]
    for options in ({}, {"iou_type": "keypoints"}, {"protocol": "crowdpose"}):
        assert_same(by_id(truth, read(truth, preds), **options), result)
    boxes = [
        {key: row[key] for key in ("image_id", "category_id", "bbox")} | {"score": 1}
        for row in json.loads(truth.read_text())["annotations"]
    ]
    assert read(truth, boxes).protocol is COCO and numbers(truth, boxes)["map"] == 1


def test_dota_is_read_as_rotated_unless_the_results_are_upright(data, tmp_path):
    truth, preds = data / "dota/row_DOTA_labels", data / "dota/result_classname"
    files, result = read(truth, preds), numbers(truth, preds)
    assert files.protocol is PRESETS["dota"] and result["map"] == pytest.approx(0.714577, abs=5e-4)
    assert_same(by_id(truth, files, box_format="xyxyxyxy"), result)
    write(tmp_path / "Task2_ship.txt", "P0003 0.5 0 0 9 9")
    upright = read(truth, tmp_path)
    assert upright.protocol == PRESETS["dota"].replace(iou_type="bbox") and upright.targets.box_format == "xyxy"


@pytest.mark.parametrize("protocol", ["lvis_fixed", LVIS_FIXED])
def test_a_named_protocol_keeps_the_frequencies_of_lvis(data, protocol):
    truth = next((data / "lvis_100").glob("*.json"))
    files = read(truth)
    expected = LVIS_FIXED.replace(class_frequencies=files.protocol.class_frequencies)
    assert read(truth, protocol=protocol).protocol == expected
    for given in (truth, files):
        metric = DetectionMetrics(ground_truth=given, protocol=protocol)
        metric.update({each: {} for each in files.image_ids})
        assert metric.evaluate().value("map_frequent") == 0 and metric.compute()["map_common"] == 0
