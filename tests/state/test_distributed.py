"""Starts 2 and 3 real processes with torchrun, once each, and reports the cases in ranks/ one by one."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.state.ranks import CASES
from torchdetmetrics.state.all_gather import wire_device


@pytest.fixture(scope="module", params=[2, 3], ids="{} ranks".format)
def outcomes(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command += [f"--nproc-per-node={request.param}", "-m", "tests.state.ranks", folder]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-4000:]
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(request.param)]


@pytest.mark.parametrize("case", CASES)
def test_on_every_rank(outcomes, case):
    for outcome in outcomes:
        passed = outcome[case] == "passed"
        assert passed, outcome[case]


def test_tensors_travel_on_the_device_that_the_backend_needs(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    cpu, own = torch.device("cpu"), torch.device("cuda", 1)
    assert wire_device("cpu:gloo,cuda:gloo", own) == cpu
    for backends in ("cuda:nccl", "cpu:gloo,cuda:nccl"):
        assert wire_device(backends, own) == own
        assert wire_device(backends, cpu) == torch.device("cuda", 3)  # a rank that was never updated
        assert wire_device(backends, cpu, bound=own) == wire_device(backends, torch.device("cuda", 0), own) == own
