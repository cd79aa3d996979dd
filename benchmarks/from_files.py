"""Times the way from COCO JSON files to the numbers, against the peers. Imports are timed apart."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import msgspec
import numpy as np

from torchdetmetrics import evaluate
from torchdetmetrics.files import read

from . import peers
from .measuring import agree, peak, race, timed
from .workloads import SHAPES, box_set


def save(folder, preds, targets, masks=False):
    """Write both files. With ``masks`` each box is also an ellipse: a polygon if annotated, and RLE if detected."""
    dataset = peers.dataset(targets)
    results = [
        {"image_id": int(image), "category_id": int(label), "bbox": box, "score": score}
        for image, *box, score, label in peers.results_array(preds).round(5).tolist()
    ]
    dataset["categories"] = [
        {"id": n, "name": str(n)} for n in range(1 + max(r["category_id"] for r in results + dataset["annotations"]))
    ]
    if masks:
        from pycocotools.mask import frPyObjects

        circle = (np.exp(2j * np.pi * np.arange(24) / 24).view(float).reshape(-1, 2) + 1) / 2
        for record in (*dataset["annotations"], *results):
            record["segmentation"] = [(circle * record["bbox"][2:] + record["bbox"][:2]).round(2).ravel().tolist()]
        for result, mask in zip(results, frPyObjects([r["segmentation"][0] for r in results], 480, 640)):
            result["segmentation"] = mask | {"counts": mask["counts"].decode()}
    paths = Path(folder, "annotations.json"), Path(folder, "results.json")
    for path, document in zip(paths, (dataset, results)):
        path.write_bytes(msgspec.json.encode(document))
    return paths


def _ours(paths, iou_type, device):
    files = read(*paths, iou_type=iou_type)
    result = evaluate(files.preds.to(device), files.targets, iou_type=iou_type).summary()
    return [result[key] for key in peers.KEYS]


def _peer(package, paths, iou_type):
    homes = ("pycocotools.coco", "pycocotools.cocoeval") if package == "pycocotools" else (package, package)
    dataset = import_module(homes[0]).COCO(str(paths[0]))
    return peers.stats(
        import_module(homes[1]).COCOeval(dataset, dataset.loadRes(str(paths[1])), iou_type), (1, 10, 100)
    )


def run(args):
    """Yield one row per set of files and evaluator."""
    rust = ["hotcoco", "ultrafast_pycocotools"]
    for iou_type, images, packages in (
        ("bbox", 5000, rust),
        ("bbox", 50_000, []),
        ("segm", 500, [*rust, "pycocotools"]),
        ("segm", 5000, ["pycocotools"]),
    ):
        with tempfile.TemporaryDirectory() as folder:
            paths = save(folder, *box_set(replace(SHAPES["coco"], images=images), args.seed), masks=iou_type == "segm")
            calls = {"torchdetmetrics": partial(_ours, paths, iou_type, args.device)}
            calls |= {package: partial(_peer, package, paths, iou_type) for package in filter(find_spec, packages)}
            times, results = race(calls, args.runs)
            for who, call in calls.items():
                agree(who, results["torchdetmetrics"], np.nan_to_num(list(map(float, results[who])), nan=-1))
                row = {"files": f"{images * 100:,} {iou_type}", "evaluator": who, "ms": times[who]}
                yield row | {
                    "times ours": times[who] / times["torchdetmetrics"],
                    "peak MB": None if who == "pycocotools" else peak(call),
                }
    for module in filter(lambda name: find_spec(name.split(".")[0]), ["torchdetmetrics.files", "torch", "hotcoco"]):
        start = partial(subprocess.run, [sys.executable, "-c", f"import {module}"], check=True)
        yield {"files": "import alone", "evaluator": module, "ms": timed(start, 1)}
