"""Decides which of the ranks' images count, and in which order. Every rank comes to the same decision."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...exceptions import warn
from ...matching.lanes import Lanes
from ...matching.matches import Matches
from .dealing import Dealing, dealings, gathered_dealings
from .likeness import Likeness, spread
from .padding import cut_to_size, without_padding
from .samplers import Delivery, Shard

_SAME_SEQUENCE = 0.95  # the share of images whose predictions must nearly agree, since a GPU's may vary
_CLEARLY_DIFFERENT = 3  # times the distance within which predictions nearly agree


def image_order(
    merged: Matches, lanes: Lanes, deliveries: Sequence[Delivery], dataset_size: int | None, judge_ids: bool = True
) -> np.ndarray:
    """Return the rows of ``merged.images`` that count, by id or else by their position in the data set.

    The rows lie rank after rank. Within one process every image counts. Without ``judge_ids``, an id that is repeated
    other than as padding is left to the caller.
    """
    order = np.arange(len(merged.images))
    if len(deliveries) > 1 and len(order):
        counts = [sum(delivery.batch_sizes) for delivery in deliveries]
        shards = [delivery.shard for delivery in deliveries if delivery.shard is not None]
        size = shards[0].size if shards else dataset_size
        if _follow_samplers(shards, counts):
            order = _by_samplers(shards, counts[0])
        else:
            order = _by_content(Likeness(merged, lanes), deliveries, counts, size, judge_ids)
        if size is not None and len(order) > size:
            warn(
                f"The ranks saw {len(order)} images of a data set of {size}, which a sampler's padding does not "
                "explain, so all of them count. Call reset() after each epoch, and give each target an 'image_id'."
            )
    return order if merged.ids is None else order[np.argsort(merged.ids[order], kind="stable")]


def without_repeats(merged: Matches, lanes: Lanes, order: np.ndarray) -> np.ndarray:
    """Return the first of each id among rows in ``order`` of their ids, which name the images of a ground truth.

    Raises:
        ValueError: An id is repeated with clearly different predictions.
    """
    assert merged.ids is not None
    ids, first, number = np.unique(merged.ids[order], return_index=True, return_inverse=True)
    repeats = np.flatnonzero(first[number] != np.arange(len(order)))
    distances = Likeness(merged, lanes).distance(order[repeats], order[first[number[repeats]]])
    if len(clashes := np.unique(number[repeats[distances > _CLEARLY_DIFFERENT]])):
        raise ValueError(
            f"With ground_truth, expected one set of predictions for each image, found clearly different ones for "
            f"{len(clashes)} of them, such as image_id {ids[clashes[0]].item()!r}. If they are of tiles or altered "
            "copies, merge them into one prediction in original pixels. Between epochs, call reset()."
        )
    return order[first]


def _follow_samplers(shards: Sequence[Shard], counts: Sequence[int]) -> bool:
    """A sampler gives all ranks equally many images, and pads by less than one round."""
    if len(shards) < len(counts) or len(set(counts)) > 1:
        return False
    return all((counts[0] - 1) * shard.replicas < shard.size for shard in shards)


def _by_samplers(shards: Sequence[Shard], count: int) -> np.ndarray:
    first, replicas, size = np.array(shards).T[:, :, None]
    position = np.arange(count) * replicas + first
    real = np.flatnonzero(position < size)
    return real[np.unique(position.ravel()[real], return_index=True)[1]]  # Model-parallel replicas share positions.


def _by_content(
    likeness: Likeness, deliveries: Sequence[Delivery], counts: list[int], size: int | None, judge_ids: bool
) -> np.ndarray:
    batch_sizes, world = [delivery.batch_sizes for delivery in deliveries], len(deliveries)
    possible = dealings(batch_sizes, by_batch=any(delivery.by_batch for delivery in deliveries))
    order = None
    if len(set(counts)) == 1:
        rows = np.arange(sum(counts)).reshape(world, -1)
        same_images = (likeness.keys[rows] == likeness.keys[rows[0]]).all() and _same_predictions(likeness, rows)
        if size is not None and (counts[0] < size or not same_images):
            order = cut_to_size(likeness, possible, size)
            if order is not None:
                return order
        if same_images:
            return _of_one_rank(likeness, batch_sizes[0], world, size)
        if size is None:
            order = without_padding(likeness, possible)
    order = possible[0].order if order is None else order
    return _each_id_once(likeness, order, np.repeat(np.arange(world), counts)) if judge_ids else order


def _same_predictions(likeness: Likeness, rows: np.ndarray) -> bool:
    """Return whether ranks that hold the same targets in their ``rows [ranks, N]`` hold the same images."""
    first, others = np.tile(rows[0], len(rows) - 1), rows[1:].ravel()
    if likeness.agreement(first, others) < _SAME_SEQUENCE:
        return False
    if likeness.ids is not None or likeness.targets.any():
        return True
    # All images have the same targets. In a still video, neighboring frames nearly agree too.
    telling = np.flatnonzero(likeness.has_detections[rows[0]])
    if not len(telling):
        return bool(likeness.has_objects.any())
    return likeness.identical(first, others) or all(
        likeness.resembles_only(rows[-1, n], n, np.delete(rows[0], n)) for n in spread(telling)
    )


def _of_one_rank(likeness: Likeness, batch_sizes: Sequence[int], world: int, size: int | None) -> np.ndarray:
    """Return the rows of rank 0, without any padding that the caller has gathered along with the images."""
    rows = np.arange(sum(batch_sizes))
    shown = Dealing(rows, batch_sizes[-1], guessed=True)
    if size is not None:
        order = cut_to_size(likeness, [shown, *gathered_dealings(len(rows), world)], size)
    elif (order := without_padding(likeness, [shown])) is None and (likeness.keys[rows[1:]] == likeness.keys[0]).any():
        order = without_padding(likeness, gathered_dealings(len(rows), world))
        if order is not None and len(rows) % len(order) == 0 and len(order) >= world:
            order = None  # The data set may hold each image several times, which changes no rate.
    return rows if order is None else order


def _each_id_once(likeness: Likeness, order: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """An id that stands on several ranks is one image, unless the ids seem to name tiles or altered copies."""
    if likeness.ids is None:
        return order
    ids = likeness.ids[order]
    _, first, number, uses = np.unique(ids, return_index=True, return_inverse=True, return_counts=True)
    repeats = np.flatnonzero(first[number] != np.arange(len(order)))
    repeated, originals = order[repeats], order[first[number[repeats]]]
    within_a_rank = len(np.unique(ids * (rank[-1] + 1) + rank[order])) < len(ids)
    if not len(repeats) or within_a_rank or not np.array_equal(likeness.targets[repeated], likeness.targets[originals]):
        return order
    copies = (uses > 1).mean() > 0.5 and likeness.agreement(repeated, originals) < 0.5
    return order if copies else order[np.sort(first)]
