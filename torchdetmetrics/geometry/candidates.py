"""Which detections can meet which objects: a join on image and class, narrowed by position.

A geometry gives each detection an *anchor* point, and each object a *window* outside of which no anchor can reach
``min_similarity``. In crowded scenes objects are also filed under the grid cells that their window covers, so that each
detection looks into one cell and the number of pairs stays near the number of true neighbors.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import budget, slices_within, upload
from ..ops.indexing import lookup, nonzero_rows, spans, take
from ..structures.instances import Batch

_CROWDED = 8  # A grid pays from this many objects per detection, on average.


@dataclass(frozen=True, eq=False, kw_only=True)
class Pairing:
    """Who may meet whom: a detection and the objects of its group, which is its image and usually its class."""

    detection_group: Tensor  # [D] int64, below ``groups``
    object_group: Tensor  # [G]
    groups: int
    detection_image: Tensor  # [D] int64, below ``images``
    object_image: Tensor  # [G]
    images: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Windows:
    """The detections' ``anchors [D, 2]``, and each object's window as its ``center`` and half ``size``, ``[G, 2]``."""

    anchors: Tensor
    center: Tensor
    size: Tensor

    @staticmethod
    def around(anchors: Tensor, center: Tensor, size: Tensor) -> Windows:
        """Return windows from ``[2, N]`` columns, with enough slack that rounding to float32 loses no pair."""
        size = (size * 1.001).add_(center.abs(), alpha=1e-6).add_(1e-30)
        return Windows(anchors=_points(anchors), center=_points(center), size=_points(size))

    @staticmethod
    def touching(pairing: Pairing, low: Tensor, high: Tensor, object_low: Tensor, object_high: Tensor) -> Windows:
        """Return windows for shapes that can only match if their extents, given as ``[2, N]`` corners, touch."""
        largest = low.new_zeros(pairing.images)
        largest.scatter_reduce_(0, pairing.detection_image, (high - low).amax(0), "amax")
        size = (object_high - object_low + take(largest, pairing.object_image)) / 2
        return Windows.around((low + high) / 2, (object_low + object_high) / 2, size)

    def hold(self, detection: Tensor, object: Tensor) -> Tensor:
        """Return which pairs have their anchor in the window."""
        offset = _take_points(self.anchors, detection).sub_(_take_points(self.center, object)).abs_()
        within = offset <= _take_points(self.size, object)
        return within[:, 0] & within[:, 1]


def _points(columns: Tensor) -> Tensor:
    """Return ``[2, N]`` columns as float32 ``[N, 2]``."""
    points = columns.new_empty(columns.shape[::-1], dtype=torch.float32)
    for coordinate, column in zip(points.unbind(1), columns):  # A transposing copy is not vectorized.
        coordinate.copy_(column)
    return points


def _take_points(points: Tensor, rows: Tensor) -> Tensor:
    """Return ``points[rows]``, gathering x and y as one int64."""
    return take(points.view(torch.int64).view(-1), rows).view(torch.float32).view(-1, 2)


def all_pairs(batch: Batch, across_classes: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Return all pairs of rows within each image, and which of them may meet, without a host sync."""
    detections, objects = (np.array(side.counts, dtype=np.int64) for side in (batch.preds, batch.targets))
    first, fan = upload(np.repeat([np.cumsum(objects) - objects, objects], detections, axis=1), batch.device)
    detection, object = spans(first, fan, int(detections @ objects))
    own, other = take(batch.preds.columns["labels"], detection), take(batch.targets.columns["labels"], object)
    return detection, object, (own >= 0) & (other >= 0 if across_classes else own.long() == other.long())


def candidate_pairs(pairing: Pairing, windows: Windows | None = None) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the rows of detections and objects that may match, in ordered blocks that split no detection."""
    detections = len(pairing.detection_group)
    if not detections or not len(pairing.object_group):
        return
    objects, first, fan = lookup(pairing.detection_group, pairing.object_group, pairing.groups)
    total = int(fan.sum())
    if windows and total > _CROWDED * detections and (grid := _grid(pairing, windows, total / detections)):
        detection_cell, object_cell, owner, cells = grid
        entries, first, fan = lookup(detection_cell, object_cell, cells)
        objects, total = take(owner, entries), int(fan.sum())

    if windows:
        windows = Windows(
            anchors=windows.anchors,
            center=_take_points(windows.center, objects),
            size=_take_points(windows.size, objects),
        )
    limit = budget(fan.device).pairs
    blocks = [(slice(0, detections), total)]
    if total > limit:
        fans = fan.cpu().numpy()
        blocks = [(rows, int(np.sum(fans[rows]))) for rows in slices_within(fans, limit)]
    for rows, size in blocks:
        detection, entry = spans(first[rows], fan[rows], size)
        if rows.start:
            detection += rows.start
        if windows:
            near = nonzero_rows(windows.hold(detection, entry))
            detection, entry = take(detection, near), take(entry, near)
        yield detection.long(), take(objects, entry)


def _grid(pairing: Pairing, windows: Windows, fan: float) -> tuple[Tensor, Tensor, Tensor, int] | None:
    """Return each detection's cell, the cells that windows cover with their objects, and the number of cells.

    Each image's grid spans its objects. The result is ``None`` if the windows are too large for it to separate them.
    """
    image = pairing.object_image
    corners = [
        windows.center.new_zeros(pairing.images, 2).scatter_reduce_(
            0, image.unsqueeze(1).expand(-1, 2), windows.center, extreme, include_self=False
        )
        for extreme in ("amin", "amax")
    ]
    origin, extent = corners[0], (corners[1] - corners[0]).clamp_(min=1e-20)
    share = float((2 * windows.size / _take_points(extent, image)).clamp_(max=1).mean())
    side = int(min(math.sqrt(fan), 1 / max(share, 1e-3)))
    if side < 2:
        return None
    scale = side / extent

    def cell(points: Tensor, of_image: Tensor) -> Tensor:
        scaled = (points - _take_points(origin, of_image)).mul_(_take_points(scale, of_image))
        return scaled.clamp_(0, side - 1).int()

    def number(group: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return (group * side).add_(y).mul_(side).add_(x)

    low = cell(windows.center - windows.size, image)
    across, down = (cell(windows.center + windows.size, image) - low + 1).long().unbind(1)
    covered = across * down
    owner, step = spans(torch.zeros_like(covered), covered, int(covered.sum()))
    width = take(across, owner)
    row = (step.double() / width).long()  # Integer division is not vectorized.
    object_cell = take(number(pairing.object_group, *low.unbind(1)), owner).add_(step).add_(row * (side - width))
    detection_cell = number(pairing.detection_group, *cell(windows.anchors, pairing.detection_image).unbind(1))
    return detection_cell, object_cell, owner, pairing.groups * side * side
