"""Small inputs: named ones, and seeded random ones that are full of ties, crowds and empty images."""

import numpy as np
import torch

from torchdetmetrics import DetectionMetrics

A, B, C = [0, 0, 10, 10], [20, 20, 30, 30], [50, 50, 60, 60]


def truth(*boxes, labels=None, **extra):
    labels = torch.tensor(labels or [0] * len(boxes), dtype=torch.int64)
    return {"boxes": torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4), "labels": labels, **extra}


def found(*scored, labels=None, **extra):
    """From (box, score) pairs."""
    scores = torch.tensor([score for _, score in scored], dtype=torch.float32)
    return truth(*(box for box, _ in scored), labels=labels, scores=scores, **extra)


HIT = found((A, 0.9)), truth(A)
MISS = found(), truth(A)


def sides(images):
    """(prediction, target) pairs as the two arguments of update()."""
    return [pred for pred, _ in images], [target for _, target in images]


def on(device, samples):
    return [{k: v.to(device) if torch.is_tensor(v) else v for k, v in sample.items()} for sample in samples]


def numbers(result):
    return {key: value.item() for key, value in result.items()}


def score(preds, targets, batch=None, **options):
    metric = DetectionMetrics(sync_on_compute=False, **options)
    batch = batch or max(len(preds), 1)
    for first in range(0, len(preds), batch):
        metric.update(preds[first : first + batch], targets[first : first + batch])
    return numbers(metric.compute())


def assert_same(ours, theirs, tolerance=1e-12):
    """Every value of ``theirs``, NaN included."""
    wrong = {
        key: (ours[key], value)
        for key, value in theirs.items()
        if not np.isclose(ours[key], value, rtol=0, atol=tolerance, equal_nan=True)
    }
    assert theirs and not wrong, wrong


def random_boxes(seed, images=8, labels=(0, 1, 2), most=10, crowds=True, ties=True, decimal=False):
    """xywh boxes. On a coarse grid they tie in IoU and land exactly on thresholds and area bounds."""
    rng = np.random.default_rng(seed)

    def boxes(count):
        if ties:
            result = np.hstack(
                [rng.integers(0, 4, (count, 2)) * 8.0, rng.choice([24, 32, 40, 48, 96, 104.0], (count, 2))]
            )
            return result * 1.1 + 0.07 if decimal else result
        return np.hstack([rng.uniform(0, 60, (count, 2)), rng.uniform(10, 130, (count, 2))])

    preds, targets = [], []
    for _ in range(images):
        objects, detections = (int(rng.integers(0, limit + 1)) * (rng.random() > 0.12) for limit in (most, 2 * most))
        object_boxes, object_labels = boxes(objects), rng.choice(labels, objects)
        detection_boxes, detection_labels = boxes(detections), rng.choice(labels, detections)
        if objects:
            source, near = rng.integers(0, objects, detections), rng.random(detections) < 0.6
            noise = rng.integers(0, 2, (detections, 4)) * 4.0 if ties else rng.normal(0, 2.5, (detections, 4))
            detection_boxes[near] = np.abs(object_boxes[source] + noise)[near]
            near &= rng.random(detections) < 0.8
            detection_labels[near] = object_labels[source][near]
        scores = rng.integers(1, 8, detections) / 8 if ties else rng.random(detections)
        dtype = torch.float64 if decimal else torch.float32
        preds.append(
            {
                "boxes": torch.tensor(detection_boxes, dtype=dtype),
                "scores": torch.tensor(scores, dtype=dtype),
                "labels": torch.tensor(detection_labels, dtype=torch.int64),
            }
        )
        targets.append(
            {
                "boxes": torch.tensor(object_boxes, dtype=dtype),
                "labels": torch.tensor(object_labels, dtype=torch.int64),
                "iscrowd": torch.tensor(rng.random(objects) < 0.15 * crowds, dtype=torch.int64),
            }
        )
    return preds, targets


def with_masks(samples, seed=0):
    """Each xywh box also as an ellipse. Images differ in size, and most sizes are odd."""
    sizes = [(96, 120), (75, 101), (97, 64), (120, 136)]
    result = []
    for index, sample in enumerate(samples):
        height, width = sizes[(index + seed) % len(sizes)]
        x, y, w, h = sample["boxes"].double().T[:, :, None, None]
        across, down = (
            (torch.arange(width) - x - w / 2) / (w / 2),
            (torch.arange(height)[:, None] - y - h / 2) / (h / 2),
        )
        result.append({**sample, "masks": across**2 + down**2 <= 1})
    return result


def random_set(seed, iou_type, **options):
    """Predictions and targets for boxes or masks, with the options that read them."""
    preds, targets = random_boxes(seed, **options)
    if iou_type != "bbox":
        preds, targets = with_masks(preds, seed), with_masks(targets, seed)
    return preds, targets, {"iou_type": iou_type, "box_format": "xywh"}


def as_xyxy(samples):
    return [{**s, "boxes": torch.cat([s["boxes"][:, :2], s["boxes"][:, :2] + s["boxes"][:, 2:]], 1)} for s in samples]


def with_ids(targets, ids):
    return [{**target, "image_id": image_id} for target, image_id in zip(targets, ids)]


def random_poses(seed, count=17, **options):
    """Keypoints spread over xywh boxes by one pattern, so that near boxes have near poses."""
    preds, targets = random_boxes(seed, **{"ties": False, "labels": (1,), "most": 6} | options)
    generator = torch.Generator().manual_seed(seed)
    pattern = torch.rand(count, 2, generator=generator)
    for sample in (*preds, *targets):
        boxes = sample["boxes"][:, None]
        visible = torch.randint(0, 3, (len(boxes), count, 1), generator=generator).float()
        visible *= torch.rand(len(boxes), 1, 1, generator=generator) > 0.15
        sample["keypoints"] = torch.cat([boxes[..., :2] + pattern * boxes[..., 2:], visible], 2)
    return preds, targets


def random_rotated(seed, **options):
    """cxcywhr boxes. The angle follows from the box, so that near boxes stay near."""
    preds, targets = random_boxes(seed, **{"ties": False} | options)
    for sample in (*preds, *targets):
        boxes = sample["boxes"].double()
        sample["boxes"] = torch.cat([boxes, boxes[:, :1] * 3 - 90], 1)
    return preds, targets


def dealt_images(size, rng, kind="distinct"):
    """Images as (prediction, target). Scores lie on a grid, so that the order of images matters to AP."""
    camera, images = rng.uniform(0, 80, (3, 2)), []
    for _ in range(size):
        corners = camera if kind == "fixed camera" else rng.uniform(0, 80, (3, 2))
        boxes = np.hstack([corners, np.full((3, 2), 30.0)])
        pred = {"boxes": boxes + rng.uniform(0, 9, (3, 4)), "scores": rng.integers(1, 20, 3) / 20, "labels": [0] * 3}
        count = 0 if kind == "background" and rng.random() < 0.7 else 3
        target = {"boxes": boxes[:count], "labels": np.zeros(count, int)}
        images.append(tuple({key: torch.as_tensor(value) for key, value in side.items()} for side in (pred, target)))
    return images
