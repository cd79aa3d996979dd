"""Which detections can meet which objects: a join on image and class, narrowed by position.

A geometry gives each detection an *anchor* point, and each object a *window* outside of which no anchor can reach
``min_similarity``. In crowded scenes objects are also filed under the grid cells that their window covers, so that each
detection looks into one cell and the number of pairs stays near the number of true neighbors. The grid follows from
typical sizes alone, so that a few far or large shapes slow down none of the others.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import budget, slices_within, upload
from ..ops.indexing import lookup, nonzero_rows, spans, take, tally
from ..structures.instances import Batch

_TWO_ONES = int(np.ones(2, np.float32).view(np.int64)[0])
_CROWDED = 8  # A grid pays from this many objects per detection, on average.
_CELL = 3.0  # A cell's side, in half sizes of a typical window.
_LEVELS, _LEVEL_RATIO = 4, 6.0  # Detections with a reach are sorted into classes of size, each with its own grid.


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
    """The detections' ``anchors [D, 2]``, and each object's window as its ``center`` and half ``size``, ``[G, 2]``.

    With a ``reach [D, 2]``, an anchor may lie that far outside of a window.
    """

    anchors: Tensor
    center: Tensor
    size: Tensor
    reach: Tensor | None = None

    @staticmethod
    def around(anchors: Tensor, center: Tensor, size: Tensor) -> Windows:
        """Return windows from ``[2, N]`` columns, with enough slack that rounding to float32 loses no pair."""
        return Windows(anchors=_points(anchors), center=_points(center), size=_with_slack(size, center))

    @staticmethod
    def touching(pairing: Pairing, low: Tensor, high: Tensor, object_low: Tensor, object_high: Tensor) -> Windows:
        """Return windows for shapes that can only match if their extents, given as ``[2, N]`` corners, touch."""
        anchors = (low + high) / 2
        windows = Windows.around(anchors, (object_low + object_high) / 2, (object_high - object_low) / 2)
        return replace(windows, reach=_with_slack((high - low) / 2, anchors))

    def hold(self, detection: Tensor, object: Tensor) -> Tensor:
        """Return which pairs have their anchor in the window."""
        offset = _take_points(self.anchors, detection).sub_(_take_points(self.center, object)).abs_()
        if self.reach is not None:
            offset -= _take_points(self.reach, detection)
        # On a CPU, comparisons are vectorized only in place.
        return offset.le_(_take_points(self.size, object)).view(torch.int64).view(-1).eq_(_TWO_ONES).bool()

    def of_objects(self, rows: Tensor) -> Windows:
        """Return the windows of some objects."""
        return replace(self, center=_take_points(self.center, rows), size=_take_points(self.size, rows))


def _with_slack(size: Tensor, center: Tensor) -> Tensor:
    return _points((size * 1.001).add_(center.abs(), alpha=1e-6).add_(1e-30))


def _points(columns: Tensor) -> Tensor:
    """Return ``[2, N]`` columns as float32 ``[N, 2]``."""
    return torch.view_as_real(torch.complex(*columns.float().unbind()))  # A transposing copy is not vectorized.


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
    if windows and total > _CROWDED * detections and (filed := _look_up_cells(pairing, windows, total)):
        objects, first, fan = filed
        total = int(fan.sum())

    windows = windows and windows.of_objects(objects)
    limit = budget(fan.device).pairs
    blocks = [(slice(0, detections), total)]
    if total > limit:
        fans = fan.cpu().numpy()
        blocks = [(rows, int(np.sum(fans[rows]))) for rows in slices_within(fans, limit)]
    for rows, size in blocks:
        detection, entry = spans(first[rows], fan[rows], size)
        if rows.start:
            detection += rows.start
        if windows and len(near := nonzero_rows(windows.hold(detection, entry))) < size:
            detection, entry = take(detection, near), take(entry, near)
        yield detection, take(objects, entry)


def _look_up_cells(pairing: Pairing, windows: Windows, pairs: int) -> tuple[Tensor, Tensor, Tensor] | None:
    """Do as ``lookup`` on grid cells, in place of groups that have ``pairs`` pairs. ``None`` if no grid separates them.

    The grid has no bounds: its rows wrap around a table with about as many places as a group has objects.
    """
    copied = None
    if windows.reach is not None:
        pairing, windows, copied = _by_reach(pairing, windows, windows.reach)
    scale = _typical(pairing, windows).mul_(_CELL).reciprocal_()

    def cell(points: Tensor, image: Tensor) -> Tensor:
        return _take_points(scale, image).mul_(points).clamp_(-(2**29), 2**29).int()

    def place(cells: Tensor) -> Tensor:
        return torch.add(cells[:, 0].long(), cells[:, 1], alpha=side)

    low = cell(windows.center - windows.size, pairing.object_image)
    across, down = (cell(windows.center + windows.size, pairing.object_image) - low).add_(1).long().unbind(1)
    most = min(pairs // 2, max(8 * len(low), 4 * budget(low.device).pairs))
    for bits in range(math.ceil(math.log2(pairs / len(windows.anchors))), 1, -2):
        places, side = 1 << bits, 1 << (bits + 1) // 2
        width = across.clamp(max=side)
        covered = (down.clamp(max=places // side) - 1).mul_(width).add_(across).clamp_(max=places)
        if (total := int(covered.sum())) <= most:
            break
    else:
        return None
    owner, step = spans(torch.zeros_like(covered), covered, total)
    width = take(width, owner)
    row = (step.double() / width).long()  # Integer division is not vectorized.
    object_cell = take(place(low), owner).add_(step).add_(row.mul_(side - width)).bitwise_and_(places - 1)
    detection_cell = place(cell(windows.anchors, pairing.detection_image)).bitwise_and_(places - 1)
    entries, first, fan = lookup(
        detection_cell.add_(pairing.detection_group, alpha=places),
        object_cell.add_(take(pairing.object_group, owner), alpha=places),
        pairing.groups * places,
    )
    return take(owner if copied is None else take(copied, owner), entries), first, fan


def _typical(pairing: Pairing, windows: Windows) -> Tensor:
    """Return ``[images, 2]``: the geometric mean of the windows' half sizes, on which outliers have little effect."""
    logarithms, image = windows.size.clamp(1e-30, 1e30).log_(), pairing.object_image
    sums = [logarithms.new_zeros(pairing.images).scatter_add_(0, image, axis) for axis in logarithms.unbind(1)]
    return torch.stack(sums, 1).div_(tally(image, pairing.images).clamp_(min=1).unsqueeze(1)).exp_()


def _by_reach(pairing: Pairing, windows: Windows, reach: Tensor) -> tuple[Pairing, Windows, Tensor]:
    """Split each image by how far its detections reach, and give each part a copy of the objects, with wider windows.

    The third result is the object that each copy stands for.
    """
    reach = torch.maximum(*reach.unbind(1))
    ratio = reach / take(_typical(pairing, windows).amax(1), pairing.detection_image)
    level = ratio.log_().div_(math.log(_LEVEL_RATIO)).clamp_(0, _LEVELS - 1).long()
    part = torch.add(level, pairing.detection_image, alpha=_LEVELS)
    largest = reach.new_zeros(pairing.images * _LEVELS).scatter_reduce_(0, part, reach, "amax")
    copied, copy_level = take(largest.view(-1, _LEVELS), pairing.object_image).nonzero().unbind(1)
    copy_part = torch.add(copy_level, take(pairing.object_image, copied), alpha=_LEVELS)
    parts = Pairing(
        detection_group=torch.add(level, pairing.detection_group, alpha=_LEVELS),
        object_group=torch.add(copy_level, take(pairing.object_group, copied), alpha=_LEVELS),
        groups=pairing.groups * _LEVELS,
        detection_image=part,
        object_image=copy_part,
        images=pairing.images * _LEVELS,
    )
    copies = windows.of_objects(copied)
    return parts, replace(copies, size=copies.size + take(largest, copy_part).unsqueeze(1), reach=None), copied
