"""Detection metrics for the ``Trainer`` of Hugging Face's transformers."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any, Unpack

from .adapters.trainer_hooks import Run, TrainerHooks
from .adapters.transformers_batches import image_labels, padding_mask
from .adapters.transformers_classes import category_ids_by_name, label_names
from .adapters.transformers_outputs import Decoder, default_iou_type
from .config.options import Options
from .evaluation.evaluation import Evaluation
from .report.mlflow_keys import MlflowKeys
from .session.session import Session

__all__ = ["TrainerMetrics", "add_detection_metrics"]


def add_detection_metrics(
    trainer: Any, processor: Any, *, prefix: str = "", top_k: int | None = None, **options: Unpack[Options]
) -> TrainerMetrics:
    """Make a ``Trainer`` report ``eval_map``, ``eval_f1``, ... when it evaluates, and ``test_map`` when it predicts.

    Each process scores its own batches before the Trainer gathers and cuts them, and keeps none of the model's outputs.
    Undefined values are left out. Unless ``score_threshold`` is given, a test reads precision, recall and F1 at the
    best threshold of the validation.

    Args:
        trainer: It trains a model for object detection or instance segmentation.
        processor: The model's image processor.
        prefix: Stands after ``eval_`` in every key. A second call with the same prefix replaces the first.
        top_k: How many pairs of a query and a class to keep of each image. The default is the processor's.
        options: Those of :class:`~torchdetmetrics.DetectionMetrics`. ``iou_type`` defaults to ``"segm"`` for a model
            that predicts masks, and ``class_names`` to the model's ``id2label``. ``ground_truth`` may also be
            ``{"val": ..., "test": ...}``, and a list with one for each of several evaluation sets.
    """
    if not all(hasattr(trainer, name) for name in ("evaluation_loop", "prediction_step")):
        raise TypeError(
            f"add_detection_metrics expected a transformers Trainer, found {type(trainer).__name__}. "
            "Call it as add_detection_metrics(trainer, processor)."
        )
    metrics = TrainerMetrics(trainer.model, getattr(processor, "image_processor", processor), prefix, top_k, options)
    TrainerHooks.of(trainer).listeners[prefix] = metrics
    return metrics


class TrainerMetrics:
    """What :func:`add_detection_metrics` returns.

    Attributes:
        evaluations: The latest of each data set, on every process, as ``{metric_key_prefix: {iou_type: Evaluation}}``.
    """

    def __init__(self, model: Any, processor: Any, prefix: str, top_k: int | None, given: Options) -> None:
        for name in given.keys() & {"box_format", "mask_threshold"}:
            raise TypeError(f"add_detection_metrics decodes the model's outputs itself, so leave {name} out.")
        names, options = label_names(model), given.copy()
        options.setdefault("iou_type", default_iou_type(model, processor))
        if options.get("ground_truth") is None:
            options["class_names"] = options.get("class_names") or names or None
        self._session = session = Session(options, "add_detection_metrics", prefix)
        if session.has_ground_truth and options.get("category_ids") is None and not session.settings.class_agnostic:
            session.map_labels(category_ids_by_name(names, session.settings.names))
        self._decoder = Decoder(processor, session.settings, len(names), top_k, by_id=session.has_ground_truth)
        self._validation: Run | None = None  # the one that has chosen the score threshold
        self.evaluations: dict[str, dict[str, Evaluation]] = {}

    @property
    def evaluation(self) -> Evaluation:
        """That of the data set that was scored last, and of the first ``iou_type``."""
        if not self.evaluations:
            raise ValueError("There is no evaluation yet. Run trainer.train(), evaluate() or predict() first.")
        return next(iter([*self.evaluations.values()][-1].values()))

    def on_run_start(self, run: Run) -> None:
        self._session.require_process_group(run.world_size, "this Trainer")
        chosen = self._validation
        if run.is_test and run.best_logs and not run.in_training and (chosen is None or chosen.in_training):
            # The model is no longer the one that was validated last.
            self._session.recover_thresholds(run.best_logs, chosen.key_prefix if chosen else "eval", overwrite=True)
        self._session.start("test" if run.is_test else "val", place=run.place, dataset_size=run.dataset_size)

    def on_batch(self, outputs: Any, batch: Mapping[str, Any]) -> None:
        session, mask = self._session, padding_mask(batch, self._decoder.processor)
        labels = image_labels(batch, mask, self._decoder.wants_masks, by_id=session.has_ground_truth)
        preds, padded_preds = self._decoder.decode(outputs, labels, mask)
        session.add(preds, labels, padded_preds=padded_preds)

    def on_run_end(self, run: Run) -> dict[str, float]:
        self._session.finish("test" if run.is_test else "validation")
        if not run.is_test and run.place == 0:
            self._validation = run
        self.evaluations.pop(run.key_prefix, None)
        self.evaluations[run.key_prefix] = {r.plan.geometry.name: Evaluation(r) for r in self._session.results[0]}
        values = {}
        for report in self._session.loader_reports(run.key_prefix):
            name = operator.add if run.mlflow_uri is None else MlflowKeys([run.mlflow_uri], report.results).key
            values.update({name(report.prefix, key): value for key, value in report.values.items()})
        return values
