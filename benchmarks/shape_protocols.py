"""3-D boxes, Ultralytics' rotated boxes, poses and masks, CrowdPose and DOTA, each against its Python reference."""

from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch

from tests.support import shape_references as ref
from torchdetmetrics.structures.box_formats import to_corners

from .measuring import agree, filled, race
from .workloads import Shape, box_set, on, rotated, with_masks, with_poses

SIZES = {"small": Shape(150, 3, 4, 25, crowd=0), "large": Shape(3000, 40, 9, 80, crowd=0)}


def _mapped(function, sides):
    return [list(map(function, side)) for side in sides]


def _distinct(shape, seed):
    """Boxes with distinct scores, since some references leave the order of equal ones open."""
    preds, targets = box_set(shape, seed)
    scores = torch.cat([pred["scores"] for pred in preds])
    ranks = 1 - scores.argsort(descending=True, stable=True).argsort() / len(scores)
    return [pred | {"scores": own} for pred, own in zip(preds, ranks.split(shape.detections))], targets


def bbox3d(shape, seed):
    def deep(sample):
        low, high = sample["boxes"].split(2, 1)
        return sample | {"boxes": torch.column_stack([low, low.mean(1), high, high.mean(1)])}

    sides = _mapped(deep, _distinct(shape, seed))
    # MONAI's recall is float32, and so falls on the other side of some points of the grid.
    reference = partial(ref.monai, *sides, shape.classes, np.linspace(0.5, 0.95, 10))
    return sides, {"iou_type": "bbox3d"}, "monai", reference, 1e-3


def ultralytics_rotated(shape, seed):
    def in_radians(sample):
        return sample | {"boxes": (rotated(sample)["boxes"] * torch.tensor([1, 1, 1, 1, np.pi / 180])).float()}

    sides = _mapped(in_radians, _distinct(shape, seed))
    return _ultralytics(sides, "rotated", box_format="cxcywha")


def ultralytics_poses(shape, seed):
    return _ultralytics(_mapped(with_poses, _distinct(shape, seed)), "keypoints")


def ultralytics_masks(shape, seed):
    """Masks are a quarter of the input's size, as Ultralytics compares them. A third of the images fit in memory."""
    shape = replace(shape, images=shape.images // 3, side=shape.side / 4, height=120, width=160)
    return _ultralytics(_mapped(partial(with_masks, shape=shape), _distinct(shape, seed)), "segm")


def _ultralytics(sides, iou_type, **options):
    options |= {"protocol": "ultralytics", "iou_type": iou_type}
    return sides, options, "ultralytics", partial(ref.ultralytics, *sides, iou_type), 1e-6


def crowdpose(shape, seed):
    def person(sample):
        (low, high), ones = sample["boxes"].split(2, 1), torch.ones_like(sample["labels"])
        shapes = {"keypoints": with_poses(sample)["keypoints"][:, :14], "boxes": torch.cat([low, high - low], 1)}
        return sample | shapes | {"labels": ones, "num_keypoints": ones * 14, "crowd_index": rng.random()}

    rng = np.random.default_rng(seed)
    sides = _mapped(person, _distinct(replace(shape, classes=1, objects=4, detections=20), seed))
    package = "xtcocotools" if find_spec("xtcocotools") else "pycocotools"
    reference = partial(ref.crowdpose, *ref.crowdpose_documents(*sides), package)
    return sides, {"protocol": "crowdpose", "box_format": "xywh"}, package, reference, 1e-12


def dota(shape, seed):
    def cornered(sample):
        corners = to_corners(rotated(sample)["boxes"], "cxcywhr").permute(2, 1, 0).flatten(1)
        return sample | {"boxes": corners, "difficult": torch.arange(len(corners)) % 7 == 6}

    sides = _mapped(cornered, _distinct(replace(shape, classes=min(shape.classes, 15)), seed))
    return sides, {"protocol": "dota", "box_format": "xyxyxyxy"}, "shapely", partial(ref.dota, *sides), 1e-12


ENTRIES = bbox3d, ultralytics_rotated, ultralytics_poses, ultralytics_masks, crowdpose, dota


def measured(entry, size, args):
    """One row of the table. A reference that is not installed leaves its columns empty."""
    sides, options, package, reference, tolerance = entry(SIZES[size], args.seed)
    sides, rivals = on(args.device, sides), {package: reference} if find_spec(package) else {}
    times, results = race({"ours": lambda: filled(*sides, **options).compute()} | rivals, args.runs)
    row = {"rules": entry.__name__.replace("_", " "), "size": size, "our ms": times["ours"]}
    if rivals:
        agree(package, [results["ours"][key] for key in results[package]], list(results[package].values()), tolerance)
        row |= {"against": package, "its ms": times[package], "times ours": times[package] / times["ours"]}
    return row


def run(args):
    for size in SIZES:
        for entry in ENTRIES:
            yield measured(entry, size, args)
