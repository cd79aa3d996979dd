"""Models, processors and data for transformers' Trainer: tiny real models, and ones that replay stored results."""

import contextlib
import io
import json
import os
import tempfile
from collections import defaultdict
from unittest import mock

import numpy as np
import pytest
import torch
import transformers as hf
from accelerate.state import AcceleratorState
from PIL import Image
from pycocotools import mask as codec
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from transformers.models.detr.modeling_detr import DetrObjectDetectionOutput
from transformers.models.mask2former.modeling_mask2former import Mask2FormerForUniversalSegmentationOutput

from tests.files.support import KEYS

SMALL = {"shortest_edge": 64, "longest_edge": 96}
_FOLDER = tempfile.TemporaryDirectory()


@pytest.fixture(autouse=True)
def fresh_accelerate():
    """Accelerate keeps its first configuration for the whole process."""
    AcceleratorState._reset_state(True)
    with mock.patch.dict(os.environ):
        yield
    AcceleratorState._reset_state(True)


def trainer_of(model, dataset, collate, kind=hf.Trainer, batch=4, trainer=None, **arguments):
    """A quiet Trainer on the CPU, otherwise under its defaults."""
    arguments = {"output_dir": _FOLDER.name, "per_device_eval_batch_size": batch, "disable_tqdm": True} | arguments
    arguments = hf.TrainingArguments(use_cpu=True, **arguments)
    return kind(model, arguments, data_collator=collate, eval_dataset=dataset, **trainer or {})


def pycocotools_numbers(truth, results, iou_type="bbox", prefix="eval_"):
    """The defined numbers of its summary, under the Trainer's keys."""
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = json.loads(json.dumps(truth))
        coco.createIndex()
        evaluator = COCOeval(coco, coco.loadRes([dict(each) for each in results]), iou_type)
        evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()
    return {prefix + key: value for key, value in zip(KEYS, evaluator.stats) if value > -1}


def coco_results(processor, outputs, labels, **options):
    """What a script of its own would write for pycocotools."""
    sizes = torch.stack([each["orig_size"] for each in labels])
    outputs = DetrObjectDetectionOutput(logits=outputs.logits.float(), pred_boxes=outputs.pred_boxes.float())
    preds = processor.post_process_object_detection(outputs, threshold=0, target_sizes=sizes, **options)
    return [
        {"image_id": int(each["image_id"]), "category_id": label, "score": score, "bbox": [x, y, right - x, low - y]}
        for each, pred in zip(labels, preds)
        for label, score, (x, y, right, low) in zip(*(pred[key].tolist() for key in ("labels", "scores", "boxes")))
    ]


def without_crowds(truth):
    return truth | {"annotations": [each for each in truth["annotations"] if not each["iscrowd"]]}


def first_images(truth, results, count):
    ids = {image["id"] for image in truth["images"][:count]}
    objects, results = ([each for each in side if each["image_id"] in ids] for side in (truth["annotations"], results))
    return truth | {"images": truth["images"][:count], "annotations": objects}, results


def by_image(records):
    grouped = defaultdict(list)
    for record in records:
        grouped[record["image_id"]].append(record)
    return grouped


def names_of(truth):
    """As in the pretrained DETR: the labels are the category ids."""
    names = {each["id"]: each["name"] for each in truth["categories"]}
    return {label: names.get(label, "N/A") for label in range(max(names) + 1)}


class CocoImages(torch.utils.data.Dataset):
    """Noise images of a COCO file's sizes, which the collator processes batch by batch."""

    def __init__(self, truth, processor, keys=None, **options):
        self.images, self.objects = truth["images"], by_image(truth["annotations"])
        self.processor, self.keys, self.options = processor, keys, options

    def __len__(self):
        return len(self.images)

    def picture(self, image):
        noise = np.random.default_rng(image["id"]).integers(0, 255, (8, 8, 3), dtype=np.uint8)
        return Image.fromarray(noise).resize((image["width"], image["height"]), Image.Resampling.NEAREST)

    def __getitem__(self, index):
        image = self.images[index]
        return self.picture(image), {"image_id": image["id"], "annotations": self.objects[image["id"]]}

    def collate(self, samples):
        images, annotations = map(list, zip(*samples))
        batch = self.processor(images=images, annotations=annotations, return_tensors="pt", **self.options)
        return {key: batch[key] for key in self.keys} if self.keys else batch


class CocoInstances(CocoImages):
    """The same for MaskFormer's family, whose processors take a map of instances."""

    def instance_map(self, index):
        image, coco = self.images[index], COCO()
        coco.imgs = {image["id"]: image}
        objects = [each for each in self.objects[image["id"]] if not each["iscrowd"]]
        shift = hasattr(self.processor, "unpad_image")  # EoMT's processor subtracts 1 from each class.
        instances = np.full((image["height"], image["width"]), 0 if shift else 255, np.uint8)
        for number, each in enumerate(objects, 1):
            instances[codec.decode(coco.annToRLE(each)) > 0] = number
        return instances, {number: each["category_id"] + shift for number, each in enumerate(objects, 1)}

    def as_processed(self):
        """The COCO file of what the processor makes of each image by itself: resized, with no overlap or crowd."""
        images, objects = [], []
        for index, image in enumerate(self.images):
            batch = self.collate([self[index]])
            masks, labels = batch["mask_labels"][0], batch["class_labels"][0].tolist()
            images.append(image | {"height": masks.shape[1], "width": masks.shape[2]})
            for mask, label in zip(masks, labels):
                shape = {"segmentation": rle(mask), "area": int(mask.sum()), "iscrowd": 0}
                objects.append({"id": len(objects) + 1, "image_id": image["id"], "category_id": label, **shape})
        categories = [{"id": label} for label in {each["category_id"] for each in objects}]
        return {"images": images, "annotations": objects, "categories": categories}

    def __getitem__(self, index):
        return super().__getitem__(index)[0], *self.instance_map(index), self.images[index]["id"]

    def collate(self, samples):
        images, maps, classes, ids = map(list, zip(*samples))
        batch = self.processor(images, maps, classes, return_tensors="pt")
        batch["image_id"] = torch.tensor(ids)
        return {key: batch[key] for key in self.keys} if self.keys else batch


def _class_logits(records, queries, classes, label_of):
    """Logits whose softmax gives each record's score. The other queries see no object."""
    logits = torch.full((queries, classes + 1), -torch.inf)
    logits[:, -1] = 0
    scores = torch.tensor([each["score"] for each in records], dtype=torch.float64).clamp(max=1 - 1e-9)
    logits[range(len(records)), [label_of(each["category_id"]) for each in records]] = scores.logit().float()
    return logits


class Replay(torch.nn.Module):
    def __init__(self, results, names, label_of=int, padded=False):
        super().__init__()
        self.config, self.results = hf.PreTrainedConfig(id2label=names), by_image(results)
        self.label_of, self.padded = label_of, padded
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def logits(self, ids):
        queries = max(1, *(len(self.results[each]) for each in ids))
        return torch.stack(
            [_class_logits(self.results[n], queries, self.config.num_labels, self.label_of) for n in ids]
        )


class ReplayDetector(Replay):
    """Predicts relative to the original image as a pretrained DETR does, or to the ``padded`` frame."""

    def forward(self, pixel_values, pixel_mask=None, labels=None):
        logits = self.logits([int(each["image_id"]) for each in labels])
        boxes = torch.zeros(*logits.shape[:2], 4)
        for own, each, image in zip(boxes, labels, pixel_values):
            xywh = torch.tensor([r["bbox"] for r in self.results[int(each["image_id"])]], dtype=float).view(-1, 4)
            xywh[:, :2] += xywh[:, 2:] / 2
            filled = torch.stack([image[0, 0].ne(0).double().mean(), image[0, :, 0].ne(0).double().mean()])
            own[: len(xywh)] = xywh * ((filled if self.padded else 1) / each["orig_size"].flip(0)).repeat(2)
        loss = self.weight + np.mean([len(each["boxes"]) for each in labels])
        return DetrObjectDetectionOutput(loss=loss, logits=logits, pred_boxes=boxes)


class ReplaySegmenter(Replay):
    """Predicts each mask in the padded frame, at the resolution of the input."""

    def forward(self, pixel_values, pixel_mask, image_id, mask_labels=None, class_labels=None):
        logits = self.logits(image_id.tolist())
        masks = torch.full((*logits.shape[:2], *pixel_mask.shape[1:]), 30, dtype=torch.bfloat16)
        for own, number in zip(masks, image_id.tolist()):  # The padding is set, and must not count.
            for mask, record in zip(own, self.results[number]):
                shown = torch.from_numpy(codec.decode(record["segmentation"]))
                mask[: len(shown), : shown.shape[1]] = shown * 60.0 - 30
        return Mask2FormerForUniversalSegmentationOutput(
            loss=self.weight + 1, class_queries_logits=logits, masks_queries_logits=masks
        )


def rle(mask):
    encoded = codec.encode(np.asfortranarray(mask.numpy().astype(np.uint8)))
    return encoded | {"counts": encoded["counts"].decode()}
