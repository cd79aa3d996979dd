"""Process groups: this process's place in one, and how one survives being copied or pickled."""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

import torch.distributed as dist

_stored_groups: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


def in_distributed_run() -> bool:
    """Return whether this process has joined the default process group."""
    return dist.is_available() and dist.is_initialized()


def group_to_stored(group: Any) -> Any:
    """Return a name and ranks in place of a process group, which holds open connections. Anything else stays."""
    if not (dist.is_available() and isinstance(group, dist.ProcessGroup)):
        return group
    if not in_distributed_run() or group is dist.group.WORLD:
        return None
    name, ranks = str(group.group_name), dist.get_process_group_ranks(group)
    _stored_groups[(name, *ranks)] = group
    return {"name": name, "ranks": ranks}


def group_from_stored(stored: Any) -> Any:
    """Return the group itself in the process that stored it. Elsewhere, :func:`usable_group` decides later."""
    return _stored_groups.get((stored["name"], *stored["ranks"]), stored) if isinstance(stored, dict) else stored


def usable_group(group: Any) -> Any:
    """Return the group to reduce over. A stored group of all ranks is as good as the default one."""
    if not isinstance(group, dict):
        return group
    if not in_distributed_run() or group["ranks"] == list(range(dist.get_world_size())):
        return None
    raise ValueError(
        f"This metric was stored in another process, with a process group of the ranks {group['ranks']}. A group "
        f"cannot be stored, so set it again: metric.process_group = torch.distributed.new_group({group['ranks']})."
    )


def world_size(group: Any) -> int:
    """Return the number of ranks in the group, which is 1 outside a distributed run."""
    return dist.get_world_size(group) if in_distributed_run() else 1
