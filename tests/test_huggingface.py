"""add_detection_metrics with the real Trainer, on detectors."""

import json
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
import transformers as hf
from PIL import Image

from tests.support.samples import assert_same
from tests.support.tiny_transformers import DETECTORS, rectangle, small_truth, tiny
from tests.support.trainer_models import (
    SMALL,
    CocoImages,
    ReplayDetector,
    coco_results,
    first_images,
    fresh_accelerate,  # noqa: F401
    names_of,
    pycocotools_numbers,
    trainer_of,
    without_crowds,
)
from tests.support.trainer_ranks import CASES
from torchdetmetrics.huggingface import add_detection_metrics

PROCESSOR = hf.DetrImageProcessor(size=SMALL)


@pytest.fixture(scope="module")
def coco(data):
    return [json.loads((data / "coco_detr" / name).read_text()) for name in ("gt.json", "results_bbox.json")]


@pytest.fixture(scope="module")
def few(coco):
    """Ten images, and pycocotools' numbers on what a processor keeps of their objects."""
    truth, results = first_images(*coco, 10)
    return truth, results, pycocotools_numbers(without_crowds(truth), results)


def replaying(truth, results, *_, keys=None, model=None, **arguments):
    images = CocoImages(truth, PROCESSOR, keys)
    return trainer_of(model or ReplayDetector(results, names_of(truth)), images, images.collate, **arguments)


def evaluated(trainer, processor=PROCESSOR, **options):
    add_detection_metrics(trainer, processor, **options)
    return trainer.evaluate()


@pytest.mark.parametrize("case", CASES)
def test_it_equals_pycocotools_in_one_process(case, data):
    CASES[case](data)


def test_it_equals_pycocotools_in_two_processes(data):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command += ["--nproc-per-node=2", "-m", "tests.support.trainer_ranks", data]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-6000:]
    assert done.stdout.count("passed on one of 2") == 2 * len(CASES)


def test_a_pretrained_detr(coco, data, detr, request):
    folder, count = data / "coco_detr/images", request.config.getoption("--live-images")
    pictured = [image for image in coco[0]["images"] if (folder / image["file_name"]).exists()]
    truth, _ = first_images(coco[0] | {"images": pictured}, [], count)
    processor, model = hf.AutoImageProcessor.from_pretrained(detr), hf.AutoModelForObjectDetection.from_pretrained(detr)
    images, results = CocoImages(truth, processor), []
    images.picture = lambda image: Image.open(folder / image["file_name"]).convert("RGB")
    model.register_forward_hook(
        lambda _, __, inputs, outputs: results.extend(coco_results(processor, outputs, inputs["labels"])),
        with_kwargs=True,
    )
    trainer = trainer_of(model, images, images.collate)
    add_detection_metrics(trainer, processor, ground_truth=truth, prefix="file_")
    logged = evaluated(trainer, processor)
    expected = pycocotools_numbers(without_crowds(truth), results)
    expected |= pycocotools_numbers(truth, results, prefix="eval_file_")
    print({key: (logged[key], expected[key]) for key in ("eval_map", "eval_file_map")})
    assert expected["eval_map"] > 0.3
    assert_same(logged, expected)


def own_results(model, images, **options):
    results = []
    for first in range(0, len(images), 4):
        batch = images.collate([images[n] for n in range(first, min(first + 4, len(images)))])
        with torch.no_grad():
            results += coco_results(images.processor, model(**batch), batch["labels"], **options)
    return results


def truth_near(results):
    """Objects that an untrained model finds, more or less closely."""
    truth, objects = small_truth(), []
    sizes = {image["id"]: (image["width"], image["height"]) for image in truth["images"]}
    for n, result in enumerate(results[::5]):
        (x, y, w, h), (width, height) = result["bbox"], sizes[result["image_id"]]
        left, top, right, bottom = max(x, 0), max(y, 0), min(x + w * (0.97 - n % 4 / 9), width), min(y + h, height)
        if right > left + 0.1 and bottom > top + 0.1:
            box = [left, top, right - left, bottom - top]
            objects.append(rectangle(n + 1, result["image_id"], result["category_id"], box))
    return truth | {"annotations": objects}


@pytest.mark.parametrize(("name", "options"), [(name, {}) for name in DETECTORS] + [(DETECTORS[2], {"top_k": 7})])
def test_real_detectors(name, options):
    model, processor = tiny(name)
    results = own_results(model, CocoImages(small_truth(), processor), **options)
    images = CocoImages(truth := truth_near(results), processor)
    logged = evaluated(trainer_of(model, images, images.collate), processor, prediction_frame="original", **options)
    expected = pycocotools_numbers(truth, results)
    assert 0.02 < expected["eval_map"] < 0.98
    assert_same(logged, expected)


def untrained(name=DETECTORS[0], **arguments):
    model, processor = tiny(name)
    images = CocoImages(small_truth(), processor)
    return trainer_of(model, images, images.collate, **arguments), processor


@pytest.mark.parametrize("precision", ["bf16", "bf16_full_eval"])
def test_half_precision_outputs_are_decoded_in_float32(precision):
    trainer, processor = untrained(DETECTORS[1], **{precision: True})
    seen, results = [], []
    trainer.model.class_labels_classifier.register_forward_hook(lambda _, __, logits: seen.append(logits.dtype))
    trainer.model.loss_function = lambda *_, **__: (torch.zeros(()), None, None)  # The CPU has no cdist in bfloat16.
    trainer.model.vit.register_forward_pre_hook(lambda _, images: images[0].bfloat16())  # The Trainer casts no input.
    hook = trainer.model.register_forward_hook(
        lambda _, __, inputs, outputs: results.extend(coco_results(processor, outputs, inputs["labels"])),
        with_kwargs=True,
    )
    with hook:
        trainer.evaluate()
    trainer.eval_dataset = CocoImages(truth := truth_near(results), processor)
    assert_same(evaluated(trainer, processor, prediction_frame="original"), pycocotools_numbers(truth, results))
    assert set(seen) == {torch.bfloat16}


def test_labels_are_read_before_deepspeed_casts_them(few):
    trainer, seen = replaying(*few), []
    add_detection_metrics(trainer, PROCESSOR)
    prepare = trainer._prepare_input  # This is where the Trainer casts under DeepSpeed, which needs a GPU.
    trainer._prepare_input = lambda x: x.bfloat16() if torch.is_tensor(x) and x.is_floating_point() else prepare(x)
    trainer.model.register_forward_pre_hook(
        lambda _, __, inputs: seen.append(inputs["labels"][0]["boxes"].dtype), with_kwargs=True
    )
    assert_same(trainer.evaluate(), few[2])
    assert set(seen) == {torch.bfloat16}


def test_data_parallel(few):
    trainer = replaying(*few)
    trainer.args._n_gpu, seen = 2, []
    step = trainer.prediction_step
    trainer.prediction_step = lambda model, *args, **kwargs: seen.append(type(model)) or step(model, *args, **kwargs)
    assert_same(evaluated(trainer), few[2])
    assert seen == [torch.nn.DataParallel] * 2


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"eval_do_concat_batches": False, "remove_unused_columns": False},
        {"batch_eval_metrics": True},
        {"prediction_loss_only": True},
    ],
    ids=str,
)
def test_the_loss_and_a_compute_metrics_are_untouched(few, arguments):
    def compute_metrics(prediction, compute_result=True):
        return {"own": len(prediction.label_ids) + len(prediction.predictions[0])}

    trainer = replaying(*few, trainer={"compute_metrics": compute_metrics}, **arguments)
    before, after = trainer.evaluate(), evaluated(trainer)
    assert_same(after, few[2] | {key: before[key] for key in before.keys() & {"eval_loss", "eval_own"}})
    assert ("eval_own" in after) != ("prediction_loss_only" in arguments) and after["eval_loss"] > 0


@pytest.mark.parametrize("with_file", [False, True])
@pytest.mark.parametrize("keys", [None, ["pixel_values", "labels"]], ids=["mask", "no mask"])
@pytest.mark.parametrize("padded", [False, True])
def test_either_frame_is_found(few, padded, keys, with_file):
    truth, results, expected = few
    trainer = replaying(*few, keys=keys, model=ReplayDetector(results, names_of(truth), padded=padded))
    options = {"ground_truth": without_crowds(truth)} if with_file else {}
    add_detection_metrics(trainer, PROCESSOR, prefix="as_padded_", prediction_frame="padded", **options)
    logged = evaluated(trainer, **options)
    assert_same(logged, expected)
    assert (logged["eval_as_padded_map"] == logged["eval_map"]) == padded


def test_labels_with_only_what_the_loss_needs(few):
    class Bare(hf.Trainer):
        def compute_loss(self, model, inputs, **kwargs):
            return super().compute_loss(model, inputs["hidden"], **kwargs)

    def collate(samples):
        batch = CocoImages(few[0], PROCESSOR, do_pad=False).collate(samples)
        labels = [{key: each[key] for key in ("class_labels", "boxes")} for each in batch["labels"]]
        return {"pixel_values": batch["pixel_values"], "labels": labels, "hidden": batch}

    trainer = replaying(*few, kind=Bare, batch=1)
    trainer.data_collator = collate
    logged = evaluated(trainer)
    assert logged["eval_map"] == pytest.approx(few[2]["eval_map"], abs=1e-12) and "eval_map_large" not in logged
    trainer.data_collator = lambda samples: collate(samples) | {"image_id": [own["image_id"] for _, own in samples]}
    assert_same(evaluated(trainer, ground_truth=few[0]), pycocotools_numbers(*few[:2]))


def test_subclasses(few):
    class OwnLoss(hf.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            labels = inputs.pop("labels")
            outputs = model(**inputs, labels=labels)
            model(**inputs, labels=labels[::-1])
            return torch.tensor(7.0), outputs

        def evaluate(self, *args, **kwargs):
            return super().evaluate(*args, **kwargs) | {"mine": 1}

    class OwnStep(hf.Trainer):
        passes = 1

        def prediction_step(self, model, inputs, prediction_loss_only, ignore_keys=None):
            return [model(**inputs) for _ in range(self.passes)][-1].loss.detach(), None, None

    assert_same(evaluated(replaying(*few, kind=OwnLoss)), few[2] | {"eval_loss": 7, "mine": 1})
    assert_same(evaluated(trainer := replaying(*few, kind=OwnStep)), few[2])
    trainer.passes = 2
    with pytest.raises(ValueError, match="run the model once, found 2"):
        trainer.evaluate()
    trainer.passes = 1
    assert_same(trainer.evaluate(), few[2])
    assert not trainer.model._forward_hooks and not {"prediction_step", "compute_loss"} & vars(trainer).keys()


def test_several_sets_with_a_file_each(coco, few):
    other = first_images(coco[0] | {"images": coco[0]["images"][10:]}, coco[1], 5)
    sets = {"night": CocoImages(few[0], PROCESSOR), "foggy_night": CocoImages(other[0], PROCESSOR)}
    trainer = replaying(*coco)
    metrics = add_detection_metrics(trainer, PROCESSOR, ground_truth={"val": [few[0], other[0]], "test": other[0]})
    expected = pycocotools_numbers(*few[:2], prefix="eval_night_")
    expected |= pycocotools_numbers(*other, prefix="eval_foggy_night_")
    assert_same(trainer.evaluate(sets), expected)
    trainer.eval_dataset = sets
    assert_same(logged := trainer.evaluate(), expected)
    assert list(metrics.evaluations) == ["eval_night", "eval_foggy_night"] and len(metrics.evaluation.image_ids) == 5

    expected = pycocotools_numbers(*other, prefix="test_")
    expected["test_score_threshold"] = logged["eval_night_score_threshold"]
    assert logged["eval_night_score_threshold"] != logged["eval_foggy_night_score_threshold"]
    assert_same(trainer.evaluate(sets["foggy_night"], metric_key_prefix="test"), expected)
    assert_same((predicted := trainer.predict(sets["foggy_night"])).metrics, expected)
    assert predicted.predictions[1].shape == (5, 100, 4)


def test_a_second_call_replaces_the_first_and_names_come_from_the_model(few):
    trainer = replaying(*few)
    first = add_detection_metrics(trainer, PROCESSOR, iou_thresholds=0.9)
    logged = evaluated(trainer, per_class=True)
    assert_same(logged, few[2])
    assert logged["eval_map/person"] > 0.2 and all(isinstance(value, (int, float)) for value in logged.values())
    with pytest.raises(ValueError, match="no evaluation yet"):
        _ = first.evaluation


def test_labels_that_are_not_the_ids_of_the_file(few):
    truth, results, _ = few
    names = {each["id"]: each["name"] for each in truth["categories"]}
    ids, expected = sorted(names), pycocotools_numbers(truth, results)

    def trainer(names, order=ids):
        return replaying(*few, model=ReplayDetector(results, dict(enumerate(names)), order.index))

    by_name = sorted(ids, key=names.get)
    assert_same(evaluated(trainer([*map(names.get, by_name), "other"], by_name), ground_truth=truth), expected)
    for unpaired in ([f"LABEL_{n}" for n in range(80)], [names[n].replace("motorcycle", "motorbike") for n in ids]):
        with pytest.raises(ValueError, match=r"no label named '(person|motorcycle)'. Pass category_ids"):
            add_detection_metrics(trainer(unpaired), PROCESSOR, ground_truth=truth)
        logged = evaluated(trainer(unpaired), ground_truth=truth, category_ids=ids, per_class=True)
        assert_same(logged, expected)
        assert "eval_map/person" in logged


def test_no_output_outlives_its_batch(few):
    trainer, outputs, alive = replaying(*few, batch=1), [], []
    trainer.model.register_forward_pre_hook(lambda *_: alive.append(sum(each() is not None for each in outputs)))
    trainer.model.register_forward_hook(lambda _, __, own: outputs.append(weakref.ref(own.logits.untyped_storage())))
    evaluated(trainer)
    assert alive == [0] * 10


def test_training_keeps_the_best_model(few, tmp_path):
    class Worsen(hf.TrainerCallback):
        def on_step_end(self, args, state, control, model, **kwargs):
            model.weight.data.fill_([0, 0.02, 0, 0.04][state.global_step])

        def on_evaluate(self, args, state, control, metrics, **kwargs):
            seen.append(metrics["eval_map"])

    def shifted(model, _, outputs):
        outputs.pred_boxes[..., 0] += model.weight.item()

    seen, schedule = [], {"eval_strategy": "steps", "eval_steps": 1, "save_steps": 1, "eval_on_start": True}
    best = {"metric_for_best_model": "eval_map", "load_best_model_at_end": True}
    trainer = replaying(*few, output_dir=tmp_path, max_steps=3, report_to="tensorboard", **schedule, **best)
    trainer.train_dataset = trainer.eval_dataset
    trainer.model.register_forward_hook(shifted)
    trainer.add_callback(Worsen)
    add_detection_metrics(trainer, PROCESSOR, prediction_frame="original")
    trainer.train()

    history = [logs for logs in trainer.state.log_history if "eval_map" in logs]
    assert [logs["eval_map"] for logs in history] == seen and seen[0] == seen[2] > seen[1] > seen[3]
    assert trainer.state.best_model_checkpoint.endswith("checkpoint-2") and trainer.state.best_metric == seen[2]
    assert b"eval/map_50" in b"".join(path.read_bytes() for path in tmp_path.rglob("events.*"))
    tested = trainer.predict(trainer.eval_dataset).metrics
    assert tested["test_map"] == seen[2]
    assert tested["test_score_threshold"] == history[2]["eval_score_threshold"] != history[3]["eval_score_threshold"]


def test_mlflow_keeps_every_key(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    import mlflow

    with mlflow.start_run() as run:
        logged = evaluated(*untrained(report_to="mlflow"), per_class=True, class_names=["C++", "C#", "船"])
        mlflow.flush_async_logging()
    assert mlflow.get_run(run.info.run_id).data.metrics == logged and "eval_map_per_class/C 1" in logged


def test_an_untrained_model_and_images_without_labels():
    trainer, processor = untrained()
    assert 0 <= evaluated(trainer, processor)["eval_map"] < 0.1
    trainer.data_collator = CocoImages(small_truth(), processor, keys=["pixel_values"]).collate
    assert "test_map" not in trainer.predict(trainer.eval_dataset).metrics
    with pytest.raises(ValueError, match=r"expected 'labels'.*found \['pixel_values'\]"):
        trainer.evaluate()


@pytest.mark.parametrize(
    ("processor", "options", "message"),
    [
        (hf.ViTImageProcessor, {}, "expected the image processor of a model with queries"),
        (hf.RTDetrImageProcessor, {}, "expects 3 logits for each query of a model with 3 labels, found 4"),
        (hf.Mask2FormerImageProcessor, {}, r"expected the outputs \['class_queries_logits'"),
        (hf.Mask2FormerImageProcessor, {"iou_type": "bbox"}, "found one for boxes"),
        (hf.DetrImageProcessor, {"iou_type": "segm"}, "expected the outputs .*'pred_masks'"),
        (hf.DetrImageProcessor, {"iou_type": "keypoints"}, "found one for keypoints"),
        (hf.DetrImageProcessor, {"top_k": 5}, "leave top_k out"),
        (hf.DetrImageProcessor, {"box_format": "xywh"}, "leave box_format out"),
        (hf.DetrImageProcessor, {"per_clas": True}, "Did you mean 'per_class'"),
    ],
)
def test_what_is_not_supported(processor, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        evaluated(untrained()[0], processor(), **options)


def test_other_mistakes():
    trainer, processor = untrained(trainer={"compute_metrics": lambda _: {"map": 1}}, eval_do_concat_batches=False)
    with pytest.raises(TypeError, match="expected a transformers Trainer, found DetrImageProcessor"):
        add_detection_metrics(processor, trainer)
    with pytest.raises(ValueError, match="'eval_map', and so does the Trainer's compute_metrics"):
        evaluated(trainer, processor)
    trainer.compute_metrics = None
    assert "eval_map" in trainer.evaluate()

    class OwnLoop(hf.Trainer):
        def evaluation_loop(self, *args, **kwargs):
            return hf.trainer_utils.EvalLoopOutput(None, None, {}, 7)

    with pytest.raises(ValueError, match="OwnLoop does not call"):
        evaluated(untrained(kind=OwnLoop)[0], processor)
