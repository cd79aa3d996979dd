"""Inputs on which time or memory could grow faster than the job, each with its limit."""

import json
import pickle
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from torchdetmetrics import evaluate
from torchdetmetrics.files import read

from .measuring import filled, peak, race
from .workloads import on

UNCAPPED = {"class_agnostic": True, "max_detections": ()}


def _slowdown(make, args):
    times = race({odd: make(odd, args) for odd in (False, True)}, args.runs)[0]
    return times[True] / times[False]


def _far_point(far, args):
    generator = torch.Generator().manual_seed(args.seed)
    points = torch.rand(20_000, 2, generator=generator).double() * 1400
    points[0] += 1e6 * far
    noise = torch.randn(20_000, 3, generator=generator)
    sides = [{"points": points + noise[:, :2], "scores": noise[:, 2].sigmoid()}], [{"points": points}]
    return partial(evaluate, *on(args.device, sides), iou_type="center", **UNCAPPED)


def _large_rotated_detection(large, args):
    numbers = torch.rand(10_000, 5, generator=torch.Generator().manual_seed(args.seed))
    truth = numbers[:5000] * torch.tensor([1400, 1400, 20, 20, 0]) + torch.tensor([0, 0, 3, 3, 30])
    found = truth.repeat(2, 1)
    found[0, 2:4] += 1400 * large
    sides = [{"boxes": found, "scores": numbers[:, 4]}], [{"boxes": truth}]
    return partial(evaluate, *on(args.device, sides), iou_type="rotated", box_format="cxcywhr", **UNCAPPED)


def _slicing(tenfold, args):
    images = [{"id": n} for n in range(30_000 if tenfold else 3000)]
    annotations = [{"image_id": 0, "category_id": 1, "bbox": [0, 0, 9, 9]}]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "truth.json").write_text(json.dumps({"images": images, "annotations": annotations}))
        targets = read(Path(folder, "truth.json")).targets
    return lambda: [len(targets[n : n + 1]) for n in range(len(images))]


def _squares(count, frame, side, args):
    masks, rng = np.zeros((count, *frame), bool), np.random.default_rng(args.seed)
    for mask, y, x in zip(masks, *(rng.integers(0, length - side, count) for length in frame)):
        mask[y : y + side, x : x + side] = True
    return [{"masks": torch.from_numpy(masks).to(args.device), "labels": [0] * count}]


def _mask_peak(detections, objects, frame, side, args, **options):
    sides = {count: _squares(count, frame, side, args) for count in {detections, objects}}
    return peak(partial(evaluate, sides[detections], sides[objects], iou_type="segm", **options))


def _confusions(args):
    side = [{"boxes": torch.tensor([[0.0, 0, 9, 9]], device=args.device), "labels": [0]}]
    return peak(evaluate(side, side, diagnostics=True, class_names=[f"c{n}" for n in range(8000)]).confusions)


def _pickle_growth(args):
    box = torch.tensor([0.0, 0, 9, 9], device=args.device)

    def size(step):
        metric = filled([], [])
        for _ in range(10_000 // step):
            metric.update(
                *({"boxes": box.expand(step, n, 4), "labels": box.new_zeros(step, n).long()} for n in (100, 7))
            )
        return len(pickle.dumps(metric))

    return size(10_000) / size(100)


SLOWER = "times the time without it"
CLIFFS = [
    ("one far point among 20,000", partial(_slowdown, _far_point), 3, SLOWER),
    ("one large rotated detection among 10,000", partial(_slowdown, _large_rotated_detection), 3, SLOWER),
    (
        "300 full-HD masks with diagnostics",
        partial(_mask_peak, 300, 30, (1080, 1920), 350, diagnostics=True),
        256,
        "MB",
    ),
    ("1,000 cells as masks of 2048x2048", partial(_mask_peak, 1000, 1000, (2048, 2048), 24, **UNCAPPED), 256, "MB"),
    ("300 cells at IoU 0", partial(_mask_peak, 300, 300, (2048, 2048), 24, iou_thresholds=[0, 0.5]), 256, "MB"),
    ("confusions() with 8,000 classes", _confusions, 100, "MB"),
    ("a pickle after one large update", _pickle_growth, 1.2, "times the size from small batches"),
    ("slicing targets image by image", partial(_slowdown, _slicing), 13, "times the time for ten times the images"),
]


def run(args):
    for name, figure, limit, unit in CLIFFS:
        yield {"input": name, "measured": figure(args), "limit": limit, "unit": unit}
