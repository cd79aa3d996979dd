"""Lists of classes, given or lying near the labels."""

import pytest

from tests.files.formats.text_support import BOX, plant
from torchdetmetrics.files.class_names import given_names, names_near


def near(root, files):
    names = names_near(plant(root, files | {"set/labels/a.txt": BOX}) / "set/labels", 2)
    return names and list(names.by_number.values())


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("obj.names", "boat\n\nbuoy\n\n \n", ["boat", "1", "buoy"]),
        ("labels/labels.txt", "boat\r\r\nbuoy\r\r\n", ["boat", "buoy"]),
        ("labels/classes.txt", "café\r\n".encode("utf-16"), ["café"]),
        ("_darknet.labels", "0 boat\n1 life raft", ["boat", "life raft"]),
        ("classes.txt", "10 euro\n20 euro", ["10 euro", "20 euro"]),
        ("data.yaml", "val: x\nnc: 2", ["0", "1"]),
        ("model.yaml", "nc: 80\nbackbone: []", None),
        ("labels/labels.txt", BOX, None),
        ("labels.txt", "images/a.jpg", None),
        ("data.yaml", "batch: [", None),
        ("other.yaml", "names: [", None),
        ("classes.txt", "", None),
    ],
)
def test_what_lies_near(tmp_path, name, text, expected):
    assert near(tmp_path, {f"set/{name}": text}) == expected


def test_names_are_preferred_to_a_count_and_keep_its_poses(tmp_path):
    plant(tmp_path, {"labels/classes.txt": "boat", "data.yaml": "val: x\nnc: 1\nkpt_shape: [2, 3]"})
    names = names_near(tmp_path / "labels", 2)
    assert (names.by_number, names.skeleton.shape) == ({0: "boat"}, (2, 3))


@pytest.mark.parametrize(("name", "text"), [("data.yaml", "names: ["), ("classes.txt", b"caf\xe9")])
def test_a_broken_list_is_an_error_only_if_it_is_the_data_sets(tmp_path, name, text):
    plant(tmp_path, {name: text, "xml/a.xml": "", "labels/a.txt": BOX})
    assert names_near(tmp_path / "xml", 2) is None
    with pytest.raises(ValueError, match=name):
        names_near(tmp_path / "labels", 2)
    with pytest.raises(ValueError, match=name):
        given_names(tmp_path / name)
