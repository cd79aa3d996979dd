"""Index arithmetic on flat columns: gathers, ragged ranges and sorts, on any device."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_RADIX_FROM = 1 << 15  # On a CPU, torch sorts integers by radix from this length on.
_THREADS_FROM = 1 << 15
_RADIX_PAYS = _RADIX_FROM // 5
_SMALL_ENOUGH = 2048  # Labels below this need no renumbering to index a table.
_MANY_RUNS, _LONG_RUN = 1000, 8  # On a CPU, many short runs are written faster by a running sum than one by one.
_TABLE = 32  # A table of all keys beats a binary search up to this many entries per query.


def take(values: Tensor, index: Tensor) -> Tensor:
    """Return ``values[index]`` through ``index_select``, which on a CPU is faster than general indexing."""
    if values.ndim == 2 and values.shape[1] == 1:
        return values.squeeze(1).index_select(0, index).unsqueeze(1)
    return values.index_select(0, index)


def take_columns(values: Tensor, index: Tensor) -> Tensor:
    """Return ``values[:, index]``. A CPU takes long rows one by one, as threads would pass them between caches."""
    if not values.is_cpu or values.shape[0] * index.shape[0] <= _THREADS_FROM:
        return values.gather(1, index.expand(values.shape[0], -1))
    result = values.new_empty(values.shape[0], index.shape[0])
    for row, taken in zip(values.unbind(), result.unbind()):
        torch.index_select(row, 0, index, out=taken)
    return result


def nonzero_rows(flags: Tensor, count: int | None = None) -> Tensor:
    """Return the positions of the non-zero elements of a 1-D tensor. This is a host sync, unless ``count`` is known."""
    return (flags.nonzero() if count is None or flags.is_cpu else flags.nonzero_static(size=count)).squeeze(1)


def positions(size: int, like: Tensor) -> Tensor:
    """Return 0 to ``size - 1`` on the device of another tensor."""
    return torch.arange(size, device=like.device)


def concatenated(parts: Sequence[Tensor]) -> Tensor:
    """Do as ``torch.cat``, but do not copy a single part."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


def as_columns(rows: Tensor) -> Tensor:
    """Return a ``[C, N]`` view or copy of ``rows [N, ...]``, with all the numbers of a row in one column."""
    return rows.reshape(len(rows), math.prod(rows.shape[1:])).T


def run_heads(keys: Tensor) -> Tensor:
    """Return where each run of equal neighbors begins, among keys from 0 up. This is a host sync."""
    return nonzero_rows(keys.diff(prepend=keys.new_full((1,), -1)))


def continues_run(keys: Tensor) -> Tensor:
    """Return int64 ones where a key equals the one before it, and zeros elsewhere."""
    flags = torch.zeros_like(keys)
    torch.eq(keys[1:], keys[:-1], out=flags[1:])  # On a CPU, eq is vectorized only if it keeps the dtype.
    return flags.long()


def ranks_in_runs(owner: Tensor, counts: Tensor) -> Tensor:
    """Return each element's place in its run, given its ``owner`` among consecutive runs with these lengths."""
    return positions(len(owner), owner).sub_(take(starts(counts.long()), owner))


def starts(counts: Tensor) -> Tensor:
    """Return where each of consecutive runs with these lengths begins."""
    return counts.cumsum(0) - counts


def tally(index: Tensor, size: int, weights: Tensor | None = None) -> Tensor:
    """Return the integer sum of ``weights`` (default 1) per index value: ``bincount`` without its host syncs."""
    if weights is None and index.is_cpu:
        return torch.bincount(index, minlength=size)
    index = index.long()
    weights = index.new_ones(1).expand(len(index)) if weights is None else weights.long()
    return index.new_zeros(size).scatter_add_(0, index, weights)


def owners(counts: Tensor, total: int) -> Tensor:
    """Return for each of ``total`` elements in consecutive runs with these lengths the number of its run."""
    if counts.is_cpu and counts.shape[0] > max(total // _LONG_RUN, _MANY_RUNS):
        return tally(counts.cumsum(0), total + 1)[:total].cumsum_(0)
    return torch.repeat_interleave(counts.long(), output_size=total)


def spans(first: Tensor, counts: Tensor, total: int) -> tuple[Tensor, Tensor]:
    """Lay the ranges ``first[i] .. first[i] + counts[i]`` end to end, and return each element's ``i`` and value.

    The values have the dtype of ``first``.
    """
    owner, shift = owners(counts, total), (first - counts.cumsum(0, dtype=first.dtype)).add_(counts)
    return owner, take(shift, owner).add_(torch.arange(total, dtype=first.dtype, device=first.device))


def renumbering(rows: Tensor, size: int) -> Tensor:
    """Return for each of ``size`` old rows its place in ``rows``, or -1."""
    return rows.new_full((size,), -1).scatter_(0, rows, positions(len(rows), rows))


def narrowest(bound: int) -> torch.dtype:
    """Return the smallest integer dtype that holds 0 .. ``bound - 1``."""
    for dtype, limit in ((torch.uint8, 1 << 8), (torch.int16, 1 << 15), (torch.int32, 1 << 31)):
        if bound <= limit:
            return dtype
    return torch.int64


def stable_sort(keys: Tensor, bound: int | None = None) -> tuple[Tensor, Tensor]:
    """Return integer keys in ascending order, and that order. A ``bound`` saves a radix sort one pass per byte."""
    size = keys.shape[0]
    if bound is not None and size > _RADIX_PAYS:
        keys = keys.to(narrowest(bound))
    if keys.is_cpu and _RADIX_PAYS < size < _RADIX_FROM:
        return _sort_padded_for_radix(keys)
    return keys.sort(stable=True)


def _sort_padded_for_radix(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Pad the keys to the length from which torch sorts by radix, which beats its comparison sort of fewer."""
    filler = keys.new_full((_RADIX_FROM - len(keys),), torch.iinfo(keys.dtype).max)
    ordered, order = torch.cat([keys, filler]).sort(stable=True)
    return ordered[: len(keys)], order[: len(keys)]


def stable_order(keys: Tensor, bound: int | None = None) -> Tensor:
    """Return only the order of :func:`stable_sort`."""
    return stable_sort(keys, bound)[1]


def descending_keys(values: Tensor) -> Tensor:
    """Return integers that ascend as the floats ``values`` descend, so that sorting them is a radix sort."""
    wide = values.dtype == torch.float64
    values = (values if wide else values.float()) + 0.0  # This makes -0.0 equal to 0.0.
    bits = values.view(torch.int64 if wide else torch.int32)
    flips = (bits >> (63 if wide else 31)).bitwise_and_(torch.iinfo(bits.dtype).max)
    return bits.bitwise_xor_(flips).bitwise_not_()


def descending_order(values: Tensor) -> Tensor:
    """Return the stable order of floats without NaN, from the highest down."""
    if values.is_cpu and values.shape[0] > _RADIX_PAYS:
        return stable_order(descending_keys(values))
    return values.argsort(descending=True, stable=True)


def compact(columns: Sequence[Tensor], bound: int) -> tuple[Tensor, list[Tensor]]:
    """Return the distinct values of columns of integers below ``bound``, and each column as places among them."""
    sizes = [len(column) for column in columns]
    if bound > max(1 << 16, 16 * sum(sizes)):
        values, dense = torch.cat([column.long() for column in columns]).unique(return_inverse=True)
        return values, list(dense.to(narrowest(len(values))).split(sizes))
    values = nonzero_rows(tally(torch.cat([column.to(narrowest(bound)) for column in columns]), bound))
    if len(values) == bound:
        return values, [column.to(narrowest(bound)) for column in columns]
    table = renumbering(values, bound).to(narrowest(len(values)))
    return values, [take(table, column.int()) for column in columns]


def small_numbers(columns: list[Tensor], bound: int) -> tuple[int, list[Tensor]]:
    """Return a small bound, and numbers below it that are equal where these int64 labels below ``bound`` are."""
    if bound <= _SMALL_ENOUGH:
        return bound, columns
    values, numbers = compact(columns, bound)
    return max(len(values), 1), [column.long() for column in numbers]


def lookup(queries: Tensor, keys: Tensor, bound: int) -> tuple[Tensor, Tensor, Tensor]:
    """Join on integers below ``bound``. Return the order of ``keys``, and each query's first place and count there."""
    ordered, order = stable_sort(keys, bound)
    if bound > _TABLE * len(queries):
        first, stop = (torch.searchsorted(ordered.long(), queries, right=end, out_int32=True) for end in (False, True))
        return order, first, stop.sub_(first)
    ends = torch.zeros(bound + 1, dtype=torch.int32, device=keys.device)
    ends[1:].scatter_add_(0, keys, ends.new_ones(1).expand(len(keys)))
    ends.cumsum_(0)
    first = take(ends, queries)
    return order, first, take(ends[1:], queries).sub_(first)


def host_ranges(first: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the ranges ``first[i] .. first[i] + counts[i]`` end to end, on the host."""
    values = np.repeat(first + counts - np.cumsum(counts), counts)
    values += np.arange(len(values))
    return values
