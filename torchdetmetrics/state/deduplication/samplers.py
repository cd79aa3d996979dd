"""What a loader and its sampler say about the images that a rank was given."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from torch.utils.data import BatchSampler, DistributedSampler

_STOCK_PACKAGES = ("torch", "lightning", "pytorch_lightning", "lightning_fabric")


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
    ours = type(sampler).__iter__.__module__.split(".")[0] in _STOCK_PACKAGES
    dataset: Any = sampler.dataset
    return Shard(sampler.rank, sampler.num_replicas, len(dataset)) if stock and ours else None


class Delivery(NamedTuple):
    """What one rank knows of how it was given its images."""

    batch_sizes: list[int]
    shard: Shard | None
    by_batch: bool  # The process runs under Accelerate, whose loaders deal batch by batch.

    @staticmethod
    def here(batch_sizes: list[int], shard: Shard | None) -> Delivery:
        """Return this process's. Accelerate is recognized only if the program has imported it."""
        state = sys.modules.get("accelerate.state")
        return Delivery(batch_sizes, shard, state is not None and state.is_initialized())

    @staticmethod
    def from_json(values: list[Any]) -> Delivery:
        batch_sizes, shard, by_batch = values
        return Delivery(batch_sizes, shard and Shard(*shard), by_batch)
