"""The orders in which loaders deal a data set to the ranks.

Real loaders pad in one way: they deal the first images again after the last, until all ranks hold equally many.
``DistributedSampler`` deals image by image, and Accelerate batch by batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_LARGEST_GUESS = 256  # images in a batch
_LARGEST_ONLY_BATCH = 32  # A rank's only update is more likely a whole epoch if it is larger.


class Dealing(NamedTuple):
    """One way in which the images may have been dealt."""

    order: np.ndarray  # the rows of all images as they were dealt, padding included
    round_size: int  # how many images the ranks got in the last round; the padding is shorter than that
    guessed: bool = False  # The calls of ``update()`` do not show this dealing, so it takes stronger evidence.


def dealings(batch_sizes: Sequence[Sequence[int]], by_batch: bool) -> list[Dealing]:
    """Return the dealings of rows that lie rank after rank, the likeliest first.

    Args:
        batch_sizes: For each rank, the number of images in each call of ``update()``.
        by_batch: Whether the process runs under a library that deals batch by batch.
    """
    world, first, counts = len(batch_sizes), list(batch_sizes[0]), [sum(sizes) for sizes in batch_sizes]
    step = np.concatenate([np.arange(count) for count in counts])
    batch = np.concatenate([np.repeat(np.arange(len(sizes)), sizes) for sizes in batch_sizes])
    alike = all(list(sizes) == first for sizes in batch_sizes)
    whole_epoch = len(first) == 1 and first[0] > _LARGEST_ONLY_BATCH
    shown = [
        Dealing(np.argsort(step, kind="stable"), world),
        Dealing(np.argsort(batch, kind="stable"), world * first[-1] if alike else 0, guessed=whole_epoch),
    ]
    # A loop may call update() for each image, or once for the whole epoch.
    units = [unit for unit in range(2, min(counts[0], _LARGEST_GUESS) + 1) if counts[0] % unit == 0]
    guessed = [Dealing(np.argsort(step // unit, kind="stable"), world * unit, guessed=True) for unit in units]
    return (shown[::-1] if by_batch else shown) + guessed


def gathered_dealings(total: int, world: int) -> list[Dealing]:
    """Return the dealings of rows that the caller has gathered from ``world`` ranks, after each batch or the epoch."""
    if total % world:
        return []
    count, rows = total // world, np.arange(total)
    by_epoch = [each._replace(guessed=True) for each in dealings([[count]] * world, by_batch=False)]
    by_batch = [Dealing(rows, each.round_size, guessed=True) for each in by_epoch]
    for size in range(2, min(count, _LARGEST_GUESS + 1)):  # A sampler's last batch may be smaller.
        full = count // size * size * world
        parts = rows[:full].reshape(-1, world, size).transpose(0, 2, 1), rows[full:].reshape(world, -1).T
        by_batch.append(Dealing(np.concatenate([part.ravel() for part in parts]), world, guessed=True))
    return by_batch + by_epoch
