"""Seeded synthetic validation sets, shaped like real ones, as torchvision-style dicts."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

Sample = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Shape:
    """The statistics of a validation set."""

    images: int
    classes: int
    objects: float  # mean per image
    detections: int  # per image
    crowd: float = 0.012  # share of objects that are crowd regions
    side: float = 60.0  # median object side, pixels
    height: int = 480
    width: int = 640


SHAPES = {
    "tiny": Shape(images=200, classes=2, objects=3, detections=20, crowd=0),
    "coco": Shape(images=5_000, classes=80, objects=7.3, detections=100),
    "detr": Shape(images=5_000, classes=80, objects=7.3, detections=300),
    "lvis": Shape(images=20_000, classes=1_203, objects=12, detections=100, crowd=0),
    "dense": Shape(images=1_000, classes=1, objects=150, detections=300, crowd=0, side=28),
    "coco10x": Shape(images=50_000, classes=80, objects=7.3, detections=100),
}


def _boxes(rng: np.random.Generator, n: int, shape: Shape) -> np.ndarray:
    frame = np.array([shape.width, shape.height])
    spread = 1.0 if shape.classes > 1 else 0.3
    side = shape.side * np.exp(rng.normal(0, spread, (n, 1)) + rng.normal(0, 0.3, (n, 2)))
    side = np.clip(side, 2, frame - 1)
    corner = rng.random((n, 2)) * (frame - side)
    return np.hstack([corner, corner + side])


def _jitter(rng: np.random.Generator, boxes: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    side = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    moved = boxes + rng.normal(0, 1, boxes.shape) * sigma[:, None] * side
    return np.hstack([np.minimum(moved[:, :2], moved[:, 2:]), np.maximum(moved[:, :2], moved[:, 2:])])


def box_set(shape: Shape, seed: int = 0) -> tuple[list[Sample], list[Sample]]:
    """Predictions and targets: good hits, duplicates, wrong classes and background clutter."""
    rng = np.random.default_rng(seed)
    prior = 1 / np.arange(1, shape.classes + 1) ** 1.1
    prior /= prior.sum()
    preds, targets = [], []
    for _ in range(shape.images):
        skew = 1.2 if shape.classes > 1 else 20
        g = int(rng.negative_binomial(skew, skew / (skew + shape.objects)))
        present = rng.choice(shape.classes, 4, p=prior)
        boxes, labels = _boxes(rng, g, shape), rng.choice(present, g)
        crowd = rng.random(g) < shape.crowd

        d = shape.detections
        found = np.flatnonzero(rng.random(g) < 0.85)[:d]
        echoes = rng.integers(0, g, min(d - len(found), 6 * g, int(0.6 * d))) if g else found
        source = np.concatenate([found, echoes])
        sigma = np.concatenate([rng.uniform(0.01, 0.12, len(found)), rng.uniform(0.08, 0.4, len(echoes))])
        clutter = d - len(source)
        d_boxes = np.vstack([_jitter(rng, boxes[source], sigma), _boxes(rng, clutter, shape)])
        d_labels = np.concatenate([labels[source], rng.choice(present, clutter)])
        confused = rng.random(d) < np.where(np.arange(d) < len(found), 0.08, 0.35)
        d_labels[confused] = rng.choice(shape.classes, confused.sum(), p=prior)
        scores = np.concatenate([rng.beta(2.5, 1.6, len(found)), rng.beta(0.9, 7, d - len(found))])
        order = np.argsort(-scores)
        preds.append(
            {
                "boxes": torch.tensor(d_boxes[order], dtype=torch.float32),
                "scores": torch.tensor(scores[order], dtype=torch.float32),
                "labels": torch.tensor(d_labels[order], dtype=torch.int64),
            }
        )
        targets.append(
            {
                "boxes": torch.tensor(boxes, dtype=torch.float32),
                "labels": torch.tensor(labels, dtype=torch.int64),
                "iscrowd": torch.tensor(crowd, dtype=torch.int64),
            }
        )
    return preds, targets


def with_masks(sample: Sample, shape: Shape) -> Sample:
    """The sample with a full-frame boolean mask for each box: its inscribed ellipse."""
    x0, y0, x1, y1 = sample["boxes"].T[:, :, None]
    dx = ((torch.arange(shape.width) + 0.5 - (x0 + x1) / 2) / ((x1 - x0) / 2 + 1)) ** 2
    dy = ((torch.arange(shape.height) + 0.5 - (y0 + y1) / 2) / ((y1 - y0) / 2 + 1)) ** 2
    return {**sample, "masks": dx[:, None, :] <= 1 - dy[:, :, None]}


def with_poses(sample: Sample) -> Sample:
    """The sample with 17 keypoints for each box, spread over it by one pattern."""
    pattern, boxes = torch.rand(17, 2, generator=torch.Generator().manual_seed(0)), sample["boxes"][:, None]
    points = boxes[..., :2] + pattern * (boxes[..., 2:] - boxes[..., :2])
    return {**sample, "keypoints": torch.nn.functional.pad(points, (0, 1), value=2)}


def rotated(sample: Sample) -> Sample:
    """The sample with cxcywhr boxes. The angle follows from the position, so that near boxes stay near."""
    low, high = sample["boxes"].double().split(2, 1)
    return {**sample, "boxes": torch.cat([(low + high) / 2, high - low, low[:, :1] * 0.2], 1)}


def mask_set(shape: Shape, seed: int) -> tuple[list[Sample], list[Sample]]:
    preds, targets = ([with_masks(sample, shape) for sample in side] for side in box_set(shape, seed))
    return preds, targets


def cell_maps(cells: int, side: int, seed: int) -> tuple[list[Sample], list[Sample]]:
    """One instance map on each side, of round cells on a loose grid. The predicted ones are a little off."""
    rng, across = np.random.default_rng(seed), int(np.ceil(np.sqrt(cells)))
    pitch = side // across
    y, x = np.ogrid[:pitch, :pitch]
    truth = np.column_stack([rng.uniform(0.4, 0.6, (cells, 2)), rng.uniform(0.2, 0.4, cells)]) * pitch

    def drawn(circles: np.ndarray) -> Sample:
        ids = np.zeros((side, side), np.int32)
        for cell, (center_y, center_x, radius) in enumerate(circles):
            top, left = (place * pitch for place in divmod(cell, across))
            ids[top : top + pitch, left : left + pitch][np.hypot(y - center_y, x - center_x) <= radius] = cell + 1
        return {"instance_map": torch.from_numpy(ids)}

    found = drawn(truth + rng.uniform(-0.07, 0.07, truth.shape) * pitch)
    return [found | {"scores": torch.from_numpy(rng.random(cells))}], [drawn(truth)]


def pile_set(images: int, seed: int) -> tuple[list[Sample], list[Sample]]:
    """300 identical detections on 150 identical objects in each image."""
    generator = torch.Generator().manual_seed(seed)

    def pile(count: int) -> Sample:
        return {"boxes": torch.tensor([[10.0, 10, 50, 50]]).repeat(count, 1), "labels": torch.zeros(count).long()}

    preds = [pile(300) | {"scores": torch.rand(300, generator=generator)} for _ in range(images)]
    return preds, [pile(150) | {"iscrowd": torch.zeros(150).long()} for _ in range(images)]


def voc2007_set(folder: Path) -> tuple[list[Sample], list[Sample]]:
    """Real detections: ``results/`` in VOC's format, and ``gt_voc.json`` as ``{image: [{"name", "bbox"}]}``."""
    objects = json.loads((folder / "gt_voc.json").read_text())
    names, rows = sorted({each["name"] for own in objects.values() for each in own}), {image: [] for image in objects}
    for label, name in enumerate(names):
        for image, *values in map(str.split, (folder / f"results/comp4_det_test_{name}.txt").read_text().splitlines()):
            rows[image].append([label, *map(float, values)])
    tables = [torch.tensor(sorted(own, key=lambda row: -row[1])).reshape(-1, 6) for own in rows.values()]
    preds = [{"boxes": t[:, 2:].clone(), "scores": t[:, 1].clone(), "labels": t[:, 0].long()} for t in tables]
    targets = [
        {
            "boxes": torch.tensor([each["bbox"] for each in own], dtype=torch.float32),
            "labels": torch.tensor([names.index(each["name"]) for each in own]),
            "iscrowd": torch.zeros(len(own)).long(),
        }
        for own in objects.values()
    ]
    return preds, targets


def on(device: str, sides: tuple[list[Sample], list[Sample]]) -> tuple[list[Sample], list[Sample]]:
    preds, targets = (
        [{k: v.to(device) if torch.is_tensor(v) else v for k, v in sample.items()} for sample in side] for side in sides
    )
    return preds, targets
