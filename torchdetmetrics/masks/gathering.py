"""Copies chosen rows of several images' planes into one buffer, a bufferful at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

Gather = Callable[[], object]


def shared_buffer(model: Tensor, sizes: Sequence[int], width: int) -> list[Tensor]:
    """Return ``[size, width]`` parts of one buffer like ``model``, to be used one after the other.

    They have a common middle, so that each core mostly writes where it has written before. Taking over another core's
    cache lines can cost more than the copy itself.
    """
    largest = max(sizes, default=0)
    buffer = model.new_empty(largest, width)
    return [buffer.narrow(0, (largest - size) // 2, size) for size in sizes]


def gathers(
    planes: Mapping[int, Tensor], counts: Sequence[int], index: Tensor, parts: Sequence[Tensor], blank: float
) -> list[list[Gather]]:
    """Return the calls that fill each of the ``parts``. Planning all first keeps Python out of the cold caches.

    Args:
        planes: ``[N, height, width]`` in any layout, by image. Beyond their width, the parts get ``blank``.
        counts: How many rows each image gives.
        index: All those rows, each numbered ``plane * height + row`` within its image.
    """
    work: list[list[Gather]] = []
    narrowest: list[int] = []
    done = filled = room = 0
    for image, count in enumerate(counts):
        if not count:
            continue
        own, stop = planes[image], done + count
        number, height, width = own.shape
        in_order = own.stride(2) == 1 and (number == 1 or own.stride(0) == height * own.stride(1))
        gather = partial(torch.index_select, own.view(-1, width), 0) if in_order else partial(_gather_strided, own)
        while done < stop:
            if filled == room:
                part = parts[len(work)]
                filled, room = 0, part.shape[0]
                work.append([])
                narrowest.append(width)
            size = min(stop - done, room - filled)
            out = part if part.shape == (size, width) else part[filled : filled + size, :width]
            work[-1].append(partial(gather, index[done : done + size], out=out))
            done, filled, narrowest[-1] = done + size, filled + size, min(narrowest[-1], width)
    for calls, part, width in zip(work, parts, narrowest):
        if width < part.shape[1]:
            calls.insert(0, partial(part[:, width:].fill_, blank))
    return work


def _gather_strided(planes: Tensor, index: Tensor, out: Tensor) -> Tensor:
    return out.copy_(planes[index // planes.shape[1], index % planes.shape[1]])
