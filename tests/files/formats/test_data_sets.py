"""``data.yaml`` and lists of images as the ground truth."""

import pytest

from tests.files.formats.text_support import BOX, labeled, plant, records
from tests.files.support import scored
from torchdetmetrics.files import read as read_files

SET = {"images/val/a.jpg": None, "images/val/empty.jpg": None, "labels/val/a.txt": BOX, "labels/train/t.txt": BOX}


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("set/data.yaml", "val: images/val"),
        ("set/data.yaml", "valid: ./images/val/"),
        ("set/data.yaml", "val: ../images/val"),
        ("set/data.yaml", "val: C:\\Users\\me\\set\\images\\val"),
        ("set/data.yaml", "path: /gone/set\nval: images/val\ndownload: raise SystemExit\ntest:"),
        ("configs/boats.yml", "path: ../set\nval: [images/val]"),
        ("boats.yaml", "path: set\nval: lists/val.txt"),
    ],
)
def test_a_yaml_file_finds_its_split(tmp_path, name, keys):
    plant(tmp_path / "set", SET | {"lists/val.txt": "images/val/empty.jpg\r\nimages/val/a.jpg\r\n"})
    plant(tmp_path, {name: f"{keys}\nnames: [boat]", "run/a.txt": f"{BOX} .8", "run/empty.txt": f"{BOX} .9"})
    read = records(tmp_path / name)
    assert (read.images, labeled(read), read.lists_all_images) == (["a", "empty"], ["a"], True)
    assert read_files(tmp_path / name).class_names == {0: "boat"}
    assert sorted(read.pictures) == [tmp_path / "set/images/val/a.jpg", tmp_path / "set/images/val/empty.jpg"]
    assert scored(tmp_path / name, tmp_path / "run")["map"] == 0.5


def test_other_splits_several_folders_and_poses(tmp_path):
    keys = "train: images/train\nval: [images/train, images/val]\nextra: images/gone\nnc: 1\nkpt_shape: [1, 2]"
    path = plant(tmp_path, SET | {"data.yaml": keys, "labels/train/t.txt": f"{BOX} .9 .9"}) / "data.yaml"
    read = read_files(path, split="train")
    assert "no picture for 1 of 1 images" in read.description
    assert read.targets[0]["boxes"].tolist() == [[0.375, 0.25, 0.25, 0.5]]
    assert read_files(path).image_ids == ["train/t", "val/a", "val/empty"]
    with pytest.raises(ValueError, match=r"the split 'test', found train, val, extra.*split='train'"):
        records(path, split="test")
    with pytest.raises(ValueError, match="'extra' at 'images/gone'"):
        records(path, split="extra")


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("./images/val/a b.jpg", {"images/val/a b.jpg": None, "labels/val/a b.txt": BOX, "labels/val/c.txt": BOX}),
        ("/content/set/images/val/a b.jpg", {"labels/val/a b.txt": BOX}),
        ("data/obj_train_data/a b.PNG", {"obj_train_data/a b.txt": BOX}),
        ("JPEGImages\\a b.jpg", {"JPEGImages/a b.jpg": None, "labels/a b.jpg.txt": BOX}),
    ],
)
def test_a_list_of_images(tmp_path, line, files):
    read = records(plant(tmp_path, files | {"val.txt": f"\n{line}\n{line}\n"}) / "val.txt")
    assert read.images == labeled(read) == ["a b"]


def test_images_without_any_labels_are_refused(tmp_path):
    plant(tmp_path, {"pics/a.jpg": None, "val.txt": "pics/a.jpg", "test.txt": "pics/a.jpg\ngone/b.jpg"})
    with pytest.raises(ValueError, match="found none for its 1 images"):
        records(tmp_path / "val.txt")
    with pytest.raises(ValueError, match="found none in 'gone'"):
        records(tmp_path / "test.txt")


def test_one_name_in_two_folders_and_names_for_a_count(tmp_path):
    files = {"data.yaml": "val: [day/images, night/images]\nnc: 1", "day/labels/a.txt": BOX}
    files |= {"day/images/a.jpg": None, "night/images/a.jpg": None}
    plant(tmp_path, files | {"run/day/images/a.txt": f"{BOX} .8", "run/night/images/a.txt": f"{BOX} .9"})
    assert scored(tmp_path / "data.yaml", tmp_path / "run", names=["boat"])["map"] == 0.5
