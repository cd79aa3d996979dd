"""What the numbers of a YOLO line mean."""

import numpy as np
import pytest

from tests.files.formats.text_support import BOX, OTHER, of_text, plant, records
from tests.files.support import scored
from torchdetmetrics.registries import FORMATS

XYWH, SQUARE = [0.375, 0.25, 0.25, 0.5], "0 .375 .25 .625 .25 .625 .75 .375 .75"


@pytest.mark.parametrize(
    ("text", "scores"),
    [
        (f"{BOX} .9 1", [0.9]),
        (f"{BOX} .9 12\n{BOX} .8", [0.9, 0.8]),
        (f"{SQUARE} .9 1\n{SQUARE} .8 2", [0.9, 0.8]),
        (f"{SQUARE} .9 1\n" * 10, [0.9] * 10),
        (f"{BOX} 1\n{BOX} 7\n{BOX}", []),
        (f"{SQUARE} 3", []),
        (f"{BOX} 1\n{BOX} 1", [1, 1]),
    ],
)
def test_track_ids_are_neither_scores_nor_coordinates(tmp_path, text, scores):
    read = of_text(tmp_path, text, "preds")
    assert (read.columns["boxes"] == XYWH).all() and list(read.columns.get("scores", [])) == scores


def test_a_polygon_may_end_at_the_edge_and_labels_may_be_tracked(tmp_path):
    assert of_text(tmp_path, "0 0 0 .5 0 .5 1 0 1", "preds").columns["boxes"].tolist() == [[0, 0, 0.5, 1]]
    assert of_text(tmp_path, f"{BOX} 5").columns["boxes"].tolist() == [XYWH]


@pytest.mark.parametrize("iou_type", ["segm", "bbox"])
@pytest.mark.parametrize("line", ["0 .95", "0 .5 .5 .95", "0 .95 4"])
def test_a_mask_without_an_outline_is_a_false_positive(tmp_path, iou_type, line):
    plant(tmp_path, {"labels/a.txt": SQUARE, "run/a.txt": f"{SQUARE} .9\n{line}"})
    assert scored(tmp_path / "labels", tmp_path / "run", iou_type=iou_type, image_sizes=(80, 80))["map"] == 0.5


def test_a_cut_line_among_boxes_is_refused(tmp_path):
    with pytest.raises(ValueError, match="line 2: expected a class and 4"):
        of_text(tmp_path, f"{BOX} .9\n0 .5", "preds")


@pytest.mark.parametrize("points", [4, 6, 17])
@pytest.mark.parametrize(
    ("side", "third", "tail"),
    [
        ("targets", "flag", []),
        ("targets", None, []),
        ("preds", "score", [0.5]),
        ("preds", "score", [0.5, 3]),
        ("preds", None, [0.5]),
    ],
)
def test_the_boxes_of_poses_need_no_kpt_shape(tmp_path, points, side, third, tail):
    rng = np.random.default_rng(points)
    center, size = rng.uniform(0.3, 0.7, (20, 2)), rng.uniform(0.1, 0.2, (20, 2))
    places = center[:, None] + size[:, None] * rng.uniform(-0.5, 0.5, (20, points, 2))
    if third:
        places = np.dstack(
            [places, rng.integers(3, size=(20, points)) if third == "flag" else rng.random((20, points))]
        )
    rows = np.hstack([np.zeros((20, 1)), center, size, places.reshape(20, -1), np.tile(tail, (20, 1))])
    read = of_text(tmp_path, "\n".join(" ".join(map(str, row)) for row in rows.tolist()), side)
    assert np.allclose(read.columns["boxes"], np.hstack([center - size / 2, size]))
    assert list(read.columns.get("scores", [])) == tail[:1] * 20


@pytest.mark.parametrize("corners", [4, 5, 12, 30])
def test_polygons_of_one_length_are_no_poses(tmp_path, corners):
    rng, turn = np.random.default_rng(corners), np.arange(corners) * 2 * np.pi / corners
    outlines = rng.uniform(0.3, 0.7, (20, 1, 2)) + 0.1 * np.stack([np.cos(turn), np.sin(turn)], 1)
    read = of_text(tmp_path, "\n".join(f"0 {' '.join(map(str, each.ravel()))}" for each in outlines))
    assert np.allclose(read.columns["boxes"], np.hstack([outlines.min(1), np.ptp(outlines, axis=1)]))


def test_repeated_label_lines_are_flagged_within_their_image(tmp_path):
    plant(tmp_path, {"a.txt": f"{BOX}\n{OTHER}\n0 0.50 0.5 0.25 0.5\n1{BOX[1:]}", "b.txt": BOX})
    assert records(tmp_path).columns["repeated"].tolist() == [False, False, True, False, False]


@pytest.mark.parametrize("tail", ["", " 4"])
def test_each_other_reading_is_what_its_option_reads(tmp_path, tail):
    read = of_text(tmp_path, f"0 .875 .5 .5 .25 .125{tail}", "preds")
    readings = list(FORMATS["yolo"].other_readings(read, "preds"))
    assert len(readings) == 5 and any("class score cx cy w h" in each.option for each in readings)
    for each in readings:
        named = records(tmp_path, "preds", columns=each.option.split("'")[1])
        assert (named.box_format, named.columns["boxes"].tolist()) == (each.box_format, each.boxes.tolist())
        assert named.columns["scores"] == (read.columns["scores"] if each.scores is None else each.scores)


@pytest.mark.parametrize(
    "line", ["0 .9 10 10 50 50", "0 90 .5 .5 .2 .2", "boat .9 .5 .5 .2 .2", ".5 .5 .2 .2 .9 0", "0,.5,.5,.2,.2,.9"]
)
def test_other_layouts_are_refused_with_the_option(tmp_path, line):
    with pytest.raises(ValueError, match=r"line 1: .*columns="):
        of_text(tmp_path, line, "preds")
