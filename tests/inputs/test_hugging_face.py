"""Labels from real Hugging Face processors under their defaults: padded, stretched or neither."""

import lightning.pytorch
import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.ops import box_convert

from tests.support.lightning_replay import module, trainer
from tests.support.samples import assert_same, numbers, score
from tests.support.simulated_ranks import on_simulated_ranks
from tests.support.stand_in_device import DEVICE, FakeAccelerator
from torchdetmetrics import DetectionMetrics, evaluate
from torchdetmetrics.lightning import DetectionMetricsCallback

SIZES = [(320, 240), (240, 320), (200, 200), (320, 180), (250, 166), (166, 250), (320, 213), (150, 320), (320, 240)]
SMALL = {"size": {"shortest_edge": 120, "longest_edge": 200}}


def scenes():
    """For each image: its COCO annotations, a good prediction, and the target in original pixels."""
    rng, result = np.random.default_rng(0), []
    for number, size in enumerate(SIZES):
        extent = rng.uniform(0.08, 0.6, (4, 2)) * size
        boxes = torch.tensor(np.hstack([rng.uniform(0, size - extent), extent]))[: 4 * (number != 3)]
        labels, areas = torch.arange(len(boxes)) % 2, boxes[:, 2] * boxes[:, 3] * 0.8
        records = [
            {"bbox": box, "category_id": label, "area": area}
            for box, label, area in zip(boxes.tolist(), labels.tolist(), areas.tolist())
        ]
        corners = box_convert(boxes, "xywh", "xyxy")
        moved = corners + boxes[:, 2:].repeat(1, 2) * torch.tensor(rng.normal(0, 0.05, corners.shape))
        pred = {"boxes": moved, "labels": labels, "scores": torch.tensor(rng.random(len(boxes)))}
        target = {"boxes": corners, "labels": labels, "area": areas}
        result.append(({"image_id": number, "annotations": records}, pred, target))
    return zip(*result)


ANNOTATIONS, PREDS, TARGETS = scenes()
EXPECTED = score(PREDS, TARGETS)
GROUPS = [[0, 1, 2], [3, 4, 5], [6, 7], [8]]


def processed(rows, processor="DetrImageProcessor", **options):
    images, annotations = [Image.new("RGB", SIZES[n]) for n in rows], [ANNOTATIONS[n] for n in rows]
    return getattr(transformers, processor)(**options)(images=images, annotations=annotations, return_tensors="pt")


def predictions(batch, frame="original"):
    """What post-processing at ``orig_size`` gives for a model that predicts in this frame."""
    preds = [PREDS[labels["image_id"].item()] for labels in batch["labels"]]
    if frame == "original":
        return preds
    shares = [torch.stack([mask[0].double().mean(), mask[:, 0].double().mean()]) for mask in batch["pixel_mask"]]
    return [pred | {"boxes": pred["boxes"] * share.repeat(2)} for pred, share in zip(preds, shares)]


def filled(batches, frame="original", targets=lambda batch: batch, **options):
    metric = DetectionMetrics(**options)
    for batch in batches:
        metric.update(predictions(batch, frame), targets(batch))
    return metric


def labels_alone(batch):
    return batch["labels"]


def labels_with_masks(batch):
    return [{**labels, "pixel_mask": mask} for labels, mask in zip(batch["labels"], batch["pixel_mask"])]


@pytest.fixture(scope="module")
def padded():
    return [processed(rows, **SMALL) for rows in GROUPS]


@pytest.mark.parametrize(
    "processor", ["DetrImageProcessor", "ConditionalDetrImageProcessor", "YolosImageProcessor", "RTDetrImageProcessor"]
)
def test_each_processor_under_its_defaults(processor):
    assert_same(numbers(filled([processed(rows, processor) for rows in GROUPS]).compute()), EXPECTED)


@pytest.mark.parametrize("frame", ["original", "padded"])
@pytest.mark.parametrize("targets", [lambda batch: batch, labels_with_masks])
def test_the_frame_is_found_and_sizes_are_the_originals(padded, frame, targets, chunking):
    assert_same(numbers(filled(padded, frame, targets).compute()), EXPECTED)
    assert_same(numbers(filled(padded, frame, targets, prediction_frame=frame).compute()), EXPECTED)
    other = {"original": "padded", "padded": "original"}[frame]
    assert filled(padded, frame, targets, prediction_frame=other).compute()["map"] < EXPECTED["map"] / 2


@pytest.mark.parametrize("frame", ["original", "padded"])
@pytest.mark.parametrize("options", [{}, {"iou_thresholds": [0.5]}])
def test_the_frame_is_found_in_a_few_images_where_most_objects_are_missed(frame, options):
    """A real detector misses most of COCO's small objects, and a first trial has few images."""
    missed = [{"bbox": [4 * n, 0, 3, 3], "category_id": 0, "area": 9} for n in range(20)]
    annotations = [each | {"annotations": each["annotations"] + missed} for each in ANNOTATIONS[:3]]
    images = [Image.new("RGB", size) for size in SIZES[:3]]
    batches = [transformers.DetrImageProcessor(**SMALL)(images=images, annotations=annotations, return_tensors="pt")]
    expected = numbers(filled(batches, frame, prediction_frame=frame, **options).compute())
    assert expected["map"] > 0.3
    assert_same(numbers(filled(batches, frame, **options).compute()), expected)


def test_padding_on_both_axes():
    batches = [processed(rows, do_resize=False, pad_size={"height": 640, "width": 640}) for rows in GROUPS]
    assert_same(numbers(filled(batches).compute()), EXPECTED)


@pytest.mark.parametrize("stated", [None, "original"])
def test_without_a_mask_padded_labels_are_refused_and_stretched_ones_are_not(padded, stated):
    with pytest.raises(ValueError, match=r"padded batch.*update\(preds, batch\)"):
        filled(padded, targets=labels_alone, prediction_frame=stated).compute()
    for rows in (GROUPS, [[1]], [[4]]):
        stretched = [processed(each, "RTDetrImageProcessor") for each in rows]
        expected = score(*([side[n] for each in rows for n in each] for side in (PREDS, TARGETS)))
        assert_same(numbers(filled(stretched, targets=labels_alone, prediction_frame=stated).compute()), expected)


def test_without_a_mask_the_padded_frame_and_an_untrained_model_are_scored(padded):
    assert filled(padded, "padded", labels_alone).compute()["map"].item() == pytest.approx(EXPECTED["map"])
    corners = torch.rand(9, 300, 2, 2, generator=torch.Generator().manual_seed(0)).mul(300).sort(2).values.flatten(2)
    untrained = [{"boxes": boxes, "labels": torch.arange(300) % 3} for boxes in corners]
    assert evaluate(untrained, [labels for batch in padded for labels in batch["labels"]]).value("map") < 0.05


def test_images_that_were_padded_after_their_labels_were_made(padded):
    def made_one_by_one(batch):
        rows = [labels["image_id"].item() for labels in batch["labels"]]
        return {"pixel_mask": batch["pixel_mask"], "labels": [processed([n], **SMALL)["labels"][0] for n in rows]}

    assert_same(numbers(filled(padded, targets=made_one_by_one).compute()), EXPECTED)


@pytest.mark.parametrize("step", ["predictions", "both", "extract"])
def test_the_callback_takes_the_mask_from_the_batch(padded, step):
    def validation_step(self, batch):
        return {"preds": predictions(batch), "targets": batch["labels"]} if step == "both" else predictions(batch)

    callback = DetectionMetricsCallback(
        extract=(lambda out, batch: (out, batch["labels"])) if step == "extract" else None
    )
    batches = DataLoader(padded, batch_size=None, collate_fn=lambda batch: batch)
    trainer(lightning.pytorch, [callback]).validate(module(lightning.pytorch, validation_step), batches, verbose=False)
    assert_same(numbers(callback.evaluation.summary()), EXPECTED)


@pytest.mark.parametrize("frame", ["original", "padded"])
def test_ranks_decide_alike_and_know_a_repeat_in_other_padding(frame):
    shards = [[[0, 1, 2], [6, 7, 8]], [[3, 4, 5], [0, 1, 2]]], [[[0, 2, 4], [6, 8]], [[1, 3, 5], [7, 0]]]
    for by_rank in (*shards, [[[n] for n in range(6)], [[6, 7, 8]], []]):
        batches = [[processed(rows, **SMALL) for rows in own] for own in by_rank]
        evaluation = on_simulated_ranks(lambda rank, batches=batches: filled(batches[rank], frame), len(batches))
        assert_same(numbers(evaluation.summary()), EXPECTED)


def test_on_a_device_update_does_not_wait(padded):
    metric, preds = DetectionMetrics(), list(map(predictions, padded))
    with FakeAccelerator() as counted:
        for own, batch in zip(preds, padded):
            sides = [
                [{k: v.to(DEVICE) for k, v in s.items()} for s in side] for side in (own, labels_with_masks(batch))
            ]
            counted.host_syncs = []
            metric.update(*sides)
            assert not counted.host_syncs
        assert_same(numbers(metric.compute()), EXPECTED)


def test_areas_in_resized_pixels_beside_relative_boxes():
    """DETR's own data set gives these keys."""
    frames = [torch.tensor(size) for size in SIZES]
    targets = [
        target | {"boxes": target["boxes"] / frame.repeat(2), "area": target["area"] * 9}
        | {"size": frame.flip(0) * 3, "orig_size": frame.flip(0)}
        for target, frame in zip(TARGETS, frames)
    ]  # fmt: skip
    assert_same(score(PREDS, targets, batch=2, target_box_format="rel_xyxy"), EXPECTED)


def test_yolos_rounds_its_sizes_and_is_still_noticed():
    whole = [{"bbox": [0, 0, *size], "category_id": 5, "area": 1} for size in SIZES]
    annotations = [each | {"annotations": [*each["annotations"], edge]} for each, edge in zip(ANNOTATIONS, whole)]
    images = [Image.new("RGB", size) for size in SIZES]
    batch = transformers.YolosImageProcessor()(images=images, annotations=annotations, return_tensors="pt")
    with pytest.raises(ValueError, match="padded batch"):
        filled([batch], targets=labels_alone).compute()
