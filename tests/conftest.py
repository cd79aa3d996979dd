import contextlib
import os
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

from torchdetmetrics.ops import devices

pytest.register_assert_rewrite("tests.support")
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):  # Threads that wait for a core spin, and slow all workers.
    torch.set_num_threads(max(torch.get_num_threads() // int(workers), 1))
    os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail where a reference, a model or the data is missing")
    parser.addoption("--live-images", type=int, default=5, help="how many images the pretrained detector is run on")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    excused = item.get_closest_marker("cuda") or item.get_closest_marker("optional")
    if report.skipped and item.config.getoption("--no-skips") and not excused:
        report.outcome, report.longrepr = "failed", f"--no-skips: {report.longrepr[2]}"
    return report


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("cuda"):
                item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which may not be redistributed with the project."""
    folder = os.environ.get("TORCHDETMETRICS_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set TORCHDETMETRICS_DATA to the folder of public data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def detr():
    """The name of a pretrained detector, once it has been downloaded."""
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download("facebook/detr-resnet-50", "model.safetensors")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    return "facebook/detr-resnet-50"


@pytest.fixture(autouse=True, scope="module")
def without_accelerate_afterwards():
    """A Trainer leaves Accelerate's state in the process, from which a metric infers how images were dealt to ranks."""
    yield
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture
def without_opencv(monkeypatch):
    """lvis and tidecv import OpenCV only to draw, and it does not load on a machine without graphics libraries."""
    monkeypatch.setitem(sys.modules, "cv2", mock.MagicMock(__spec__=None))


@pytest.fixture(params=["stand-in", pytest.param("cuda", marks=pytest.mark.cuda)])
def accelerator(request):
    """The device, and the context to use it in: once the stand-in, and once a real GPU."""
    from tests.support.stand_in_device import DEVICE, FakeAccelerator

    return (torch.device("cuda"), contextlib.nullcontext()) if request.param == "cuda" else (DEVICE, FakeAccelerator())


@pytest.fixture(params=["whole", "chunked"])
def chunking(request, monkeypatch):
    """Runs a test twice, the second time with chunks so small that every loop over them turns many times."""
    if request.param == "chunked":
        tiny = devices.Budget(rows=40, pairs=30, edges=20, window=4, cells=128, pixels=600)
        monkeypatch.setattr(devices, "BUDGETS", {"cpu": tiny, "accelerator": tiny})
