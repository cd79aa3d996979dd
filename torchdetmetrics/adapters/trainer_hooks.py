"""Shows each evaluation batch of transformers' ``Trainer`` to listeners, with the model's outputs under their names.

The Trainer's own extension points come too late. By then the outputs have lost their names, and the labels have been
cast, padded, fused across processes and cut to the length of the last batch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial, update_wrapper
from importlib import import_module
from typing import Any, Protocol

from .transformers_batches import has_targets


@dataclass(frozen=True, kw_only=True)
class Run:
    """One pass of the Trainer over one data set."""

    key_prefix: str  # such as "eval", "test", or "eval_night" for one of several sets
    place: int  # among several sets
    is_test: bool
    in_training: bool
    world_size: int
    dataset_size: int | None
    mlflow_uri: str | None  # where MLflow stores the logs, if the Trainer reports to it
    best_logs: Mapping[str, Any]  # what was logged of the best model, if the Trainer loads that at the end


class Listener(Protocol):
    """Scores runs. What it returns at the end of one joins the Trainer's metrics."""

    def on_run_start(self, run: Run) -> None: ...

    def on_batch(self, outputs: Any, batch: Mapping[str, Any]) -> None: ...

    def on_run_end(self, run: Run) -> dict[str, float]: ...


class TrainerHooks:
    """Wraps methods of one Trainer object, so that those of a subclass still run. All listeners share the wrappers."""

    def __init__(self, trainer: Any) -> None:
        self.listeners: dict[str, Listener] = {}
        self._trainer = trainer
        self._set_names: list[str] = []  # while evaluate() goes through a dict of sets
        self._unscored = True
        trainer.evaluate = _wrapper(self._evaluate, trainer.evaluate)
        trainer.evaluation_loop = _wrapper(self._loop, trainer.evaluation_loop)

    @staticmethod
    def of(trainer: Any) -> TrainerHooks:
        """Return the Trainer's hooks, which the first call installs."""
        if not hasattr(trainer, "_detection_metrics_hooks"):
            trainer._detection_metrics_hooks = TrainerHooks(trainer)
        return trainer._detection_metrics_hooks

    def _evaluate(self, evaluate: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given = args[0] if args else kwargs.get("eval_dataset")
        sets, outer = self._trainer.eval_dataset if given is None else given, self._set_names
        if isinstance(sets, dict):
            self._set_names = list(sets)
        try:
            return evaluate(*args, **kwargs)
        finally:
            self._set_names = outer

    def _loop(self, loop: Callable[..., Any], dataloader: Any, description: str, *args: Any, **kwargs: Any) -> Any:
        predicting = description == "Prediction"
        run = self._run(dataloader, args[2] if len(args) > 2 else kwargs.get("metric_key_prefix", "eval"), predicting)
        for listener in self.listeners.values():
            listener.on_run_start(run)
        self._unscored = True
        with _wrapping(self._trainer, "prediction_step", partial(self._step, predicting)):
            output = loop(dataloader, description, *args, **kwargs)
        if predicting and self._unscored:
            return output
        if self._unscored and output.num_samples:
            raise ValueError(
                f"add_detection_metrics saw no batch, since the evaluation_loop of {type(self._trainer).__name__} does "
                "not call self.prediction_step. Call it there, or update a DetectionMetrics in that loop."
            )
        for listener in self.listeners.values():
            values = listener.on_run_end(run)
            if clashes := sorted(values.keys() & output.metrics.keys()):
                raise ValueError(
                    f"add_detection_metrics reports {clashes[0]!r}, and so does the Trainer's compute_metrics. "
                    "Set trainer.compute_metrics = None, or give that function's keys other names."
                )
            output.metrics.update(values)
        return output

    def _run(self, dataloader: Any, key_prefix: str, predicting: bool) -> Run:
        trainer, size = self._trainer, None
        if isinstance(dataset := getattr(dataloader, "dataset", None), Sized) and hasattr(dataset, "__getitem__"):
            with suppress(TypeError):  # A wrapper of a stream has a length only if the stream has.
                size = len(dataset)
        endings = [(len(f"{name}"), n) for n, name in enumerate(self._set_names) if key_prefix.endswith(f"_{name}")]
        best = trainer.state.best_global_step if trainer.args.load_best_model_at_end else None
        return Run(
            key_prefix=key_prefix,
            place=max(endings, default=(0, 0))[1],
            is_test=predicting or key_prefix.startswith("test"),
            in_training=trainer.is_in_train,
            world_size=trainer.args.world_size,
            dataset_size=size,
            mlflow_uri=_mlflow_uri(trainer),
            best_logs={
                k: v for logs in trainer.state.log_history[::-1] if logs["step"] == best for k, v in logs.items()
            },
        )

    def _step(
        self, predicting: bool, step: Callable[..., Any], model: Any, inputs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if predicting and not has_targets(inputs):
            return step(model, inputs, *args, **kwargs)
        trainer, batch = self._trainer, dict(inputs)  # A subclass may take the labels out of the inputs.
        forwarded: list[Any] = []
        with_loss: list[Any] = []

        def compute_loss(own: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            result = own(*args, **kwargs)
            with_loss.extend(result[1:2] if isinstance(result, tuple) else ())
            return result

        hook = model.register_forward_hook(lambda module, arguments, outputs: forwarded.append(outputs))
        with hook, _wrapping(trainer, "compute_loss", compute_loss):
            loss, logits, labels = step(model, inputs, *args, **kwargs)
        outputs = with_loss if with_loss and isinstance(with_loss[0], Mapping) else forwarded
        if len(outputs) != 1:
            raise ValueError(
                f"add_detection_metrics expected prediction_step to run the model once, found {len(outputs)} outputs. "
                "Let compute_loss return the outputs that are to be scored, and call it once."
            )
        for listener in self.listeners.values():
            listener.on_batch(outputs[0], batch)
        self._unscored = False
        unread = trainer.compute_metrics is None and trainer.preprocess_logits_for_metrics is None
        # The processes hold different numbers of objects, which the Trainer's gather cannot take.
        return loss, logits, None if unread and trainer.args.world_size > 1 else labels


def _mlflow_uri(trainer: Any) -> str | None:
    kinds = (kind for callback in trainer.callback_handler.callbacks for kind in type(callback).__mro__)
    return import_module("mlflow").get_tracking_uri() if any(k.__name__ == "MLflowCallback" for k in kinds) else None


def _wrapper(around: Callable[..., Any], method: Callable[..., Any]) -> Callable[..., Any]:
    return update_wrapper(partial(around, method), method, updated=())


@contextmanager
def _wrapping(trainer: Any, name: str, around: Callable[..., Any]) -> Iterator[None]:
    """Let ``around(method, ...)`` stand in for a method of this object for a while."""
    replaced = vars(trainer).get(name)
    setattr(trainer, name, _wrapper(around, getattr(trainer, name)))
    try:
        yield
    finally:
        delattr(trainer, name)
        if replaced is not None:
            setattr(trainer, name, replaced)
