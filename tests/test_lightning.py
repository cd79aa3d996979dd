"""The callback in one process; state/ranks/with_lightning.py has it under DDP."""

import pickle
from importlib import import_module
from unittest import mock

import pytest
import torch

from tests.support.lightning_replay import loader, module, trainer
from tests.support.samples import (
    HIT,
    MISS,
    A,
    B,
    C,
    assert_same,
    found,
    numbers,
    random_poses,
    random_set,
    score,
    truth,
)
from torchdetmetrics import DetectionMetrics, evaluate
from torchdetmetrics.lightning import DetectionMetricsCallback
from torchdetmetrics.report.mlflow_keys import MlflowKeys

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not have many workers|LeafSpec|max_detections|not empty)")


@pytest.fixture(params=["lightning.pytorch", "pytorch_lightning"])
def package(request):
    return import_module(request.param)


def by_epoch(*images):
    """A step that predicts, for the one validation image, as in the n-th of these in epoch n."""
    return lambda self, batch: [images[self.current_epoch][0]]


@pytest.mark.parametrize("iou_type", ["bbox", ("bbox", "segm"), "keypoints"])
def test_it_logs_what_compute_gives(package, iou_type):
    preds, targets = random_poses(1) if iou_type == "keypoints" else random_set(1, iou_type)[:2]
    options = {"iou_type": iou_type, "box_format": "xywh", "per_class": True, "protocol": "voc12"}
    callback = pickle.loads(pickle.dumps(DetectionMetricsCallback(**options)))
    logged = trainer(package, callback).validate(module(package), loader(list(zip(preds, targets))), verbose=False)[0]
    expected = {f"val_{key}": value for key, value in score(preds, targets, **options).items() if value == value}
    assert logged == pytest.approx(expected, abs=1e-7)
    assert len(callback.evaluation.image_ids) == 8


def test_the_sanity_check_is_discarded(package):
    runner = trainer(package, [DetectionMetricsCallback()])
    model = module(package, lambda self, batch: [HIT[0] if self.trainer.sanity_checking else MISS[0]])
    runner.fit(model, loader([HIT]), loader([HIT]))
    assert runner.callback_metrics["val_map"] == 0 and "val_map_large" not in runner.callback_metrics


def test_monitors_see_the_value_in_the_same_epoch(package, tmp_path):
    best = package.callbacks.ModelCheckpoint(tmp_path, "{epoch}", monitor="val_map", mode="max")
    stop = package.callbacks.EarlyStopping("val_precision", mode="max", patience=2)
    model = module(package, by_epoch(MISS, HIT, MISS, MISS, HIT))
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", factor=0.5, patience=0)
    model.configure_optimizers = lambda: {
        "optimizer": optimizer,
        "lr_scheduler": {"scheduler": scheduler, "monitor": "val_map"},
    }
    runner = trainer(package, [best, stop, DetectionMetricsCallback()], max_epochs=5, enable_checkpointing=True)
    runner.fit(model, loader([HIT]), loader([HIT]))
    assert best.best_model_path.endswith("epoch=1.ckpt") and stop.stopped_epoch == 3
    assert optimizer.param_groups[0]["lr"] == 0.25


def test_a_test_run_takes_its_threshold_from_validation(package, tmp_path):
    validation, test = [(found((A, 0.7), (C, 0.2)), truth(A))], [(found((A, 0.9), (B, 0.3)), truth(A, B))]
    runner, model = trainer(package, [DetectionMetricsCallback()]), module(package)
    runner.fit(model, loader([HIT]), loader(validation))
    runner.save_checkpoint(tmp_path / "model.ckpt")
    assert torch.load(tmp_path / "model.ckpt", weights_only=True)["callbacks"]["DetectionMetricsCallback"] == {
        "version": 1,
        "score_thresholds": {"bbox": pytest.approx(0.7)},
    }

    def recall(runner, **options):
        return runner.test(model, loader(test), verbose=False, **options)[0]["test_recall"]

    assert (
        recall(runner)
        == recall(trainer(package, [DetectionMetricsCallback()]), ckpt_path=tmp_path / "model.ckpt")
        == 0.5
    )
    assert recall(trainer(package, [DetectionMetricsCallback()])) == 1
    assert (
        recall(trainer(package, [DetectionMetricsCallback(score_threshold=0.1)]), ckpt_path=tmp_path / "model.ckpt")
        == 1
    )


def test_several_loaders_layouts_and_callbacks(package):
    callbacks = [
        DetectionMetricsCallback(),
        DetectionMetricsCallback(prefix="own_", extract=lambda out, batch: (batch[1], batch[1])),
        DetectionMetricsCallback(prefix="skipped_", extract=lambda out, batch: None),
    ]
    runner = trainer(package, callbacks)
    model = module(package, lambda self, batch: {"preds": batch[0], "targets": batch[1], "loss": 0})
    runner.validate(model, [loader([HIT]), loader([MISS])], verbose=False)
    maps = {key: value for key, value in numbers(runner.callback_metrics).items() if "map/" in key}
    assert maps == {f"val_{p}map/dataloader_idx_{i}": float(bool(p) or not i) for p in ("", "own_") for i in (0, 1)}


def test_a_step_that_returns_nothing_is_told_so(package):
    with pytest.raises(ValueError, match="found None"):
        trainer(package, [DetectionMetricsCallback()]).validate(module(package, lambda *_: None), loader([HIT]))


@pytest.mark.parametrize("labels", [[0, 0], [0, 1]])
def test_log_dict_takes_the_result_as_it_is(package, labels):
    model = module(package, lambda self, batch: self.metric.update(*batch))
    model.metric = DetectionMetrics(per_class=True)
    model.on_validation_epoch_end = lambda: model.log_dict(model.metric.compute())
    images = [(found((A, 0.9), (B, 0.8), labels=labels), truth(A, B, labels=labels))]
    assert_same(trainer(package, []).validate(model, loader(images), verbose=False)[0], {"map": 1, "f1/0": 1})


def test_tables_and_figures(package, tmp_path, capsys):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    class WithImages(package.loggers.CSVLogger):
        log_image = mock.Mock()

    board = package.loggers.TensorBoardLogger(tmp_path)
    callback = DetectionMetricsCallback(print_table=True, log_figures=True, diagnostics=True, class_names=["heron"])
    loggers = [board, WithImages(tmp_path, "a"), package.loggers.CSVLogger(tmp_path, "b")]
    trainer(package, [callback], logger=loggers).validate(module(package), loader([HIT]), verbose=False)
    tags = EventAccumulator(board.log_dir).Reload().Tags()
    assert "val_map" in tags["scalars"] and "val_bbox/confusion_matrix" in tags["images"]
    assert [call.args[0] for call in WithImages.log_image.call_args_list] == tags["images"]
    assert "heron" in capsys.readouterr().out


def test_a_used_callback_can_be_pickled_without_the_module(package):
    callback = DetectionMetricsCallback()
    trainer(package, [callback]).validate(module(package), loader([HIT]), verbose=False)
    twin = pickle.loads(pickle.dumps(callback))  # The module's class is local, and so cannot be pickled.
    assert twin.evaluation.value("map") == 1 and twin.state_dict() == callback.state_dict()
    assert trainer(package, [twin]).validate(module(package), loader([MISS]), verbose=False)[0]["val_map"] == 0


def test_a_strategy_without_a_process_group_is_refused(package):
    """XLA's is one."""
    with mock.patch.object(package.Trainer, "world_size", 8):
        with pytest.raises(RuntimeError, match="starts no process group"):
            trainer(package, [DetectionMetricsCallback()]).validate(module(package), loader([HIT]))
        runner = trainer(package, [DetectionMetricsCallback(sync_on_compute=False)])
        assert runner.validate(module(package), loader([HIT]), verbose=False)[0]["val_map"] == 1


def test_mlflow_gets_one_series_for_each_class(package, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    names = ["船", "лодка", "?", ".", "C++", "C#", "红 灯", "a/", "x" * 300, "AC/DC", "sea gull", "C 4"]
    boxes = [[20 * n, 0, 20 * n + 10, 10] for n in range(len(names))]
    pred = found(*((box, 0.9) for box in boxes[::2]), labels=list(range(0, len(names), 2)))
    logger = package.loggers.MLFlowLogger(tracking_uri=(tmp_path / "runs").as_uri())
    ranges = {"小": (0, 200), "大": (50, 1e9)}
    callback = DetectionMetricsCallback(class_names=names, per_class=True, area_ranges=ranges, log_figures=True)
    runner = trainer(package, [callback], logger=logger)
    runner.validate(module(package), loader([(pred, truth(*boxes, labels=list(range(len(names)))))]), verbose=False)
    stored = logger.experiment.get_run(logger.run_id).data.metrics
    expected = ["0", "1", "2", ". 3", "C 4_", "C 5", "6", "a 7", "x" * 160 + " 8", "AC/DC", "sea gull", "C 4"]
    assert {k[18:]: v for k, v in stored.items() if k.startswith("val_map_per_class/")} == dict(
        zip(expected, [1, 0] * 6)
    )
    assert stored["val_map_u5c0f"] == stored["val_map_u5927"] == 0.5
    assert runner.callback_metrics["val_map/船"] == 1
    server = "sqlite:///runs.db"
    results = evaluate([], [], class_names=["AC", "AC/DC"])._results
    assert MlflowKeys([server], [results]).key("val_", "map/AC") == "val_map/AC 0"
    assert "val_bbox/pr_curves" in [each.path for each in logger.experiment.list_artifacts(logger.run_id, "val_bbox")]
