"""Dense masks. One pass finds the rows that hold a pixel, and only those are read again."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import hand_over, move
from ..ops.indexing import concatenated, host_ranges
from .base import MaskSet, Strips, outermost
from .forms import PaddedPlanes
from .gathering import gathers, shared_buffer

DEFAULT_THRESHOLD = 0.5
_LOWEST_PROBABILITY = -0.5  # A bicubic or Lanczos resize of values in 0..1 does not overshoot this far.
_VECTOR = 128  # pixels in one step of torch's reductions


class DenseMasks(MaskSet):
    """Tensors of one dtype on one device, in any layout. Floats above ``threshold`` are set, and others unless 0."""

    def __init__(
        self,
        images: Sequence[Any],
        places: Sequence[str],
        device: torch.device,
        threshold: float,
        sizes: np.ndarray | None = None,
    ) -> None:
        super().__init__(images, places, device, sizes)
        self._only_ones = any(isinstance(masks, PaddedPlanes) for masks in images)
        tensors = [masks.values if isinstance(masks, PaddedPlanes) else masks for masks in images]
        # Pillow stores True as 255, and copying a bool may change its byte.
        self._planes = {
            image: masks.view(torch.uint8) if masks.dtype == torch.bool else masks
            for image, masks in enumerate(tensors)
            if len(masks)
        }
        if sizes is not None:
            shapes = sizes.tolist()
            self._planes = {image: planes.view(-1, *shapes[image]) for image, planes in self._planes.items()}
        self._model = next(iter(self._planes.values()))
        self._floats, self._threshold = (
            self._model.is_floating_point(),
            DEFAULT_THRESHOLD if self._only_ones else threshold,
        )
        self._probabilities = self._floats and threshold == DEFAULT_THRESHOLD and not self._only_ones
        self._zeros_and_ones = False
        self._tilings = {image: _tiling(planes) for image, planes in self._planes.items()}

    def survey(self) -> list[Tensor]:
        """Find the largest value of each tile. Integers are read as bytes, so that negative ones count too."""
        dtype, most = self._model.dtype if self._floats else torch.uint8, max(n for n, _, _ in self._tilings.values())
        peaks, bounds, work = self._model.new_zeros(len(self), most, dtype=dtype), self.bounds.tolist(), []
        for image, planes in self._planes.items():
            if self._may_hold_ids(planes):
                self.suspicions.append(_has_several_ids(planes))
            tiles, step, length = self._tilings[image]
            if step != planes.shape[2] or length != step:
                planes = planes.as_strided((len(planes), tiles, length), (planes.stride(0), step, 1))
            if planes.dtype != dtype:
                planes = (
                    planes if planes.stride(2) == 1 else planes.clone(memory_format=torch.contiguous_format)
                ).view(dtype)
            work.append((planes, peaks[bounds[image] : bounds[image + 1], :tiles]))
        for planes, out in work:  # Each pass empties the caches, so that any Python between two would be slow.
            torch.amax(planes, 2, out=out)
        if not self._floats:
            largest_byte = peaks.amax()
            return [outermost(peaks.clamp_(max=1)), largest_byte]
        empty = peaks <= self._threshold  # A NaN hides the tile's other values.
        if self._probabilities:
            empty &= peaks >= _LOWEST_PROBABILITY
        return [outermost(empty.logical_not_().view(torch.uint8))]

    def extents(self, survey: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        self._zeros_and_ones = self._model.dtype == torch.uint8 and bool(survey[1] <= 1)
        tilings = np.array([self._tilings.get(image, (0, 0, 0)) for image in range(len(self.images))])
        (from_end, stop), (_, step, length), (height, width) = (
            survey[0],
            tilings[self.image].T,
            self.sizes[self.image].T,
        )
        first, stop = (tilings[:, 0].max() - from_end) * step // width, -(-((stop - 1) * step + length) // width)
        # The first row of an empty mask is read all the same, since it may show that these are logits.
        return super().extents([np.where(from_end > 0, [first, np.minimum(stop, height)], [[0], [1]])])

    def pixels(self, strips: Strips, width: int, sizes: Sequence[int]) -> Iterator[Tensor]:
        for values in self._thresholded(strips, width, sizes):
            yield move(values if values.dtype == torch.uint8 else values.bool().view(torch.uint8), self.device)

    def row_counts(self, strips: Strips, width: int) -> Tensor:
        """Summing float32 zeros and ones is faster than making bytes of them, and exact for all but endless rows."""
        if self._model.dtype != torch.float32 or width > 1 << 24:
            return super().row_counts(strips, width)
        parts = self._thresholded(strips, width, self.part_sizes(strips, width))
        return move(concatenated([values.sum(1) for values in parts]), self.device).double()

    def _thresholded(self, strips: Strips, width: int, sizes: Sequence[int]) -> Iterator[Tensor]:
        """Yield what :meth:`pixels` does, but in the masks' own dtype and on their own device."""
        image = self.image[strips.mask]
        rows = host_ranges((strips.mask - self.bounds[image]) * self.sizes[image, 0] + strips.first, strips.rows)
        parts = shared_buffer(self._model, sizes, width)
        blank = -math.inf if self._floats and self._threshold < 0 else 0
        work = gathers(self._planes, self.rows_by_image(strips), hand_over(rows, self._model.device), parts, blank)
        for values, calls in zip(parts, work):
            for call in calls:
                call()
            if self._probabilities:
                self.suspicions.append(values.amin() < _LOWEST_PROBABILITY)
            if not self._zeros_and_ones:  # On a CPU, comparisons are vectorized only in place.
                values = (
                    values.eq_(1) if self._only_ones else values.gt_(self._threshold) if self._floats else values.ne_(0)
                )
            yield values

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


def _tiling(planes: Tensor) -> tuple[int, int, int]:
    """Return how many tiles cover a mask, how far apart they begin, and their length. By default they are rows."""
    _, height, width = planes.shape
    return (planes.stride()[1:] == (width, 1) and _even_tiling(height, width)) or (height, width, width)


@lru_cache(maxsize=4096)
def _even_tiling(height: int, width: int) -> tuple[int, int, int] | None:
    """A CPU reads all but whole vectors pixel by pixel. So find tiles of whole vectors that end with the mask.

    They may overlap a little.
    """
    pixels, longest = height * width, max(width // _VECTOR, 16) * _VECTOR
    for overlap in range(_VECTOR * 2):
        for length in range(min(pixels // _VECTOR * _VECTOR, longest), longest // 2 - 1, -_VECTOR):
            if (pixels - length) % (length - overlap) == 0:
                return (pixels - length) // (length - overlap) + 1, length - overlap, length
    return None
