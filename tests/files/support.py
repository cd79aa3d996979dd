"""Sample files in every format, and helpers to change and score them."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.support.references import annotations
from tests.support.samples import as_xyxy, random_boxes, score
from torchdetmetrics.files import read

QUIET = pytest.mark.filterwarnings("ignore:.*(max_detections|does not list|neither labels)")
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

PAIRS = [("gt.json", "results.json"), *((truth, preds) for truth in TRUTHS for preds in PREDICTIONS[1:])]


def rewrite(path, change):
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        file.write_bytes(change(file.read_bytes().decode()).encode())


def edit(path, change):
    write(path, change(json.loads(path.read_text())))


ROW = {"image_id": 0, "category_id": 1, "bbox": [0, 0, 5, 5], "score": 0.5}
