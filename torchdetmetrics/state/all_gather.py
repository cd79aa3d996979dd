"""Every rank gets every rank's tensors, in two collectives whatever they hold, and nothing is pickled."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from ..ops.devices import CPU, move, upload

_ALIGN = 8  # Each tensor begins at a multiple of the widest dtype, so that it can be viewed in place.


@dataclass(frozen=True, eq=False)
class RankPayload:
    """One rank's contribution: named tensors of any shape and dtype, and JSON values."""

    tensors: dict[str, Tensor]
    values: dict[str, Any]


def wire_device(backends: str, home: torch.device, bound: torch.device | None = None) -> torch.device:
    """Return where tensors must be for backends such as ``"cpu:gloo,cuda:nccl"``. All ranks choose the same kind.

    NCCL accepts only the device that its group is ``bound`` to, if ``init_process_group`` was given one.
    """
    by_kind = dict(pair.split(":") for pair in backends.split(","))
    kinds = [kind for kind, backend in by_kind.items() if kind != "cpu" and backend != by_kind.get("cpu")]
    usable = [kind for kind in kinds if "cpu" not in by_kind or torch.get_device_module(kind).is_available()]
    if not usable:
        return CPU
    known = [device for device in (bound, home) if device is not None and device.type == usable[0]]
    return known[0] if known else torch.device(usable[0], torch.get_device_module(usable[0]).current_device())


def exchange(payload: RankPayload, group: Any, home: torch.device) -> list[RankPayload]:
    """Return all ranks' payloads, in order of rank and on the device ``home``. Every rank must call it."""
    bound = getattr(group, "bound_device_id", None) or getattr(dist.group.WORLD, "bound_device_id", None)
    device = wire_device(dist.get_backend_config(group), home, bound)
    world = dist.get_world_size(group)
    layout = [[name, str(t.dtype).removeprefix("torch."), list(t.shape)] for name, t in payload.tensors.items()]
    manifest = json.dumps([layout, payload.values]).encode()
    manifest += b" " * (-len(manifest) % _ALIGN)
    pieces = [upload(np.frombuffer(manifest, dtype=np.uint8), device)]
    filler = torch.zeros(_ALIGN, dtype=torch.uint8, device=device)
    for tensor in payload.tensors.values():
        if tensor.numel():
            pieces.append(move(tensor.contiguous().view(-1).view(torch.uint8), device))
            pieces.append(filler[: -len(pieces[-1]) % _ALIGN])
    size = sum(map(len, pieces))

    sizes = torch.empty(world, 2, dtype=torch.int64, device=device)
    dist.all_gather(list(sizes), upload([len(manifest), size], device, np.int64), group)
    manifest_sizes, total_sizes = sizes.T.tolist()
    sent = torch.cat([*pieces, filler.new_zeros(max(total_sizes) - size)])
    received = torch.empty(world, len(sent), dtype=torch.uint8, device=device)
    dist.all_gather(list(received), sent, group)

    manifests = received[:, : max(manifest_sizes)].cpu().numpy()
    return [
        _unpack(text[:length].tobytes(), data[length:])
        for text, length, data in zip(manifests, manifest_sizes, move(received, home))
    ]


def _unpack(manifest: bytes, data: Tensor) -> RankPayload:
    """Return the payload whose names, dtypes and shapes the JSON ``manifest`` lists, as views of the bytes."""
    layout, values = json.loads(manifest)
    tensors, start = {}, 0
    for name, dtype_name, shape in layout:
        dtype = getattr(torch, dtype_name)
        size = math.prod(shape) * dtype.itemsize
        tensors[name] = data[start : start + size].view(dtype).view(shape)
        start += size + -size % _ALIGN
    return RankPayload(tensors, values)
