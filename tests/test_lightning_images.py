"""The callback's log_images; state/ranks/with_lightning.py has it under DDP."""

import gc
import json
import pickle
import subprocess
import sys
import weakref
from types import SimpleNamespace
from unittest import mock

import lightning.pytorch as pl
import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from torch.nn.functional import interpolate, pad
from torch.utils.data import DataLoader

from tests.support.lightning_replay import module, trainer
from tests.support.logged_images import as_lists, assert_on_the_rectangle, drawings, scene
from torchdetmetrics import DetectionWarning, PanopticQuality
from torchdetmetrics.geometry import Keypoints
from torchdetmetrics.lightning import DetectionMetricsCallback
from torchdetmetrics.session.session import Session

pytestmark = pytest.mark.filterwarnings("ignore:.*(many workers|LeafSpec|shuffling|logging interval|batch_size)")
SCENES = [scene(number) for number in range(10)]
UNEVEN = [scene(number, [(48, 64), (90, 50), (60, 120)][number % 3]) for number in range(9)]


def drawn(loaders, step=lambda self, batch: batch[2], epochs=0, **options):
    callback = pickle.loads(pickle.dumps(DetectionMetricsCallback(**{"log_images": 4, "score_threshold": 0} | options)))
    runner = trainer(pl, [callback], logger=pl.loggers.logger.DummyLogger(), max_epochs=epochs)
    with drawings() as seen:
        if epochs:
            runner.fit(module(pl, step), DataLoader([0]), loaders)
        else:
            runner.validate(module(pl, step), loaders, verbose=False)
    return seen


def loader(scenes=SCENES, collate=as_lists, **options):
    return DataLoader(scenes, 3, collate_fn=collate, **options)


def padded(images, before=0, value=0):
    height, width = (max(image.shape[axis] for image in images) + 2 * before for axis in (1, 2))
    margins = [(before, width - each.shape[2] - before, before, height - each.shape[1] - before) for each in images]
    return torch.stack([pad(image, margin, value=value) for image, margin in zip(images, margins)])


def as_pillow(image):
    return Image.fromarray((image * 255).byte().permute(1, 2, 0).numpy())


def test_real_loggers_get_a_figure_every_epoch(tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    class WandbLogger(pl.loggers.CSVLogger):
        log_image = mock.Mock()

    class CometLogger(pl.loggers.logger.DummyLogger):
        experiment = mock.Mock()

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    board = pl.loggers.TensorBoardLogger(tmp_path)
    mlflow = pl.loggers.MLFlowLogger(tracking_uri=(tmp_path / "runs").as_uri())
    loggers = [board, mlflow, WandbLogger(tmp_path, "a"), CometLogger(), pl.loggers.CSVLogger(tmp_path, "b")]
    runner = trainer(pl, [DetectionMetricsCallback(log_images=2)], logger=loggers, max_epochs=2)
    runner.fit(module(pl, lambda self, batch: batch[2]), DataLoader([0]), loader())
    events = EventAccumulator(board.log_dir).Reload().Images("val_bbox/images")
    assert [event.step for event in events] == [1, 2]
    assert events[0].encoded_image_string == events[1].encoded_image_string
    assert len(mlflow.experiment.list_artifacts(mlflow.run_id, "val_bbox/images")) == 2
    assert WandbLogger.log_image.call_count == CometLogger.experiment.log_image.call_count == 2


@pytest.mark.parametrize("ids", [True, False])
def test_shuffled_loaders_show_the_same_images_and_the_sanity_check_none(ids):
    torch.manual_seed(0)
    scenes = [(*each[:2], each[2] | {"image_id": f"{n}.png"} if ids else each[2]) for n, each in enumerate(UNEVEN)]

    def stacked(scenes):
        images, *rest = as_lists(scenes)
        return padded(images), *rest

    seen = drawn([loader(scenes, stacked, shuffle=True), loader(scenes[:2])], epochs=3)
    assert [key for key, _ in seen] == [f"val_bbox/dataloader_idx_{n}/images" for n in (0, 1)] * 3
    places = [[sides[1].extents.tobytes() for _, _, sides, _ in images] for _, images in seen]
    assert places[:2] == places[2:4] == places[4:] and [len(set(each)) for each in places[:2]] == [4, 2]
    for _, images in seen:
        assert_on_the_rectangle(images)
        assert all(title.endswith(".png") == ids for *_, title in images)


def test_each_epoch_is_drawn_at_its_own_threshold():
    def step(self, batch):  # In the second epoch all low scores are wrong.
        return [p | {"boxes": p["boxes"] + 30 * self.current_epoch * (p["scores"] < 0.5)} for p in batch[2]]

    seen = drawn(loader(), step, epochs=2, log_images=10, score_threshold=None)
    roles = [sorted(role for _, _, sides, _ in images for side in sides for role in side.roles) for _, images in seen]
    found, missed, true = (5 * [role] for role in ("found object", "missed object", "true positive"))
    assert roles == [found * 2 + true * 2, found + missed + true]


def test_images_with_objects_come_first_and_a_model_may_find_nothing():
    scenes = [(image, {}, target if number == 5 else {}) for number, (image, _, target) in enumerate(SCENES)]
    for iou_type in ("bbox", "segm"):
        ((_, images),) = drawn(loader(scenes), log_images=2, score_threshold=None, iou_type=iou_type)
        assert [sides[0].roles + sides[1].roles for _, _, sides, _ in images] == [["missed object"], []]


LAYOUTS = {
    "normalized": lambda images: [(torch.stack(images) - 0.45) / 0.22],
    "uint8": lambda images: [(torch.stack(images) * 255).byte()],
    "bfloat16, channels last": lambda images: [torch.stack(images).bfloat16().permute(0, 2, 3, 1)],
    "gray": lambda images: [torch.stack(images)[:, 0]],
    "pillow": lambda images: [list(map(as_pillow, images))],
    "arrays": lambda images: [[np.asarray(as_pillow(image)) for image in images]],
    "image list": lambda images: [SimpleNamespace(tensors=torch.stack(images))],
    "a dict each": lambda images: [{"image": image} for image in images],
    **{key: lambda images, key=key: {key: torch.stack(images)} for key in ("image", "images", "img")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_images_are_found_in_the_batch(layout):
    session, (images, targets, preds) = Session({"score_threshold": 0}, "a loop", log_images=2), as_lists(SCENES)
    session.add(preds, targets, batch=LAYOUTS[layout](images))
    session.finish("validation")
    report = next(session.loader_reports("val"))
    with mock.patch("torchdetmetrics.session.watched_images.grid_of") as grid:
        report.images.figure(report.results[0])
    assert len(grid.call_args.args[0]) == 2
    assert_on_the_rectangle(zip(*grid.call_args.args))


def test_a_batch_without_images_is_refused_and_the_remedy_works():
    odd = loader(collate=lambda scenes: (["a.png"] * len(scenes), *as_lists(scenes)[1:], as_lists(scenes)[0]))
    with pytest.raises(ValueError, match=r"3 images as its first item.*found 3 of type str.*'images': images"):
        drawn(odd)
    assert_on_the_rectangle(drawn(odd, lambda self, batch: {"preds": batch[2], "images": batch[3]})[0][1])


def relative(side, image):
    return side | {"boxes": side["boxes"] / torch.tensor(image.shape[:0:-1] * 2)}


def as_logits(side, image):
    logits = interpolate(side["masks"][None].float(), scale_factor=0.5, mode="area")[0] * 2 - 1
    return {"mask_logits": logits, "labels": side["labels"], "scores": side["scores"]} if "scores" in side else side


def as_pose(side, image):
    return side | {"keypoints": pad(side["boxes"].view(1, 2, 2), (0, 1), value=2)}


@pytest.mark.parametrize(
    ("change", "options", "name", "kind"),
    [
        (relative, {"box_format": "rel_xyxy"}, "bbox", "corners"),
        (as_logits, {"iou_type": "segm"}, "segm", "masks"),
        (as_pose, {"iou_type": Keypoints(sigmas=[0.1, 0.1])}, "keypoints", "points"),
        (lambda side, image: side, {"iou_type": ("segm", "bbox")}, "segm", "masks"),
        (lambda side, image: side, {"iou_type": ("bbox", "segm"), "nms_threshold": 0.5}, "bbox", "corners"),
        (lambda side, image: side, {"iou_type": ("center", "bbox"), "iou_thresholds": [0.5]}, "center", "extents"),
    ],
)
def test_shapes_land_on_their_pixels(change, options, name, kind):
    scenes = [(image, change(pred, image), change(target, image)) for image, pred, target in UNEVEN]
    ((key, images),) = drawn(loader(scenes), **options)
    assert key == f"val_{name}/images" and len(images) == 4
    assert all(sides[0].roles == ["true positive"] and getattr(sides[0], kind) is not None for _, _, sides, _ in images)
    assert_on_the_rectangle(images, 0.02)


def annotations(number, target):
    x, y = target["boxes"][0, :2].tolist()
    shape = {"bbox": [x, y, 20, 16], "area": 320, "segmentation": [[x, y, x + 20, y, x + 20, y + 16, x, y + 16]]}
    return [{"id": number + 1, "image_id": number, "category_id": 7, "iscrowd": 0, **shape}]


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
@pytest.mark.parametrize("picture", ["stretched", "padded", "letterboxed"])
def test_a_ground_truth_is_scaled_to_the_pictures(picture, iou_type, tmp_path):
    truth = {
        "images": [{"id": n, "height": each[0].shape[1], "width": each[0].shape[2]} for n, each in enumerate(UNEVEN)],
        "annotations": [annotations(n, each[2])[0] for n, each in enumerate(UNEVEN)],
        "categories": [{"id": 7, "name": "crate"}],
    }
    (tmp_path / "truth.json").write_text(json.dumps(truth))

    def collate(numbers):
        images, _, preds = as_lists([UNEVEN[n] for n in numbers])
        resize = {"size": (700, 700)} if picture == "stretched" else {"scale_factor": 2}
        images = [interpolate(image[None], **resize)[0] for image in images]
        return padded(images, 9 * (picture == "letterboxed"), 0.45 * (picture != "padded")), numbers, preds

    options = {"ground_truth": tmp_path / "truth.json", "category_ids": [7], "iou_type": iou_type}
    ((_, images),) = drawn(loader(range(9), collate), log_images=9, **options)
    assert [(sides[0].roles, sides[0].names) for _, _, sides, _ in images] == [(["true positive"], ["crate"])] * 9
    assert_on_the_rectangle(images)


@pytest.mark.parametrize(
    ("processor", "frame", "with_mask"),
    [("Detr", "original", True), ("Detr", "padded", True), ("Detr", "padded", False), ("RTDetr", "padded", False)],
)
@pytest.mark.parametrize("count", [1, 9])
def test_a_hugging_face_batch(processor, frame, with_mask, count):
    size = {"shortest_edge": 150, "longest_edge": 300} if processor == "Detr" else {"height": 200, "width": 200}
    processor = getattr(hf, f"{processor}ImageProcessor")(size=size)

    def collate(numbers):
        labels = [{"image_id": n, "annotations": annotations(n, UNEVEN[n][2])} for n in numbers]
        batch = processor([as_pillow(UNEVEN[n][0]) for n in numbers], labels, return_tensors="pt")
        return batch if with_mask else {key: batch[key] for key in ("pixel_values", "labels")}

    def step(self, batch):
        preds = []
        for labels in batch["labels"]:
            center, extent = labels["boxes"].view(2, 2) * labels["orig_size"].flip(0)
            boxes = torch.cat([center - extent / 2, center + extent / 2])[None]
            boxes = boxes if frame == "padded" else UNEVEN[int(labels["image_id"])][2]["boxes"]
            preds.append({"boxes": boxes, "labels": labels["class_labels"]})
        return preds

    ((_, images),) = drawn(loader(range(9), collate), step, log_images=count)
    assert [sides[0].roles for _, _, sides, _ in images] == [["true positive"]] * count
    assert_on_the_rectangle(images)


def test_a_mask2former_batch_whose_masks_are_padded_too():
    processor = hf.Mask2FormerImageProcessor(do_resize=False, ignore_index=0)

    def collate(scenes):
        maps = [target["masks"][0].byte().numpy() for _, _, target in scenes]
        images = [as_pillow(image) for image, _, _ in scenes]
        return processor(images, maps, instance_id_to_semantic_id={1: 1}, return_tensors="pt")

    def step(self, batch):
        return [{"masks": masks, "labels": [1]} for masks in batch["mask_labels"]]

    ((_, images),) = drawn(loader(UNEVEN, collate), step, iou_type="segm", log_images=9)
    assert [sides[0].roles for _, _, sides, _ in images] == [["true positive"]] * 9
    assert_on_the_rectangle(images)


def test_only_small_copies_of_a_few_images_are_kept():
    session, alive = Session({"iou_type": "segm"}, "a loop", log_images=2), []
    for first in (0, 3, 6):
        images, targets, preds = as_lists([scene(first + n, (400, 1280)) for n in range(3)])
        images, masks = torch.stack(images), torch.stack([each["masks"] for each in preds]).float().repeat(1, 8, 1, 1)
        preds = [{"masks": own, "labels": [0] * 8} for own in masks]
        session.add(preds, targets, batch=(images, targets))
        alive += [weakref.ref(each.untyped_storage()) for each in (images, masks, targets[0]["masks"])]
    del images, masks, preds, targets
    gc.collect()
    assert not any(each() is not None for each in alive)
    assert len(pickle.dumps(session._watched[None]._kept)) < 2 * (200 * 640 * 3 + 20_000)
    session.finish("validation")
    assert next(session.loader_reports("val")).images and not session._watched


def test_nothing_is_loaded_for_it_when_it_is_off():
    code = (
        "import sys; from torchdetmetrics.session.session import Session; s = Session({}, ''); s.add([{}], [{}]); "
        "s.finish('validation'); assert not {'matplotlib', 'torchdetmetrics.session.watched_images'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_what_cannot_be_shown_is_said():
    for options, message in (
        ({"log_images": True}, "an integer from 0 up"),
        ({"log_images": 2, "iou_type": "bbox3d"}, "3-D boxes"),
        ({"log_images": 2, "panoptic": PanopticQuality(things=[0], stuffs=[1])}, "log_images"),
    ):
        with pytest.raises(ValueError, match=message):
            DetectionMetricsCallback(**options)
    with pytest.warns(DetectionWarning, match="none of the Trainer's loggers"):
        runner = trainer(pl, [DetectionMetricsCallback(log_images=1)])
        runner.validate(module(pl, lambda self, batch: batch[2]), loader(), verbose=False)
