"""What every format must do, built in or registered. Each needs a function here that writes a scene in it."""

import json
import pickle

import pytest

from tests.files.support import write
from tests.support.samples import assert_same, score
from torchdetmetrics.extend import Format, ReadOptions, Records, factorize, register
from torchdetmetrics.files import read
from torchdetmetrics.files.detect import detect
from torchdetmetrics.registries import FORMATS

NAMES, STEMS, HEIGHT, WIDTH = ["boat", "buoy"], ["a", "b", "c", "d"], 128, 256
# A row is an image, a class, an xywh box and, for a detection, a score.
OBJECTS = [(0, 0, [8, 8, 64, 32]), (0, 1, [96, 16, 16, 16]), (1, 1, [32, 8, 128, 112]), (3, 0, [0, 0, 40, 40])]
DETECTIONS = [
    (0, 0, [12, 8, 64, 32], 0.875),
    (0, 1, [96, 16, 16, 12], 0.5),
    (1, 0, [0, 0, 8, 8], 0.9375),
    (1, 1, [32, 16, 128, 96], 0.75),
    (2, 1, [4, 4, 48, 48], 0.625),
]


class Toy(Format):
    """Rows in a JSON file, which COCO's format would claim if it were asked first."""

    name = "toy"

    def recognizes_targets(self, path, options):
        return path.name.endswith(".toy.json")

    recognizes_preds = recognizes_targets

    def read_targets(self, path, options):
        return self._read(path, ["boxes"])

    def read_preds(self, path, options):
        return self._read(path, ["boxes", "scores"])

    def _read(self, path, keys):
        rows = json.loads(path.read_text())
        file_names, image = factorize(row[0] for row in rows)
        return Records(
            path=path,
            images=[name.removesuffix(".jpg") for name in file_names],
            file_names=file_names,
            image=image,
            labels=[row[1] for row in rows],
            columns={key: [row[index] for row in rows] for index, key in enumerate(keys, 2)},
            box_format="xywh",
        )


def write_toy(path, rows, side):
    write(path.with_suffix(".toy.json"), [(f"{STEMS[image]}.jpg", *rest) for image, *rest in rows])
    return path.with_suffix(".toy.json"), None


def write_coco(path, rows, side):
    records = [dict(zip(("image_id", "category_id", "bbox", "score"), row)) for row in rows]
    records = [record | {"file_name": f"{STEMS[record['image_id']]}.jpg"} for record in records]
    images = [{"id": n, "file_name": f"{stem}.jpg"} for n, stem in enumerate(STEMS)]
    document = {"images": images, "categories": [{"id": n, "name": name} for n, name in enumerate(NAMES)]}
    write(path.with_suffix(".json"), records if side == "preds" else document | {"annotations": records})
    return path.with_suffix(".json"), None


def write_per_image(path, rows, line, suffix=".txt", frame="{}"):
    for n, stem in enumerate(STEMS):
        lines = [line(label, *box, *rest) for image, label, box, *rest in rows if image == n]
        write(path / f"{stem}{suffix}", frame.format("\n".join(lines)))
    return path


def write_voc(path, rows, side):
    def node(label, x, y, w, h):
        corners = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax>"
        return f"<object><name>{NAMES[label]}</name><bndbox>{corners}</bndbox></object>"

    return write_per_image(path, rows, node, ".xml", "<annotation>{}</annotation>"), None


def write_columns(path, rows, side):
    write_per_image(path, rows, lambda label, *numbers: " ".join(map(str, [NAMES[label], *numbers])))
    return path, "class x y w h score" if side == "preds" else "class x y w h"


def write_yolo(path, rows, side):
    def line(label, x, y, w, h, score=""):
        return f"{label} {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} {w / WIDTH} {h / HEIGHT} {score}"

    return write_per_image(path, rows, line), None


def write_csv(path, rows, side):
    lines = [[f"{STEMS[image]}.jpg", NAMES[label], *box, *score] for image, label, box, *score in rows]
    header = ["image", "class", "x", "y", "w", "h", *["score"] * (side == "preds")]
    backgrounds = [[f"{stem}.jpg"] for stem in STEMS]
    write(path.with_suffix(".csv"), "".join(",".join(map(str, line)) + "\n" for line in [header, *backgrounds, *lines]))
    return path.with_suffix(".csv"), None


def write_cvat(path, rows, side):
    def box(label, x, y, w, h):
        return f'<box label="{NAMES[label]}" xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}"/>'

    boxes = ["".join(box(label, *own) for image, label, own in rows if image == n) for n in range(len(STEMS))]
    images = "".join(f'<image name="{stem}.jpg">{own}</image>' for stem, own in zip(STEMS, boxes))
    write(path.with_suffix(".xml"), f"<annotations>{images}</annotations>")
    return path.with_suffix(".xml"), None


def write_labelme(path, rows, side):
    for n, stem in enumerate(STEMS):
        own = [(NAMES[label], [[x, y], [x + w, y + h]]) for image, label, (x, y, w, h) in rows if image == n]
        shapes = [{"label": label, "points": points, "shape_type": "rectangle"} for label, points in own]
        write(path / f"{stem}.json", {"shapes": shapes, "imagePath": f"{stem}.jpg"})
    return path, None


def write_dota(path, rows, side):
    def corners(x, y, w, h):
        return f"{x} {y} {x + w} {y} {x + w} {y + h} {x} {y + h}"

    if side == "targets":
        write_per_image(path, rows, lambda label, *box: f"{corners(*box)} {NAMES[label]} 0", frame="gsd:null\n{}")
        return path, None
    for n, name in enumerate(NAMES):
        lines = [f"{STEMS[image]} {score} {corners(*box)}\n" for image, label, box, score in rows if label == n]
        write(path / f"Task1_{name}.txt", "".join(lines))
    return path, None


WRITERS = {"toy": write_toy, "coco": write_coco, "voc": write_voc, "columns": write_columns, "yolo": write_yolo}
WRITERS |= {"csv": write_csv, "cvat": write_cvat, "labelme": write_labelme, "dota": write_dota}
OF_ONE_DATA_SET = {"crowdhuman", "luna16", "openimages"}  # These cannot hold the scene, and have tests of their own.
ALL = {name: FORMATS[name] for name in FORMATS.built_in if name not in OF_ONE_DATA_SET} | {"toy": Toy()}
TARGETS, PREDS = (
    [name for name, format in ALL.items() if getattr(type(format), method) is not getattr(Format, method)]
    for method in ("read_targets", "read_preds")
)
every_pair = pytest.mark.parametrize(("targets", "preds"), [(a, b) for a in TARGETS for b in PREDS])


@pytest.fixture(autouse=True)
def toy():
    yield register(Toy())
    del FORMATS["toy"]


def read_scene(folder, targets, preds, objects=OBJECTS, detections=DETECTIONS):
    paths, columns = [], []
    for name, rows, side in ((targets, objects, "targets"), (preds, detections, "preds")):
        path, own = WRITERS[name](folder / side, rows, side)
        assert detect(path, side, ReadOptions(shape_kind="boxes", columns=own))[0].name == name
        paths.append(path)
        columns.append(own)
    options = {"protocol": "coco", "names": NAMES, "image_sizes": (HEIGHT, WIDTH)}
    return read(*paths, truth_columns=columns[0], columns=columns[1], **options)


def in_memory(objects=OBJECTS, detections=DETECTIONS):
    sides = [
        [dict(zip(("labels", "boxes", "scores"), zip(*(row[1:] for row in rows if row[0] == n)))) for n in range(4)]
        for rows in (detections, objects)
    ]
    return score(*sides, box_format="xywh")


@pytest.mark.parametrize("name", ALL)
def test_it_has_a_writer_reads_some_side_and_pickles(name):
    assert name in WRITERS, f"Add a function that writes the {name} format to WRITERS."
    assert name in TARGETS + PREDS and pickle.loads(pickle.dumps(ALL[name])).name == name


@every_pair
def test_the_scene_scores_the_same_whole_in_slices_and_pickled(tmp_path, targets, preds):
    files, expected = read_scene(tmp_path, targets, preds), in_memory()
    assert 0 < expected["map"] < 1 and files.class_names == dict(enumerate(NAMES))
    for each, batch in ((files, None), (files, 1), (files, 3), (pickle.loads(pickle.dumps(files)), None)):
        assert_same(score(each.preds, each.targets, batch, protocol=each.protocol), expected)


@every_pair
@pytest.mark.parametrize(("objects", "detections"), [(OBJECTS, []), ([], DETECTIONS), ([], [])])
def test_files_without_rows(tmp_path, targets, preds, objects, detections):
    files = read_scene(tmp_path, targets, preds, objects, detections)
    assert_same(score(files.preds, files.targets), in_memory(objects, detections))


def test_a_format_is_refused_shapes_that_it_lacks_and_named_for_unknown_paths(tmp_path):
    with pytest.raises(ValueError, match=r"toy format, found one of masks.*coco, cvat, yolo"):
        read(write_toy(tmp_path / "a", OBJECTS, "targets")[0], iou_type="segm")
    write(tmp_path / "a.bin", "")
    with pytest.raises(ValueError, match=r"a\.bin: expected the toy format; or .*a \.json file"):
        read(tmp_path / "a.bin")
