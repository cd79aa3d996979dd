"""The part of a ``torchmetrics.Metric`` that both public metrics share.

They subclass it to fit the ecosystem, but use none of its state handling: its sync hangs or corrupts data on uneven
ranks, its cache leaves ranks waiting for each other, its ``forward`` is quadratic and loses state on an error, and
``.to(dtype)`` would round stored boxes. With no registered state, a ``MetricCollection`` also never merges two metrics.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torchmetrics import Metric

from ..analysis.checks import checked_results
from ..analysis.results import Results
from ..exceptions import require
from ..ops.devices import working_device
from ..state.accumulator import Accumulator
from ..state.process_groups import group_from_stored, group_to_stored


class BaseDetectionMetric(Metric):
    """Keeps its batches in an ``Accumulator``. A subclass adds ``update()``, ``forward()`` and ``_summary()``."""

    __jit_unused_properties__: ClassVar[list[str]] = [*Metric.__jit_unused_properties__, "device"]
    is_differentiable = False
    higher_is_better = True
    full_state_update = True  # torchmetrics' Running wrapper, which needs registered state, refuses such a metric
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0

    def __init__(self, accumulator: Accumulator, **base_options: Any) -> None:
        super().__init__(**base_options)
        self._accumulator = accumulator

    def _summary(self, accumulator: Accumulator, sync: bool) -> dict[str, Any]:
        """Return the result of ``compute()`` for these batches, and with ``sync`` for those of all ranks."""
        raise NotImplementedError

    def _results(self, accumulator: Accumulator, sync: bool, warn_of_caps: bool = True) -> list[Results]:
        matches = accumulator.matches(sync=sync, group=self.process_group)
        return checked_results(matches, accumulator.settings, warn_of_caps)

    @torch.compiler.disable
    def _update(self, preds: Any, targets: Any) -> None:
        self._accumulator.add(preds, targets)
        vars(self)["_update_count"] += 1  # This skips the slow __setattr__ of Metric and Module.

    @torch.compiler.disable
    def _forward(self, preds: Any, targets: Any) -> dict[str, Any]:
        batch = self._accumulator.with_batches(self._accumulator.read(preds, targets))
        result = self._summary(batch, self.dist_sync_on_step)
        self._accumulator.extend(batch.batches)
        vars(self)["_update_count"] += 1
        return result

    @torch.compiler.disable
    def compute(self) -> dict[str, Any]:
        """Return the result so far. In a distributed run every rank must call it, and gets the same."""
        return self._summary(self._accumulator, self.sync_on_compute)

    def reset(self) -> None:
        """Forget all images."""
        super().reset()
        self._accumulator.clear()

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Append the images of another metric with the same options, which stays as it is."""
        if not isinstance(incoming_state, BaseDetectionMetric):
            raise TypeError(
                f"merge_state: expected another {type(self).__name__}, found {type(incoming_state).__name__}."
            )
        own, other = self._accumulator, incoming_state._accumulator
        if len({each.signature(bound_values=True) for each in (own, other)}) > 1:
            raise ValueError("merge_state: the two metrics match under different options. Construct them alike.")
        own.extend(list(other.batches))
        self._update_count += incoming_state._update_count

    def plot(self, val: dict[str, Tensor] | Sequence[dict[str, Tensor]] | None = None, ax: Any = None) -> Any:
        """Return the figure and axes of one result, of a list of results, or by default of ``compute()``."""
        require("matplotlib", "plot", "Plotting")
        return self._plot(val, ax)

    @property
    def device(self) -> torch.device:
        """Return the device of the inputs, or the one that the metric was last moved to."""
        return self._accumulator.device

    # These two switch off torchmetrics' wrappers, which hold its cache and its sync.
    def _wrap_update(self, update: Callable) -> Callable:
        return update

    def _wrap_compute(self, compute: Callable) -> Callable:
        return compute

    def _apply(self, fn: Callable[[Tensor], Tensor], exclude_state: Sequence[str] = "") -> BaseDetectionMetric:
        """Follow a move to another device, and ignore a change of dtype."""
        self._accumulator.move_to(working_device(fn(torch.empty(0, dtype=torch.uint8, device=self.device)).device))
        return self

    def __getstate__(self) -> dict[str, Any]:
        own = {"_accumulator": self._accumulator.stored(), "process_group": group_to_stored(self.process_group)}
        return super().__getstate__() | own

    def __setstate__(self, state: dict[str, Any]) -> None:
        accumulator, group = Accumulator.restored(state["_accumulator"]), group_from_stored(state["process_group"])
        super().__setstate__(state | {"_accumulator": accumulator, "process_group": group})
