"""Logits at the model's resolution, scored at the image's without resizing them.

Along a row of the image, a bilinear resize is linear between the logits' columns. So it changes sign once between two
columns that differ in sign, and nowhere else. Only those crossings are computed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import hand_over, move
from ..ops.indexing import host_ranges, take
from .base import MaskSet, Strips, outermost
from .forms import Logits
from .gathering import gathers
from .words import drawn, nonzero_bytes

_LARGEST = 1e30  # It stands for an infinite logit, so that sums stay finite. NaN counts as minus infinity.
_TIE = 1e-9  # in columns; a pixel that lies exactly on a crossing is 0, and so is not set


def _sample_points(length: int, pixels: int, start: float, stop: float) -> np.ndarray:
    """Return where pixels that span ``start`` to ``stop`` of an axis read it, rounded as in torch's ``interpolate``."""
    scale = float(np.float32((stop - start) * length / pixels))
    points = (scale * (np.arange(pixels) + 0.5) + (start * length - 0.5)).astype(np.float32)
    return points.clip(0, length - 1).astype(np.float64)


class _Axis:
    """The sample points of several images along one axis, ascending in one array that keeps ``stride`` between them."""

    def __init__(self, images: Sequence[Any], axis: int) -> None:
        self.lengths = np.array([masks.values.shape[1 + axis] if len(masks) else 0 for masks in images])
        self.stride = (int(self.lengths.max()) + 2 + 7) // 8 * 8
        points = [
            _sample_points(length, masks.size[axis], *masks.region[1 - axis :: 2]) if length else np.zeros(0)
            for masks, length in zip(images, self.lengths.tolist())
        ]
        self.first = np.cumsum([0, *map(len, points)])
        self.points = np.concatenate([own + image * self.stride for image, own in enumerate(points)])


class LogitMasks(MaskSet):
    """:class:`Logits` of one dtype on one device, each with its size."""

    def __init__(self, images: Sequence[Logits], places: Sequence[str], device: torch.device) -> None:
        super().__init__(images, places, device)
        self._planes = {image: masks.values for image, masks in enumerate(images) if len(masks)}
        self._model = next(iter(self._planes.values()))
        self._down, self._across = _Axis(images, 0), _Axis(images, 1)

    def survey(self) -> list[Tensor]:
        peaks = self._model.new_zeros(len(self), int(self._down.lengths.max()))
        for image, planes in self._planes.items():
            torch.amax(planes, 2, out=peaks[self.bounds[image] : self.bounds[image + 1], : planes.shape[1]])
        return [outermost((peaks <= 0).logical_not_().view(torch.uint8))]

    def extents(self, survey: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        down, (from_end, stop) = self._down, survey[0]
        reach = np.stack([down.lengths.max() - from_end - 1 + _TIE, stop]) + self.image * down.stride
        return super().extents([np.searchsorted(down.points, reach) - down.first[self.image]])

    def pixels(self, strips: Strips, width: int, sizes: Sequence[int]) -> Iterator[Tensor]:
        return (self._drawn(part, width) for part in strips.parts(sizes))

    def _drawn(self, strips: Strips, width: int) -> Tensor:
        values, across, home = self._rows(strips), self._across, self._model.device
        inside = values.clamp(min=0).bool().view(torch.uint8)
        changes = inside.roll(-1).bitwise_xor_(inside)
        crossing = nonzero_bytes(changes)
        before, after = take(values.unfold(0, 2, 1), crossing).double().unbind(1)
        step, row = (after - before).sign_(), crossing // across.stride

        image = np.repeat(self.image[strips.mask], strips.rows)
        number = np.arange(len(image))
        offsets = np.stack([(image - number) * across.stride - 1, number * width - across.first[image]], 1)
        to_column, to_position = take(hand_over(offsets, home), row).unbind(1)
        column = (before / (before - after)).add_(to_column + crossing).add_(step, alpha=_TIE)
        position = torch.searchsorted(hand_over(across.points, home), column).add_(to_position)
        return move(drawn(position, step.long(), len(image), width), self.device)

    def _rows(self, strips: Strips) -> Tensor:
        """Return the strips' rows, resized only in height, end to end. Each has at least one 0 on either side."""
        down, home = self._down, self._model.device
        image = self.image[strips.mask]
        points = down.points[host_ranges(down.first[image] + strips.first, strips.rows)]
        first_row, last, offset = np.repeat(
            [(strips.mask - self.bounds[image]) * down.lengths[image], down.lengths[image] - 1, image * down.stride],
            strips.rows,
            axis=1,
        )
        weight, above = np.modf(points - offset)
        neighbors = np.stack([above, np.minimum(above + 1, last)], 1).astype(np.int64) + first_row[:, None]
        pairs, counts = self._model.new_empty(len(points), 2, self._across.stride), self.rows_by_image(strips)
        index, inner = hand_over(neighbors.ravel(), home), pairs.flatten(0, 1)[:, 1:]
        pairs[:, :, 0].zero_()
        for gather in gathers(self._planes, [2 * count for count in counts], index, [inner], 0)[0]:
            gather()
        wide = pairs.dtype == torch.float64
        upper, lower = (pairs if wide else pairs.float()).nan_to_num_(-_LARGEST, _LARGEST, -_LARGEST).unbind(1)
        share = hand_over(weight.astype(np.float64 if wide else np.float32)[:, None], home)
        return torch.lerp(upper, lower, share).view(-1)
