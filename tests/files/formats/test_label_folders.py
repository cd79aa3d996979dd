"""Which text files of a folder are labels, and of which images."""

import pytest

from tests.files.formats.text_support import BOX, labeled, plant, records


@pytest.mark.parametrize(("side", "line"), [("targets", BOX), ("preds", f"{BOX} .9")])
def test_sub_folders_are_part_of_the_name(tmp_path, side, line):
    plant(tmp_path, {"a.txt": line, "day/a.txt": line, "night/labels/a.png.txt": line, "night/labels/b.txt": ""})
    assert records(tmp_path, side).images == ["a", "day/a", "night/a.png", "night/b"]


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("labels/train", "labels/val"),
        ("train/labels", "valid/labels"),
        ("set/train2017", "set/Val2017"),
        ("train_labels", "val_labels"),
    ],
)
def test_splits_are_never_merged(tmp_path, train, val):
    plant(tmp_path, {f"{train}/a.txt": BOX, f"{val}/b.txt": BOX})
    with pytest.raises(ValueError, match=r"one split, found .*train.*split='[vV]al"):
        records(tmp_path)
    with pytest.raises(ValueError, match="the split 'test', found"):
        records(tmp_path, split="test")
    assert records(tmp_path, split="val").images == ["b"]
    assert records(tmp_path, split="train").images == ["a"]


def test_the_only_split_is_read_with_its_pictures(tmp_path):
    read = records(plant(tmp_path, {"labels/test/a.txt": BOX, "images/test/a.png": None}))
    assert (read.images, read.pictures, read.notes) == (["a"], tmp_path / "images/test", ["only the split test"])
    with pytest.raises(ValueError, match="test, labels outside them"):
        records(plant(tmp_path, {"labels/b.txt": BOX}))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "0 boat\n1 buoy"),
        ("Labels.txt", "7\n8\n"),
        ("README.roboflow.txt", "Exported on May 3, 2023 at 4:15\n640 images"),
        ("readme.txt", "café 1".encode("cp1252")),
        ("train.txt", "000001\n000002"),
        ("fold.txt", "data/obj/0001.JPG\ndata/obj/0002.JPG\n"),
        ("animals.txt", "cat\nsea lion"),
    ],
)
def test_lists_and_notes_are_skipped_and_named(tmp_path, name, text):
    read = records(plant(tmp_path, {name: text, "a.txt": BOX, "z.txt": BOX}))
    assert read.images == labeled(read) == ["a", "z"] and read.notes == [f"skipped {name}"]


@pytest.mark.parametrize("name", ["classes", "labels", "readme", "test", "license_plate_1", "val_2"])
def test_labels_under_such_a_name_are_kept(tmp_path, name):
    assert labeled(records(plant(tmp_path, {f"{name}.txt": BOX}))) == [name]


@pytest.mark.parametrize("text", ["0 .5 .5", "\0\0\0\0", "0|.5|.5|.1|.1", "boat nan nan nan nan"])
def test_a_broken_label_file_is_no_note(tmp_path, text):
    with pytest.raises(ValueError, match=r"b\.txt, line 1"):
        records(plant(tmp_path, {"a.txt": BOX, "b.txt": text}))


def test_a_folder_of_prose_is_refused(tmp_path):
    with pytest.raises(ValueError, match="expected lines with boxes"):
        records(plant(tmp_path, {"a.txt": "boat\nbuoy"}))
