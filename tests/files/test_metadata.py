"""A table of the images' groups is paired with the ground truth by name or by id."""

import pytest

from torchdetmetrics.files import read, read_groups

NAMES = ["day/0.jpg", "day/1.jpg", "night/1.jpg", "Köln.jpg"]


@pytest.fixture
def groups(tmp_path):
    images = [{"id": number, "file_name": name} for number, name in enumerate(NAMES, 1)]
    files = read({"images": images, "annotations": [], "categories": []})

    def of(text, *group_by):
        (tmp_path / "images.csv").write_text(text, "utf-8")
        return read_groups(tmp_path / "images.csv", files, *group_by)

    return of


@pytest.mark.parametrize(
    "text",
    [
        "file_name,site\nday/0.jpg,a\nnight/1.jpg,b\nKöln.jpg,a\ntrain.jpg,c\nday/1.jpg,",
        "\ufeffSurvey 2026\n\nSite;Image\r\na;0\r\nb;C:\\data\\night\\1.JPG\r\n\r\na;Ko\u0308ln\r\n",
        "image_id\tsite\n1\ta\n003\tb\n4.0\tA\u00a0\n1\ta",
        ",id,file_name,site\n0,901,0.jpg,a\n1,902,night/1.jpg,b\n2,903,Köln.jpg,a",
    ],
)
def test_tables_as_people_save_them(groups, text):
    assert groups(text) == {1: "a", 3: "b", 4: "a"}


def test_numbers_and_several_columns(groups):
    text = "image_id,camera,weather\n1,10,fog\n2,9,sun"
    assert groups(text, "Camera") == {1: 10, 2: 9} and groups(text, ["weather", "camera"]) == {
        1: "fog, 10",
        2: "sun, 9",
    }


@pytest.mark.parametrize(
    ("text", "group_by", "message"),
    [
        ("day/0.jpg,a", None, "expected a header"),
        ("file,a,b\nday/0.jpg,1,2", None, "group_by='b'"),
        ("file,a\nday/0.jpg,1", "b", "expected the column 'b'"),
        ("file,a\n1.jpg,x\n0.jpg,x", None, "line 2: expected a name that only one image has"),
        ("file,a\n0.jpg,x\nday/0.jpg,y", None, "line 3: expected one group"),
        ("file,a\nother.jpg,x", None, "same split"),
        ("file,a\n0.jpg,", None, "only empty cells"),
    ],
)
def test_what_has_no_single_reading_is_refused(groups, text, group_by, message):
    with pytest.raises(ValueError, match=message):
        groups(text, group_by)
