"""Scores a pretrained DETR with its default processor, as a user's script would. See test_live_detr.py.

Every rank writes its batches of predictions and its evaluation into the folder.
"""

import json
import os
import sys
from pathlib import Path

import accelerate
import lightning.pytorch as pl
import torch
from PIL import Image
from torch.utils.data import DataLoader
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from torchdetmetrics import DetectionMetrics
from torchdetmetrics.lightning import DetectionMetricsCallback

loop, name, data, count, folder = sys.argv[1:]
truth, pictures = json.loads(Path(data, "gt.json").read_text()), Path(data, "images")
images = [image for image in truth["images"] if (pictures / image["file_name"]).exists()][: int(count)]
processor, model = AutoImageProcessor.from_pretrained(name), AutoModelForObjectDetection.from_pretrained(name).eval()
records = []


def collate(chosen):
    objects = [[each for each in truth["annotations"] if each["image_id"] == image["id"]] for image in chosen]
    return processor(
        images=[Image.open(pictures / image["file_name"]).convert("RGB") for image in chosen],
        annotations=[{"image_id": image["id"], "annotations": own} for image, own in zip(chosen, objects)],
        return_tensors="pt",
    )


@torch.no_grad()
def predict(batch):
    outputs = model(pixel_values=batch["pixel_values"], pixel_mask=batch["pixel_mask"])
    sizes = torch.stack([labels["orig_size"] for labels in batch["labels"]])
    preds = processor.post_process_object_detection(outputs, threshold=0, target_sizes=sizes)
    records.append([(labels["image_id"].item(), pred) for labels, pred in zip(batch["labels"], preds)])
    return preds


class Detector(pl.LightningModule):
    def validation_step(self, batch):
        return predict(batch)


loader = DataLoader(images, batch_size=4, collate_fn=collate)
rank, world = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
if loop == "lightning":
    callback = DetectionMetricsCallback()
    pl.Trainer(accelerator="cpu", devices=world, callbacks=[callback], logger=False).validate(Detector(), loader)
    evaluation = callback.evaluation
else:
    metric = DetectionMetrics()
    for batch in accelerate.Accelerator(cpu=True).prepare(loader):
        metric.update(predict(batch), batch)
    evaluation = metric.evaluate()
torch.save({"batches": records, "evaluation": evaluation}, Path(folder, f"{rank}.pt"))
