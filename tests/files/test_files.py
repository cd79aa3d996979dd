"""The readers and the writer: public data sets, files as people have them, and damaged ones."""

import json
import random
import unicodedata
import warnings

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support.references import annotations
from tests.support.samples import as_xyxy, assert_same, random_boxes, random_poses, random_set, score, with_ids
from torchdetmetrics import DetectionWarning
from torchdetmetrics.files import coco_json, disk, read, write_coco_results

pytestmark = pytest.mark.filterwarnings("ignore:.*(max_detections|does not list|neither labels)")
KEYS = "map map_50 map_75 map_small map_medium map_large mar_1 mar_10 mar_100 mar_small mar_medium mar_large".split()  # noqa: SIM905
POSE_KEYS = ["map", "map_50", "map_75", "map_medium", "map_large", "mar_20", None, None, "mar_medium", "mar_large"]


def scored(truth, predictions, protocol=None, **options):
    files = read(truth, predictions, **options)
    return score(
        files.preds, files.targets, iou_type=options.get("iou_type", "bbox"), protocol=protocol or files.protocol
    )


def published(folder):
    for name, entry in json.loads((folder / "pycocotools_stats.json").read_text()).items():
        keys = POSE_KEYS if entry["iou_type"] == "keypoints" else KEYS
        yield name, entry["iou_type"], {k: np.nan if v == -1 else v for k, v in zip(keys, entry["stats"]) if k}


@pytest.mark.parametrize("name", ["val2014_100", "detr", "maskrcnn", "yolact", "keypoints"])
def test_coco_sets_equal_pycocotools(data, name):
    folder = data / f"coco_{name}"
    for results, iou_type, expected in published(folder):
        assert_same(scored(folder / "gt.json", folder / results, iou_type=iou_type), expected)


@pytest.mark.parametrize("name", ["coco_val2014_100", "coco_maskrcnn"])
def test_real_masks_as_dense_tensors_equal_pycocotools(data, name):
    from pycocotools import mask as codec

    from torchdetmetrics import DetectionMetrics

    files, metric = (
        read(data / name / "gt.json", data / name / "results_segm.json", iou_type="segm"),
        DetectionMetrics(iou_type="segm"),
    )
    for image in range(len(files.targets)):
        sides = [side[image : image + 1] for side in (files.preds, files.targets)]
        masks = [codec.decode(list(side.masks[0])).transpose(2, 0, 1) if side.row_count else [] for side in sides]
        preds, target = ({**side.columns, "masks": dense} for side, dense in zip(sides, masks))
        metric.update([preds], [target | {"image_id": files.image_ids[image]}])
    expected = next(values for _, iou_type, values in published(data / name) if iou_type == "segm")
    assert_same({key: value.item() for key, value in metric.compute().items()}, expected)


@pytest.mark.parametrize("truth", ["gt.json", "labels", "."])
def test_yolo_ppe_in_every_form(data, truth):
    folder = data / "yolo_ppe"
    expected = next(published(folder))[2]
    assert_same(scored(folder / truth, folder / "predictions.json", image_sizes=(640, 640)), expected)
    if truth == "gt.json":
        assert_same(scored(folder / truth, folder / "results_bbox.json"), expected)


@pytest.mark.parametrize(("protocol", "expected"), [("voc07", (0.607511, 0.268398)), ("voc12", (0.613875, 0.245687))])
def test_voc_sets(data, protocol, expected):
    folder = data / "voc_xml_100"
    ours = scored(folder / "annotations", folder / "detections", protocol, columns="class score x1 y1 x2 y2")
    assert ours["map"] == pytest.approx(expected[0], abs=5e-7)
    folder = data / "voc_worked_example"
    files = read(
        folder / "groundtruths", folder / "detections", truth_columns="class x y w h", columns="class score x y w h"
    )
    assert score(files.preds, files.targets, protocol=protocol, iou_thresholds=0.3)["map"] == pytest.approx(
        expected[1], abs=5e-7
    )


SIDE, NAMES = 256, ["no", "café", "010"]
STEMS = [f"rue.d'été {n}" for n in range(8)]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else json.dumps(text).encode())


@pytest.fixture
def folder(tmp_path):
    """One random set, saved in every format."""
    preds, targets = random_boxes(0, crowds=False)
    images = [{"id": n, "file_name": f"val/{stem}.JPG", "height": SIDE, "width": SIDE} for n, stem in enumerate(STEMS)]
    objects, results = annotations(targets), annotations(preds)
    one_based = [
        [r | {"category_id": r["category_id"] + 1, "id": r["id"] - 1} for r in side] for side in (objects, results)
    ]
    categories = [{"id": n + 1, "name": name} for n, name in enumerate(NAMES)]
    write(tmp_path / "gt.json", {"images": images, "categories": categories, "annotations": one_based[0]})
    write(tmp_path / "results.json", one_based[1])
    named = [r | {"image_id": STEMS[r["image_id"]], "file_name": f"{STEMS[r['image_id']]}.jpg"} for r in one_based[1]]
    write(tmp_path / "predictions.json", named)
    write(tmp_path / "data.yaml", "names:\n" + "".join(f"  {n}: {name}\n" for n, name in enumerate(NAMES)))
    (tmp_path / "images").mkdir()
    for image, stem in enumerate(STEMS):
        Image.new("L", (SIDE, SIDE)).save(tmp_path / f"images/{stem}.png")
        for name, side in (("labels", objects), ("yolo", results)):
            rows = [(r["category_id"], *r["bbox"], r.get("score", "")) for r in side if r["image_id"] == image]
            lines = [
                f"{c} {(x + w / 2) / SIDE} {(y + h / 2) / SIDE} {w / SIDE} {h / SIDE} {s}\n"
                for c, x, y, w, h, s in rows
            ]
            write(tmp_path / name / f"{stem}.txt", "".join(lines))
        corners = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format
        nodes = [
            f"<object>\n<part><name>head</name>{corners(1, 1, 5, 5)}</part>"
            f"<name> {NAMES[label]} </name>{corners(*box)}</object>\n"
            for label, box in zip(targets[image]["labels"], as_xyxy(targets)[image]["boxes"].tolist())
        ]
        size = f"<size><width>{SIDE}</width><height>{SIDE}</height></size>"
        write(tmp_path / f"xml/{stem}.xml", f"<annotation>\n{size}{''.join(nodes)}</annotation>\n")
    return tmp_path


@pytest.fixture
def expected():
    return score(*random_boxes(0, crowds=False), box_format="xywh")


TRUTHS, PREDICTIONS = ["gt.json", "labels", "xml"], ["results.json", "predictions.json", "yolo"]
PAIRS = [("gt.json", "results.json"), *((truth, found) for truth in TRUTHS for found in PREDICTIONS[1:])]


def rewrite(path, change):
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        file.write_bytes(change(file.read_bytes().decode()).encode())


@pytest.mark.parametrize(("truth", "predictions"), PAIRS)
@pytest.mark.parametrize(
    "change",
    [str, lambda t: "\ufeff" + t, lambda t: t.replace("\n", "\r\n"), lambda t: t.replace("\n", "\n \n\n"), str.rstrip],
    ids=["clean", "byte-order mark", "CRLF", "blank lines", "no final newline"],
)
def test_every_pair_of_formats_as_editors_save_them(folder, expected, truth, predictions, change):
    for name in (truth, predictions, "data.yaml"):
        rewrite(folder / name, change)
    assert_same(scored(folder / truth, folder / predictions), expected)


def test_yolo_folders_as_people_have_them(folder, expected):
    def respelt(text):
        lines = []
        for number, (label, x, y, w, h) in enumerate(map(float, line.split()) for line in text.splitlines()):
            polygon = [x - w / 2, y - h / 2, x + w / 2, y, x, y + h / 2]
            lines.append("\t".join([str(label), *(f"{v:.17e}" for v in (polygon if number % 2 else (x, y, w, h)))]))
        return "\n".join(lines)

    rewrite(folder / "labels", respelt)
    for file in list((folder / "labels").iterdir()):
        file.rename(
            file.with_name(unicodedata.normalize("NFD", file.stem) + ".TXT")
        ) if file.read_text() else file.unlink()
    (folder / "data.yaml").unlink()
    write(folder / "labels/classes.txt", "\n".join(NAMES))
    write(folder / "labels/._junk.txt", "\0\5")
    assert read(folder / "labels").class_names == dict(enumerate(NAMES))
    assert_same(scored(folder / "labels", folder / "yolo"), expected)


def test_an_image_that_only_predictions_name_is_background_for_yolo(folder, expected):
    write(folder / "yolo/new.txt", "0 .5 .5 .1 .1 1")
    assert (
        scored(folder / "labels", folder / "yolo", image_sizes=(SIDE, SIDE))["false_positives"]
        == expected["false_positives"] + 1
    )
    with pytest.raises(ValueError, match=r"new.txt, line 1: .*'new'.*does not list"):
        read(folder / "xml", folder / "yolo")


def edit(path, change):
    write(path, change(json.loads(path.read_text())))


def test_sparse_coco_files(folder, expected):
    def sparse(record):
        return {key: value for key, value in record.items() if key not in ("area", "iscrowd")} | {
            "image_id": str(record["image_id"])
        }

    edit(
        folder / "gt.json",
        lambda d: {"images": [{"id": str(n)} for n in range(8)], "annotations": list(map(sparse, d["annotations"]))},
    )
    (folder / "gt.json").rename(folder / "GT.JSON")
    assert_same(scored(folder / "GT.JSON", folder / "results.json"), expected)
    write(folder / "results.json", [])
    assert_same(scored(folder / "GT.JSON", folder / "results.json"), {"map": 0, "false_positives": 0})


@pytest.mark.parametrize("extra", [{}, {"note": "},{"}, {"parts": [{}, {}]}])
def test_results_that_are_decoded_in_pieces(folder, expected, monkeypatch, extra):
    monkeypatch.setattr(coco_json, "_PIECE", 200)
    for name in ("results.json", "predictions.json"):
        edit(folder / name, lambda rows: [row | extra for row in rows])
        assert_same(scored(folder / "gt.json", folder / name), expected)
    edit(folder / "results.json", lambda rows: [*rows[:50], ROW | {"bbox": [1]}])
    with pytest.raises(ValueError, match="record 51: "):
        read(folder / "gt.json", folder / "results.json")


def test_voc_result_files(folder, expected):
    for stem in STEMS:
        (folder / f"xml/{stem}.xml").rename(folder / f"xml/{stem[-1]}.XML")
    for label, name in enumerate(NAMES):
        rows = [
            (r["image_id"], r["score"], *r["bbox"])
            for r in json.loads((folder / "results.json").read_text())
            if r["category_id"] == label + 1
        ]
        write(
            folder / f"voc/comp4_det_test_{name}.txt",
            "".join(f"{i} {s} {x} {y} {x + w} {y + h}\n" for i, s, x, y, w, h in rows),
        )
    assert_same(scored(folder / "xml", folder / "voc"), expected)


def test_yolo_polygons_oriented_boxes_and_poses(tmp_path):
    write(tmp_path / "labels/a.txt", "0 .5 .1 .9 .5 .5 .9 .1 .5\n1 .2 .2 .2 .2")
    write(tmp_path / "found/a.txt", "0 .1 .1 .9 .1 .9 .9 .1 .9 .8\n1 .1 .1 .3 .1 .3 .3 .1 .3 .7")
    paths = tmp_path / "labels", tmp_path / "found"
    assert scored(*paths)["map"] == 1
    assert (
        scored(*paths, iou_type="rotated")["map_75"]
        == scored(*paths, iou_type="segm", image_sizes=(99, 77))["map_75"]
        == 0.5
    )
    with pytest.raises(ValueError, match="line 1: drawing a polygon needs the image's size"):
        read(*paths, iou_type="segm")
    write(tmp_path / "data.yaml", "names: [a, b]\nkpt_shape: [2, 2]")
    write(tmp_path / "labels/a.txt", "0 .5 .5 .2 .2 0 0 1 1")
    write(tmp_path / "found/a.txt", "0 .5 .5 .2 .2 .4 .4 .5 .5 .9")
    assert scored(*paths)["map"] == 1


@pytest.mark.parametrize(
    ("truth", "predictions", "shift"),
    [("gt.json", "results.json", -1), ("gt.json", "results.json", 1), ("labels", "predictions.json", 1)],
)
def test_shifted_class_ids_are_named_with_the_fix(folder, expected, truth, predictions, shift):
    edit(folder / predictions, lambda rows: [r | {"category_id": r["category_id"] + shift} for r in rows])
    offset = -shift - (truth == "labels")
    with pytest.raises(ValueError, match=f"shifted.*class_offset={offset} "):
        read(folder / truth, folder / predictions)
    assert_same(scored(folder / truth, folder / predictions, class_offset=offset), expected)


def one_class(folder, categories, label):
    images = [{"id": n, "file_name": f"{n}a.jpg", "height": 10, "width": 10} for n in range(30)]
    objects = [ROW | {"image_id": n, "category_id": label} for n in range(30)]
    write(folder / "gt.json", {"images": images, "categories": categories, "annotations": objects})
    for n in range(30):
        write(folder / f"yolo/{n}a.txt", "0 .25 .25 .5 .5 .9")
    return folder / "gt.json", folder / "yolo"


def test_numberings_that_would_silently_score_0(tmp_path):
    categories = [{"id": 0, "name": "holes"}, {"id": 1, "name": "hole", "supercategory": "holes"}]
    assert scored(*one_class(tmp_path, categories, 1))["map"] == 1  # as Roboflow exports it
    categories = [{"id": n, "name": name} for n, name in enumerate("abcdefgh")]
    with pytest.raises(ValueError, match="class_offset=1 "):
        read(*one_class(tmp_path, categories, 1))
    with pytest.warns(DetectionWarning, match="only 0 have its class"):
        read(*one_class(tmp_path, categories, 7))
    write(tmp_path / "classes.txt", "\n".join("Hgfedcbx"))
    assert scored(tmp_path / "gt.json", tmp_path / "yolo")["map"] == 1


def test_predictions_that_declare_their_own_classes(folder, expected):
    categories = [{"id": 3 - n, "name": name} for n, name in enumerate(NAMES)]
    edit(
        folder / "results.json",
        lambda rows: {
            "categories": categories,
            "annotations": [r | {"category_id": 4 - r["category_id"]} for r in rows],
        },
    )
    assert_same(scored(folder / "gt.json", folder / "results.json"), expected)


def test_poses_are_not_taken_for_polygons(tmp_path):
    write(tmp_path / "labels/a.txt", "0 .5 .5 .2 .2")
    write(tmp_path / "found/a.txt", "0 .5 .5 .2 .2 .45 .45 .5 .5 .55 .55 .9")
    paths = tmp_path / "labels", tmp_path / "found"
    with pytest.raises(ValueError, match=r"line 1: .*kpt_shape"):
        read(*paths)
    write(tmp_path / "tiger-pose.yaml", "names: [tiger]\nkpt_shape: [3, 2]")
    assert scored(*paths)["map"] == scored(*paths, names=["cat"])["map"] == 1


def test_a_voc_release_is_scored_on_the_split_of_the_results(folder):
    (folder / "xml").rename(folder / "Annotations")
    (folder / f"Annotations/{STEMS[0]}.xml").rename(folder / "Annotations/a.xml")
    write(folder / "ImageSets/Main/val.txt", "a\n")
    write(folder / "voc/comp4_det_val_no.txt", "a .9 0 0 9 9")
    assert read(folder / "Annotations", folder / "voc").image_ids == ["a"]


def test_what_may_be_a_mistake_draws_a_warning(folder):
    write(folder / "yolo/new.txt", "0 .5 .5 .1 .1 1")
    with pytest.warns(DetectionWarning, match="neither labels"):
        read(folder / "labels", folder / "yolo")
    edit(folder / "results.json", lambda rows: [{"confidence": row.pop("score"), **row} for row in rows])
    with pytest.warns(DetectionWarning, match="no 'score'"):
        read(folder / "gt.json", folder / "results.json")
    edit(folder / "gt.json", lambda d: d | {"images": [{"id": n, "file_name": f"{7 - n}.jpg"} for n in range(8)]})
    with pytest.warns(DetectionWarning) as caught:
        read(folder / "gt.json", folder / "results.json")
    assert "also the names of other images" in str(caught[0].message)


def test_classes_that_the_truth_lacks(folder):
    edit(folder / "results.json", lambda rows: [rows[0] | {"category_id": 77}, *rows[1:]])
    with pytest.warns(DetectionWarning, match=r"1 of \d+ predictions .*77"):
        read(folder / "gt.json", folder / "results.json")
    edit(folder / "results.json", lambda rows: [r | {"category_id": 77} for r in rows])
    with pytest.raises(ValueError, match="no class is in common"):
        read(folder / "gt.json", folder / "results.json")
    assert read(folder / "gt.json", folder / "results.json", class_agnostic=True).preds.row_count


ROW = {"image_id": 0, "category_id": 1, "bbox": [0, 0, 5, 5], "score": 0.5}
FIRST = f"{STEMS[0]}.txt"


def shaped(segmentation, height=8):
    return {
        "images": [{"id": 0, "height": height, "width": height}],
        "annotations": [ROW | {"segmentation": segmentation}],
    }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("results.json", [ROW, ROW | {"image_id": 99}], "record 2: .*99.*does not list"),
        ("results.json", [ROW | {"image_id": "other"}], "no image is in common"),
        ("results.json", [ROW, ROW | {"bbox": [1, 2, 3]}], "record 2: expected 4 numbers"),
        (
            "results.json",
            [ROW, {"image_id": 0, "category_id": 1, "bbox": [0, 0, 5, 5]}],
            "record 2: expected a 'score'",
        ),
        ("results.json", [ROW | {"bbox": [1, 2, 3]}, ROW | {"bbox": [1] * 5}], "record 1: expected 4 numbers"),
        ("results.json", [ROW, ROW | {"category_id": "cat"}], r"\[1\].category_id"),
        ("results.json", '[\n{"score": NaN}]', "line 2: .*NaN"),
        ("results.json", "", "line 1: expected JSON"),
        ("results.json", '[{"x": ' + "[" * 200_000, "nested"),
        ("gt.json", [ROW], "Give the truth first"),
        ("gt.json", {"images": [{"id": 0}, {"id": 0}], "annotations": []}, "each image id once"),
        ("gt.json", {"images": [{"id": 1}], "annotations": [ROW]}, r"annotations\[0\]: expected an image_id"),
        ("gt.json", {"images": [{"id": 0}], "annotations": [ROW | {"bbox": [9, 9, -1, 2]}]}, "negative size"),
        (f"labels/{FIRST}", "\n0 .5 .5 .1", "line 2: expected a class and 4"),
        (f"labels/{FIRST}", "0 0,5 0,5 0,1 0,1", "line 1: .*decimal point"),
        (f"labels/{FIRST}", "0 50 50 10 10", "line 1: expected coordinates in 0..1"),
        (f"labels/{FIRST}", "0 .5 .5 .1 .1 .9", "line 1: .*without a score"),
        (f"labels/{FIRST}", "0.5 .5 .5 .1 .1", "line 1: expected a whole class"),
        (f"labels/{FIRST}", "3 .5 .5 .1 .1", "line 1: expected one of the 3 classes"),
        (f"yolo/{FIRST}", "0 .5 .5 .1 .1 .9\n0 .5 .5 .1 .1", "line 2: expected a score"),
        ("xml/a.xml", "<annotation><object>", "well-formed XML.*line 1"),
        ("xml/a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation/>', "entity"),
        ("xml/a.xml", "<annotation><object><name>no</name></object></annotation>", "object 1: .*bndbox"),
        ("data.yaml", "names: [[a]]", "expected 'names'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_broken_is_named(folder, name, content, message):
    write(folder / name, content)
    truth, found = ("gt.json", "results.json") if ".json" in name else ("xml" if "xml" in name else "labels", "yolo")
    with pytest.raises(ValueError, match=message) as error:
        read(folder / truth, folder / found)
    assert str(folder / name) in str(error.value)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (shaped([[0, 0, 5, 0, 5, 1e12]]), "pixels around"),
        (shaped([[0, 0, 5, 0, 5, 5, 1]]), "odd count"),
        (shaped([[0, 0, 5, 0, 5, 5]], 10**6), "an image of 1 to"),
        (shaped([]), "found none"),
        (shaped({"size": [8, 8], "counts": "zzzz"}), "damaged"),
        (shaped({"size": [4, 4], "counts": [16]}), "8x8, found 4x4"),
    ],
)
def test_bad_masks_are_refused_before_pycocotools_sees_them(tmp_path, document, message):
    write(tmp_path / "gt.json", document)
    with pytest.raises(ValueError, match=rf"annotations\[0\]: .*{message}"):
        read(tmp_path / "gt.json", iou_type="segm")


def test_missing_sizes_and_files_beyond_the_limit(folder, monkeypatch):
    (folder / "images").rename(folder / "elsewhere")
    with pytest.raises(ValueError, match="--image-size"):
        read(folder / "labels", folder / "predictions.json")
    assert read(folder / "labels", folder / "predictions.json", image_sizes=folder / "elsewhere").preds.row_count
    monkeypatch.setitem(disk.LIMITS, "JSON", 100)
    with pytest.raises(ValueError, match="at most"):
        read(folder / "gt.json")


@pytest.mark.parametrize("name", [*TRUTHS, *PREDICTIONS, "data.yaml", "masks.json"])
def test_damaged_files_give_a_sane_result_or_a_clear_error(folder, name):
    preds, _, options = random_set(0, "segm", images=2)
    write_coco_results(folder / "masks.json", preds, range(2), **options)
    objects = json.loads((folder / "masks.json").read_text())
    objects.append(objects[0] | {"segmentation": [[1, 1, 30, 1, 30, 30]]})
    sizes = [{"id": n, "height": p["masks"].shape[1], "width": p["masks"].shape[2]} for n, p in enumerate(preds)]
    write(folder / "masks.json", {"images": sizes, "annotations": objects})

    pair = (name, name) if name == "masks.json" else next((p for p in PAIRS if name in p), ("labels", "yolo"))
    file = max((folder / name).iterdir(), key=lambda f: f.stat().st_size) if (folder / name).is_dir() else folder / name
    clean, rng = file.read_bytes(), random.Random(name)
    for _ in range(60):
        at = rng.randrange(len(clean))
        junk = rng.choice([b"", b"-", b"\xff", b"\0", b"e999", b"9" * 30, b'"', b"\n", b"[", b" ", b"null", b","])
        file.write_bytes(clean[:at] + junk + clean[at + rng.choice([0, 1, 1, 7, len(clean)]) :])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DetectionWarning)
            try:
                result = scored(folder / pair[0], folder / pair[1], iou_type="segm" if name == "masks.json" else "bbox")
            except ValueError as error:
                assert str(folder) in str(error)
            else:
                assert 0 < result["map"] <= 1


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints"])
def test_written_results_score_the_same_in_pycocotools(tmp_path, iou_type):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    preds, targets = random_poses(1) if iou_type == "keypoints" else random_set(1, iou_type)[:2]
    options = {"iou_type": iou_type, "box_format": "xywh"}
    write_coco_results(tmp_path / "out.json", iter(preds), torch.arange(8), **options)
    labelled = COCO()
    images, categories = [{"id": n, "height": 1, "width": 1} for n in range(8)], [{"id": n} for n in range(3)]
    labelled.dataset = {
        "info": {},
        "images": images,
        "categories": categories,
        "annotations": annotations(targets, iou_type),
    }
    labelled.createIndex()
    evaluator = COCOeval(labelled, labelled.loadRes(str(tmp_path / "out.json")), iou_type)
    evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()
    assert score(preds, with_ids(targets, range(8)), **options)["map"] == pytest.approx(evaluator.stats[0], abs=1e-12)


def test_the_writer_maps_labels_drops_padding_and_refuses_nan(tmp_path):
    path, pred = tmp_path / "out.json", {"boxes": [[1, 2, 4, 8]] * 2, "scores": [0.5, 0], "labels": [1, -1]}
    write_coco_results(path, [pred], ["a"], category_ids=[7, 9])
    for preds, ids, message in (([pred | {"scores": [np.nan, 0]}], ["a"], "NaN"), ([pred], [], "image_ids")):
        with pytest.raises(ValueError, match=message):
            write_coco_results(path, preds, ids)
    assert json.loads(path.read_text()) == [{"image_id": "a", "category_id": 9, "score": 0.5, "bbox": [1, 2, 3, 6]}]
