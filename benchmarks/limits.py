"""Time and memory at the extremes."""

from dataclasses import replace

import torch

from .measuring import filled, megabytes, peak, race
from .workloads import SHAPES, Shape, box_set, on, with_masks


def _one_image(detections, objects, seed, **frame):
    """The generator draws the number of objects, so draw too many and cut."""
    preds, targets = box_set(Shape(1, 1, objects * 2, detections, crowd=0, **frame), seed)
    return preds, [{key: value[:objects] for key, value in targets[0].items()}]


def _large_masks(seed):
    frame = {"height": 2160, "width": 3840, "side": 400}
    preds, targets = (
        [with_masks(side[0], replace(SHAPES["coco"], **frame))] for side in _one_image(100, 20, seed, **frame)
    )
    return [preds[0] | {"masks": preds[0]["masks"][:, None].float()}], targets


def run(args):
    inputs = {
        "coco": (lambda: box_set(SHAPES["coco"], args.seed), {}),
        "ten times coco": (lambda: box_set(SHAPES["coco10x"], args.seed), {}),
        "100 float masks at 2160x3840": (lambda: _large_masks(args.seed), {"iou_type": "segm"}),
        "20,000 detections on 10,000 objects": (
            lambda: _one_image(20_000, 10_000, args.seed, height=2000, width=2000, side=30),
            {"max_detections": ()},
        ),
    }
    sides = {name: on(args.device, make()) for name, (make, _) in inputs.items()}
    calls = {name: lambda name=name: filled(*sides[name], **inputs[name][1]).compute() for name in inputs}
    times = race(calls, args.runs, patience=8000)[0]
    for name, milliseconds in times.items():
        yield {
            "input": name,
            "ms": milliseconds,
            "times coco": milliseconds / times["coco"],
            "peak MB": peak(calls[name]),
        }

    metric, levels = filled([], []), []
    for _ in range(50):
        metric.merge_state(filled(*sides["coco"]))
        metric.compute()
        metric.reset()
        levels.append(megabytes() + torch.cuda.memory_allocated() / 1e6)
    yield {"input": "coco, growth from epoch 2 to 50", "peak MB": levels[-1] - levels[1]}
