"""add_detection_metrics with real segmentation models, against pycocotools on their plainly upsampled masks."""

import pytest
import torch
from pycocotools import mask as codec
from torch.nn.functional import interpolate

from tests.support.samples import assert_same
from tests.support.tiny_transformers import small_truth, tiny
from tests.support.trainer_models import (
    CocoImages,
    CocoInstances,
    coco_results,
    fresh_accelerate,  # noqa: F401
    pycocotools_numbers,
    rle,
    trainer_of,
)
from torchdetmetrics.huggingface import add_detection_metrics

MASK_FORMERS = ["Mask2FormerForUniversalSegmentation", "MaskFormerForInstanceSegmentation"]
SIZES = {image["id"]: (image["height"], image["width"]) for image in small_truth()["images"]}


def recorded(model, images):
    """The inputs and outputs of each batch."""
    batches = []
    with model.register_forward_hook(
        lambda _, __, inputs, outputs: batches.append((inputs, outputs)), with_kwargs=True
    ):
        trainer_of(model, images, images.collate).evaluate()
    return batches


def upsampled(logits, pixel_mask, size=None):
    """The masks of the image within its padding, at this size or else as the model saw it."""
    height, width = int(pixel_mask[:, 0].sum()), int(pixel_mask[0].sum())
    if size is None:
        return interpolate(logits[None], pixel_mask.shape, mode="bilinear")[0, :, :height, :width] > 0
    # One bilinear sampling of the logits, at the centers of the original pixels.
    shares = height / len(pixel_mask), width / pixel_mask.shape[1]
    y, x = ((torch.arange(n, dtype=float) + 0.5) / n * share * 2 - 1 for n, share in zip(size, shares))
    grid = torch.stack(torch.meshgrid(x, y, indexing="xy"), 2)[None]
    return (
        torch.nn.functional.grid_sample(logits[None].double(), grid, padding_mode="border", align_corners=False)[0] > 0
    )


def mask_former_results(batches, original):
    results = []
    for inputs, outputs in batches:
        pixel_masks = inputs.get("pixel_mask", torch.ones_like(inputs["pixel_values"][:, 0]))
        images = zip(
            inputs["image_id"].tolist(), outputs.class_queries_logits, outputs.masks_queries_logits, pixel_masks
        )
        for image_id, classes, logits, pixel_mask in images:
            masks = upsampled(logits, pixel_mask, SIZES[image_id] if original else None)
            logits = interpolate(logits[None], scale_factor=2, mode="bilinear")[0]
            on_image = torch.nn.functional.adaptive_max_pool2d(pixel_mask[None].float(), logits.shape[1:])[0] > 0
            pairs = [(p, q, label) for q, row in enumerate(classes.softmax(1)) for label, p in enumerate(row[:-1])]
            for probability, query, label in sorted(pairs, reverse=True)[: len(classes)]:
                inside = logits[query][on_image & (logits[query] > 0)]
                score = float(probability * inside.sigmoid().mean().nan_to_num())
                results.append(
                    {"image_id": image_id, "category_id": label, "score": score, "segmentation": rle(masks[query])}
                )
    return results


def truth_near(results):
    """Objects that an untrained model finds, more or less closely."""
    objects = []
    for n, result in enumerate(results[::5]):
        mask = torch.from_numpy(codec.decode(result["segmentation"]))
        mask[: len(mask) * (1 + n % 4) // 12] = 0
        if mask.any():
            shape = {"segmentation": rle(mask), "area": int(mask.sum()), "iscrowd": 0, "id": n + 1}
            shape["bbox"] = codec.toBbox(shape["segmentation"]).tolist()
            objects.append({key: result[key] for key in ("image_id", "category_id")} | shape)
    return small_truth() | {"annotations": objects}


def assert_scored(model, images, expected, **options):
    trainer = trainer_of(model, images, images.collate)
    add_detection_metrics(trainer, images.processor, **options)
    assert 0.01 < next(iter(expected.values())) < 0.98
    assert_same(trainer.evaluate(), expected)


@pytest.mark.parametrize("name", MASK_FORMERS)
def test_mask_formers(name):
    model, processor = tiny(name)
    batches = recorded(model, CocoInstances(small_truth(), processor))
    results = mask_former_results(batches, original=True)
    images = CocoInstances(truth := truth_near(results), processor)
    on_labels = pycocotools_numbers(images.as_processed(), mask_former_results(batches, original=False), "segm")
    assert_scored(model, images, on_labels)
    assert_scored(model, images, pycocotools_numbers(truth, results, "segm"), ground_truth=truth)
    images.keys = ["pixel_values", "mask_labels", "class_labels"]
    assert_scored(model, images, on_labels)
    with pytest.raises(ValueError, match="an 'image_id' for each image in the batch"):
        assert_scored(model, images, on_labels, ground_truth=truth)


def test_images_without_objects_or_ids_and_top_k():
    model, processor = tiny(MASK_FORMERS[0])
    truth = small_truth() | {"annotations": small_truth()["annotations"][4:]}
    images = CocoInstances(truth, processor, keys=["pixel_values", "mask_labels", "class_labels"])
    trainer = trainer_of(model, images, images.collate)
    metrics = add_detection_metrics(trainer, processor, top_k=3, score_threshold=0)
    logged = trainer.evaluate()
    assert logged["eval_true_positives"] + logged["eval_false_positives"] == 3 * 7
    assert (
        logged["eval_true_positives"] + logged["eval_false_negatives"] == 10 and metrics.evaluation.iou_type == "segm"
    )


def test_eomt_whose_processor_returns_no_pixel_mask():
    class WithMask(CocoInstances):
        def collate(self, samples):
            batch = super().collate(samples)
            batch["pixel_mask"] = torch.zeros_like(batch["pixel_values"][:, 0], dtype=torch.long)
            for mask, (picture, *_) in zip(batch["pixel_mask"], samples):
                height, width = self.processor(picture, do_pad=False)["pixel_values"][0].shape[1:]
                mask[:height, :width] = 1
            return batch

    model, processor = tiny("EomtForUniversalSegmentation")
    results = mask_former_results(recorded(model, WithMask(small_truth(), processor)), original=True)
    expected = pycocotools_numbers(truth := truth_near(results), results, "segm")
    assert_scored(model, WithMask(truth, processor), expected, ground_truth=truth)
    images = CocoInstances(truth, processor)
    with pytest.raises(ValueError, match="expected a 'pixel_mask' in the batch"):
        assert_scored(model, images, expected, ground_truth=truth)
    padded = mask_former_results(recorded(model, images), original=False)
    assert_scored(model, images, pycocotools_numbers(images.as_processed(), padded, "segm"))


@pytest.mark.filterwarnings("ignore:.*hardly any lies on it")  # The objects follow the masks, and not the boxes.
@pytest.mark.parametrize("name", ["DetrForSegmentation", "RfDetrForInstanceSegmentation"])
def test_detectors_with_a_mask_head(name):
    model, processor = tiny(name)
    images, boxes, results, objects = CocoImages(small_truth(), processor, return_segmentation_masks=True), [], [], []
    for inputs, outputs in recorded(model, images):
        boxes += coco_results(processor, outputs, inputs["labels"])
        for labels, classes, logits, shown in zip(
            inputs["labels"], outputs.logits, outputs.pred_masks, inputs["pixel_mask"]
        ):
            image_id = int(labels["image_id"])
            masks = upsampled(logits, shown, SIZES[image_id])
            if name.startswith("Detr"):
                pairs = [(row[:-1].max(), q, int(row[:-1].argmax())) for q, row in enumerate(classes.softmax(1))]
            else:
                pairs = [(p, q, label) for q, row in enumerate(classes.sigmoid()) for label, p in enumerate(row)]
            results += [
                {"image_id": image_id, "category_id": label, "score": float(score), "segmentation": rle(masks[query])}
                for score, query, label in sorted(pairs, reverse=True)[: len(classes)]
            ]
    truth = truth_near(results)
    expected = pycocotools_numbers(truth, results, "segm", "eval_segm_")
    expected |= pycocotools_numbers(truth, boxes, prefix="eval_bbox_")
    assert_scored(model, images, expected, iou_type=("bbox", "segm"), ground_truth=truth, prediction_frame="original")

    def collate(samples):
        """The labels get the objects above, as the processor resizes and pads them."""
        batch = CocoImages.collate(images, samples)
        for labels, shown in zip(batch["labels"], batch["pixel_mask"]):
            own = [each for each in truth["annotations"] if each["image_id"] == labels["image_id"]]
            masks = torch.stack([torch.from_numpy(codec.decode(each["segmentation"])) for each in own])
            resized = interpolate(masks[None], (int(shown[:, 0].sum()), int(shown[0].sum())), mode="nearest-exact")
            restored = interpolate(resized, masks.shape[1:], mode="nearest-exact")[0]
            objects.extend(each | {"segmentation": rle(m), "area": int(m.sum())} for each, m in zip(own, restored))
            labels["masks"] = torch.zeros(len(own), *shown.shape, dtype=torch.bool)
            labels["masks"][:, : resized.shape[2], : resized.shape[3]] = resized[0]
            labels["class_labels"] = torch.tensor([each["category_id"] for each in own])
            labels["boxes"] = torch.full((len(own), 4), 0.4)
            del labels["area"], labels["iscrowd"]
        return batch

    images.collate = collate
    recorded(model, images)
    assert_scored(model, images, pycocotools_numbers(truth | {"annotations": objects}, results, "segm"))
