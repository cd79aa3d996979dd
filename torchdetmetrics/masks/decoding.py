"""Decodes the ``counts`` of many run-length encoded masks at once, and refuses damaged ones."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ops.devices import slices_within
from ..ops.indexing import host_ranges
from .rle import MAX_PIXELS

Place = Callable[[int], str]

_CHARACTERS = 1 << 18  # decoded at once
_LONGEST_NUMBER = 7  # characters


class Runs(NamedTuple):
    """The runs of set pixels of N masks. Positions count down each column in turn."""

    ends: np.ndarray  # [R, 2] where each run begins and has ended
    counts: np.ndarray  # [N]

    def extents(self) -> np.ndarray:
        """Return ``[2, N]``: where each mask's first run begins, and where its last has ended."""
        extents, filled = np.zeros((2, len(self.counts)), np.int64), np.flatnonzero(self.counts)
        first = self.first()[filled]
        extents[:, filled] = self.ends[first, 0], self.ends[first + self.counts[filled] - 1, 1]
        return extents

    def first(self) -> np.ndarray:
        """Return where each mask's runs begin."""
        return np.cumsum(self.counts) - self.counts


class RunLengths(NamedTuple):
    """N masks as the lengths of their stretches, which alternate between background and runs, background first."""

    lengths: np.ndarray  # int32, mask after mask
    counts: np.ndarray  # [N] how many lengths each mask has
    areas: np.ndarray  # [N]
    start: np.ndarray  # [N] where the first run begins
    stop: np.ndarray  # [N] where the last has ended

    def runs(self, flags: np.ndarray | bool = True) -> Runs:
        """Return the runs of all masks, of which those that are not flagged are made empty."""
        counts = self.counts // 2 * flags
        ends = self.lengths.take(host_ranges(np.cumsum(self.counts) - self.counts, 2 * counts)).astype(np.int64)
        filled = np.flatnonzero(counts)
        ends[2 * np.cumsum(counts[filled[:-1]])] -= self.stop[filled[:-1]]  # Each mask begins at 0 again.
        return Runs(np.cumsum(ends, out=ends).reshape(-1, 2), counts)


def decode(texts: Sequence[str | bytes], pixels: np.ndarray, place: Place) -> RunLengths:
    """Return the lengths in masks of so many ``pixels``, and raise for a damaged one, which ``place`` names."""
    parts = list(_decoded_parts(texts, pixels, place)) or [RunLengths(*np.zeros((5, 0), np.int64))]
    return parts[0] if len(parts) == 1 else RunLengths(*map(np.concatenate, zip(*parts)))


def checked_areas(masks: Sequence[dict[str, Any]], place: Place) -> np.ndarray:
    """Return the areas of compressed masks, and raise as :func:`decode` does."""
    pixels = np.array([mask["size"][0] * mask["size"][1] for mask in masks], np.int64)
    parts = _decoded_parts([mask["counts"] for mask in masks], pixels, place)
    return np.concatenate([np.zeros(0, np.int64), *(part.areas for part in parts)])


def _decoded_parts(texts: Sequence[Any], pixels: np.ndarray, place: Place) -> Iterator[RunLengths]:
    sizes = np.fromiter(map(len, texts), np.int64, len(texts))

    def decoded(part: slice) -> RunLengths | None:
        numbers = _numbers(_joined(texts[part]), sizes[part])
        return numbers and _lengths(*numbers, pixels[part])

    for part in slices_within(sizes, _CHARACTERS):
        if (lengths := decoded(part)) is None:
            damaged = next(mask for mask in range(part.start, part.stop) if decoded(slice(mask, mask + 1)) is None)
            raise ValueError(
                f"{place(damaged)}: expected run lengths that add up to the mask's size, found a damaged 'counts' "
                "string or a wrong 'size'. Encode the mask again."
            )
        yield lengths


def _joined(texts: Sequence[Any]) -> bytes:
    """Return one byte for each character. One that is not ASCII becomes a byte that no encoding holds."""
    try:
        joined = "".join(texts)
    except TypeError:
        if set(map(type, texts)) == {bytes}:
            return b"".join(texts)
        joined = "".join(text if isinstance(text, str) else text.decode("latin-1") for text in texts)
    return (joined if joined.isascii() else re.sub(r"[^\0-\x7f]", "!", joined)).encode()


def _numbers(text: bytes, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the int32 numbers in joined strings of these ``sizes``, and where each string's stop, if none is damaged.

    A character holds 5 bits of a signed number, lowest first, and a bit for "more follows".
    """
    codes, text_ends = np.frombuffer(text, dtype=np.uint8) - np.uint8(48), np.cumsum(sizes)
    if not sizes.all() or codes.max() > 63 or codes[text_ends - 1].max() > 31:
        return None
    more = codes >= 32
    last_digits = codes.compress(~more).view(np.int8)
    last_digits ^= 16
    last_digits -= 16
    numbers, continued = last_digits.astype(np.int32), np.flatnonzero(more)
    place = np.flatnonzero(~more.take(continued + 1))  # Each long number is built from its last digit to its first.
    digit = continued.take(place)
    long, own = digit - place, np.arange(len(place))
    values = numbers.take(long).astype(np.int64)
    for _ in range(_LONGEST_NUMBER - 1):
        values[own] = values.take(own) * 32 + (codes.take(digit) & 31)
        going = np.flatnonzero(more.take(digit - 1))
        digit, own = digit.take(going) - 1, own.take(going)
        if not len(digit):
            break
    if len(digit) or np.abs(values).max(initial=0) > MAX_PIXELS:
        return None
    numbers[long] = values
    return numbers, text_ends - np.searchsorted(continued, text_ends)


def _lengths(numbers: np.ndarray, stops: np.ndarray, pixels: np.ndarray) -> RunLengths | None:
    """Turn the numbers into lengths, if those add up. From the fourth on, each is the difference from two before it."""
    first = np.append(0, stops[:-1])
    counts, leading = stops - first, numbers[first]
    numbers[first] = 0
    sums = np.zeros((2, len(first)), np.int64)
    for parity, own_sums in enumerate(sums):  # Two interleaved running sums, which each string begins anew.
        values, starts = numbers[parity::2], (first + 1 - parity) // 2
        filled = np.flatnonzero(starts < (stops + 1 - parity) // 2)
        starts = starts[filled]
        values[starts[1:]] -= np.add.reduceat(values, starts, dtype=np.int32)[:-1]
        np.cumsum(values, dtype=np.int32, out=values)
        own_sums[filled] = np.add.reduceat(values, starts, dtype=np.int64)
    numbers[first] = leading
    # No number is larger than this limit, so the first length to leave it shows before anything overflows.
    if numbers.view(np.uint32).max() > MAX_PIXELS or (sums.sum(0) + leading != pixels).any():
        return None
    areas, stop = np.where(first & 1, sums[0], sums[1]), pixels - numbers[stops - 1] * (counts & 1)
    return RunLengths(numbers, counts, areas, leading.astype(np.int64), stop)
