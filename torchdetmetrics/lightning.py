"""The Lightning callback, for both ``lightning.pytorch`` and ``pytorch_lightning``."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import torch
from typing_extensions import Unpack

from .accumulator import Accumulator
from .evaluation.evaluation import Evaluation, summarise
from .inputs.hugging_face import is_processed_batch, with_pixel_masks
from .problems import DetectionWarning, require, warn
from .process_groups import group_from_stored, group_to_stored
from .settings import Options, Settings
from .sharding.samplers import Shard, shard_of_loader
from .storage import CHECKPOINT_VERSION, check_version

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
        self._precision_checked = False

    def __getstate__(self) -> dict[str, Any]:
        """Return plain values. Lightning lends a callback the module's ``log`` methods, which are not its state."""
        state = {name: value for name, value in vars(self).items() if name not in ("log", "log_dict")}
        return state | {
            "_settings": self._settings.options(),
            "_group": group_to_stored(self._group),
            "_accumulators": {index: each.stored() for index, each in self._accumulators.items()},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._settings, self._group = Settings(**state["_settings"]), group_from_stored(state["_group"])
        self._accumulators = {index: Accumulator.restored(each) for index, each in state["_accumulators"].items()}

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
        self._accumulators = {}

    on_test_epoch_start = on_validation_epoch_start

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int | None = None
    ) -> None:
        sides = (self._extract or _preds_and_targets)(outputs, batch)
        if sides is None:
            return
        accumulator = self._accumulators.setdefault(dataloader_idx, Accumulator(self._settings))
        preds, targets = sides
        accumulator.extend(accumulator.read(preds, with_pixel_masks(targets, batch)))
        if not self._precision_checked and accumulator.batches and accumulator.batches[-1].targets.rows:
            self._precision_checked = True
            _mind_half_precision(accumulator.batches[-1].targets.columns)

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
            if len(evaluation.ranking.matches.objects)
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
        for index, shard in shards.items():
            accumulator = accumulators.get(index) or Accumulator(self._settings)
            evaluations = accumulator.evaluate(sync=self._sync, group=self._group, shard=shard)
            results.append({evaluation.iou_type: evaluation for evaluation in evaluations})
        return results

    def _publish(self, stage: str, trainer: Any, pl_module: Any) -> None:
        for index, evaluations in enumerate(self.evaluations):
            if not any(len(evaluation.ranking.matches.images) for evaluation in evaluations.values()):
                continue
            before, after = f"{stage}_{self._prefix}", f"/dataloader_idx_{index}" * (len(self.evaluations) > 1)
            result = summarise(list(evaluations.values()))
            for key, value in _defined(result).items():
                # All ranks hold the same value. The two flags together make Lightning neither reduce it nor warn.
                pl_module.log(
                    before + key + after, value, sync_dist=True, rank_zero_only=True, add_dataloader_idx=False
                )
            if not trainer.is_global_zero:
                continue
            for name, evaluation in evaluations.items():
                if self._print_table:
                    pl_module.print(f"\n{before}{name}{after}, epoch {trainer.current_epoch}\n{evaluation}")
                if self._log_figures:
                    from .report.loggers import log_figures

                    log_figures(evaluation, trainer.loggers, f"{before}{name}{after}", trainer.global_step)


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


def _mind_half_precision(targets: Mapping[str, torch.Tensor]) -> None:
    for key in ("boxes", "keypoints", "points"):
        if key in targets and targets[key].dtype in (torch.float16, torch.bfloat16):
            warn(
                f"The targets' {key!r} arrive as {targets[key].dtype}, which has already rounded them. Lightning casts "
                "the whole batch under a '-true' precision. Use a '-mixed' one, or keep the targets in NumPy arrays."
            )
            return
