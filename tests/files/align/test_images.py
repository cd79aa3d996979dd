"""Pairing the images of predictions with those of the ground truth."""

import pytest

from tests.files.support import QUIET, ROW, SIDE, edit, rewrite, scored, write
from tests.support.samples import assert_same
from torchdetmetrics import DetectionWarning
from torchdetmetrics.files import read
from torchdetmetrics.files.image_names import ABSENT, AMBIGUOUS, NameIndex

pytestmark = QUIET


def test_an_image_that_only_predictions_name_is_background_for_yolo(folder, expected):
    write(folder / "yolo/new.txt", "0 .5 .5 .1 .1 1")
    assert (
        scored(folder / "labels", folder / "yolo", image_sizes=(SIDE, SIDE))["false_positives"]
        == expected["false_positives"] + 1
    )
    with pytest.raises(ValueError, match=r"new.txt, line 1: .*'new'.*does not list"):
        read(folder / "xml", folder / "yolo")


def test_what_may_be_a_mistake_draws_a_warning(folder):
    write(folder / "yolo/new.txt", "0 .5 .5 .1 .1 1")
    with pytest.warns(DetectionWarning, match="neither labels"):
        read(folder / "labels", folder / "yolo")
    edit(folder / "results.json", lambda rows: [{"confidence": row.pop("score"), **row} for row in rows])
    with pytest.warns(DetectionWarning, match="no 'score'"):
        read(folder / "gt.json", folder / "results.json")


@pytest.mark.parametrize(
    ("known", "wanted", "found"),
    [
        (["a", "b"], ["b.heic", "C:\\data\\a.raw16", "./b.heic", "c.jpg"], [1, 0, 1, ABSENT]),
        (["a.png", "a.jpg"], ["a.jpg", "a.png", "a"], [1, 0, AMBIGUOUS]),
        (["a.v2", "a"], ["a", "a.v2"], [1, 0]),
        (["a"], ["a", "a.v2"], [0, ABSENT]),
        (["a"], ["a.jpg", "a.png"], [AMBIGUOUS, AMBIGUOUS]),
        (["clip.001"], ["clip.002", "clip"], [ABSENT, ABSENT]),
        (["day/1", "night/1", "1"], ["/srv/night/1.jpg", "day/1.jpg", "1.jpg"], [1, 0, 2]),
        (["day/1", "night/1"], ["1.jpg"], [AMBIGUOUS]),
        (["day/1", "night/2"], ["night/1", "elsewhere/2"], [ABSENT, ABSENT]),
        (["day/1", "night/2"], ["elsewhere/1", "elsewhere/2"], [0, 1]),
        (["day/1", "day/2"], ["night/1", "day/2"], [ABSENT, 1]),
        (["day/1.jpg"], ["day/1.jpg", "night/1.jpg"], [0, ABSENT]),
        (["x/day/1", "y/day/1"], ["http://host/y/day/1.png"], [1]),
        (["000123.jpg", "IMG_7.JPG", "e\u0301"], [123, "img_7.jpg", "\xe9.png"], [0, 1, 2]),
        (["A", "a"], ["a", "A"], [1, 0]),
    ],
)
def test_which_name_is_which(known, wanted, found):
    assert NameIndex(known).find(wanted).tolist() == found


def listing(names, first=1):
    images = [{"id": n, "file_name": name} for n, name in enumerate(names, first)]
    rows = [ROW | {"image_id": n, "bbox": [n * 9, 0, 5, 5]} for n in range(first, first + len(names))]
    return {"images": images, "annotations": rows}


def test_ids_pair_images_whose_names_are_absent_or_repeated():
    for names in (["same.jpg"] * 2, ["", ""], ["x/1.jpg", "y/1.jpg"]):
        assert scored(listing(names), listing(names))["map"] == 1
    assert (
        scored(
            listing(["a.jpg", "b.jpg"]), [r | {"image_id": f"00{r['image_id']}"} for r in listing("ab")["annotations"]]
        )["map"]
        == 1
    )


def test_ids_that_are_all_names_and_only_partly_ids_are_names():
    truth = listing(["0.jpg", "1.jpg", "2.jpg"])
    results = [row | {"image_id": row["image_id"] - 1} for row in truth["annotations"]]
    assert scored(truth, results)["map"] == 1 and "images paired by name" in str(read(truth, results))


def test_labels_that_no_picture_is_named_like_are_refused(folder):
    for file in list((folder / "labels").iterdir()):
        file.rename(file.with_name(f"{file.stem}_png.txt"))
    with pytest.raises(ValueError, match="no image is in common"):
        read(folder / "labels", folder / "yolo")


def test_a_given_size_is_never_passed_over(folder, expected):
    rewrite(folder / "xml", lambda text: text.replace(f"<width>{SIDE}<", "<width>99<"))
    with pytest.raises(ValueError, match=r"8 images another size.*99 wide.*folder of the images"):
        read(folder / "xml", folder / "yolo", image_sizes=(SIDE, SIDE))
    with pytest.warns(DetectionWarning, match="Yours are used"):
        assert_same(scored(folder / "xml", folder / "yolo", image_sizes=folder / "images"), expected)
