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

    A running sum fills the words from the one where a run begins up to the one where it ends. Those two are mended.
    """
    flat, word = words.view(-1), (ends >> 6).view(-1)
    steps = torch.ones_like(ends)
    steps[0].neg_()
    flat.scatter_add_(0, word, steps.view(-1)).cumsum_(0)
    flat.scatter_add_(0, word, (steps << ends.bitwise_and_(63)).sub_(steps).view(-1))


def remove_interiors(words: Tensor, last_lines: Tensor, reach: int) -> None:
    """Clear each pixel around which all are set as far as ``reach``, in a square. Masks end with ``last_lines``."""
    if len(words) <= 2 * reach:
        return
    interior = (words[:-1] & words[1:]).index_fill_(0, last_lines[:-1], 0)  # Lines of two masks are no neighbors.
    for step in _doubling(1, 2 * reach):
        interior = interior[:-step] & interior[step:]
    flat, within_words = interior.view(-1), min(reach + 1, 64)
    _erode_within_words(flat, within_words)
    for step in (*_doubling(within_words, reach + 1), -reach):
        flat &= _shifted(flat, step)
    words[reach:-reach] ^= interior


def _erode_within_words(flat: Tensor, length: int) -> None:
    """Keep the bits that begin a run of this ``length``, up to 64.

    A shift repeats a word's last bit, as if its run went on. How far it does is told by the next word's first 0.
    """
    spare = torch.empty_like(flat)
    allowed = (flat + 1).bitwise_xor_(flat).bitwise_left_shift_(64 - length).bitwise_or_((1 << 64 - length) - 1)
    for step in _doubling(1, length):
        flat &= torch.bitwise_right_shift(flat, step, out=spare)
    flat[:-1].bitwise_and_(allowed[1:])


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
    shifted[:-1].bitwise_or_(flat[1:] << 64 - bits)
    return shifted[: len(flat) - (whole < 0)]


def bit_counts(words: Tensor, stops: Tensor) -> Tensor:
    """Return how many bits are set in each stretch of lines, given their ``stops``. The words are used up."""
    flat = words.view(-1)
    spare = flat >> 1
    flat -= spare.bitwise_and_(0x55 * _EACH_BYTE)  # These steps sum two bits, then four, eight, and all.
    torch.bitwise_right_shift(flat, 2, out=spare).bitwise_and_(0x33 * _EACH_BYTE)
    flat.bitwise_and_(0x33 * _EACH_BYTE).add_(spare)
    flat.add_(torch.bitwise_right_shift(flat, 4, out=spare)).bitwise_and_(0x0F * _EACH_BYTE)
    totals = flat.mul_(_EACH_BYTE).bitwise_right_shift_(56).cumsum_(0)
    return totals.index_select(0, stops * words.shape[1] - 1).diff(prepend=totals.new_zeros(1))
