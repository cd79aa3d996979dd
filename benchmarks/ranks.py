"""The coco workload on 1 and 2 ranks, which share the machine's cores, or take one GPU each."""

import os
import tempfile
from unittest import mock

import torch
import torch.distributed as dist

from .measuring import agree, filled, timed
from .workloads import SHAPES, box_set, on


def _rank(rank, world, store, args, rows):
    torch.set_num_threads(max(os.cpu_count() // world, 1))
    device = "cpu" if args.device == "cpu" else f"cuda:{rank}"
    if device != "cpu":
        torch.cuda.set_device(device)
    dist.init_process_group("gloo" if device == "cpu" else "nccl", f"file://{store}", rank=rank, world_size=world)
    sides = on(device, [side[rank::world] for side in box_set(SHAPES["coco"], args.seed)])
    metric = filled(*sides)
    row = {
        "ranks": world,
        "ms": timed(lambda: filled(*sides).compute(), args.runs),
        "of which compute()": timed(metric.compute, args.runs),
    }
    with mock.patch.object(dist, "all_gather", wraps=dist.all_gather) as gather:
        value = float(metric.compute()["map"])
    sent = sum(call.args[1].nbytes for call in gather.call_args_list) / sum(len(pred["labels"]) for pred in sides[0])
    if rank == 0:
        rows.put((row | {"collectives": gather.call_count, "bytes per detection": sent}, value))
    dist.destroy_process_group()


def run(args):
    rows, values = torch.multiprocessing.get_context("spawn").SimpleQueue(), []
    for world in (1, 2) if args.device == "cpu" or torch.cuda.device_count() > 1 else (1,):
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(_rank, (world, f"{folder}/store", args, rows), world)
        row, value = rows.get()
        values.append(value)
        agree("one rank", [value], values[:1], 0)
        yield row
