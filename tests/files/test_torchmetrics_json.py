"""The pair of files that torchmetrics' own ``tm_to_coco`` writes."""

import torch
from torchmetrics.detection import MeanAveragePrecision as Reference

from torchdetmetrics import MeanAveragePrecision


def test_coco_to_tm_reads_files_whose_categories_miss_the_labels(tmp_path):
    boxes = torch.tensor([[0.0, 0, 5, 5], [8, 8, 16, 16]])
    samples = [{"boxes": boxes, "labels": torch.tensor([1, 2]), "scores": torch.tensor([0.9, 0.8])}]
    reference = Reference()
    reference.update(samples, samples)
    reference.tm_to_coco(str(tmp_path / "x"))
    paths = str(tmp_path / "x_preds.json"), str(tmp_path / "x_target.json")
    torch.testing.assert_close(MeanAveragePrecision().coco_to_tm(*paths), reference.coco_to_tm(*paths))
