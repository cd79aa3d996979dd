"""Clocks, peak memory, and our side of every race."""

import contextlib
import ctypes
import gc
import io
import re
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import torch

try:
    from torchdetmetrics import DetectionMetrics
except Exception:  # torchmetrics is missing, or does not fit this torch.
    from .bare_metric import BareMetric as DetectionMetrics

BATCH, OURS = 16, "torchdetmetrics"


def _clock():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def quietly(function):
    with contextlib.redirect_stdout(io.StringIO()):
        return function()


def race(functions, runs, patience=4000):
    """The median milliseconds and the result of each. They take turns, after a first turn to warm up.

    Whatever has taken ``patience`` milliseconds in all is not run again. Only the first is sure of its warm-up.
    """
    times, results = {name: [] for name in functions}, {}
    for turn in range(runs + 1):
        for place, (name, function) in enumerate(functions.items()):
            if sum(times[name]) < patience or (turn, place) == (1, 0):
                start = _clock()
                results[name] = quietly(function)
                times[name].append((_clock() - start) * 1e3)
    return {name: statistics.median(own[1:] or own) for name, own in times.items()}, results


def timed(function, runs, **options):
    return race({"": function}, runs, **options)[0][""]


def megabytes(field="VmRSS"):
    """Of this process on Linux, with freed memory handed back first."""
    if field == "VmRSS":
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def peak(function):
    """Megabytes at the peak of one call above those before it, on the host and the GPU together. NaN but on Linux."""
    if sys.platform != "linux":
        return float("nan")
    before, on_gpu = megabytes(), torch.cuda.is_initialized()
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
        before += torch.cuda.memory_allocated() / 1e6
    Path("/proc/self/clear_refs").write_text("5")
    quietly(function)
    return megabytes("VmHWM") + (torch.cuda.max_memory_allocated() / 1e6 if on_gpu else 0) - before


def filled(preds, targets, batch=BATCH, kind=DetectionMetrics, **options):
    metric = kind(**options)
    for first in range(0, len(preds), batch):
        metric.update(preds[first : first + batch], targets[first : first + batch])
    return metric


def agree(name, ours, theirs, tolerance=1e-12):
    """Stop unless our numbers are theirs, in which -1 is undefined."""
    gap = np.abs(np.nan_to_num(list(map(float, ours)), nan=-1)[: len(theirs)] - np.nan_to_num(theirs, nan=-1)).max(
        initial=0
    )
    if not gap <= tolerance:
        sys.exit(f"We differ from {name} by {gap:.2e}.")
