"""AP under weights, against evaluating each image as often as its weight says."""

import numpy as np
import pytest
import torch

from benchmarks.workloads import Shape, box_set
from torchdetmetrics import evaluate
from torchdetmetrics.statistics.weighted_ap import WeightedAP

pytestmark = pytest.mark.filterwarnings("ignore:.*max_detections")
OPTIONS = [{"protocol": name} for name in ("coco", "voc07", "voc12", "ultralytics")]
OPTIONS += [{"iou_thresholds": np.linspace(0.1, 1, 19), "max_detections": (5,)}]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("classes", [1, 30])
def test_a_weight_counts_as_so_many_copies(options, classes):
    preds, targets = box_set(Shape(images=100, classes=classes, objects=8, detections=30, crowd=0.05), classes)
    index = evaluate(preds, targets, **options)._results.index
    weights = torch.randint(3, (100, 2), generator=torch.Generator().manual_seed(0)).int()
    for column, own in enumerate(weights.T):
        drawn = np.repeat(np.arange(100), own)
        copies = evaluate([preds[i] for i in drawn], [targets[i] for i in drawn], **options)._results
        present = [index.class_ids.index(each) for each in copies.index.class_ids]
        for area in range(index.plan.lanes.areas):
            for ours, expected in zip(WeightedAP(index, area).ap_and_recall(weights), copies.per_class_ap.unweighted):
                np.testing.assert_allclose(ours[:, column, present], expected[:, area, 0], rtol=0, atol=1e-12)


def test_sums_beyond_float32_stay_exact():
    index = evaluate(*box_set(Shape(images=30, classes=2, objects=8, detections=30), 0))._results.index
    weights = torch.tensor([1, 1_000_001], dtype=torch.int32).repeat(30, 1)
    recall = WeightedAP(index, 0).ap_and_recall(weights)[1]
    assert torch.equal(recall[:, 0], recall[:, 1])
