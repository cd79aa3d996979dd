"""Dense masks. One pass finds the rows that hold a pixel, and only those are read again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import hand_over, move
from ..ops.indexing import host_ranges
from .base import MaskSet, Strips, outermost
from .forms import PaddedPlanes

DEFAULT_THRESHOLD = 0.5
_LOWEST_PROBABILITY = -0.5  # A bicubic or Lanczos resize of values in 0..1 does not overshoot this far.


class DenseMasks(MaskSet):
    """Tensors of one dtype on one device, in any layout. Floats above ``threshold`` are set, and others unless 0."""

    def __init__(self, images: Sequence[Any], places: Sequence[str], device: torch.device, threshold: float) -> None:
        super().__init__(images, places, device)
        self._only_ones = any(isinstance(masks, PaddedPlanes) for masks in images)
        tensors = [masks.values if isinstance(masks, PaddedPlanes) else masks for masks in images]
        # Pillow stores True as 255, and copying a bool may change its byte.
        self._planes = {
            image: masks.view(torch.uint8) if masks.dtype == torch.bool else masks
            for image, masks in enumerate(tensors)
            if len(masks)
        }
        self._model = next(iter(self._planes.values()))
        self._floats, self._threshold = (
            self._model.is_floating_point(),
            DEFAULT_THRESHOLD if self._only_ones else threshold,
        )
        self._probabilities = self._floats and threshold == DEFAULT_THRESHOLD and not self._only_ones
        self._zeros_and_ones = False
        self._first_row = (np.arange(len(self)) - self.bounds[self.image]) * self.sizes[self.image, 0]

    def survey(self) -> list[Tensor]:
        dtype, height = self._model.dtype if self._floats else torch.uint8, int(self.sizes[:, 0].max())
        peaks = self._model.new_zeros(len(self), height, dtype=dtype)
        for image, planes in self._planes.items():
            if self._may_hold_ids(planes):
                self.suspicions.append(_has_several_ids(planes))
            if planes.dtype != dtype:
                planes = (
                    planes if planes.stride(2) == 1 else planes.clone(memory_format=torch.contiguous_format)
                ).view(dtype)
            torch.amax(planes, 2, out=peaks[self.bounds[image] : self.bounds[image + 1], : planes.shape[1]])
        if not self._floats:
            largest_byte = peaks.amax()
            return [outermost(peaks.clamp_(max=1)), largest_byte]
        empty = peaks <= self._threshold  # A NaN hides the row's other values.
        if self._probabilities:
            empty &= peaks >= _LOWEST_PROBABILITY
        return [outermost(empty.logical_not_().view(torch.uint8))]

    def extents(self, survey: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        self._zeros_and_ones = self._model.dtype == torch.uint8 and bool(survey[1] <= 1)
        from_end, stop = survey[0]
        # The first row of an empty mask is read all the same, since it may show that these are logits.
        stop = np.clip(stop, 1, self.sizes[self.image, 0])
        first = np.where(from_end > 0, self.sizes[:, 0].max() - from_end, 0)
        return super().extents([np.stack([first, stop])])

    def pixels(self, strips: Strips, width: int) -> Tensor:
        index = hand_over(host_ranges(self._first_row[strips.mask] + strips.first, strips.rows), self._model.device)
        by_image = list(self.rows_by_image(strips))
        padded = any(self.sizes[image, 1] < width for image, _ in by_image)
        values = self._model.new_empty(len(index), width)
        if padded:
            values.fill_(-torch.inf if self._floats and self._threshold < 0 else 0)
        for image, rows in by_image:
            gather_rows(self._planes[image], index[rows], values[rows, : self.sizes[image, 1]])
        if self._probabilities:
            self.suspicions.append(values.amin() < _LOWEST_PROBABILITY)
        if not self._zeros_and_ones:  # On a CPU, comparisons are vectorized only in place.
            values = (
                values.eq_(1) if self._only_ones else values.gt_(self._threshold) if self._floats else values.ne_(0)
            )
        return move(values if values.dtype == torch.uint8 else values.bool().view(torch.uint8), self.device)

    def refuse(self, real: np.ndarray) -> None:
        for image, planes in self._planes.items():
            own = torch.from_numpy(real[self.bounds[image] : self.bounds[image + 1]])
            if self._probabilities and (planes.amin((1, 2)).cpu()[own] < _LOWEST_PROBABILITY).any():
                raise ValueError(
                    f"{self.places[image]}: expected probabilities, found values below {_LOWEST_PROBABILITY}, which "
                    "look like logits. Pass predicted logits under the key 'mask_logits', or mask_logits.sigmoid() in "
                    "their place. Where the threshold is an option, you can instead keep the logits and set it to 0: "
                    "mask_threshold=0, or threshold=0 in mask_iou()."
                )
            if self._may_hold_ids(planes) and own.all() and _has_several_ids(planes):
                raise ValueError(
                    f"{self.places[image]}: expected one object's mask, found several ids in it. If it is a map of "
                    "instance ids, pass it as [height, width] under the key 'instance_map'; otherwise pass "
                    "mask == id."
                )

    def _may_hold_ids(self, planes: Tensor) -> bool:
        return len(planes) == 1 and not self._floats and planes.itemsize > 1 and not self._only_ones


def _has_several_ids(plane: Tensor) -> Tensor:
    return ((plane != 0) & (plane != plane.amax())).any()


def gather_rows(planes: Tensor, index: Tensor, out: Tensor) -> None:
    """Copy the rows numbered ``plane * height + row`` of ``planes [N, height, width]``, in any layout, into ``out``."""
    count, height, width = planes.shape
    if planes.stride(2) == 1 and (count == 1 or planes.stride(0) == height * planes.stride(1)):
        torch.index_select(planes.view(-1, width), 0, index, out=out)
    else:
        out.copy_(planes[index // height, index % height])
