"""Tells YOLO's pose lines, a box followed by points, from polygons where no ``kpt_shape`` says so."""

from __future__ import annotations

import numpy as np

from ..spelling import option
from .lines import Lines

_ENOUGH_POINTS = 10  # for their places to tell how many numbers each has


def pose_width_of(lines: Lines, values: np.ndarray, scored: bool) -> int:
    """Return how many numbers the points after each box take, or 0 for no poses. Raise if that is undecided."""
    if not len(lines) or lines.widths[0] < 8 or (lines.widths != lines.widths[0]).any():
        return 0
    table = values.reshape(len(lines), -1)
    boxes, rest = table[:, 1:5], table[:, 5:]
    pairs, triples = (rest[:, : rest.shape[1] // n * n].reshape(len(rest), -1, n) for n in (2, 3))
    leaps, visibility = rest.shape[1] >= 6 and _leap(boxes, rest[:, :2]), triples[..., 2]
    has_flags = np.isin(visibility, (0, 1, 2)).all() and (leaps or ((visibility == 2).any() and visibility.size > 1))
    # A last column of whole numbers may also be the track ids of boxes or polygons.
    if has_flags and (visibility.shape[1] > 1 or not scored):
        return int(triples[0].size)
    pairs_fit, triples_fit = _lie_in(boxes, pairs), _lie_in(boxes, triples)
    if triples_fit and not pairs_fit and (leaps or triples.shape[1] >= 5):
        return int(triples[0].size)
    if not leaps:
        return 0
    is_tracked = (rest[:, -1] % 1 == 0).all() and rest[:, -1].any()
    if pairs_fit and not is_tracked and (not scored or not triples_fit or pairs[0].size == triples[0].size):
        return int(triples[0].size if rest.shape[1] % 2 and not scored else pairs[0].size)
    fix = f"If they are poses, give their kpt_shape, such as [17, 3], in data.yaml or the file of {option('names')}."
    lines.raise_for(lines.widths > 0, "a box or a polygon, not a box followed by points inside it", fix)
    return 0


def _leap(boxes: np.ndarray, point: np.ndarray) -> bool:
    """Return whether most lines, read as polygons, leap from a box's center to (width, height) and back inside."""
    center, size = boxes[:, :2], boxes[:, 2:]
    leaves = (np.abs(size - center) > size / 2).any(1)
    returns = (np.abs(point - center) <= size / 2).all(1) | (point == 0).all(1)
    return bool((leaves & returns).mean() > 0.5)


def _lie_in(boxes: np.ndarray, points: np.ndarray) -> bool:
    """Return whether nearly all of enough ``points [N, K, 2 or 3]`` are in or at their boxes. (0, 0) is no point."""
    places = points[..., :2]
    near = (np.abs(places - boxes[:, None, :2]) <= 0.6 * boxes[:, None, 2:]).all(2)[places.any(2)]
    return len(near) >= _ENOUGH_POINTS and bool(near.mean() >= 0.85)
