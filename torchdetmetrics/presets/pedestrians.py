"""The protocols of CityPersons and CrowdHuman, in which every ignored object is a region like COCO's crowds."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..exceptions import BadRow
from ..geometry.units import OVERSHOOT, is_relative_side
from ..ops.indexing import nonzero_rows, take
from ..protocols import Protocol
from ..rules.status import Chunk, Rule, Status
from ..statistics.miss_rate import MissRate
from ..statistics.raw_ap import RawAP
from ..structures.box_formats import UPRIGHT_FORMATS, to_xywh
from ..structures.instances import Batch, Instances
from ..structures.validity import broken_boxes

_RATES = (0.01, 0.0178, 0.0316, 0.0562, 0.1, 0.1778, 0.3162, 0.5623, 1.0)
_HEIGHT_SLACK = 1.25  # Detections may be this much smaller or larger than the people who count.


def _sizes(side: Instances, name: str, targets: Instances) -> Tensor:
    """Return the ``[2, N]`` width and height of each row's image, and raise if one is unknown."""
    sizes = take(targets.sizes(), side.image_of_rows()).flip(1).T
    if len(unsized := nonzero_rows(sizes.isnan().any(0))):
        problem = "the protocol needs the image's size, found none. Add 'image_size': (height, width) to each target."
        raise BadRow(name, int(unsized[0]), "boxes", problem)
    return sizes


def _boxes(side: Instances, name: str) -> Tensor:
    """Return a side's ``[4, N]`` xywh boxes in their own unit."""
    if not side.row_count:
        return torch.zeros(4, 0, dtype=torch.float64, device=side.device)
    if side.box_format not in UPRIGHT_FORMATS:
        raise ValueError(f"{name}: the protocol is defined for upright boxes only. Pass iou_type='bbox'.")
    boxes = to_xywh(side.columns["boxes"], side.box_format)
    if name == "targets" and not is_relative_side(side) and 0 < boxes.max() <= 1:
        problem = (
            "the protocol measures people in pixels, but every box lies in 0..1. If they are relative, pass a "
            "'rel_' box_format such as 'rel_xyxy', and give each target its 'image_size'."
        )
        raise BadRow(name, 0, "boxes", problem)
    return boxes


def _heights(side: Instances, name: str, targets: Instances) -> Tensor:
    """Return the ``[N]`` heights of a side's boxes in pixels."""
    heights = _boxes(side, name)[3]
    return heights * _sizes(side, name, targets)[1] if is_relative_side(side) else heights


def _as_regions(targets: Instances, ignored: Tensor) -> Instances:
    """Return the targets with the ``ignored`` objects, and those that say so themselves, as crowds."""
    for key in ("iscrowd", "ignore"):
        ignored = ignored | (targets.columns[key] != 0) if key in targets.columns else ignored
    return targets.with_columns(iscrowd=ignored)


@dataclass(frozen=True)
class Setup(Rule):
    """One of CityPersons' setups: only people of some ``heights`` in pixels and ``visible`` shares count.

    An object without ``height`` has that of its box, and one without ``vis_ratio`` is fully visible.
    """

    heights: tuple[float, float]
    visible: tuple[float, float]

    target_keys = ("ignore", "height", "vis_ratio")

    def rewrite(self, batch: Batch) -> Batch:
        targets = batch.targets
        height = _heights(targets, "targets", targets)
        outside = torch.zeros_like(height, dtype=torch.bool)
        for key, default, (low, high) in (("height", height, self.heights), ("vis_ratio", 1.0, self.visible)):
            stated = targets.columns.get(key, torch.full_like(height, math.nan))
            values = torch.where(stated.isnan(), default, stated if stated.is_floating_point() else stated.double())
            outside |= (values < low) | (values > high)  # in the dtype that it came in, so that 0.65 reaches 0.65
        return replace(batch, targets=_as_regions(targets, outside))

    def detection_status(self, chunk: Chunk, objects: Status) -> Status:
        height = _heights(chunk.preds, "preds", chunk.targets)
        outside = (height < self.heights[0] / _HEIGHT_SLACK) | (height >= self.heights[1] * _HEIGHT_SLACK)
        outside = outside if chunk.broken is None else outside & ~chunk.broken
        return Status(ignored=outside, excluded=outside)


class ClippedToImage(Rule):
    """Clips the boxes of both sides as CrowdHuman does: they begin at most on the image's last pixel."""

    target_keys = ("ignore",)
    needs_image_sizes = True

    def rewrite(self, batch: Batch) -> Batch:
        def clipped(side: Instances, name: str) -> Instances:
            boxes, sizes = _boxes(side, name), _sizes(side, name, batch.targets)
            corners, relative = torch.cat([boxes[:2], boxes[:2] + boxes[2:]]), is_relative_side(side)
            limits = torch.cat([sizes - 1, sizes]) / (sizes.repeat(2, 1) if relative else 1)
            # Boxes that are broken, or in pixels under a relative format, stay as they are for the checks to find.
            suspect = broken_boxes(boxes) | ((boxes[:2] > OVERSHOOT).any(0) & relative)
            corners = torch.where(suspect, corners, corners.minimum(limits).clamp_(min=0))
            return replace(side.with_columns(boxes=corners.T), box_format="rel_xyxy" if relative else "xyxy")

        targets = clipped(batch.targets, "targets")
        targets = _as_regions(targets, torch.zeros_like(targets.columns["labels"], dtype=torch.bool))
        return replace(batch, preds=clipped(batch.preds, "preds"), targets=targets)


_PEDESTRIANS = Protocol(iou_thresholds=(0.5,), area_ranges={}, largest_area=math.inf)


def _city_persons(name: str, heights: tuple[float, float], visible: tuple[float, float]) -> Protocol:
    rules, statistics = [Setup(heights, visible)], [MissRate(rates=_RATES, floor=0.0)]
    return _PEDESTRIANS.replace(name=name, max_detections=(1000,), rules=rules, statistics=statistics)


CITY_PERSONS = _city_persons("citypersons", (50, math.inf), (0.65, math.inf))
CITY_PERSONS_SMALL = _city_persons("citypersons_small", (50, 75), (0.65, math.inf))
CITY_PERSONS_HEAVY = _city_persons("citypersons_heavy", (50, math.inf), (0.2, 0.65))
CITY_PERSONS_ALL = _city_persons("citypersons_all", (20, math.inf), (0.2, math.inf))

CROWD_HUMAN = _PEDESTRIANS.replace(
    name="crowdhuman",
    max_detections=(),
    strictly_above=True,
    ties="first",
    ap="area",
    rules=[ClippedToImage()],
    statistics=[MissRate(rates=_RATES, first_reaching=True, floor=0.0), RawAP()],
)
