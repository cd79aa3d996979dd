"""The forms in which one image's masks are held, besides a ``[N, height, width]`` tensor and a list of RLE."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..ops.devices import move
from ..ops.indexing import take
from . import rle

Size = tuple[int, int]  # height and width
WHOLE = (0.0, 0.0, 1.0, 1.0)
BACKGROUND = 1 << 40  # in place of the number of a mask


@dataclass(frozen=True, eq=False)
class Logits:
    """A mask is where the bilinear resize of its ``values [N, h, w]`` to ``size`` is above 0.

    Attributes:
        region: The part of the values that shows the image, as left, top, right and bottom in 0..1.
    """

    values: Tensor
    region: tuple[float, ...] = WHOLE
    size: Size | None = None

    def __len__(self) -> int:
        return len(self.values)


@dataclass(frozen=True, eq=False)
class PaddedPlanes:
    """Only the pixels of ``values [N, height, width]`` that equal 1 are set, since padding has some other value."""

    values: Tensor

    def __len__(self) -> int:
        return len(self.values)


@dataclass(frozen=True, eq=False)
class InstanceMap:
    """A map of ``count`` instances, as the runs of equal pixels in each of its rows.

    Attributes:
        runs: ``[2, R]``: where each run begins in the flattened map, and the number of its mask, or ``BACKGROUND``.
    """

    runs: Tensor
    count: int
    size: Size

    def __len__(self) -> int:
        return self.count


@dataclass(frozen=True, eq=False)
class Outlines:
    """Each object's polygons, or its RLE, until the size of the image is known.

    Attributes:
        as_pixels: The same numbers as ``[N, height, width]``, if they could also be read so.
    """

    shapes: list[Any]
    as_pixels: Tensor | None = None
    size: Size | None = None

    def __len__(self) -> int:
        return len(self.shapes)


def size_of(masks: Any) -> Size | None:
    """Return the height and width of one image's masks, if they show it."""
    if isinstance(masks, (Logits, InstanceMap)):
        return masks.size
    if isinstance(masks, (Tensor, PaddedPlanes)):
        _, height, width = (masks if isinstance(masks, Tensor) else masks.values).shape
        return height, width
    if isinstance(masks, Outlines) and masks.size:
        return masks.size
    shapes = masks.shapes if isinstance(masks, Outlines) else masks
    return next((rle.size_of(shape) for shape in shapes if isinstance(shape, dict)), None)


def tensor_of(masks: Any) -> Tensor | None:
    """Return the tensor that holds one image's masks, if one does."""
    if isinstance(masks, (Logits, PaddedPlanes)):
        return masks.values
    return masks.runs if isinstance(masks, InstanceMap) else masks if isinstance(masks, Tensor) else None


def reordered(masks: Any, order: Tensor) -> Any:
    """Return all of one image's masks in another ``order``, which is on the host."""
    if isinstance(masks, Tensor):
        return take(masks, move(order, masks.device))
    if isinstance(masks, (Logits, PaddedPlanes)):
        return replace(masks, values=reordered(masks.values, order))
    if isinstance(masks, InstanceMap):
        places = move(torch.nn.functional.pad(order.argsort(), (0, 1), value=BACKGROUND), masks.runs.device)
        return replace(masks, runs=torch.stack([masks.runs[0], take(places, masks.runs[1].clamp(max=len(order)))]))
    if isinstance(masks, Outlines):
        return replace(masks, shapes=reordered(masks.shapes, order), as_pixels=None)
    return [masks[row] for row in order.tolist()]
