"""Open Images' boxes, image labels, hierarchy, descriptions and submissions."""

import pickle

import numpy as np
import pytest

from tests.files.support import write
from tests.support.samples import assert_same, score
from torchdetmetrics import DetectionMetrics
from torchdetmetrics.files import read
from torchdetmetrics.protocols import PRESETS

ANIMAL, DOG, PET, CAR = MIDS = ["/m/a", "/m/d", "/m/p", "/m/c"]
NAMES = ["Animal", "Dog", "Pet", "Car"]
PARENTS = {1: (0, 2), 2: (0,)}
BOXES, LABELS = "validation-annotations-bbox.csv", "validation-annotations-human-imagelabels-boxable.csv"
TREE, DESCRIPTIONS = "bbox_labels_600_hierarchy.json", "class-descriptions-boxable.csv"
# An image, a class, xyxy, and whether it is a group, or the score.
OBJECTS = [("0a", 1, [0, 0, 0.1, 0.2], 0), ("0a", 1, [0.5, 0.5, 1, 1], 1), ("0b", 3, [0.1, 0.2, 0.3, 0.6], 0)]
VERDICTS = [("0a", 1, 1), ("0b", 3, 1), ("0b", 0, 0), ("0c", 1, 1)]
DETECTIONS = [
    ("0a", 1, [0, 0, 0.1, 0.2], 0.9),
    ("0a", 1, [0.6, 0.6, 0.7, 0.7], 0.5),
    ("0a", 1, [0.7, 0.7, 0.8, 0.8], 0.4),
    ("0a", 0, [0, 0, 0.1, 0.2], 0.3),
    ("0a", 3, [0, 0, 0.1, 0.2], 0.99),  # not checked for cars
    ("0b", 1, [0, 0, 0.1, 0.2], 0.8),  # no animal, and so no dog
    ("0b", 3, [0.1, 0.2, 0.3, 0.6], 0.7),
    ("0c", 0, [0, 0, 0.1, 0.2], 0.6),  # a dog, and so an animal
    ("0d", 1, [0, 0, 0.1, 0.2], 0.95),  # an image without labels
]
EXPECTED = (1 / 4 + 5 / 6 + 0 + 1) / 4


def write_boxes(path, objects):
    rows = [f"{i},xclick,{MIDS[c]},1,{x0},{x1},{y0},{y1},0,{group}\n" for i, c, (x0, y0, x1, y1), group in objects]
    write(path, "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsGroupOf\n" + "".join(rows))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    def node(label, *children):
        return {"LabelName": label, "Subcategory": children}

    monkeypatch.chdir(tmp_path)
    write_boxes(tmp_path / BOXES, OBJECTS)
    rows = [f"{image},verification,{MIDS[label]},{verdict}\n" for image, label, verdict in VERDICTS]
    write(tmp_path / LABELS, "ImageID,Source,LabelName,Confidence\n0a,verification,/m/unboxed,1\n" + "".join(rows))
    car = {"LabelName": CAR, "Part": [node("/m/wheel")]}
    write(tmp_path / TREE, node("/m/root", node(ANIMAL, node(DOG), node(PET, node(DOG))), car))
    write(tmp_path / DESCRIPTIONS, "".join(f"{mid},{name}\n" for mid, name in zip(MIDS, NAMES)))
    lines = dict.fromkeys(("0a", "0b", "0c", "0d", "0e"), "")
    for image, label, box, confidence in DETECTIONS:
        lines[image] += " ".join(map(str, [MIDS[label], confidence, *box, ""]))
    write(tmp_path / "run/sub.csv", "ImageId,PredictionString\n" + "".join(f"{a},{b}\n" for a, b in lines.items()))


def ap(truth=BOXES, preds="run/sub.csv", **options):
    files = read(truth, preds, **options)
    return score(files.preds, files.targets, protocol=files.protocol)["map"]


def test_the_files_beside_the_boxes_are_found_and_named():
    files = pickle.loads(pickle.dumps(read(BOXES, "run/sub.csv")))
    assert files.protocol.name == "openimages"
    assert {label: tuple(sorted(own)) for label, own in files.protocol.class_parents.items()} == PARENTS
    assert files.class_names == dict(enumerate(NAMES))
    assert all(f"{name}, found beside it" in str(files) for name in (LABELS, TREE, DESCRIPTIONS))
    whole = score(files.preds, files.targets, protocol=files.protocol)
    assert whole["map"] == pytest.approx(EXPECTED) == ap(".")
    assert_same(score(files.preds, files.targets, 2, protocol=files.protocol), whole)


@pytest.mark.parametrize("classes", [MIDS, NAMES, range(4)])
def test_a_table_of_predictions_may_have_ids_names_or_numbers(tmp_path, classes):
    rows = [",".join(map(str, [image, classes[label], own, *box])) for image, label, box, own in DETECTIONS]
    write(tmp_path / "run/table.csv", "\n".join(["ImageID,LabelName,Score,XMin,YMin,XMax,YMax", *rows]))
    assert ap(preds="run/table.csv") == pytest.approx(EXPECTED)


@pytest.mark.parametrize("protocol", [None, "openimages", PRESETS["openimages"].replace(class_parents=PARENTS)])
def test_expanded_boxes_are_not_expanded_again(tmp_path, protocol):
    copies = [(image, each, *rest) for image, label, *rest in OBJECTS for each in (label, *PARENTS.get(label, ()))]
    write_boxes(tmp_path / BOXES, copies)
    assert ap(protocol=protocol) == pytest.approx(EXPECTED) and "not copied again" in str(read(BOXES))
    write_boxes(tmp_path / BOXES, copies[:2] + copies[3:])
    with pytest.raises(ValueError, match=r"line 2: most boxes have been copied .* no copy as 'Pet'"):
        read(BOXES)


@pytest.mark.parametrize(("name", "option"), [(LABELS, "image_labels"), (TREE, "hierarchy")])
def test_a_missing_file_is_an_error_unless_it_is_given_or_waived(tmp_path, name, option):
    moved = (tmp_path / name).rename(tmp_path / "run" / name)
    with pytest.raises(ValueError, match=f"beside it as {name}.* {option}=False"):
        read(BOXES)
    assert ap(**{option: moved}) == pytest.approx(EXPECTED) != ap(**{option: False})
    assert read(BOXES, protocol="coco").protocol.name == "coco"


@pytest.mark.parametrize("protocol", [None, "openimages", PRESETS["openimages"]])
@pytest.mark.parametrize("loaded", [False, True])
def test_as_ground_truth(protocol, loaded):
    named = {"protocol": protocol} if protocol else {}
    metric = DetectionMetrics(ground_truth=read(BOXES) if loaded else BOXES, box_format="rel_xyxy", **named)
    for image in ("0a", "0b", "0c"):
        own = zip(*(row[1:] for row in DETECTIONS if row[0] == image))
        metric.update({image: dict(zip(("labels", "boxes", "scores"), own))})
    assert metric.compute()["map"].item() == pytest.approx(EXPECTED)


def test_bare_targets_need_their_protocol():
    with pytest.raises(ValueError, match="do not hold the hierarchy"):
        DetectionMetrics(ground_truth=read(BOXES).targets, box_format="rel_xyxy")


def test_the_hierarchy_reaches_another_protocol():
    assert read(BOXES, protocol="voc12").protocol.class_parents.keys() == PARENTS.keys()
    assert read(BOXES, protocol="voc12", class_agnostic=True).protocol is PRESETS["voc12"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("run/sub.csv", "ImageId,PredictionString\n0a,/m/d 0.5 0 0 1", "line 2: expected an image, and then LabelName"),
        ("run/sub.csv", "image_id,PredictionString\n0a," + "0.5 0 0 1 1 " * 6, "line 2: expected an image"),
        (LABELS, "ImageID,LabelName,Confidence\n0a,/m/d,0.7", "line 2: expected a human's verdict"),
        (LABELS, "ImageID,LabelName\n0a,/m/d", "expected a header with ImageID, LabelName, Confidence"),
        (TREE, '{"LabelName": "r", "Subcategory": [{"LabelName": "/m/d"}]}', "line 4: expected a class of"),
        (TREE, "[]", "expected a tree"),
        (DESCRIPTIONS, "Dog,/m/d", "expected first a LabelName"),
        (DESCRIPTIONS, "/m/a,Animal\n/m/d", "line 2: expected a LabelName and a name"),
    ],
)
def test_broken_files(tmp_path, name, text, message):
    write(tmp_path / name, text)
    with pytest.raises(ValueError, match=message):
        ap()


def test_a_submission_may_have_ten_thousand_boxes_on_a_line(tmp_path):
    write(tmp_path / "run/sub.csv", "ImageId,PredictionString\n0a," + f"{DOG} 0.5 0 0 0.1 0.2 " * 10_000)
    assert read(BOXES, "run/sub.csv").preds.row_count == 10_000


def test_the_real_hierarchy_and_names(data, tmp_path):
    write(tmp_path / "gt.csv", "ImageID,LabelName,XMin,XMax,YMin,YMax\na,/m/0bt9lr,0,1,0,1")
    folder = data / "openimages"
    files = read("gt.csv", image_labels=False, hierarchy=folder / TREE, class_descriptions=folder / DESCRIPTIONS)
    parents = files.protocol.class_parents
    assert len(set(files.class_names.values())) == 601 and sum(len(own) > 1 for own in parents.values()) == 45
    evaluation = DetectionMetrics(protocol=files.protocol, class_names=files.class_names)
    evaluation.update([{}], files.targets)
    assert set(np.array(evaluation.evaluate().class_names)) >= {"Dog", "Carnivore", "Mammal", "Animal"}
