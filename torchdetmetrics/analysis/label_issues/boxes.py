"""Overlaps of upright boxes on the host, within one side, where the matcher has measured none."""

from __future__ import annotations

import numpy as np

_NEIGHBORS = 12  # how many of the next boxes from left to right each box is compared with


def volumes(boxes: np.ndarray) -> np.ndarray:
    """Return the areas of upright boxes, or the volumes of 3-D ones. An unknown or broken box has none."""
    with np.errstate(invalid="ignore", over="ignore"):
        sides = [np.fmax(high - low, 0) for low, high in zip(*np.split(boxes.T, 2))]
        return np.nan_to_num(np.prod(sides, 0), posinf=0)


def is_sound(boxes: np.ndarray) -> np.ndarray:
    """Return which boxes are known and not broken. A point is such a box."""
    sides = zip(*np.split(boxes.T, 2))
    return np.all([(-np.inf < low) & (low <= high) & (high < np.inf) for low, high in sides], 0)


def box_overlaps(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the IoU of pairs of upright boxes, and the share of the smaller one that lies in the other."""
    half, own, other = a.shape[1] // 2, volumes(a), volumes(b)
    shared = volumes(np.hstack([np.maximum(a[:, :half], b[:, :half]), np.minimum(a[:, half:], b[:, half:])]))
    smaller, tiny = np.minimum(own, other), np.finfo(float).tiny
    shared = np.minimum(shared, smaller)
    return shared / (own + other - shared + tiny), shared / (smaller + tiny)


def overlapping_pairs(rows: np.ndarray, groups: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return pairs of these rows that share a group and have an IoU above 0.5, the lower row first, and that IoU.

    Only neighbors from left to right are compared, which keeps the cost linear in crowded images.
    """
    half = boxes.shape[1] // 2
    rows = rows[volumes(boxes[rows]) > 0]
    rows = rows[np.lexsort((boxes[rows, 0] + boxes[rows, half], groups[rows]))]
    own, (left, top, right, bottom) = groups[rows], np.ascontiguousarray(boxes[rows].T[[0, 1, half, half + 1]])
    x, y, pairs = (left + right) / 2, (top + bottom) / 2, []
    for step in range(1, _NEIGHBORS + 1):
        a, b = slice(None, -step), slice(step, None)
        # At such an IoU, each box holds the center of the other.
        near = (own[a] == own[b]) & (x[b] < right[a]) & (top[a] < y[b]) & (y[b] < bottom[a])
        pairs.append(np.stack([rows[a][near], rows[b][near]]))
    first, second = np.sort(np.hstack(pairs), axis=0)
    iou = box_overlaps(boxes[first], boxes[second])[0]
    return first[iou > 0.5], second[iou > 0.5], iou[iou > 0.5]
