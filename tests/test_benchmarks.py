"""The command for GPUs, on a CPU at a tiny size: with every package, and with torch and NumPy alone."""

import os
import subprocess
import sys
import time
from argparse import Namespace
from functools import partial
from pathlib import Path

import pytest

from benchmarks.against_peers import measure
from benchmarks.gpu import checks, supervisor
from benchmarks.gpu.supervisor import Step
from benchmarks.races import RACES
from tests.support.stand_in_device import DEVICE, FakeAccelerator

ABSENT = "torchmetrics torchvision pytest pycocotools hotcoco ultrafast_pycocotools vernier faster_coco_eval msgspec"
ABSENT += " yaml lxml click tqdm tabulate PIL matplotlib"


def report(**environment):
    """The report's sections by their headings."""
    command = [sys.executable, "-m", "benchmarks.gpu", "--device", "cpu", "--tiny"]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[1], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr[-4000:]
    return dict(section.split("\n", 1) for section in done.stdout.split("\n## "))


def rows(table):
    return {cells[0]: cells[1:] for line in table.splitlines() if (cells := line.strip("| ").split(" | "))[1:]}


def test_the_command_runs_every_step():
    sections = report()
    races = rows(sections["Against the fastest peer"])
    assert races.keys() - {"workload"} == RACES.keys() - {"voc2007"} and "failed" not in races["workload"]
    assert "none" not in (races["tiny"][1], races["masks"][1], races["mask_logits"][1])
    assert "compute() on coco, ms" in rows(sections["Targets"]) and rows(sections["Ranks"])["2"][3] == "2"
    assert ", ".join(checks.CASES) in sections["Checks"] and "test_devices.py: " in sections["Checks"]
    assert sections["Skipped"].count("\n- ") == 1 and sections["Failed"].strip() == "Nothing."


def test_on_a_bare_machine_it_names_what_it_skips(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({ABSENT.split()}))")
    sections = report(PYTHONPATH=str(tmp_path))
    races, skipped = rows(sections["Against the fastest peer"]), sections["Skipped"]
    assert RACES.keys() - races.keys() == {"voc2007", "rle_targets", "box_files", "mask_files"}
    assert races["coco"][1] == "none" and "2" in rows(sections["Ranks"])
    assert all(name in skipped for name in ("pytest", "pycocotools", "box_files", "--voc2007"))


@pytest.mark.filterwarnings("ignore::torchdetmetrics.DetectionWarning")
@pytest.mark.parametrize("name", ["tiny", "masks", "float_masks", "mask_logits", "rle_targets", "instance_map"])
def test_peers_download_what_lies_on_a_device(name):
    args = Namespace(device=DEVICE, seed=0, runs=0, tiny=True)
    with FakeAccelerator():
        result = measure(RACES[name](args), args, memory=False)
    assert not result.failures and len(result.times) > 1


@pytest.mark.parametrize(
    ("step", "status", "reason"),
    [
        (Step(partial(int, "x"), 60), "failed", "ValueError"),
        (Step(partial(sys.exit, "We differ."), 60), "failed", "We differ."),
        (Step(partial(os._exit, 3), 60), "failed", "status 3"),
        (Step(partial(time.sleep, 600), 0.2), "failed", "stopped after"),
        (Step(partial(__import__, "no_such_package"), 60), "skipped", "no_such_package"),
    ],
)
def test_a_step_that_goes_wrong_costs_no_other(step, status, reason):
    outcomes = supervisor.run({"bad": step, "good": Step(partial(int, "7"), 60)}, time.monotonic() + 600)
    assert outcomes["bad"].status == status and reason in outcomes["bad"].value and outcomes["good"] == ("done", 7)


def test_nothing_runs_beyond_the_deadline():
    steps = {"long": Step(partial(time.sleep, 600), 600), "next": Step(int, 60)}
    outcomes = supervisor.run(steps, time.monotonic() + 0.5)
    assert "stopped after" in outcomes["long"].value and outcomes["next"] == ("failed", "no time was left")
