"""Counts the pixels of each pair of a true and a predicted value. It is the only step that looks at pixels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import budget, download, hand_over, move, slices_within
from ..ops.indexing import concatenated, nonzero_rows, positions, take, tally

_MIXER = 0x2545F4914F6CDD1D


class Histogram(NamedTuple):
    """On the host, one row for each pair of values that shares pixels in an image. A pair may have several rows."""

    image: np.ndarray
    true: np.ndarray  # [rows, channels]
    predicted: np.ndarray  # [rows, channels]
    pixels: np.ndarray
    moment: np.ndarray  # the sum of 2 n + 1 over the pixels' numbers n in their image, which tells where they lie


def joint_histogram(true: Sequence[Tensor], predicted: Sequence[Tensor], device: torch.device) -> Histogram:
    """Return the histogram of maps ``[pixels, channels]`` of integers. A batch of moderate size takes 3 host syncs."""
    sizes, channels = np.array([each.shape[0] for each in true]), true[0].shape[1]
    tables = []
    for images in slices_within(sizes, budget(device).pixels):
        table = _of_chunk(true[images], predicted[images], sizes[images], device)
        table[2] += images.start
        tables.append(table)
    table = np.concatenate(tables, axis=1)
    return Histogram(table[2], table[3 : 3 + channels].T, table[3 + channels :].T, table[0], table[1])


def _of_chunk(
    true: Sequence[Tensor], predicted: Sequence[Tensor], sizes: np.ndarray, device: torch.device
) -> np.ndarray:
    """Return rows of pixels, moments, images and both sides' values. The maps are read in parts that fit the cache."""
    origins, parts = np.append(0, np.cumsum(sizes)), []
    for images in slices_within(sizes, budget(device).cells):
        sides = [concatenated([move(each, device) for each in side[images]]) for side in (true, predicted)]
        start = _run_starts(sides, sizes[images])
        parts.append((take(sides[0], start), take(sides[1], start), start.add_(int(origins[images.start]))))
    *values, start = map(concatenated, zip(*parts))
    ends = hand_over(origins[1:], device)
    columns = [torch.bucketize(start, ends, right=True), *(each.long() for side in values for each in side.unbind(1))]
    lengths = start.diff(append=ends[-1:]) if len(start) else start
    leader = _leaders(columns)
    pixels, moment = (tally(leader, len(start), each) for each in (lengths, lengths.add(start, alpha=2).mul_(lengths)))
    rows = nonzero_rows(pixels)
    (table,) = download([torch.stack([take(each, rows) for each in (pixels, moment, *columns)])])
    return np.vstack([table[0], table[1] - 2 * origins[table[2]] * table[0], table[2:]])


def _run_starts(sides: list[Tensor], sizes: np.ndarray) -> Tensor:
    """Return where the runs of pixels begin along which neither side changes. They are far fewer than the pixels."""
    differs = [side[1:] ^ side[:-1] for side in sides]  # On a CPU this is vectorized, and a comparison is not.
    changes = sides[0].new_empty(len(sides[0]), dtype=torch.bool)
    torch.bitwise_or(_any(differs[0]), _any(differs[1]), out=changes[1:])
    return nonzero_rows(changes.index_fill_(0, hand_over((np.cumsum(sizes) - sizes)[sizes > 0], changes.device), True))


def _any(values: Tensor) -> Tensor:
    """Return whether any of ``[N, 1 or 2]`` values is not 0. Two flags are read as one number."""
    return (values if values.shape[1] == 1 else values.bool().contiguous().view(torch.int16)).bool().view(-1)


def _leaders(columns: list[Tensor]) -> Tensor:
    """Return for each row an equal one, mostly the same for all equal rows. A table of hashes saves sorting them."""
    rows, bits = positions(len(columns[0]), columns[0]), len(columns[0]).bit_length()
    slot = torch.zeros_like(rows)
    for column in columns:
        slot.add_(column).mul_(_MIXER)
    slot.bitwise_right_shift_(64 - bits).bitwise_and_((1 << bits) - 1)
    leader = take(rows.new_empty(1 << bits).scatter_(0, slot, rows), slot)
    collided = torch.zeros_like(rows)
    for column in columns:
        collided.bitwise_or_(take(column, leader).bitwise_xor_(column))
    return torch.where(collided.bool(), rows, leader)
