"""Maps of instance ids, as cells and nuclei are labeled. No instance is ever made a mask of its own."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import budget, download, hand_over, move, slices_within
from ..ops.indexing import nonzero_rows, stable_sort, take, tally
from ..structures.rows import join
from .forms import BACKGROUND, InstanceMap
from .runs import RunMasks


def read_maps(
    maps: Sequence[Tensor], listed: Sequence[Sequence[int] | None], places: Sequence[str]
) -> list[InstanceMap]:
    """Return the runs of ``[height, width]`` maps.

    Args:
        listed: For each map, the ids of its masks in their order. Without them, they are all ids above 0, ascending.
    """
    result = []
    for part in slices_within([each.numel() for each in maps], budget(maps[0].device).pixels):
        result += _read_together(maps[part], listed[part], places[part])
    return result


def _read_together(
    maps: Sequence[Tensor], listed: Sequence[Sequence[int] | None], places: Sequence[str]
) -> list[InstanceMap]:
    device, (heights, widths) = maps[0].device, np.array([each.shape for each in maps]).T
    flat = join([move(each, device).reshape(-1) for each in maps])
    row_bounds = np.cumsum(np.append(0, np.repeat(widths, heights)))
    changes = flat.new_empty(len(flat), dtype=torch.bool)
    torch.ne(flat[1:], flat[:-1], out=changes[1:])
    start = nonzero_rows(changes.index_fill_(0, hand_over(row_bounds[:-1], device), True))

    origins = hand_over(np.cumsum(np.append(0, heights * widths)), device)
    image = torch.bucketize(start, origins[1:], right=True)
    ids, number = take(flat, start).unique(return_inverse=True)
    present, number = number.add_(image, alpha=len(ids)).unique(return_inverse=True)
    host_ids = ids.cpu().double().numpy() if ids.is_floating_point() else ids.long().cpu().numpy()
    host_present, ends = download([present, torch.searchsorted(start, origins)])

    of_image, which = np.divmod(host_present, len(ids))
    own_ids = np.split(host_ids[which], np.searchsorted(of_image, np.arange(1, len(maps))))
    masks, counts = zip(*map(_mask_numbers, own_ids, listed, places))
    runs = torch.stack([start - take(origins, image), take(hand_over(np.concatenate(masks), device), number)])
    sizes = zip(heights.tolist(), widths.tolist())
    return list(map(InstanceMap, runs.split(np.diff(ends).tolist(), 1), counts, sizes))


def _mask_numbers(ids: np.ndarray, listed: Sequence[int] | None, place: str) -> tuple[np.ndarray, int]:
    """Return the mask that each of a map's ascending ``ids`` stands for, and how many masks the map has."""
    if listed is not None:
        numbers = {each: number for number, each in enumerate(listed)}
        return np.array([numbers.get(each, BACKGROUND) for each in ids.tolist()], np.int64), len(listed)
    if len(bad := ids[~((ids >= 0) & (ids == np.floor(ids)))]):
        fix = "If the background is -1 and ids begin at 0, add 1." if bad[0] < 0 else "Resize it with mode='nearest'."
        raise ValueError(f"{place}: expected 0 for the background and whole ids above it, found {bad[0]:g}. {fix}")
    return np.where(ids > 0, np.cumsum(ids > 0) - 1, BACKGROUND), int((ids > 0).sum())


class MapMasks(RunMasks):
    """The masks of maps. All images' runs lie on one line, with background between them."""

    def __init__(self, images: Sequence[Any], places: Sequence[str], device: torch.device) -> None:
        super().__init__(images, places, device)
        filled = np.flatnonzero(np.diff(self.bounds))
        # A run of background precedes the first image, and follows each.
        gaps = np.stack([np.append(0, self.sizes[filled].prod(1)), np.full(len(filled) + 1, BACKGROUND)])
        opening, *closers = hand_over(gaps, device).split(1, 1)
        parts = [part for n, closer in zip(filled.tolist(), closers) for part in (move(images[n].runs, device), closer)]
        self._local, mask = torch.cat([opening, *parts], 1)
        frames = np.stack([filled << 40, self.bounds[filled], self.sizes[filled, 1]])
        counts = [images[image].runs.shape[1] + 1 + (image == filled[0]) for image in filled.tolist()]
        self._origin, first_mask, self._width = hand_over(np.repeat(frames, counts, axis=1), device)
        self._mask = first_mask.add_(mask).clamp_(max=len(self))  # The background is a mask after all others.
        self._lengths = self._local.diff(append=self._local[-1:])  # It means nothing for the background.

    def areas(self) -> Tensor:
        """Return the number of each mask's pixels."""
        return tally(self._mask, len(self) + 1, self._lengths)[:-1]

    def marks(self) -> Tensor:
        return tally(self._mask, len(self) + 1, self._local * self._lengths)[:-1]

    def joint_histogram(self, other: MapMasks) -> tuple[Tensor, Tensor, Tensor]:
        """Return the pairs of a mask here and one there that share pixels, in order, and how many they share."""
        start, order = stable_sort(torch.cat([each._origin[1:] + each._local[1:] for each in (self, other)]))
        own_run = (order[:-1] < len(self._local) - 1).cumsum(0)  # how many of this side's runs have begun
        own = take(self._mask, own_run)
        others, lengths = take(other._mask, torch.arange(1, len(order), device=self.device).sub_(own_run)), start.diff()
        both = nonzero_rows((own < len(self)) & (others < len(other)) & (lengths > 0))
        pairs, pair = take(others.add_(own, alpha=len(other)), both).unique(return_inverse=True)
        return pairs // len(other), pairs % len(other), tally(pair, len(pairs), take(lengths, both))

    def survey(self) -> list[Tensor]:
        steps, bounds = self._steps
        rows = steps[0, ::2]
        return [bounds, take(rows, bounds), take(rows.roll(1), bounds)]

    def extents(self, survey: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        bounds, first, last = survey
        self._step_bounds, filled = 2 * bounds, np.diff(bounds) > 0
        return first[:-1] * filled, (last[1:] + 1 - first[:-1]) * filled

    def steps(self) -> tuple[Tensor, np.ndarray]:
        return self._steps[0], self._step_bounds

    @cached_property
    def _steps(self) -> tuple[Tensor, Tensor]:
        """Return the two steps of each run, mask after mask, and where each mask's runs begin."""
        row, column = self._local // self._width, self._local % self._width
        masks, order = stable_sort(self._mask)
        numbers = hand_over(np.append([1, -1], np.arange(len(self) + 1)), self.device)
        up, down = numbers[:2, None].expand(2, len(row))
        steps = take(torch.stack([row, column, up, row, column + self._lengths, down], 1), order).view(-1, 3).T
        return steps, torch.searchsorted(masks, numbers[2:])
