"""The report with pictures for 5,000 images. Run it with ``python -m benchmarks.report``."""

import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from torchdetmetrics import compare, evaluate

from .tables import markdown
from .workloads import SHAPES, box_set

COCO = replace(SHAPES["coco"], images=5000)
SETS = {
    "like COCO, 640 x 480": replace(COCO, width=640, height=480),
    "like COCO, 4,000 x 3,000": replace(COCO, width=4000, height=3000, side=COCO.side * 6),
    "100 objects an image, 1,920 x 1,080": replace(COCO, objects=100, detections=300, width=1920, height=1080),
}


def write_pictures(folder, shape):
    """One JPEG under each image's name. It has detail at every scale, so it stays hard to compress when shrunk."""
    rng, size = np.random.default_rng(0), (shape.width, shape.height)
    noise = [rng.integers(0, 64, (size[1] // step, size[0] // step, 3), np.uint8) for step in (1, 4, 16, 64)]
    Image.fromarray(sum(np.array(Image.fromarray(each).resize(size)) for each in noise)).save(folder / "0.jpg")
    for image in range(1, shape.images):
        os.link(folder / "0.jpg", folder / f"{image}.jpg")


def measure(shape, folder):
    write_pictures(folder, shape)
    preds, targets = box_set(shape)
    moved = [pred | {"boxes": pred["boxes"] + 2} for pred in preds]
    first, second = (evaluate(own, targets, diagnostics=True) for own in (preds, moved))
    for name, subject in {"report": first, "comparison": compare({"a": first, "b": second}, resamples=10)}.items():
        start = time.perf_counter()
        subject.save_report(folder / "report.html", images=folder)
        yield f"{name} s", time.perf_counter() - start
        yield f"{name} MB", (folder / "report.html").stat().st_size / 1e6


if __name__ == "__main__":
    rows = []
    for name, shape in SETS.items():
        with tempfile.TemporaryDirectory() as folder:
            rows.append({"5,000 images": name, **dict(measure(shape, Path(folder)))})
    print(markdown(rows))
