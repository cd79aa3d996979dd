"""What the command does, the most wanted first, since time may run out."""

import platform
import re
import subprocess
import sys
from argparse import Namespace
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import torch

from .. import against_peers, measuring, ranks
from ..races import RACES
from . import checks
from .supervisor import Skip, Step

ROOT = Path(__file__).parents[2]
_ON_CUDA = re.compile(r"@pytest.mark.cuda|def test_.*[( ]accelerator[,)]")  # the mark, or the fixture that brings it
PACKAGES = ("torch", "numpy", "torchmetrics", "hotcoco", "ultrafast-pycocotools", "vernier", "pycocotools")


def device_problem(device):
    if device == "cuda" and not torch.cuda.is_available():
        return f"torch {torch.__version__} finds no GPU."
    return None


def _machine(args):
    parts = [f"{torch.get_num_threads()} CPU threads", f"Python {platform.python_version()}"]
    if args.device != "cpu":
        parts.insert(0, f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}, CUDA {torch.version.cuda}")
    absent = []
    for package in PACKAGES:
        try:
            parts.append(f"{package} {metadata.version(package)}")
        except metadata.PackageNotFoundError:
            absent.append(package)
    text = f"{', '.join(parts)}." + (f" Not installed: {', '.join(absent)}." if absent else "")
    bare = measuring.DetectionMetrics.__name__ != "DetectionMetrics"
    return text + bare * " torchmetrics cannot be imported, so our times are those of the core below DetectionMetrics."


def _race(name, args):
    return vars(against_peers.measure(RACES[name](args), args, memory=False))


def _ranks(world, backend, args):
    if not torch.distributed.is_available() or not torch.distributed.is_backend_available(backend):
        raise Skip(f"this build of torch has no {backend}")
    torch.cuda.empty_cache()
    return ranks.launch(world, backend, args)


def _tests(path):
    """Run one file's tests that are marked cuda. Without a GPU they are collected and skipped."""
    if not find_spec("pytest"):
        raise Skip("pytest is not installed; the comparisons with the CPU cover the same paths more briefly")
    torch.cuda.empty_cache()
    command = [sys.executable, "-m", "pytest", "-q", "-m", "cuda", "--tb=short", "-p", "no:cacheprovider", str(path)]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    lines = done.stdout.strip().splitlines() or ["no output"]
    missing = [line.split("Error: ")[-1] for line in lines if "ModuleNotFoundError" in line]
    if done.returncode in (2, 4) and missing:  # The file, or conftest.py, could not be imported.
        raise Skip(missing[-1])
    if done.returncode:
        print(done.stdout, flush=True)
        raise RuntimeError(
            "\n".join([line for line in lines if line.startswith(("FAILED", "ERROR"))][:10] + lines[-1:])
        )
    return lines[-1]


def plan(args):
    """The steps by name. A first step also pays for importing torch and for loading CUDA's kernels."""
    args = Namespace(**vars(args) | {"runs": 1}) if args.tiny else args
    races = {f"race: {name}": Step(partial(_race, name, args), 75) for name in RACES}
    tests = [path for path in sorted(ROOT.glob("tests/**/test_*.py")) if _ON_CUDA.search(path.read_text("utf-8"))]
    return {
        "machine": Step(partial(_machine, args), 90),
        **{f"as on the CPU: {name}": Step(partial(checks.compare, name, args), 45) for name in checks.CASES},
        **{name: races[name] for name in ("race: coco", "race: masks")},
        **{f"ranks: {n} on {kind}": Step(partial(_ranks, n, kind, args), 75) for n, kind in ranks.launches(args)},
        **{f"tests: {path.name}": Step(partial(_tests, path.relative_to(ROOT)), 120) for path in tests},
        **races,
    }
