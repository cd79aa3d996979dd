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
    """Return the histogram of maps ``[pixels, channels]`` of integers. Each chunk of images takes three host syncs."""
    sizes = np.array([len(each) for each in true])
    parts = []
    for images in slices_within(sizes, budget(device).pixels):
        sides = [concatenated([move(each, device) for each in side[images]]) for side in (true, predicted)]
        part = _of_chunk(sides, np.append(0, np.cumsum(sizes[images])))
        parts.append(part._replace(image=part.image + images.start))
    return Histogram(*map(np.concatenate, zip(*parts)))


def _of_chunk(sides: list[Tensor], origins: np.ndarray) -> Histogram:
    """Count runs of pixels along which neither side changes, which are far fewer than the pixels."""
    bounds = hand_over(origins, sides[0].device)
    changes = bounds.new_empty(len(sides[0]) + 1, dtype=torch.bool)
    torch.bitwise_or(_changes(sides[0]), _changes(sides[1]), out=changes[1:-1])
    edges = nonzero_rows(changes.index_fill_(0, bounds, True))
    start = edges[:-1]
    columns = [torch.bucketize(start, bounds[1:], right=True)]
    columns += [column.long() for side in sides for column in take(side, start).unbind(1)]
    leader = _leaders(columns)
    pixels, moment = (tally(leader, len(start), each.diff()) for each in (edges, edges * edges))
    rows = nonzero_rows(pixels)
    (table,) = download([torch.stack([take(each, rows) for each in (pixels, moment, *columns)])])
    counts, moments, image = table[:3]
    true, predicted = np.split(table[3:].T, [sides[0].shape[1]], axis=1)
    return Histogram(image, true, predicted, counts, moments - 2 * origins[image] * counts)


def _changes(values: Tensor) -> Tensor:
    """Return whether each of the pixels ``[N, 1 or 2]`` after the first differs from the one before it."""
    differs = (values[1:] ^ values[:-1]).bool()  # On a CPU this is vectorized, and a comparison is not.
    return (differs if values.shape[1] == 1 else differs.contiguous().view(torch.int16).bool()).view(-1)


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
