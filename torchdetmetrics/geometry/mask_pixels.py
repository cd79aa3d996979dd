"""Count the pixels of dense masks, eight at a time.

Eight pixels of 0 or 1 are one int64, and up to 255 such words add up without a byte overflowing into the next. So
one vectorised sum reads a mask, and only the eight bytes of each total remain to be added.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import budget, move
from ..ops.indexing import nonzero_rows, take

DEFAULT_THRESHOLD = 0.5
_LOWEST_PROBABILITY = -0.5  # A bicubic or Lanczos resize of values in 0..1 does not overshoot this far.
_RUN = 255 * 8  # the most pixels that one sum of words can count
_EVEN_BYTES = 0x00FF_00FF_00FF_00FF


def _runs(length: int) -> int:
    """Return how many sums of words it takes to count so many pixels."""
    return -(-length // _RUN)


@lru_cache(maxsize=4096)
def rows_per_tile(height: int, width: int) -> int:
    """Return the height of a tile: as many whole rows as one sum can count, and if possible whole words."""
    fitting = [rows for rows in range(1, max(_RUN // width, 1) + 1) if height % rows == 0]
    return max(fitting, key=lambda rows: (rows * width % 8 == 0, rows))


def word_sums(bits: Tensor) -> Tensor:
    """Sum each row of ``bits [N, length]``, uint8 zeros and ones, as words: ``[N, runs]`` for :func:`pixel_counts`."""
    count, length = bits.shape
    runs = _runs(length)
    if length % (8 * runs) or bits.storage_offset() % 8 or not bits.is_contiguous():
        padded = bits.new_empty(count, length + -length % (8 * runs))
        padded[:, length:].zero_()
        padded[:, :length].copy_(bits)
        bits = padded
    return bits.view(-1).view(torch.int64).view(count, runs, -1).sum(2)


def pixel_counts(sums: Sequence[Tensor]) -> Tensor:
    """Return one int64 count for each row of each of these word sums. Their bytes are added up all at once."""
    words = torch.cat([part.view(-1) for part in sums])
    pairs = (words & _EVEN_BYTES).add_(words.bitwise_right_shift_(8).bitwise_and_(_EVEN_BYTES))
    counts = pairs.mul_(0x0001_0001_0001_0001).bitwise_right_shift_(48)  # The top 16 bits collect all four pairs.
    if all(part.shape[1] == 1 for part in sums):
        return counts
    flat = counts.split([part.numel() for part in sums])
    return torch.cat([runs.view_as(part).sum(1) for runs, part in zip(flat, sums)])


class Tiles:
    """Read one image's ``masks [N, height, width]``, of any dtype and layout, as tiles without copying them whole.

    Args:
        threshold: Float pixels above it are set. Other pixels are set unless they are 0.
        assume_01: Whether to count the bytes of bool pixels as they are. Pillow stores True as 255, so the counts
            hold only if no entry of ``largest_bytes`` turns out to be above 1.
        device: Where the results are wanted.

    Attributes:
        per_mask: The number of tiles of one mask.
        length: The number of pixels of one tile.
        largest_bytes: After :meth:`scan`, the largest byte of each part that was counted as it is.
        not_masks: After :meth:`scan`, ``[N]`` bool in parts, or no parts if the dtype rules it out: the planes that
            hold logits or several ids.
    """

    def __init__(self, masks: Tensor, threshold: float, assume_01: bool, device: torch.device) -> None:
        count, height, width = masks.shape
        rows = rows_per_tile(height, width)
        self.per_mask, self.length = height // rows, rows * width
        self.dtype, self.largest_bytes, self.not_masks = masks.dtype, list[Tensor](), list[Tensor]()
        self._as_stored = assume_01 and masks.dtype == torch.bool
        self._threshold, self._device = threshold, device
        masks = masks.view(torch.uint8) if masks.dtype == torch.bool else masks  # Copying a bool may change its byte.
        self._tiles = masks.view(count, self.per_mask, rows, width)
        self._flat = masks.view(count * self.per_mask, self.length) if masks.is_contiguous() else None

    def bits(self, pixels: Tensor) -> Tensor:
        """Return some of these masks' pixels as uint8 zeros and ones."""
        pixels = move(pixels, self._device)
        if pixels.dtype == torch.uint8:
            return pixels if self._as_stored else pixels.clamp(max=1)
        return (pixels > self._threshold if pixels.is_floating_point() else pixels != 0).view(torch.uint8)

    def scan(self) -> Iterator[Tensor]:
        """Yield the bits of a few whole masks at a time, after a check that also brings them into the cache."""
        step = max(budget(self._device).pixels // (self.per_mask * self.length), 1)
        for part in self._tiles.split(step):
            part = move(part, self._device)
            if self._as_stored:
                self.largest_bytes.append(part.amax())
            elif part.is_floating_point() and self._threshold == DEFAULT_THRESHOLD:
                self.not_masks.append(part.amin((1, 2, 3)) < _LOWEST_PROBABILITY)
            elif len(self._tiles) == 1 and not part.is_floating_point() and part.itemsize > 1:
                self.not_masks.append(((part != 0) & (part != part.amax())).any().view(1))
            yield self.bits(part)

    def sums(self) -> list[Tensor]:
        """Return the word sums of all tiles, mask after mask."""
        return [word_sums(bits.reshape(-1, self.length)) for bits in self.scan()]

    def select(self, numbers: Tensor) -> Tensor:
        """Return the ``[len(numbers), length]`` bits of the tiles numbered ``mask * per_mask + tile``."""
        numbers = move(numbers, self._tiles.device)
        if self._flat is not None:
            return self.bits(take(self._flat, numbers))
        return self.bits(self._tiles[numbers // self.per_mask, numbers % self.per_mask].reshape(-1, self.length))

    def filled(self) -> Tensor:
        """Return for each tile, mask after mask, whether it may have a set pixel."""
        tiles = self._tiles
        if tiles.is_floating_point():
            return ~(tiles.amax((2, 3)).view(-1) <= self._threshold)
        return (tiles.amax((2, 3)) if tiles.dtype == torch.uint8 else tiles.any((2, 3))).view(-1) != 0

    def columns(self) -> Tensor:
        """Return ``[N, width]`` bits: the columns in which each mask has a pixel."""
        return self.bits(self._tiles.amax((1, 2)))


def not_masks(images: Sequence[Tiles | None], counts: Sequence[int], labels: Tensor) -> Tensor | None:
    """Return ``[N]`` bool over all rows of scanned images: which hold no mask. Padding rows may hold anything."""
    if not any(image and image.not_masks for image in images):
        return None
    fine = torch.zeros(max(counts), dtype=torch.bool, device=labels.device)
    parts = [(image and image.not_masks) or [fine[:count]] for image, count in zip(images, counts)]
    return torch.cat([move(flags, labels.device) for part in parts for flags in part]) & (labels >= 0)


def raise_for_not_masks(side: str, images: Sequence[Tiles | None], counts: Sequence[int], flags: Tensor | None) -> None:
    """Raise for the first row that :func:`not_masks` has flagged, if there is one. This is a host sync."""
    if flags is None or not len(rows := nonzero_rows(flags)):
        return
    image = int(np.searchsorted(np.cumsum(counts), int(rows[0]), side="right"))
    tiles = images[image]
    if tiles and tiles.dtype.is_floating_point:
        raise ValueError(
            f"{side}[{image}]['masks']: expected probabilities, found values below {_LOWEST_PROBABILITY}, which look "
            "like logits. Pass mask_logits.sigmoid() in their place. Where the threshold is an option, you can instead "
            "keep the logits and set it to 0: mask_threshold=0, or threshold=0 in mask_iou()."
        )
    raise ValueError(
        f"{side}[{image}]['masks']: expected one object's mask, found several ids in it. If it is a map of instance "
        "ids, pass instance_map == instance_map.unique()[1:, None, None] with one label each; otherwise pass mask > 0."
    )
