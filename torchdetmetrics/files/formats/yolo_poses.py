"""YOLO's pose lines, a box followed by points. Where no ``kpt_shape`` says so, they are told from polygons."""

from __future__ import annotations

import numpy as np

from ...geometry.units import OVERSHOOT
from ..spelling import option
from .lines import Lines

_ENOUGH_POINTS = 10  # for their places to tell how many numbers each has


def pose_shape_of(lines: Lines, values: np.ndarray, scored: bool, known: tuple[int, int]) -> tuple[int, int]:
    """Return how many points follow each box and how many numbers each has, given what is ``known`` of the two."""
    count, width = known
    if count and not width:
        width = 3 if (lines.widths >= 5 + 3 * count).any() else 2
    return (count, width) if count else _evident_shape(lines, values, scored)


def raise_unless_poses(lines: Lines, shape: tuple[int, int], scored: bool) -> None:
    """Raise for a line that is no box followed by a pose of this shape, and by a score and a track id at most."""
    further = lines.widths - 5 - shape[0] * shape[1]
    points = f"{shape[0]} keypoints of {shape[1]} numbers" if shape[0] else "keypoints"
    wrong = (further < 0) | (further > 2 * scored) | (shape[1] not in (2, 3))
    lines.raise_for(wrong, f"a class, a box and {points}", _give_shape())


def poses_of(lines: Lines, values: np.ndarray, shape: tuple[int, int], scored: bool) -> np.ndarray:
    """Return the ``[N, P, 3 or 2]`` relative keypoints. In a label without flags, a negative point is unlabeled."""
    if not len(lines):
        return np.zeros((0, shape[0] or 1, 3))
    poses = values[lines.first[:, None] + 5 + np.arange(shape[0] * shape[1])].reshape(-1, *shape)
    if not scored:
        poses = poses if shape[1] == 3 else np.dstack([poses, (poses >= 0).all(2)])
        beyond = (np.abs(poses[..., :2]) > OVERSHOOT).any(2) & (poses[..., 2] != 0)
    else:  # A model may put single points far outside the image.
        beyond = (np.abs(poses[..., :2]) > OVERSHOOT).any(2).all(1, keepdims=True)
    lines.raise_for(beyond.any(1), "keypoints in 0..1", "Divide them by the image's width and height.")
    return poses


def _give_shape() -> str:
    return f"If they are poses, give their kpt_shape, such as [17, 3], in data.yaml or the file of {option('names')}."


def _evident_shape(lines: Lines, values: np.ndarray, scored: bool) -> tuple[int, int]:
    """Return the shape of the poses that the numbers show, or zeros for no poses. Raise if that is undecided."""
    if not len(lines) or lines.widths[0] < 8 or (lines.widths != lines.widths[0]).any():
        return 0, 0
    table = values.reshape(len(lines), -1)
    boxes, rest = table[:, 1:5], table[:, 5:]
    pairs, triples = (rest[:, : rest.shape[1] // n * n].reshape(len(rest), -1, n) for n in (2, 3))
    no_polygons = rest.shape[1] >= 6 and (_leap(boxes, rest[:, :2]) or _fill(boxes, pairs))
    visibility = triples[..., 2]
    has_flags = np.isin(visibility, (0, 1, 2)).all() and (
        no_polygons or ((visibility == 2).any() and visibility.size > 1)
    )
    # A last column of whole numbers may also be the track ids of boxes or polygons.
    if has_flags and (visibility.shape[1] > 1 or not scored):
        return triples[0].shape
    pairs_fit, triples_fit = _lie_in(boxes, pairs), _lie_in(boxes, triples)
    if triples_fit and not pairs_fit and (no_polygons or triples.shape[1] >= 5):
        return triples[0].shape
    if not no_polygons:
        return 0, 0
    is_tracked = (rest[:, -1] % 1 == 0).all() and rest[:, -1].any()
    if pairs_fit and not is_tracked and (not scored or not triples_fit or pairs[0].size == triples[0].size):
        return (triples if rest.shape[1] % 2 and not scored else pairs)[0].shape
    lines.raise_for(lines.widths > 0, "a box or a polygon, not a box followed by points inside it", _give_shape())
    return 0, 0


def _leap(boxes: np.ndarray, point: np.ndarray) -> bool:
    """Return whether most lines, read as polygons, leap from a box's center to (width, height) and back inside."""
    center, size = boxes[:, :2], boxes[:, 2:]
    leaves = (np.abs(size - center) > size / 2).any(1)
    returns = (np.abs(point - center) <= size / 2).all(1) | (point == 0).all(1)
    return bool((leaves & returns).mean() > 0.5)


def _fill(boxes: np.ndarray, points: np.ndarray) -> bool:
    """Return whether in most lines ``points [N, K, 2]`` surround the box's center, and span about its size.

    A polygon's first corner lies on its outline, so the others seldom surround it.
    """
    points = np.where((points > 0).any(2, keepdims=True), points, boxes[:, None, :2])  # Unlabeled ones add nothing.
    low, high = points.min(1), points.max(1)
    centered = np.abs((low + high) / 2 - boxes[:, :2]) < (high - low) / 4
    spanning = (high - low > boxes[:, 2:] / 2) & (high - low < boxes[:, 2:] * 1.2)
    return bool((centered & spanning).all(1).mean() > 0.5)


def _lie_in(boxes: np.ndarray, points: np.ndarray) -> bool:
    """Return whether nearly all of enough ``points [N, K, 2 or 3]`` are in or at their boxes. (0, 0) is no point."""
    places = points[..., :2]
    near = (np.abs(places - boxes[:, None, :2]) <= 0.6 * boxes[:, None, 2:]).all(2)[places.any(2)]
    return len(near) >= _ENOUGH_POINTS and bool(near.mean() >= 0.85)
