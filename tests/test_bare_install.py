"""Without the extras every public name imports, and what needs an extra names it."""

import subprocess
import sys

PROGRAM = """
import sys
import pytest
import torch
import torchmetrics  # It imports matplotlib wherever that is installed.

absent = ["matplotlib", "pandas", "pycocotools", "lightning", "pytorch_lightning"]
sys.modules.update({name: None for name in [*absent, *sys.modules] if name.split(".")[0] in absent})
from torchdetmetrics import *
from torchdetmetrics.files import write_coco_results

image = {"boxes": [[0, 0, 4, 4]], "masks": torch.ones(1, 4, 4), "labels": [0], "scores": [0.9]}
metric = DetectionMetrics()
assert metric([image], [image])["map"] == 1
for extra, call in [
    ("plot", metric.plot),
    ("plot", metric.evaluate().plot_pr_curves),
    ("plot", lambda: metric.evaluate().save_report("report.html")),
    ("plot", lambda: draw_matches(torch.ones(3, 4, 4), image, image)),
    ("pandas", metric.evaluate().table().to_pandas),
    ("rle", lambda: write_coco_results("results.json", [image], [1], iou_type="segm")),
    ("lightning", lambda: __import__("torchdetmetrics.lightning")),
]:
    with pytest.raises(ModuleNotFoundError, match=rf"its \\[{extra}\\] or \\[all\\] extra"):
        call()
"""


def test_what_needs_an_extra_names_it(tmp_path):
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
