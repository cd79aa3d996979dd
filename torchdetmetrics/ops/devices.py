"""What differs between devices: how much to do at once, and how data gets there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

CPU = torch.device("cpu")
HALF_PRECISIONS = (torch.float16, torch.bfloat16)
_AUTOCAST = ("cpu", "cuda")
_LARGEST_PINNED = 1 << 22  # bytes; torch keeps pinned blocks for reuse, so larger uploads are not staged


@dataclass(frozen=True)
class Budget:
    """Chunk sizes. They bound memory and never change a result."""

    rows: int  # detections and objects that are matched together
    pairs: int  # candidate pairs whose similarity is measured together
    edges: int  # edges handed to the matcher at once
    window: int  # edges in one step through a pile of contested objects
    cells: int  # elements of a temporary array while averaging precision
    pixels: int  # mask pixels that are converted or intersected together


# A CPU is fastest on chunks that stay in the cache and whose memory the allocator hands out again without page
# faults. An accelerator pays for each launch and each wait instead, so it gets as much as fits comfortably.
BUDGETS = {
    "cpu": Budget(rows=3 << 16, pairs=1 << 19, edges=1 << 20, window=1 << 13, cells=1 << 18, pixels=1 << 22),
    "accelerator": Budget(rows=1 << 21, pairs=1 << 22, edges=1 << 22, window=1 << 18, cells=1 << 23, pixels=1 << 27),
}


def budget(device: torch.device) -> Budget:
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
    """Where to evaluate inputs that live on ``device``. MPS has no float64."""
    return CPU if device.type == "mps" else device


def move(tensor: Tensor, device: torch.device) -> Tensor:
    """Uploads do not wait for the device. Downloads must, or the host would read too early."""
    if tensor.device == device:
        return tensor
    if device.type == "cuda" and tensor.is_cpu and tensor.nbytes <= _LARGEST_PINNED:
        tensor = tensor.contiguous().pin_memory()  # The driver may wait for the stream to copy from pageable memory.
    return tensor.to(device, non_blocking=device.type != "cpu")


def upload(values: Any, device: torch.device, dtype: Any = None) -> Tensor:
    """A tensor from host values, without the wait that ``torch.tensor(values, device=...)`` has."""
    return move(torch.from_numpy(np.array(values, dtype=dtype, order="C")), device)


@cache
def keep_heap() -> None:
    """Stop glibc from handing each chunk's temporaries back to the system, only to fault them in again for the next.

    It raises its own thresholds for that once it has freed a large block. This one is never touched, so it is free.
    """
    torch.empty(31 << 20, dtype=torch.uint8, device=CPU)


class no_grad_no_autocast:
    """A context without autograd and autocast, whatever the training loop has switched on.

    With ``inference``, each op is a little cheaper, but the tensors made cannot be changed in place afterwards and so
    must not be handed to users.
    """

    def __init__(self, inference: bool = False) -> None:
        self._contexts: list[Any] = [torch.inference_mode() if inference else torch.no_grad()]
        self._contexts += [torch.autocast(kind, enabled=False) for kind in _AUTOCAST if torch.is_autocast_enabled(kind)]

    def __enter__(self) -> None:
        keep_heap()
        for context in self._contexts:
            context.__enter__()

    def __exit__(self, *error: object) -> None:
        for context in reversed(self._contexts):
            context.__exit__(*error)
