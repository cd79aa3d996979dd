"""Perfect predictions for a few images, written in whichever format a test needs."""

import json
import os

import pytest

from tests.files.formats.text_support import plant
from tests.files.support import scored

PETS, IMAGES = ["cat", "dog", "bird"], [f"im{n}.jpg" for n in range(12)]


def scene(images=IMAGES, classes=3):
    """Three objects in each image, as its name, a class and a box in xywh. No two images have the same boxes."""
    return [(name, (n + k) % classes, [10 + 60 * k, 7 * n, 40, 8]) for n, name in enumerate(images) for k in range(3)]


def _per_image(folder, suffix, rows, line):
    files = {}
    for image, label, box in rows:
        name = f"{folder}/{os.path.splitext(image)[0]}{suffix}"
        files[name] = files.get(name, "") + line(label, *box)
    return files


def yolo(folder, rows, score="", numbers=range(99)):
    def line(k, x, y, w, h):
        return f"{numbers[k]} {(x + w / 2) / 200} {(y + h / 2) / 100} {w / 200} {h / 100} {score}\n"

    return _per_image(folder, ".txt", rows, line)


def text(folder, rows, names):
    return _per_image(folder, ".txt", rows, lambda k, x, y, w, h: f"{names[k]} 0.9 {x} {y} {w} {h}\n")


def voc(folder, rows, names=PETS):
    def line(k, x, y, w, h):
        box = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax>"
        return f"<object><name>{names[k]}</name><bndbox>{box}</bndbox></object>"

    head = "<annotation><size><width>200</width><height>100</height></size>"
    return {name: f"{head}{body}</annotation>" for name, body in _per_image(folder, ".xml", rows, line).items()}


def table(rows, names=PETS, header="filename,label", image=str):
    lines = (f"{image(name)},{names[k]},{','.join(map(str, box))},0.9\n" for name, k, box in rows)
    return f"{header},x,y,w,h,score\n{''.join(lines)}"


def results(rows, numbers=range(1, 99), images=IMAGES):
    return [{"image_id": images.index(n) + 1, "category_id": numbers[k], "bbox": b, "score": 0.9} for n, k, b in rows]


def coco(rows, names=PETS):
    images = list(dict.fromkeys(row[0] for row in rows))
    document = {
        "images": [{"id": n, "file_name": name, "width": 200, "height": 100} for n, name in enumerate(images, 1)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(names, 1)],
        "annotations": results(rows, images=images),
    }
    return json.dumps(document)


@pytest.fixture
def ap(tmp_path, monkeypatch):
    """Plants files in the working folder, and returns their mAP."""
    (root := tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(root)

    def run(files, truth, predictions, **options):
        plant(root, {name: json.dumps(each) if isinstance(each, list) else each for name, each in files.items()})
        return round(float(scored(truth, predictions, **options)["map"]), 3)

    return run


ROWS = scene()
