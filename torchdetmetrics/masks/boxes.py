"""The smallest upright box around each mask, which diagnostics keep in place of its pixels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import CPU, budget, download, hand_over, slices_within
from ..ops.indexing import host_ranges
from .base import MaskSet, Strips, outermost
from .runs import EncodedMasks
from .sets import kind_of, mask_set
from .words import padded_width


def mask_boxes(images: Sequence[Any], side: str, device: torch.device, threshold: float) -> Tensor:
    """Return int32 ``[N, 4]`` corners in pixels for the masks of some images. An empty mask has zeros."""
    boxes = [torch.zeros(0, 4, dtype=torch.int32, device=device)]
    filled = [(f"{side}[{image}]['masks']", masks) for image, masks in enumerate(images) if len(masks)]
    for _, alike in groupby(filled, lambda each: kind_of(each[1])):
        places, own = zip(*alike)
        masks = mask_set(own, places, device, threshold)
        boxes.append(_of_runs(masks) if isinstance(masks, EncodedMasks) else _of_pixels(masks))
    return torch.cat(boxes)


def _of_runs(masks: EncodedMasks) -> Tensor:
    """Runs go down the columns, so one that passes into the next column spans the whole height."""
    boxes, (heights, widths) = np.zeros((len(masks), 4), np.int32), masks.sizes[masks.image].T
    for part in slices_within(widths, budget(CPU).pairs):
        numbers = np.arange(part.start, part.stop)
        runs = masks.decoded(numbers).runs()
        height = np.repeat(heights[part], runs.counts)
        (left, top), (right, bottom) = np.divmod(runs.ends[:, 0], height), np.divmod(runs.ends[:, 1] - 1, height)
        top, bottom = np.where(left == right, [top, bottom], [0 * height, height - 1])
        first, own = runs.first()[runs.counts > 0], numbers[runs.counts > 0]
        boxes[own, :2] = np.minimum.reduceat(np.stack([left, top]), first, axis=1).T
        boxes[own, 2:] = np.maximum.reduceat(np.stack([right, bottom]), first, axis=1).T + 1
    return hand_over(boxes, masks.device)


def _of_pixels(masks: MaskSet) -> Tensor:
    strips = Strips(np.arange(len(masks)), *masks.extents(download(masks.survey())))
    width, boxes = padded_width(int(masks.sizes[:, 1].max())), torch.zeros(4, len(masks), device=masks.device).int()
    if not strips.rows.any():
        return boxes.T
    parts = masks.pixels(strips, width, masks.part_sizes(strips, width))
    from_right, right = _outermost_pixels(parts, int(strips.rows.sum()), width, masks.device)
    mask, row = hand_over(np.stack([np.repeat(strips.mask, strips.rows), host_ranges(*strips[1:])]), masks.device)
    # Distances from the far edges make each side of the box a maximum, to which an empty row adds nothing.
    height, filled = int(masks.sizes[:, 0].max()), right > 0
    sides = torch.stack([from_right, (height - row.int()) * filled, right, (row.int() + 1) * filled])
    boxes.scatter_reduce_(1, mask.expand_as(sides), sides, "amax")
    return torch.stack([width - boxes[0], height - boxes[1], boxes[2], boxes[3]], 1) * (boxes[2:3].T > 0)


def _outermost_pixels(parts: Iterable[Tensor], rows: int, width: int, device: torch.device) -> Tensor:
    """Return ``outermost`` of all parts' rows as int32, from their outermost words of eight pixels.

    Results go into tensors that were made beforehand. Small ones among a part's temporaries would fragment the heap.
    """
    distances, edges = torch.empty(2, 2, rows, dtype=torch.int64, device=device)
    done = 0
    for part in parts:
        words, own = part.view(torch.int64), slice(done, done + len(part))
        from_end, stop = distances[:, own].copy_(outermost(words.bool().view(torch.uint8)))
        edges[:, own] = words.gather(1, torch.stack([width // 8 - from_end, stop - 1], 1).clamp_(0, width // 8 - 1)).T
        done = own.stop
    within = outermost(edges.view(-1, 1).view(torch.uint8)).view(2, 2, rows)
    return torch.stack([within[0, 0], within[1, 1]]).add(distances.sub_(1).clamp_(min=0), alpha=8).int()
