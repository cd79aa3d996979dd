"""The Lightning callback, for both ``lightning.pytorch`` and ``pytorch_lightning``."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, Literal, Unpack

from .adapters.lightning_casts import CastRecorder
from .config.options import Options
from .evaluation.evaluation import Evaluation
from .exceptions import require, warn
from .inputs.hugging_face import is_processed_batch, is_segmentation_batch
from .inputs.image_ids import is_keyed_by_id
from .ops.arguments import as_integer
from .report.mlflow_keys import MlflowKeys, is_mlflow
from .segments.state import SegmentAccumulator
from .session.panoptic import PanopticSession
from .session.session import LoaderReport, Session

__all__ = ["DetectionMetricsCallback"]


def _callback_bases() -> list[Any]:
    """Return the ``Callback`` of each installed package, since a Trainer may insist on its own."""
    packages = []
    for name in ("lightning.pytorch", "pytorch_lightning"):
        with suppress(ModuleNotFoundError):
            packages.append(import_module(name))
    return [package.Callback for package in packages or [require("pytorch_lightning", "lightning", "The callback")]]


class DetectionMetricsCallback(*_callback_bases()):  # type: ignore[misc]
    """Logs ``val_map``, ``val_f1``, ... after each validation run, and ``test_map``, ... after each test run.

    The step returns its predictions, and the targets are then the batch's second item or a Hugging Face batch's
    ``labels``; or it returns ``{"preds": ..., "targets": ...}``. Undefined values are not logged. Unless
    ``score_threshold`` is given, a test run reads precision, recall and F1 at the best threshold of the last
    validation's first loader.

    Args:
        extract: ``extract(outputs, batch)`` gives ``(preds, targets)`` for any other layout, or ``None`` to skip.
        prefix: Stands after ``val_`` in every key, so that several callbacks can run side by side.
        print_table: Print the per-class table on rank 0.
        log_figures: Send plots to the TensorBoard, Weights & Biases, MLflow and Comet loggers on rank 0.
        log_images: Send them this many images of each loader with their matches, the same ones after every run. They
            come from the batch, or from what the step returns under ``"images"``.
        panoptic: A :class:`~torchdetmetrics.PanopticQuality`, whose settings then stand in for the options. The keys
            are those of its ``summary()``: ``val_pq``, ``val_pq_things``, ... The metric itself is not updated.
        options: Those of :class:`~torchdetmetrics.DetectionMetrics`. ``ground_truth`` may also be
            ``{"val": ..., "test": ...}``, and a list with one for each loader.
    """

    def __init__(
        self,
        *,
        extract: Callable[[Any, Any], tuple[Any, Any] | None] | None = None,
        prefix: str = "",
        print_table: bool = False,
        log_figures: bool = False,
        log_images: int = 0,
        panoptic: Any = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__()
        log_images = as_integer("log_images", log_images, low=0)
        drawn = [name for name, wanted in (("log_figures", log_figures), ("log_images", log_images)) if wanted]
        if drawn:
            require("matplotlib", "plot", drawn[0])
        if panoptic is None:
            self._session = Session(options, "DetectionMetricsCallback", prefix, log_images)
        else:
            self._session = _panoptic_session(panoptic, prefix, [*options, *drawn])
        self._extract, self._print_table, self._log_figures = extract, print_table, log_figures

    def __getstate__(self) -> dict[str, Any]:
        """Return plain values. Lightning lends a callback the module's ``log`` methods, which are not its state."""
        state = {name: value for name, value in vars(self).items() if name not in ("log", "log_dict")}
        return state | {"_session": self._session.stored()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _session=PanopticSession.restored(state["_session"]))

    @property
    def evaluations(self) -> list[dict[str, Evaluation]]:
        """Those of the last run, on every rank: for each loader, ``{iou_type: Evaluation}``."""
        return [{each.plan.geometry.name: Evaluation(each) for each in own} for own in self._session.results]

    @property
    def evaluation(self) -> Evaluation:
        """That of the last run's first loader and first ``iou_type``."""
        return Evaluation(self._session.first_results())

    @property
    def state_key(self) -> str:
        return f"DetectionMetricsCallback{self._session.kind}{self._session.prefix}"

    def state_dict(self) -> dict[str, Any]:
        return self._session.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._session.load_state_dict(state_dict)

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """Recover the thresholds under ``ddp_spawn``, where only logged values come back from the processes."""
        self._session.recover_thresholds(trainer.callback_metrics, "val")

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start("val", trainer)

    def on_test_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start("test", trainer)

    def _start(self, stage: Literal["val", "test"], trainer: Any) -> None:
        self._session.require_process_group(trainer.world_size, type(trainer.strategy).__name__)
        self._session.start(stage)
        if self._session.reads_target_coordinates:
            CastRecorder.install(trainer)

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int | None = None
    ) -> None:
        extract = self._extract or partial(_preds_and_targets, by_id=self._session.has_ground_truth)
        if (sides := extract(outputs, batch)) is not None:
            preds, targets = sides
            targets = CastRecorder.unrounded(trainer, targets, batch)
            self._session.add(preds, targets, batch=batch, outputs=outputs, loader=dataloader_idx)

    on_test_batch_end = on_validation_batch_end

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.sanity_checking:
            self._session.finish("trial", trainer.val_dataloaders, len(trainer.num_sanity_val_batches))
        else:
            self._session.finish("validation", trainer.val_dataloaders, len(trainer.num_val_batches))
            self._publish("val", trainer, pl_module)

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._session.finish("test", trainer.test_dataloaders, len(trainer.num_test_batches))
        self._publish("test", trainer, pl_module)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        CastRecorder.remove(trainer)

    on_test_end = on_validation_end

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        CastRecorder.remove(trainer)

    def _publish(self, stage: str, trainer: Any, pl_module: Any) -> None:
        for report in self._session.loader_reports(stage):
            _log_values(report, trainer, pl_module)
            for results in report.results if trainer.is_global_zero else ():
                name = report.prefix + results.plan.geometry.name + report.suffix
                if self._print_table:
                    pl_module.print(f"\n{name}, epoch {trainer.current_epoch}\n{Evaluation(results)}")
                if self._log_figures:
                    from .report.loggers import log_figures

                    log_figures(results, trainer.loggers, name, trainer.global_step)
            if report.images is not None and trainer.is_global_zero:
                _log_images(report, trainer)
            if self._print_table and report.quality is not None:
                name = f"{report.prefix}pq{report.suffix}"
                pl_module.print(f"\n{name}, epoch {trainer.current_epoch}\n{report.quality.table()}")


def _panoptic_session(metric: Any, prefix: str, others: list[str]) -> Session:
    if not isinstance(model := getattr(metric, "_accumulator", None), SegmentAccumulator):
        raise TypeError(f"panoptic: expected a torchdetmetrics.PanopticQuality, found {type(metric)}.")
    if others:
        raise ValueError(f"With panoptic=, expected no options for detections, found {others}. Use a second callback.")
    ranks = Options(process_group=metric.process_group, sync_on_compute=metric.sync_on_compute)
    return PanopticSession(model, ranks, prefix)


def _log_values(report: LoaderReport, trainer: Any, pl_module: Any) -> None:
    loggers = list(filter(is_mlflow, trainer.loggers)) if trainer.is_global_zero else []
    mlflow = MlflowKeys([each.experiment.tracking_uri for each in loggers], report.results) if loggers else None
    # All ranks hold the same value. The two flags together make Lightning neither reduce it nor warn.
    log = partial(pl_module.log, sync_dist=True, rank_zero_only=True, add_dataloader_idx=False)
    for key, value in report.values.items():
        name = report.prefix + key + report.suffix
        logged = name if mlflow is None else mlflow.key(report.prefix, key) + report.suffix
        log(logged, value)
        if logged != name:  # Monitors still find the key that the documentation gives.
            log(name, value, logger=False)


def _log_images(report: LoaderReport, trainer: Any) -> None:
    from .report.loggers import log_figure, takes_images

    if report.images is None or not any(map(takes_images, trainer.loggers)):
        if not trainer.fast_dev_run:  # That turns the loggers off.
            warn(
                "log_images: none of the Trainer's loggers takes images. Pass it one that does, such as TensorBoard's."
            )
        return
    first = report.results[0]
    key = f"{report.prefix}{first.plan.geometry.name}{report.suffix}/images"
    log_figure(report.images.figure(first), trainer.loggers, key, trainer.global_step)


def _preds_and_targets(outputs: Any, batch: Any, by_id: bool) -> tuple[Any, Any]:
    if outputs is None:
        raise ValueError(
            "DetectionMetricsCallback expected the step to return its predictions, or "
            "{'preds': ..., 'targets': ...}, found None. Return them, or pass extract= to the callback."
        )
    named = isinstance(outputs, Mapping) and "preds" in outputs
    if named and "targets" in outputs:
        return outputs["preds"], outputs["targets"]
    preds = outputs["preds"] if named else outputs
    if is_processed_batch(batch):
        return preds, batch["labels"]
    if is_segmentation_batch(batch) or (by_id and (is_keyed_by_id(preds) or isinstance(batch, Mapping))):
        return preds, batch
    if not isinstance(batch, Sequence) or len(batch) < 2:
        raise ValueError(
            f"DetectionMetricsCallback expected the targets as the batch's second item, found a {type(batch).__name__} "
            "without one. Return {'preds': ..., 'targets': ...} from the step, or pass extract= to the callback."
        )
    return preds, batch[1]
