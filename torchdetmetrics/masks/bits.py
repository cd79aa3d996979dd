"""Holds lines of pixels as bits, 64 to an int64 word with the first pixel lowest, and erodes and counts them.

``words [L, W]`` are the lines of several masks, one mask after the other. Each line ends with at least one 0.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

_BYTES_TO_BITS = 0x0102_0408_1020_4080  # A product with it has eight bytes of 0 or 1 as the bits of its last byte.
_EACH_BYTE = 0x0101_0101_0101_0101


def pack(pixels: Tensor, words: Tensor) -> None:
    """Write uint8 ``pixels [L, a multiple of 8]``, which are used up, to the start of the lines of ``words``."""
    packed = pixels.view(torch.int64).mul_(_BYTES_TO_BITS).view(torch.uint8)[:, 7::8]
    words.view(torch.uint8)[:, : packed.shape[1]] = packed


def draw(ends: Tensor, words: Tensor) -> None:
    """Set the runs that begin and have ended at the flat positions ``ends [2, R]``, in ``words`` of zeros.

    Each end changes the rest of its word and all of the following ones, so a running sum over words draws the runs.
    """
    flat, word, bit = words.view(-1), ends >> 6, 1 << (ends & 63)
    changes = flat.new_zeros(len(flat) + 1)
    bit[0].neg_()
    changes.scatter_add_(0, word.view(-1), bit.view(-1))
    bit.neg_()
    bit[0] -= 1
    bit[1] += 1
    changes[1:].scatter_add_(0, word.view(-1), bit.view(-1))
    torch.cumsum(changes[:-1], 0, out=flat)


def remove_interiors(words: Tensor, last_lines: Tensor, reach: int) -> None:
    """Clear each pixel around which all are set as far as ``reach``, in a square. Masks end with ``last_lines``."""
    if len(words) <= 2 * reach:
        return
    interior = (words[:-1] & words[1:]).index_fill_(0, last_lines[:-1], 0)
    for step in _doubling(2, 2 * reach + 1):
        interior = interior[:-step] & interior[step:]
    flat = interior.view(-1)
    for step in _doubling(1, reach + 1):
        flat &= _shifted(flat, step)
    flat &= _shifted(flat, -reach)
    words[reach:-reach] ^= interior


def _doubling(length: int, goal: int) -> Iterator[int]:
    """Yield the shifts by which a window of this length, joined with its shifted self, grows to the goal."""
    while length < goal:
        yield min(length, goal - length)
        length *= 2


def _shifted(flat: Tensor, step: int) -> Tensor:
    """Return the bits that lie ``step`` places further on, and zeros from beyond the ends."""
    whole, bits = divmod(step, 64)
    if whole:
        flat = torch.nn.functional.pad(flat, (-whole, whole + (whole < 0)))
    if not bits:
        return flat[: len(flat) - (whole < 0)]
    shifted = (flat >> bits).bitwise_and_((1 << 64 - bits) - 1)
    shifted[:-1].add_(flat[1:], alpha=1 << 64 - bits if bits > 1 else -1 << 63)
    return shifted[: len(flat) - (whole < 0)]


def bit_counts(words: Tensor, bounds: Tensor) -> Tensor:
    """Return how many bits are set between each two of the lines ``bounds``. The words are used up."""
    spare = words >> 1
    words -= spare.bitwise_and_(0x55 * _EACH_BYTE)  # These steps sum two bits, then four, eight, and all.
    torch.bitwise_right_shift(words, 2, out=spare).bitwise_and_(0x33 * _EACH_BYTE)
    words.sub_(spare, alpha=3)
    words.add_(torch.bitwise_right_shift(words, 4, out=spare)).bitwise_and_(0x0F * _EACH_BYTE)
    totals = words.new_zeros(len(words) + 1)
    torch.cumsum(words.mul_(_EACH_BYTE).bitwise_right_shift_(56).sum(1), 0, out=totals[1:])
    return totals.index_select(0, bounds).diff()
