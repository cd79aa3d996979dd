"""Cuts the pixels of masks into fewer, longer rows than the image has.

That changes no area and no intersection. It leaves fewer rows to plan, and a CPU searches and copies rows of some
thousand pixels half again as fast as those of an image.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from torch import Tensor

from .base import image_sizes
from .words import COUNTABLE

_LONGEST = 4 * COUNTABLE  # bytes
_MOST_PADDING = 1.5  # Rows are padded to the batch's longest, which may not multiply the pixels by more than this.


def long_row_sizes(sides: Sequence[Sequence[Any]]) -> np.ndarray | None:
    """Return ``[I, 2]``: the number and length of rows for each image, or ``None`` if the masks keep their own."""
    forms = [masks for side in sides for masks in side if not isinstance(masks, list)]
    if not forms or not all(isinstance(each, Tensor) and each.is_contiguous() for each in forms):
        return None
    sizes = np.maximum(*map(image_sizes, sides))
    pixels, longest = sizes.prod(1), max(_LONGEST // forms[0].itemsize, COUNTABLE)
    while longest > sizes[:, 1].max():
        lengths = np.array([_largest_divisor(each, longest) for each in pixels.tolist()])
        rows = pixels // lengths
        if rows.sum() * lengths.max() <= _MOST_PADDING * pixels.sum():
            return np.stack([rows, lengths * (rows > 0)], 1)
        longest //= 2
    return None


@lru_cache(maxsize=1 << 14)
def _largest_divisor(number: int, most: int) -> int:
    return int(np.flatnonzero(number % np.arange(1, most + 1) == 0)[-1]) + 1 if number else 1
