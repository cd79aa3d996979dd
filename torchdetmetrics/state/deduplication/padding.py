"""Finds a sampler's padding by its shape: in the order of dealing, a tail that repeats the head."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .dealing import Dealing
from .likeness import Likeness, spread

_AGREEMENT = 0.75  # the share of a tail's images whose predictions must nearly agree with the head's
_TRIED = 8  # tails that are tried where only the predictions can tell


class _Merit(NamedTuple):
    """How well a tail passes for padding. Merits are compared field by field."""

    proven: float  # how many of its images are shown to be repeats; one order's tail can be part of another's
    predictions_agree: bool
    kept: int  # Of two tails that the evidence cannot tell apart, the shorter is dropped.
    closeness: float


def without_padding(likeness: Likeness, dealings: Sequence[Dealing]) -> np.ndarray | None:
    """Return the rows of the real images in the order of the data set, or ``None`` if no padding shows."""
    if not dealings:
        return None
    occurrences = likeness.occurrences(dealings[0].order)
    tails = [
        (merit, dealing.order[:size])
        for dealing in dealings
        for size in _possible_sizes(likeness, dealing, occurrences)
        if (merit := _merit(likeness, dealing, size, occurrences))
    ]
    # Whole further passes over the targets, with other predictions, are altered copies of the data set.
    totals = {len(dealings[0].order), *(merit.kept for merit, _ in tails if merit.predictions_agree)}
    tails = [
        (merit, rows)
        for merit, rows in tails
        if merit.predictions_agree or not any(total > merit.kept and total % merit.kept == 0 for total in totals)
    ]
    return max(tails, key=lambda tail: tail[0])[1] if tails else None


def cut_to_size(likeness: Likeness, dealings: Sequence[Dealing], size: int) -> np.ndarray | None:
    """Return the rows of the real images of a data set of known size, or ``None`` if no dealing leads to it.

    Without ids, the likeliest dealing holds even if its tail has other targets, as random augmentation makes them.
    """
    padding = len(dealings[0].order) - size
    possible = [dealing for dealing in dealings if 0 <= padding < dealing.round_size]
    fitting = []
    for dealing in possible:
        tail, head = _tail_and_head(dealing.order, size)
        if any(
            keys is not None and np.array_equal(keys[tail], keys[head]) for keys in (likeness.targets, likeness.ids)
        ):
            fitting.append((likeness.distance(tail, head).sum(), dealing.order[:size]))
    if fitting:
        return min(fitting, key=lambda fit: fit[0])[1]
    return dealings[0].order[:size] if likeness.ids is None and 0 <= padding < dealings[0].round_size else None


def _tail_and_head(order: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """A data set that is smaller than its padding wraps around more than once."""
    return order[size:], order[np.arange(size, len(order)) % size]


def _possible_sizes(likeness: Likeness, dealing: Dealing, occurrences: np.ndarray) -> Iterator[int]:
    """Yield the sizes of data set for which the tail has the ids and targets of the head."""
    order, total = dealing.order, len(dealing.order)
    keys = likeness.keys[order]
    sizes = np.arange(max(total - dealing.round_size + 1, 1), total)
    sizes = sizes[keys[sizes] == keys[0]]
    if not len(sizes):
        return
    # Under a fixed camera every size fits. Where no proof is possible, only the closest predictions are worth trying.
    worth = occurrences[order[: dealing.round_size]].min() <= np.ceil(total / sizes)
    if not worth.all():
        distances = likeness.distance(order[sizes], order[:1])
        worth[np.lexsort([-sizes, distances])[:_TRIED]] = True
        worth[np.argmax(distances <= 1)] = True
    yield from (size for size in sizes[worth].tolist() if np.array_equal(keys[size:], keys[: total - size]))


def _merit(likeness: Likeness, dealing: Dealing, size: int, occurrences: np.ndarray) -> _Merit | None:
    """Weigh a tail that has the targets of the head. Return ``None`` if it may well be real images."""
    order = dealing.order
    tail, head = _tail_and_head(order, size)
    place = np.arange(len(order)) % size
    nowhere_else = occurrences[head] == np.bincount(place)[place[size:]]
    proven, agree = float(nowhere_else.sum()), likeness.agreement(tail, head) >= _AGREEMENT
    if (agree or proven) and len(unproven := np.flatnonzero(~nowhere_else & likeness.has_detections[tail])):
        alike = [likeness.resembles_only(tail[n], head[n], order[place != n % size]) for n in spread(unproven)]
        share = sum(alike) / len(alike)
        proven += len(unproven) * share if proven or share >= _AGREEMENT else 0
    if not dealing.guessed:
        enough = proven > 0 or likeness.identical(tail, head)
    elif likeness.ids is not None:
        enough = proven > 0 and (agree or len(np.unique(likeness.ids[order[:size]])) == size)
    else:  # The frames of a still video would pass for one image, which then indeed occurs nowhere else.
        enough = proven > 0 and (agree if size > 1 else likeness.identical(tail, head))
    return _Merit(proven, agree, size, -float(likeness.distance(tail, head).mean())) if enough else None
