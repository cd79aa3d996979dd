"""Cases for the Trainer that hold in any number of processes. Each process asserts the numbers of the whole set."""

import json
import sys
import warnings
from pathlib import Path

import torch
import transformers as hf

from tests.files.support import published
from tests.support.samples import assert_same
from tests.support.trainer_models import (
    SMALL,
    CocoImages,
    CocoInstances,
    ReplayDetector,
    ReplaySegmenter,
    first_images,
    names_of,
    pycocotools_numbers,
    trainer_of,
    without_crowds,
)
from torchdetmetrics import DetectionWarning
from torchdetmetrics.huggingface import add_detection_metrics


def _load(folder, name):
    return [json.loads((folder / each).read_text()) for each in ("gt.json", name)]


def _replaying(truth, results, **arguments):
    images = CocoImages(truth, hf.DetrImageProcessor(size=SMALL))
    return trainer_of(ReplayDetector(results, names_of(truth)), images, images.collate, **arguments), images.processor


def case_coco_detr(data):
    truth, results = _load(data / "coco_detr", "results_bbox.json")
    trainer, processor = _replaying(truth, results, batch=8)
    add_detection_metrics(trainer, processor)
    add_detection_metrics(trainer, processor, ground_truth=data / "coco_detr/gt.json", prefix="file_")
    official = {f"eval_file_{key}": value for key, value in next(published(data / "coco_detr"))[2].items()}
    assert_same(trainer.evaluate(), official | pycocotools_numbers(without_crowds(truth), results))


def case_tiny_sets_one_after_the_other(data):
    whole = _load(data / "coco_detr", "results_bbox.json")
    trainer, processor = _replaying(*whole)
    loss = trainer.evaluate(CocoImages(first_images(*whole, 9)[0], processor))["eval_loss"]
    metrics = add_detection_metrics(trainer, processor, prediction_frame="original")
    for count in (1, 3, 8, 9):
        truth, results = first_images(*whole, count)
        logged = trainer.evaluate(CocoImages(truth, processor))
        assert_same(logged, pycocotools_numbers(without_crowds(truth), results))
        assert len(metrics.evaluation.image_ids) == count
    assert logged["eval_loss"] == loss
    predicted = trainer.predict(CocoImages(truth, processor))
    assert predicted.metrics["test_map"] == logged["eval_map"] and len(predicted.predictions[0]) == 9


def case_a_stream(data):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return (images[n] for n in range(len(images)))

    truth, results = first_images(*_load(data / "coco_detr", "results_bbox.json"), 11)
    trainer, processor = _replaying(truth, results, accelerator_config={"dispatch_batches": False})
    images = trainer.eval_dataset
    add_detection_metrics(trainer, processor)
    assert_same(trainer.evaluate(Stream()), pycocotools_numbers(without_crowds(truth), results))


def case_coco_maskrcnn(data):
    truth, results = _load(data / "coco_maskrcnn", "results_segm.json")
    results = [{key: value for key, value in each.items() if key != "bbox"} for each in results]
    images = CocoInstances(truth, hf.Mask2FormerImageProcessor(do_resize=False, ignore_index=255))
    trainer = trainer_of(ReplaySegmenter(results, names_of(truth)), images, images.collate, batch=5)
    add_detection_metrics(trainer, images.processor, ground_truth=data / "coco_maskrcnn/gt.json")
    assert_same(trainer.evaluate(), pycocotools_numbers(truth, results, "segm"))

    truth, results = first_images(truth, [each for each in results if each["score"] > 0.5], 3)
    images = CocoInstances(truth, images.processor)
    trainer = trainer_of(ReplaySegmenter(results, names_of(truth)), images, images.collate, batch=2)
    add_detection_metrics(trainer, images.processor)
    assert_same(trainer.evaluate(), pycocotools_numbers(images.as_processed(), results, "segm"))


CASES = {name.removeprefix("case_"): case for name, case in dict(globals()).items() if name.startswith("case_")}

if __name__ == "__main__":
    warnings.simplefilter("error", DetectionWarning)
    for name, case in CASES.items():
        case(Path(sys.argv[1]))
        print(f"{name} passed on one of {torch.distributed.get_world_size()}", flush=True)
    torch.distributed.destroy_process_group()
