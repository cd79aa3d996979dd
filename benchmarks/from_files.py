"""From COCO JSON files: small ones against pycocotools too, and large ones alone. Imports are timed apart."""

import subprocess
import sys
from functools import partial
from importlib.util import find_spec

from .against_peers import measure, rows
from .measuring import timed
from .races import files


def run(args):
    everyone = ("hotcoco", "ultrafast_pycocotools", "pycocotools")
    for iou_type, images, packages in (("bbox", 500, everyone), ("segm", 500, everyone), ("bbox", 50_000, ())):
        yield from rows(f"{images * 100:,} {iou_type}", measure(files(iou_type, images, args, packages), args))
    for module in filter(lambda name: find_spec(name.split(".")[0]), ["torchdetmetrics.files", "torch", "hotcoco"]):
        start = partial(subprocess.run, [sys.executable, "-c", f"import {module}"], check=True)
        yield {"workload": "import alone", "evaluator": module, "ms": timed(start, 1)}
