"""Counts and draws rows of pixels eight at a time.

Eight pixels of 0 or 1 are one int64 *word*, and up to 255 words add up without a byte overflowing into the next. So one
vectorized sum reads a row, and only the eight bytes of each total remain to be added.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import hand_over
from ..ops.indexing import nonzero_rows, positions, take

COUNTABLE = 255 * 8  # the most pixels that one sum of words can count
_ALL_SET = 0x0101_0101_0101_0101


def padded_width(width: int) -> int:
    """Return the least width from this one up that :func:`word_sums` takes."""
    return width + -width % (8 * -(-width // COUNTABLE))


def word_sums(pixels: Tensor) -> Tensor:
    """Sum each row of ``pixels [R, padded width]``, uint8 zeros and ones, as words for :func:`pixel_counts`."""
    return pixels.view(torch.int64).view(len(pixels), -(-pixels.shape[1] // COUNTABLE), -1).sum(2)


def pixel_counts(sums: Sequence[Tensor]) -> Tensor:
    """Return the float64 number of set pixels in each row of all these word sums."""
    return (torch.cat(list(sums)) if len(sums) > 1 else sums[0]).view(torch.uint8).sum(1, dtype=torch.float64)


def segment_sums(counts: Tensor, lengths: np.ndarray) -> Tensor:
    """Return the sums of float64 counts over consecutive segments of these lengths."""
    return torch.segment_reduce(counts, "sum", lengths=hand_over(lengths, counts.device), unsafe=True)


def column_sums(pixels: Tensor) -> Tensor:
    """Return for each row of such pixels the sum of the columns that are set. A product's top byte sums a word."""
    words = pixels.view(torch.int64)
    counts, within = ((words * weights).bitwise_right_shift_(56) for weights in (_ALL_SET, 0x0001_0203_0405_0607))
    return within.addcmul_(counts, positions(words.shape[1], words), value=8).sum(1)


def nonzero_bytes(flags: Tensor) -> Tensor:
    """Return where uint8 flags, a multiple of eight, are not 0. If few are, searching words first is faster."""
    words = nonzero_rows(flags.view(torch.int64))
    word, byte = take(flags.view(torch.int64), words).view(torch.uint8).view(-1, 8).nonzero().unbind(1)
    return torch.add(byte, take(words, word), alpha=8)


def drawn(position: Tensor, step: Tensor, rows: int, width: int) -> Tensor:
    """Return uint8 ``[rows, width]`` pixels whose value changes by ``step``, 1 or -1, at each flat ``position``.

    A step changes the rest of its word and all of the following ones, so a running sum over words draws the runs.
    """
    word = position >> 3
    whole = step * _ALL_SET
    rest = whole << (position & 7).mul_(8)
    words = position.new_zeros(rows * width // 8 + 2).scatter_add_(0, word, rest)
    words[1:].scatter_add_(0, word, whole.sub_(rest))
    return words.cumsum_(0)[:-2].view(torch.uint8).view(rows, width)
