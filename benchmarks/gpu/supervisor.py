"""Runs steps in a worker process, so that a crash, a hang or a spoiled CUDA context costs one step only."""

import contextlib
import multiprocessing
import os
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple


class Step(NamedTuple):
    call: Callable  # It can be pickled, and so can its result.
    seconds: float


class Outcome(NamedTuple):
    status: str  # "done", "skipped" or "failed"
    value: Any  # the step's result, or else the reason


class Skip(Exception):
    """A step cannot run on this machine."""


def _work(connection):
    if hasattr(os, "setsid"):
        os.setsid()  # The processes that a step starts can then be ended with this one.
    os.dup2(2, 1)  # Only the report goes to stdout.
    warnings.simplefilter("ignore")
    if sys.platform == "linux":  # All ranks are on this machine, which may have no network.
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, "lo")
    while True:
        try:
            call = connection.recv()
        except EOFError:
            return
        try:
            outcome = Outcome("done", call())
        except (Skip, ModuleNotFoundError, FileNotFoundError) as error:
            outcome = Outcome("skipped", str(error))
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            outcome = Outcome("failed", f"{type(error).__name__}: {error}")
        connection.send(outcome)


class _Worker:
    def __init__(self):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_work, args=(theirs,))
        self._process.start()
        theirs.close()

    def run(self, call, seconds):
        try:
            self._connection.send(call)
            if self._connection.poll(seconds):
                return self._connection.recv()
        except (EOFError, OSError):
            self._process.join(2)
            return Outcome("failed", f"its process ended with status {self._process.exitcode}")
        return Outcome("failed", f"stopped after {seconds:.0f} s")

    def end(self, grace=0):
        self._connection.close()
        self._process.join(grace)
        with contextlib.suppress(AttributeError, OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join(2)


def run(steps, deadline):
    """The outcome of each step by name. None runs beyond the deadline, which is a time of ``time.monotonic``."""
    outcomes, worker = {}, None
    try:
        for name, step in steps.items():
            start = time.monotonic()
            if start >= deadline:
                outcomes[name] = Outcome("failed", "no time was left")
                continue
            print(f"{name} ...", end=" ", file=sys.stderr, flush=True)
            worker = worker or _Worker()
            outcomes[name] = worker.run(step.call, min(step.seconds, deadline - start))
            print(f"{outcomes[name].status}, {time.monotonic() - start:.1f} s", file=sys.stderr, flush=True)
            if outcomes[name].status == "failed":
                worker = worker.end()
    except KeyboardInterrupt:
        outcomes = {name: outcomes.get(name, Outcome("failed", "interrupted")) for name in steps}
    finally:
        if worker:
            worker.end(grace=3)
    return outcomes
