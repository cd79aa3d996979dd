"""Puts the images of all ranks into the order of the data set, each once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import BatchSampler, DistributedSampler

from .matches import Matches
from .problems import warn


class Shard(NamedTuple):
    """What a ``DistributedSampler`` gave one rank: every ``replicas``-th of ``size`` images, from ``rank`` on."""

    rank: int
    replicas: int
    size: int


def shard_of_loader(loader: Any) -> Shard | None:
    """``None`` unless the loader is sure to yield a stock ``DistributedSampler``'s indices in their order."""
    batches = getattr(loader, "batch_sampler", None)
    sampler = getattr(loader if batches is None else batches, "sampler", None)
    if not isinstance(sampler, DistributedSampler) or not getattr(loader, "in_order", True):
        return None
    if batches is not None and type(batches).__iter__ is not BatchSampler.__iter__:
        return None
    stock = type(sampler).__iter__.__qualname__ in ("DistributedSampler.__iter__", "DistributedSamplerWrapper.__iter__")
    ours = type(sampler).__iter__.__module__.split(".")[0] in (
        "torch",
        "lightning",
        "pytorch_lightning",
        "lightning_fabric",
    )
    dataset: Any = sampler.dataset
    return Shard(sampler.rank, sampler.num_replicas, len(dataset)) if stock and ours else None


def image_order(merged: Matches, counts: Sequence[int], shards: Sequence[Shard | None]) -> np.ndarray:
    """The rows of ``merged.images`` to keep, by id or else by position. Rank r's are the r-th run of ``counts``."""
    order = np.arange(len(merged.images))
    if len(counts) > 1:
        rank = np.repeat(np.arange(len(counts)), counts)
        step = order - np.repeat(np.cumsum(counts) - counts, counts)
        known = [shard for shard in shards if shard is not None]
        if _follow_samplers(known, counts):
            first, replicas, size = np.array(known).T[:, rank]
            position = step * replicas + first
            real = np.flatnonzero(position < size)
            order = real[np.unique(position[real], return_index=True)[1]]  # model-parallel replicas share positions
        else:
            order = _without_repeats(np.argsort(step, kind="stable"), rank, merged)
            if known and len(order) > known[0].size:
                warn(
                    f"The ranks saw {len(order)} images of a data set of {known[0].size}, which a DistributedSampler's "
                    "padding does not explain, so all of them count. Call reset() after each epoch, and give each "
                    "target an 'image_id'."
                )
    return order if merged.ids is None else order[np.argsort(merged.ids[order], kind="stable")]


def _follow_samplers(shards: Sequence[Shard], counts: Sequence[int]) -> bool:
    """A sampler gives all ranks equally many images, and pads by less than one round."""
    if len(shards) < len(counts) or len(set(counts)) > 1:
        return False
    return all((counts[0] - 1) * shard.replicas < shard.size for shard in shards)


def _without_repeats(order: np.ndarray, rank: np.ndarray, merged: Matches) -> np.ndarray:
    """An image with the same id and targets on two ranks counts once, unless ids repeat within a rank."""
    if merged.ids is None or merged.images.fingerprint is None:
        return order
    distinct, ids = np.unique(merged.ids, return_inverse=True)
    if len(distinct) == len(ids) or len(np.unique(ids * (rank[-1] + 1) + rank)) < len(ids):
        return order
    prints = np.unique(merged.images.fingerprint.cpu().numpy(), return_inverse=True)[1]
    first = np.unique((ids * len(ids) + prints)[order], return_index=True)[1]
    return order[np.sort(first)]
