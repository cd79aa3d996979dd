"""The main job on real input: a pretrained DETR, its default processor, padded batches, and one or two processes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.support.references import coco_numbers
from tests.support.samples import assert_same, numbers


@pytest.mark.parametrize("world", [1, 2])
@pytest.mark.parametrize("loop", ["lightning", "accelerate"])
def test_it_equals_pycocotools(loop, world, data, detr, tmp_path, request):
    count, folder = request.config.getoption("--live-images"), data / "coco_detr"
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command = [sys.executable, *(launcher if world > 1 else []), "-m", "tests.support.live_detr", loop, detr, folder]
    done = subprocess.run(
        [*command, str(count), tmp_path], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-4000:]

    ranks, preds = [torch.load(tmp_path / f"{rank}.pt") for rank in range(world)], {}
    for step in zip(*(rank["batches"] for rank in ranks)):  # In the order of dealing, so that the padding comes last.
        for image_id, pred in (each for group in (zip(*step) if loop == "lightning" else step) for each in group):
            corners = pred["boxes"].double()
            preds.setdefault(
                image_id, pred | {"boxes": torch.cat([corners[:, :2], corners[:, 2:] - corners[:, :2]], 1)}
            )
    objects = [each for each in json.loads((folder / "gt.json").read_text())["annotations"] if not each["iscrowd"]]
    targets = [
        {
            key: torch.tensor([each[name] for each in objects if each["image_id"] == image_id], dtype=dtype)
            for key, name, dtype in (("boxes", "bbox", float), ("area", "area", float), ("labels", "category_id", int))
        }
        for image_id in sorted(preds)
    ]
    expected = coco_numbers([preds[image_id] for image_id in sorted(preds)], targets)
    print(f"{loop} on {world}: {len(preds)} images, mAP {expected['map']:.6f}")
    assert len(preds) == count and expected["map"] > 0.3
    for rank in ranks:
        assert rank["evaluation"].image_ids == sorted(preds)
        assert_same(numbers(rank["evaluation"].summary()), {k: v for k, v in expected.items() if "/" not in k})
