"""The coco workload on several ranks, which share the machine's cores, or take one GPU each."""

import tempfile
from dataclasses import replace
from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist

from torchdetmetrics.state.all_gather import RankPayload, exchange

from .measuring import agree, filled, timed
from .workloads import SHAPES, box_set, on


def _values(metric):
    return torch.stack([value.double() for value in metric.compute().values()]).nan_to_num(-1).tolist()


def _rank(rank, world, backend, store, args, rows):
    torch.set_num_threads(max(torch.get_num_threads() // world, 1))
    device = torch.device(args.device)
    if device.type == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", rank % torch.cuda.device_count()))
    whole = on(device, box_set(replace(SHAPES["coco"], images=9) if args.tiny else SHAPES["coco"], args.seed))
    expected = _values(filled(*whole))
    dist.init_process_group(backend, f"file://{store}", timedelta(seconds=60), world, rank)

    # A metric on one rank makes no collective call, so this is what a single GPU can show of NCCL.
    received = exchange(RankPayload({"rank": torch.full((rank + 1,), rank, device=device)}, {}), None, device)
    agree("what was sent", [each.tensors["rank"].sum() for each in received], [n * (n + 1) for n in range(world)], 0)
    agree("one process, with empty ranks", _values(filled(*(whole if rank == 0 else ([], [])))), expected)
    sides = [side[rank::world] for side in whole]
    metric = filled(*sides)
    with mock.patch.object(dist, "all_gather", wraps=dist.all_gather) as gather:
        agree("one process", _values(metric), expected)
    sent = sum(call.args[1].nbytes for call in gather.call_args_list) / sum(len(pred["labels"]) for pred in sides[0])
    row = {
        "ranks": world,
        "backend": backend,
        "ms": timed(lambda: filled(*sides).compute(), args.runs, patience=torch.inf),  # All ranks must repeat alike.
        "of which compute()": timed(metric.compute, args.runs, patience=torch.inf),
    }
    if rank == 0:
        rows.put(row | {"collectives": gather.call_count, "bytes per detection": sent})
    dist.destroy_process_group()


def launch(world, backend, args):
    """The row of one launch, in which every rank's result must be that of one process."""
    rows = torch.multiprocessing.get_context("spawn").SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_rank, (world, backend, f"{folder}/store", args, rows), world)
    return rows.get()


def launches(args):
    """Ranks and backends. NCCL needs a GPU for each rank, so two ranks share a single one through Gloo."""
    if args.device == "cpu":
        return [(2, "gloo")] if args.tiny else [(1, "gloo"), (2, "gloo")]
    gpus = min(torch.cuda.device_count(), 8)
    return [(world, "nccl") for world in sorted({2, gpus})] if gpus > 1 else [(1, "nccl"), (2, "gloo")]


def run(args):
    return [launch(*each, args) for each in launches(args)]
