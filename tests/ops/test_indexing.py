"""Index arithmetic against its plain spelling."""

import pytest
import torch

from torchdetmetrics.ops import indexing

COUNTS = torch.tensor([0, 3, 0, 0, 1, 2, 0])


def random(bound, size):
    return torch.randint(bound, (size,), generator=torch.Generator().manual_seed(size))


def test_runs():
    owner = indexing.owners(COUNTS, 6)
    assert owner.tolist() == [1, 1, 1, 4, 5, 5]
    assert indexing.ranks_in_runs(owner, COUNTS).tolist() == [0, 1, 2, 0, 0, 1]
    assert indexing.run_heads(owner).tolist() == [0, 3, 4]
    owners, values = indexing.spans(torch.tensor([9, 20, 7, 7, 3, 40, 0]), COUNTS, 6)
    assert (owners.tolist(), values.tolist()) == (owner.tolist(), [20, 21, 22, 3, 40, 41])


@pytest.mark.parametrize("size", [0, 100, 7000, 40_000])
@pytest.mark.parametrize("bound", [3, 256, 70_000])
def test_stable_sort(size, bound):
    keys = random(bound, size)
    ordered, order = indexing.stable_sort(keys, bound)
    assert torch.equal(order, keys.argsort(stable=True)) and torch.equal(ordered.long(), keys[order])


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_descending_keys(dtype):
    values = torch.tensor([0.0, -0.0, 2, -torch.inf, 0.5, -1, torch.inf, 0.5, 0], dtype=dtype)
    assert torch.equal(
        indexing.descending_keys(values).argsort(stable=True), values.argsort(descending=True, stable=True)
    )


@pytest.mark.parametrize("bound", [5, 300, 2**40])
def test_compact_and_lookup(bound):
    a, b = random(bound, 50), random(bound, 30)
    values, places = indexing.compact([a, b], bound)
    assert torch.equal(values, torch.cat([a, b]).unique()) and torch.equal(values[places[1].long()], b)
    queries = torch.cat([a, b])
    order, first, count = indexing.lookup(queries, b, bound)
    for query, start, size in zip(queries, first, count):
        assert order[start : start + size].tolist() == (b == query).nonzero().flatten().tolist()
