"""Records each batch before Lightning's precision plugin casts it, since no hook of a callback runs that early."""

from __future__ import annotations

from typing import Any

from ..session.unrounding import Cast


class CastRecorder:
    """Stands in for the plugin's ``convert_input`` during one validation or test run. All callbacks share one."""

    def __init__(self, plugin: Any) -> None:
        self._convert, self._replaced = plugin.convert_input, vars(plugin).get("convert_input")
        self._last: Cast | None = None

    def __call__(self, batch: Any) -> Any:
        self._last, converted = Cast.record(batch, self._convert)
        return converted

    @staticmethod
    def install(trainer: Any) -> None:
        """Begin recording, unless the precision cannot round anything."""
        if trainer.precision not in ("32-true", "64-true") and not _recorder_of(trainer):
            trainer.precision_plugin.convert_input = CastRecorder(trainer.precision_plugin)

    @staticmethod
    def unrounded(trainer: Any, targets: Any, batch: Any) -> Any:
        """Return the targets of the current ``batch`` as they were before the cast."""
        recorder = _recorder_of(trainer)
        return recorder._last.undo(targets, batch) if recorder and recorder._last else targets

    @staticmethod
    def remove(trainer: Any) -> None:
        """Leave the plugin as it was."""
        if recorder := _recorder_of(trainer):
            del trainer.precision_plugin.convert_input
            if recorder._replaced is not None:
                trainer.precision_plugin.convert_input = recorder._replaced


def _recorder_of(trainer: Any) -> CastRecorder | None:
    recorder = vars(trainer.precision_plugin).get("convert_input")
    return recorder if isinstance(recorder, CastRecorder) else None
