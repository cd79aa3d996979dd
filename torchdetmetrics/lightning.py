"""The Lightning callback, for both ``lightning.pytorch`` and ``pytorch_lightning``."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

import torch
from typing_extensions import Unpack

from .config.settings import Options, Settings
from .evaluation.evaluation import Evaluation, summarize
from .exceptions import DetectionWarning, require
from .inputs.hugging_face import is_processed_batch, with_pixel_masks
from .ops.devices import HALF_PRECISIONS
from .report.mlflow_keys import MlflowKeys, is_mlflow
from .session.unrounding import float_tensors, unrounded_targets
from .state.accumulator import Accumulator
from .state.deduplication.samplers import Shard, shard_of_loader
from .state.process_groups import group_from_stored, group_to_stored, in_distributed_run
from .state.serialization import CHECKPOINT_VERSION, check_version

__all__ = ["DetectionMetricsCallback"]


def _callback_bases() -> list[Any]:
    """The two packages are copies with unrelated classes, and a Trainer may insist on its own."""
    packages = []
    for name in ("lightning.pytorch", "pytorch_lightning"):
        with suppress(ModuleNotFoundError):
            packages.append(import_module(name))
    return [package.Callback for package in packages or [require("pytorch_lightning", "lightning", "The callback")]]


class DetectionMetricsCallback(*_callback_bases()):  # type: ignore[misc]
    """Logs ``val_map``, ``val_f1``, ... after each validation run, and ``test_map``, ... after each test run.

    The step returns its predictions, and the targets are then the batch's second item or a Hugging Face batch's
    ``labels``; or it returns
    ``{"preds": ..., "targets": ...}``. Undefined values are not logged. Unless ``score_threshold`` is given, a test run
    reads precision, recall and F1 at the best threshold of the last validation (of its first loader).

    Args:
        extract: ``extract(outputs, batch)`` gives ``(preds, targets)`` for any other layout, or ``None`` to skip.
        prefix: Stands after ``val_`` in every key, so that several callbacks can run side by side.
        print_table: Print the per-class table on rank 0.
        log_figures: Send plots to the TensorBoard, Weights & Biases, MLflow and Comet loggers on rank 0.
        options: Those of :class:`~torchdetmetrics.DetectionMetrics`.

    Attributes:
        evaluations: Of the last run, on every rank: for each loader, ``{iou_type: Evaluation}``.
    """

    def __init__(
        self,
        *,
        extract: Callable[[Any, Any], tuple[Any, Any] | None] | None = None,
        prefix: str = "",
        print_table: bool = False,
        log_figures: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__()
        if log_figures:
            require("matplotlib", "plot", "log_figures")
        self.evaluations: list[dict[str, Evaluation]] = []
        self._settings = Settings.of(options, "DetectionMetricsCallback")
        self._extract, self._prefix = extract, prefix
        self._print_table, self._log_figures = print_table, log_figures
        self._group, self._sync = options.get("process_group"), options.get("sync_on_compute", True)
        self._accumulators: dict[int | None, Accumulator] = {}
        self._thresholds: dict[str, float] = {}  # by geometry

    def __getstate__(self) -> dict[str, Any]:
        """Return plain values. Lightning lends a callback the module's ``log`` methods, which are not its state."""
        state = {name: value for name, value in vars(self).items() if name not in ("log", "log_dict")}
        return state | {
            "_settings": self._settings.options(),
            "_group": group_to_stored(self._group),
            "_accumulators": {position: each.stored() for position, each in self._accumulators.items()},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._settings, self._group = Settings(**state["_settings"]), group_from_stored(state["_group"])
        self._accumulators = {position: Accumulator.restored(each) for position, each in state["_accumulators"].items()}

    @property
    def evaluation(self) -> Evaluation:
        """That of the last run's first loader and first ``iou_type``."""
        if not self.evaluations:
            raise ValueError("The callback has no evaluation yet. Run trainer.fit(), validate() or test() first.")
        return next(iter(self.evaluations[0].values()))

    @property
    def state_key(self) -> str:
        return f"DetectionMetricsCallback{self._prefix}"

    def state_dict(self) -> dict[str, Any]:
        return {"version": CHECKPOINT_VERSION, "score_thresholds": dict(self._thresholds)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_version(state_dict, "checkpoint's DetectionMetricsCallback", CHECKPOINT_VERSION)
        self._thresholds = dict(state_dict["score_thresholds"])

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """Under ``ddp_spawn`` the logged values are all that comes back from the processes that validated."""
        plans = self._settings.plans
        for name in (plan.geometry.name for plan in plans if plan.geometry.name not in self._thresholds):
            key = f"val_{self._prefix}{name + '_' if len(plans) > 1 else ''}score_threshold"
            logged = trainer.callback_metrics.get(key, trainer.callback_metrics.get(f"{key}/dataloader_idx_0"))
            if logged is not None:
                self._thresholds[name] = float(logged)

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if self._sync and trainer.world_size > 1 and not in_distributed_run():
            raise RuntimeError(
                f"DetectionMetricsCallback gathers the {trainer.world_size} ranks through torch.distributed, but "
                f"{type(trainer.strategy).__name__} starts no process group, so each rank would score its own shard. "
                "Validate on one device, or pass sync_on_compute=False to log the shard of rank 0."
            )
        self._accumulators = {}
        if trainer.precision not in ("32-true", "64-true") and not _CastRecorder.of(trainer.precision_plugin):
            _CastRecorder(trainer.precision_plugin)

    on_test_epoch_start = on_validation_epoch_start

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if recorder := _CastRecorder.of(trainer.precision_plugin):
            recorder.remove()

    on_test_end = on_validation_end

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self.on_validation_end(trainer, pl_module)

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int | None = None
    ) -> None:
        sides = (self._extract or _preds_and_targets)(outputs, batch)
        if sides is None:
            return
        preds, targets = sides
        if is_processed_batch(targets):
            targets = with_pixel_masks(targets["labels"], targets)
        if recorder := _CastRecorder.of(trainer.precision_plugin):
            targets = recorder.unrounded(targets, batch)
        accumulator = self._accumulators.setdefault(dataloader_idx, Accumulator(self._settings))
        accumulator.extend(accumulator.read(preds, with_pixel_masks(targets, batch)))

    on_test_batch_end = on_validation_batch_end

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.sanity_checking:
            with warnings.catch_warnings():  # an untrained model may do anything, but bad targets should fail early
                warnings.simplefilter("ignore", DetectionWarning)
                self._evaluate(trainer.val_dataloaders, len(trainer.num_sanity_val_batches))
            return
        self.evaluations = self._evaluate(trainer.val_dataloaders, len(trainer.num_val_batches))
        self._thresholds = {
            name: evaluation.score_threshold
            for name, evaluation in self.evaluations[0].items()
            if len(evaluation.index.matches.objects)
        }
        self._publish("val", trainer, pl_module)

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        thresholds = self._thresholds if self._settings.score_threshold is None else {}
        self.evaluations = [
            {name: each.with_threshold(thresholds[name]) if name in thresholds else each for name, each in by.items()}
            for by in self._evaluate(trainer.test_dataloaders, len(trainer.num_test_batches))
        ]
        self._publish("test", trainer, pl_module)

    def _evaluate(self, loaders: Any, count: int) -> list[dict[str, Evaluation]]:
        """Collective: one round for each loader, also those that gave this rank nothing."""
        accumulators, self._accumulators = self._accumulators, {}
        loaders = _flattened(loaders)
        shards: dict[int | None, Shard | None]
        if count == 1 or None in accumulators:  # loaders that are combined into one stream come without an index
            shards = {None: shard_of_loader(loaders[0]) if len(loaders) == 1 else None}
        else:
            shards = {i: shard_of_loader(loaders[i]) if len(loaders) == count else None for i in range(count)}
        results = []
        for position, shard in shards.items():
            accumulator = accumulators.get(position) or Accumulator(self._settings)
            evaluations = accumulator.evaluate(sync=self._sync, group=self._group, shard=shard)
            results.append({evaluation.iou_type: evaluation for evaluation in evaluations})
        return results

    def _publish(self, stage: str, trainer: Any, pl_module: Any) -> None:
        for position, evaluations in enumerate(self.evaluations):
            if not any(len(evaluation.index.matches.images) for evaluation in evaluations.values()):
                continue
            before, after = f"{stage}_{self._prefix}", f"/dataloader_idx_{position}" * (len(self.evaluations) > 1)
            mlflow = _mlflow_keys(trainer, evaluations.values())
            # All ranks hold the same value. The two flags together make Lightning neither reduce it nor warn.
            log = partial(pl_module.log, sync_dist=True, rank_zero_only=True, add_dataloader_idx=False)
            for key, value in _defined(summarize(list(evaluations.values()))).items():
                name = before + key + after
                logged = name if mlflow is None else mlflow.key(before, key) + after
                log(logged, value)
                if logged != name:  # Monitors still find the key that the documentation gives.
                    log(name, value, logger=False)
            if not trainer.is_global_zero:
                continue
            for name, evaluation in evaluations.items():
                if self._print_table:
                    pl_module.print(f"\n{before}{name}{after}, epoch {trainer.current_epoch}\n{evaluation}")
                if self._log_figures:
                    from .report.loggers import log_figures

                    log_figures(evaluation, trainer.loggers, f"{before}{name}{after}", trainer.global_step)


def _mlflow_keys(trainer: Any, evaluations: Iterable[Evaluation]) -> MlflowKeys | None:
    loggers = list(filter(is_mlflow, trainer.loggers)) if trainer.is_global_zero else []
    if not loggers:
        return None
    return MlflowKeys(loggers, {k: v for each in evaluations for k, v in zip(each.class_ids, each.class_names)})


def _defined(result: Mapping[str, torch.Tensor]) -> dict[str, float]:
    values = torch.stack(list(result.values())).tolist()
    return {key: value for key, value in zip(result, values) if not math.isnan(value)}


def _preds_and_targets(outputs: Any, batch: Any) -> tuple[Any, Any]:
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
    if not isinstance(batch, Sequence) or len(batch) < 2:
        raise ValueError(
            f"DetectionMetricsCallback expected the targets as the batch's second item, found a {type(batch).__name__} "
            "without one. Return {'preds': ..., 'targets': ...} from the step, or pass extract= to the callback."
        )
    return preds, batch[1]


def _flattened(loaders: Any) -> list[Any]:
    if isinstance(loaders, (list, tuple, dict)):
        return [
            leaf for part in (loaders.values() if isinstance(loaders, dict) else loaders) for leaf in _flattened(part)
        ]
    return [loaders]


class _CastRecorder:
    """Stands in for a precision plugin's ``convert_input``, since no hook of a callback runs before that cast."""

    def __init__(self, plugin: Any) -> None:
        self._plugin, self._convert = plugin, plugin.convert_input
        self._replaced = vars(plugin).get("convert_input")
        self._last: tuple[Any, torch.dtype | None] | None = None
        plugin.convert_input = self

    @staticmethod
    def of(plugin: Any) -> _CastRecorder | None:
        """Return the recorder that is in place, which all callbacks share."""
        recorder = vars(plugin).get("convert_input")
        return recorder if isinstance(recorder, _CastRecorder) else None

    def __call__(self, batch: Any) -> Any:
        before = {path: tensor.dtype for path, tensor in float_tensors(batch)}
        converted = self._convert(batch)
        changed = (tensor.dtype for path, tensor in float_tensors(converted) if tensor.dtype != before.get(path))
        self._last = batch, next((dtype for dtype in changed if dtype in HALF_PRECISIONS), None)
        return converted

    def unrounded(self, targets: Any, batch: Any) -> Any:
        return targets if self._last is None else unrounded_targets(targets, batch, *self._last)

    def remove(self) -> None:
        del self._plugin.convert_input
        if self._replaced is not None:
            self._plugin.convert_input = self._replaced
