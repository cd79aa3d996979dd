"""Runs on each of two processes, and compares the stand-ins for pycocotools with it on the whole data set."""

import sys
import warnings
from datetime import timedelta
from pathlib import Path

import pytest
import torch.distributed as dist
from torch.utils.data import DistributedSampler

from tests.support.coco_doors import (
    as_coco,
    assert_as_pycocotools,
    assert_same_evaluation,
    feed,
    public_set,
    random_set,
    reference,
    run,
)
from torchdetmetrics import DetectionWarning
from torchdetmetrics.coco import COCOeval, CocoEvaluator

warnings.simplefilter("error", DetectionWarning)
dist.init_process_group("gloo", timeout=timedelta(seconds=120))
rank = dist.get_rank()

for iou_type in ("bbox", "segm", "keypoints"):
    dataset, results, predictions = public_set(Path(sys.argv[1]), iou_type)
    evaluator = CocoEvaluator(as_coco(dataset), [iou_type])
    items = list(predictions.items())[: (len(predictions) - 1) | 1]  # an odd number, so that the sampler pads
    for index in DistributedSampler(items):
        evaluator.update(dict([items[index]]))
    assert_as_pycocotools(evaluator, dataset, dict(items))
    if rank == 0:  # COCOeval must not wait for the other process.
        assert_same_evaluation(run(COCOeval, dataset, results, iou_type), reference(dataset, results, iou_type))

    dataset, predictions = random_set(0, iou_type)
    evaluator = CocoEvaluator(as_coco(dataset), list(dict.fromkeys(["bbox", iou_type])))
    for holder in (0, 1):  # The other process has no images.
        evaluator.cleanup()
        assert_as_pycocotools(feed(evaluator, predictions if rank == holder else {}), dataset, predictions)

    evaluator.cleanup()  # Of a repeated image, the record of the lowest rank counts.
    first = {key: {} for key in list(predictions)[4:]}
    feed(evaluator, predictions if rank else first)
    with pytest.raises(RuntimeError, match="synchronize_between_processes"):
        evaluator.accumulate()
    assert_as_pycocotools(evaluator, dataset, predictions | first)

dist.destroy_process_group()
print("passed")
