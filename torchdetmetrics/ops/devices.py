"""What differs between devices: how much to do at once, and how data gets there."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

CPU = torch.device("cpu")
HALF_PRECISIONS = (torch.float16, torch.bfloat16)
_AUTOCAST = ("cpu", "cuda")
_PINNED_FOR = ("cuda",)
_LARGEST_PINNED = 1 << 22  # bytes; torch keeps pinned blocks for reuse, so larger uploads are not staged


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The sizes of the parts that work is cut into. They bound memory and never change a result."""

    rows: int  # detections and objects that are matched together
    pairs: int  # candidate pairs whose similarity is measured together
    edges: int  # edges handed to the matcher at once
    window: int  # edges in one step through a pile of contested objects
    cells: int  # elements of a temporary array while averaging precision
    pixels: int  # mask pixels that are converted or intersected together
    rounds: int = 1  # rounds of the matcher before it first asks whether it is done


# A CPU is fastest on chunks that stay in the cache and whose memory the allocator hands out again without page
# faults. An accelerator pays for each launch and host sync instead, so it gets as much as fits comfortably.
BUDGETS = {
    "cpu": Budget(rows=3 << 16, pairs=1 << 19, edges=1 << 20, window=1 << 13, cells=1 << 18, pixels=1 << 22),
    "accelerator": Budget(
        rows=1 << 21, pairs=1 << 22, edges=1 << 22, window=1 << 18, cells=1 << 23, pixels=1 << 27, rounds=3
    ),
}


def budget(device: torch.device) -> Budget:
    """Return the sizes that suit a device."""
    return BUDGETS["cpu" if device == CPU else "accelerator"]


def slices_within(sizes: Sequence[int] | np.ndarray, limit: int) -> Iterator[slice]:
    """Cut consecutive items into runs whose sizes add up to at most ``limit``. A larger item stands alone."""
    ends = np.cumsum(sizes)
    start = 0
    while start < len(ends):
        done = ends[start - 1] if start else 0
        stop = max(int(np.searchsorted(ends, done + limit, side="right")), start + 1)
        yield slice(start, stop)
        start = stop


def working_device(device: torch.device) -> torch.device:
    """Return where to evaluate inputs that live on ``device``: there, unless it is MPS, which has no float64."""
    return CPU if device.type == "mps" else device


def move(tensor: Tensor, device: torch.device) -> Tensor:
    """Return a tensor on a device. A small upload is no host sync. A download is, or the host would read too early."""
    if tensor.device == device:
        return tensor
    if device.type in _PINNED_FOR and tensor.is_cpu and tensor.nbytes <= _LARGEST_PINNED:
        tensor = tensor.contiguous().pin_memory()  # The driver may wait for the stream to copy from pageable memory.
    return tensor.to(device, non_blocking=device.type != "cpu")


def upload(values: Any, device: torch.device, dtype: Any = None) -> Tensor:
    """Return a tensor of host values, without the host sync that ``torch.tensor(values, device=...)`` has."""
    return move(torch.from_numpy(np.array(values, dtype=dtype, order="C")), device)


def hand_over(array: np.ndarray, device: torch.device) -> Tensor:
    """Do as :func:`upload` with a new array that nothing else will use, which on a CPU is then not copied."""
    return move(torch.from_numpy(array), device)


def download(values: Sequence[Tensor | np.ndarray]) -> list[np.ndarray]:
    """Return integer tensors as int64 arrays, in one host sync however many they are. Arrays are passed through."""
    away = [value for value in values if isinstance(value, Tensor) and not value.is_cpu]
    flat = [move((each.long() if each.is_floating_point() else each).reshape(-1), away[0].device) for each in away]
    fetched = iter(torch.cat(flat).cpu().split(list(map(len, flat))) if away else ())
    on_host = [next(fetched).view(value.shape) if any(value is each for each in away) else value for value in values]
    return [value.long().numpy() if isinstance(value, Tensor) else value for value in on_host]


@cache
def keep_heap() -> None:
    """Stop glibc from handing each chunk's temporaries back to the system, only to fault them in again for the next.

    It raises its own thresholds for that once it has freed a large block. This one is never touched, so it costs no
    memory. The thresholds hold for the whole process, so ``TORCHDETMETRICS_KEEP_HEAP=0`` leaves them alone.
    """
    if os.environ.get("TORCHDETMETRICS_KEEP_HEAP") != "0":
        torch.empty(31 << 20, dtype=torch.uint8, device=CPU)


def no_grad_no_autocast(inference: bool = False) -> AbstractContextManager[Any]:
    """Return a context without autograd and autocast, whatever the training loop has switched on.

    With ``inference``, each op is a little cheaper, but the tensors made cannot be changed in place afterwards and so
    must not be handed to users.
    """
    keep_heap()
    mode = torch.inference_mode() if inference else torch.no_grad()
    return _without_autocast(mode) if any(map(torch.is_autocast_enabled, _AUTOCAST)) else mode


@contextmanager
def _without_autocast(mode: AbstractContextManager[Any]) -> Iterator[None]:
    with mode, ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, _AUTOCAST):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield
