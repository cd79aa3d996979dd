"""The orders in which loaders deal a data set to the ranks.

Real loaders pad in one way: they deal the first images again after the last, until all ranks hold equally many.
``DistributedSampler`` deals image by image, and Accelerate batch by batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_LARGEST_GUESS = 256  # images in a batch


class Dealing(NamedTuple):
    """One way in which the images may have been dealt."""

    order: np.ndarray  # the rows of all images as they were dealt, padding included
    round_size: int  # how many images the ranks got in the last round; the padding is shorter than that
    guessed: bool = False  # the calls of ``update()`` do not show this dealing, so it takes stronger evidence


def dealings(batch_sizes: Sequence[Sequence[int]], by_batch: bool) -> list[Dealing]:
    """Return the dealings of rows that lie rank after rank, the likeliest first.

    Args:
        batch_sizes: For each rank, the number of images in each call of ``update()``.
        by_batch: Whether the process runs under a library that deals batch by batch.
    """
    world, counts = len(batch_sizes), [sum(sizes) for sizes in batch_sizes]
    step = np.concatenate([np.arange(count) for count in counts])
    batch = np.concatenate([np.repeat(np.arange(len(sizes)), sizes) for sizes in batch_sizes])
    alike = all(list(sizes) == list(batch_sizes[0]) for sizes in batch_sizes)
    shown = [
        Dealing(np.argsort(step, kind="stable"), world),
        Dealing(np.argsort(batch, kind="stable"), world * batch_sizes[0][-1] if alike and counts[0] else 0),
    ]
    # A loop may call update() for each image, or once for the whole epoch.
    units = [unit for unit in range(2, min(counts[0], _LARGEST_GUESS) + 1) if counts[0] % unit == 0]
    guessed = [Dealing(np.argsort(step // unit, kind="stable"), world * unit, guessed=True) for unit in units]
    return shown[:: -1 if by_batch else 1] + guessed


def gathered_dealings(batch_sizes: Sequence[int], world: int) -> list[Dealing]:
    """Return the dealings of one rank's rows, each of whose batches the caller has gathered from ``world`` ranks."""
    result = [Dealing(np.arange(sum(batch_sizes)), batch_sizes[-1], guessed=True)]
    if not any(size % world for size in batch_sizes):
        batches = np.split(result[0].order, np.cumsum(batch_sizes)[:-1])
        result.append(Dealing(np.concatenate([rows.reshape(world, -1).T.ravel() for rows in batches]), world, True))
    return result
