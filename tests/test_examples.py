"""The examples run, on fewer images and epochs than their defaults."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # two ranks must also run where there is one GPU

    def example(name, *arguments, launcher=()):
        command = [sys.executable, *launcher, EXAMPLES / name, *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr[-4000:]
        return done.stdout

    return example


def values(key, output):
    return list(map(float, re.findall(rf"\b{key} +([\d.]+)", output)))


def test_lightning_learns(run):
    first, *_, last = values("val_map", run("train_lightning.py", "--epochs", 3, "--images", 320))
    assert first < last and last > 0.2


def test_lightning_with_masks_on_two_ranks(run):
    output = run("train_lightning.py", "--masks", "--devices", 2, "--epochs", 1, "--images", 128)
    assert len(values("val_segm_map", output)) == 1 and "33 images" in output


def test_torchrun(run):
    output = run("train_torchrun.py", "--epochs", 2, "--images", 128, launcher=TORCHRUN)
    assert len(values("map", output)) == 2 and "33 images" in output


def test_trainer_learns(run, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Its operations are too small to share among threads.
    output = run("train_trainer.py", "--epochs", 2, "--images", 400)
    first, last = values("eval_map", output)
    assert first < last and last > 0.02 and "101 images" in output and "checkpoint-100" in output


def test_flood_warning(run):
    output = run("flood_warning.py")
    assert "Generated" in output and "No score threshold gives" in output
    assert float(re.findall(r"^all .* ([\d.]+) +[\d.]+$", output, re.MULTILINE)[1]) >= 0.95


def test_sonar_survey(run, tmp_path):
    output = run("sonar_survey.py")
    rows = re.findall(r"^(?:detector at|with classifier).*? [\d.]+ +(\d+) +\d+ +(\d+) +[\d.]+ \[", output, re.MULTILINE)
    assert [int(hits) + int(misses) for hits, misses in rows] == [30] * 3
    assert "Generated" in output and (tmp_path / "sonar_survey.png").exists()


def test_detr(run, data, detr):
    output = run("score_detr.py", data / "coco_detr", "--limit", 2)
    assert "2 images" in output and float(re.search(r"^all .* ([\d.]+)$", output, re.MULTILINE)[1]) > 0.15
