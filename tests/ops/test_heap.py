"""The switch for the one allocation that retunes the host's allocator."""

from unittest import mock

import pytest
import torch

from torchdetmetrics.ops.devices import keep_heap


@pytest.mark.parametrize(("setting", "allocations"), [(None, 1), ("1", 1), ("0", 0)])
def test_the_allocator_is_left_alone_on_request(setting, allocations, monkeypatch):
    monkeypatch.delenv("TORCHDETMETRICS_KEEP_HEAP", raising=False)
    if setting:
        monkeypatch.setenv("TORCHDETMETRICS_KEEP_HEAP", setting)
    with mock.patch.object(torch, "empty", wraps=torch.empty) as empty:
        keep_heap.__wrapped__()
    assert empty.call_count == allocations
