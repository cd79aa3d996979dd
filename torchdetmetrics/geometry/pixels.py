"""Counting mask pixels at the speed of memory.

Eight pixels of 0 or 1 are one int64, and up to 255 such words add up without a byte overflowing into the next. So
one vectorised sum reads a mask, and only the eight bytes of each total remain to be added.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from ..devices import budget, move
from ..indexing import take

_RUN = 255 * 8  # the most pixels that one sum of words can count
_EVEN_BYTES = 0x00FF_00FF_00FF_00FF


def _runs(length: int) -> int:
    return -(-length // _RUN)


@lru_cache(maxsize=4096)
def rows_per_tile(height: int, width: int) -> int:
    """Masks are cut into tiles of whole rows: as many as one sum can count, and if possible whole words."""
    fitting = [rows for rows in range(1, max(_RUN // width, 1) + 1) if height % rows == 0]
    return max(fitting, key=lambda rows: (rows * width % 8 == 0, rows))


def word_sums(bits: Tensor) -> Tensor:
    """The rows of ``bits [N, L]``, uint8 zeros and ones, summed as words: ``[N, runs]``, for :func:`pixel_counts`."""
    count, length = bits.shape
    runs = _runs(length)
    if length % (8 * runs) or bits.storage_offset() % 8 or not bits.is_contiguous():
        padded = bits.new_empty(count, length + -length % (8 * runs))
        padded[:, length:].zero_()
        padded[:, :length].copy_(bits)
        bits = padded
    return bits.view(-1).view(torch.int64).view(count, runs, -1).sum(2)


def pixel_counts(sums: Sequence[Tensor]) -> Tensor:
    """One int64 count for each row of each of these word sums. Adding up their bytes is done for all at once."""
    words = torch.cat([part.view(-1) for part in sums])
    pairs = (words & _EVEN_BYTES).add_(words.bitwise_right_shift_(8).bitwise_and_(_EVEN_BYTES))
    counts = pairs.mul_(0x0001_0001_0001_0001).bitwise_right_shift_(48)  # the top 16 bits collect all four pairs
    if all(part.shape[1] == 1 for part in sums):
        return counts
    flat = counts.split([part.numel() for part in sums])
    return torch.cat([runs.view_as(part).sum(1) for runs, part in zip(flat, sums)])


class Tiles:
    """One image's ``masks [N, H, W]`` of any dtype and layout, read as tiles without ever being copied whole.

    Args:
        threshold: Float pixels above it are set. Other pixels are set unless they are 0.
        clean: Whether to take bool pixels to be stored as 0 and 1. Those that come from Pillow are 0 and 255.
        device: Where the results are wanted.
    """

    def __init__(self, masks: Tensor, threshold: float, clean: bool, device: torch.device) -> None:
        count, height, width = masks.shape
        rows = rows_per_tile(height, width)
        self.per_mask, self.length = height // rows, rows * width
        self.as_stored = clean and masks.dtype == torch.bool
        self._threshold, self._device = threshold, device
        self._tiles = masks.view(count, self.per_mask, rows, width)
        self._flat = masks.view(count * self.per_mask, self.length) if masks.is_contiguous() else None

    def bits(self, pixels: Tensor) -> Tensor:
        """Some of these masks' pixels as uint8 zeros and ones."""
        pixels = move(pixels, self._device)
        if self.as_stored:
            return pixels.view(torch.uint8)
        if pixels.dtype == torch.bool:
            return pixels.view(torch.uint8) & 1
        if pixels.dtype == torch.uint8:
            return pixels.sign()
        return (pixels > self._threshold if pixels.is_floating_point() else pixels != 0).view(torch.uint8)

    def sums(self) -> list[Tensor]:
        """The word sums of all tiles, mask after mask."""
        tiles = self._tiles
        in_place = self.as_stored and self._flat is not None and self.length % 8 == 0
        step = len(tiles) if in_place else max(budget(self._device).pixels // (self.per_mask * self.length), 1)
        return [word_sums(self.bits(part).reshape(-1, self.length)) for part in tiles.split(step)]

    def select(self, numbers: Tensor) -> Tensor:
        """``[len(numbers), L]`` bits of the tiles numbered ``mask * per_mask + tile``."""
        numbers = move(numbers, self._tiles.device)
        if self._flat is not None:
            return self.bits(take(self._flat, numbers))
        return self.bits(self._tiles[numbers // self.per_mask, numbers % self.per_mask].reshape(-1, self.length))

    def columns(self) -> Tensor:
        """``[N, W]`` bits: the columns in which each mask has a pixel."""
        tiles = self._tiles
        return self.bits((tiles.view(torch.uint8) if tiles.dtype == torch.bool else tiles).amax((1, 2)))
