"""Checks and decodes COCO's run-length encoding (RLE). pycocotools is needed only to encode."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from numbers import Integral
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..exceptions import require
from ..ops.devices import slices_within
from ..ops.indexing import host_ranges

MAX_PIXELS = 1 << 30  # 32,768 x 32,768; pycocotools counts in 32 bits
_CHARACTERS = 1 << 17  # decoded at once


@cache
def codec() -> ModuleType:
    """Return ``pycocotools.mask``, which is an optional dependency."""
    return require("pycocotools.mask", "rle", "Drawing polygons or run-length encoding masks")


def size_of(mask: Any) -> tuple[int, int]:
    """Return the height and width of an encoded mask."""
    try:
        height, width = map(int, mask["size"])
    except (KeyError, TypeError, ValueError):
        raise ValueError("Expected each encoded mask as {'size': [height, width], 'counts': ...}.") from None
    return height, width


def compressed(mask: Any) -> dict[str, Any]:
    """Return either form of RLE as the one with ``counts`` in text or bytes."""
    height, width = size_of(mask)
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise ValueError(f"expected a mask of 1 to {MAX_PIXELS:,} pixels, found {height}x{width}.")
    counts = mask.get("counts")
    if isinstance(counts, (str, bytes)):
        return {"size": [height, width], "counts": counts}
    whole = isinstance(counts, list) and all(isinstance(count, Integral) for count in counts)
    if not whole or min(counts, default=0) < 0 or sum(counts) != height * width:
        raise ValueError(f"expected run lengths from 0 up that add up to {height}x{width} pixels, found others.")
    return codec().frPyObjects({"size": [height, width], "counts": counts}, height, width)


def as_text(mask: dict[str, Any]) -> dict[str, Any]:
    """Return a compressed mask as JSON holds it."""
    return {"size": list(map(int, mask["size"])), "counts": counts_of(mask).decode()}


class CheckedMasks(list):
    """This list holds one image's masks, which a reader has found to be of one size and to have ``counts`` as text."""


class CanvasMasks(CheckedMasks):
    """These are polygons that were drawn on a canvas which merely holds them, as nothing says their image's size."""


def of_one_image(masks: Sequence[Any], place: str) -> list[dict[str, Any]]:
    """Return one image's masks compressed, and raise unless they have one size."""
    if isinstance(masks, CheckedMasks):
        return masks
    try:
        result = list(map(compressed, masks))
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
    if other := [mask["size"] for mask in result if mask["size"] != result[0]["size"]]:
        raise ValueError(
            f"{place}: expected the masks of an image to have one size, found {result[0]['size']} and {other[0]}."
        )
    return result


def counts_of(mask: dict[str, Any]) -> bytes:
    """Return the ``counts`` of a compressed mask, which may be text or bytes."""
    counts = mask["counts"]
    return counts.encode() if isinstance(counts, str) else counts


class Runs(NamedTuple):
    """The runs of set pixels of N masks. Positions count down each column in turn."""

    ends: np.ndarray  # [R, 2] where each run begins and has ended
    counts: np.ndarray  # [N]

    def areas(self) -> np.ndarray:
        """Return the number of each mask's pixels."""
        areas, filled = np.zeros_like(self.counts), np.flatnonzero(self.counts)
        areas[filled] = np.add.reduceat(self.ends[:, 1] - self.ends[:, 0], self.first()[filled])
        return areas

    def extents(self) -> np.ndarray:
        """Return ``[2, N]``: where each mask's first run begins, and where its last has ended."""
        extents, filled = np.zeros((2, len(self.counts)), np.int64), np.flatnonzero(self.counts)
        first = self.first()[filled]
        extents[:, filled] = self.ends[first, 0], self.ends[first + self.counts[filled] - 1, 1]
        return extents

    def only(self, flags: np.ndarray) -> Runs:
        """Return the same masks, with those that are not flagged made empty."""
        counts = self.counts * flags
        return Runs(self.ends.take(host_ranges(self.first(), counts), axis=0), counts)

    def first(self) -> np.ndarray:
        """Return where each mask's runs begin."""
        return np.cumsum(self.counts) - self.counts


def decode(texts: Sequence[str | bytes], pixels: np.ndarray, place: Callable[[int], str]) -> Runs:
    """Return the runs of masks of so many ``pixels``, and raise for a damaged one, which ``place`` names."""
    parts = list(_decoded_parts(texts, pixels, place)) or [Runs(np.zeros((0, 2), np.int64), np.zeros(0, np.int64))]
    return parts[0] if len(parts) == 1 else Runs(*map(np.concatenate, zip(*parts)))


def checked_areas(masks: Sequence[dict[str, Any]], place: Callable[[int], str]) -> np.ndarray:
    """Return the areas of compressed masks, and raise as :func:`decode` does."""
    pixels = np.array([mask["size"][0] * mask["size"][1] for mask in masks], np.int64)
    parts = _decoded_parts([mask["counts"] for mask in masks], pixels, place)
    return np.concatenate([np.zeros(0, np.int64), *(runs.areas() for runs in parts)])


def _decoded_parts(texts: Sequence[Any], pixels: np.ndarray, place: Callable[[int], str]) -> Iterator[Runs]:
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    for part in slices_within(lengths, _CHARACTERS):
        runs, valid = _decode(_joined(texts[part]), lengths[part], pixels[part])
        if runs is None:
            raise ValueError(
                f"{place(part.start + int(np.argmin(valid)))}: expected run lengths that add up to the mask's size, "
                "found a damaged 'counts' string or a wrong 'size'. Encode the mask again."
            )
        yield runs


def _joined(texts: Sequence[Any]) -> bytes:
    """Return one byte for each character. One that is not ASCII becomes a byte that no encoding holds."""
    if set(map(type, texts)) == {bytes}:
        return b"".join(texts)
    try:
        joined = "".join(texts)
    except TypeError:
        joined = "".join(text if isinstance(text, str) else text.decode("latin-1") for text in texts)
    return (joined if joined.isascii() else re.sub(r"[^\0-\x7f]", "!", joined)).encode()


def _decode(text: bytes, lengths: np.ndarray, pixels: np.ndarray) -> tuple[Runs | None, np.ndarray]:
    """Return the runs of joined strings if all are well formed, and which of them are.

    A character holds 5 bits of a signed number, lowest first, and a bit for "more follows". From the fourth on, a
    number is the difference from the length two before it. Lengths alternate, background first.
    """
    codes = np.frombuffer(text, dtype=np.uint8) - np.uint8(48)
    text_ends = np.cumsum(lengths)
    valid = lengths > 0
    valid[valid] = codes[text_ends[valid] - 1] < 32
    valid[np.searchsorted(text_ends, np.flatnonzero(codes > 63), side="right")] = False
    if not valid.all():
        return None, valid

    more = codes >= 32
    numbers = ((codes[~more].view(np.int8) ^ 16) - 16).astype(np.int64)
    continued = np.flatnonzero(more)
    place = np.flatnonzero(~more[continued + 1])  # Each long number is built from its last digit back to its first.
    digit, number = continued[place], continued[place] - place
    for _ in range(6):
        numbers[number] = numbers[number] * 32 + (codes[digit] & 31)
        going = more[digit - 1]
        digit, number = digit[going] - 1, number[going]
        if not len(digit):
            break
    valid[np.searchsorted(text_ends, digit, side="right")] = False

    # Two interleaved running sums undo the differences. Each string's own begin at its second and third number.
    stops = text_ends - np.searchsorted(continued, text_ends)
    counts = np.diff(stops, prepend=0)
    first = stops - counts
    leading = numbers[first]
    numbers[first] = 0
    for parity in (0, 1):
        _restarting_sums(numbers[parity::2], (first + 1 - parity) // 2)
    numbers[first] = leading
    valid[np.searchsorted(stops, np.flatnonzero(numbers < 0), side="right")] = False
    _restarting_sums(numbers, first)
    valid &= numbers[stops - 1] == pixels
    if not valid.all():
        return None, valid
    return Runs(np.delete(numbers, stops[counts % 2 == 1] - 1).reshape(-1, 2), counts // 2), valid


def _restarting_sums(values: np.ndarray, starts: np.ndarray) -> None:
    """Replace values by their running sums, which begin anew at each of the ascending ``starts``, from 0 on."""
    starts = starts[(np.diff(starts, append=len(values)) > 0)]
    values[starts[1:]] -= np.add.reduceat(values, starts)[:-1]
    np.cumsum(values, out=values)
