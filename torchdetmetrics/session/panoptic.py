"""Validation and test runs that are scored by panoptic quality."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NoReturn

from ..config.options import Options
from ..segments.quality import Quality
from ..segments.state import SegmentAccumulator
from .session import LoaderReport, Purpose, Session, loader_suffix, streams_of_run


class PanopticSession(Session):
    """A session whose loaders each fill a copy of ``model``. It has no thresholds and no evaluations.

    Attributes:
        qualities: Of the last run, one for each loader.
    """

    kind = "[panoptic]"

    def __init__(self, model: SegmentAccumulator, ranks: Options, prefix: str = "") -> None:
        super().__init__(ranks, "DetectionMetricsCallback", prefix)
        self._model = model.with_batches([])
        self.qualities: list[Quality] = []

    @property
    def reads_target_coordinates(self) -> bool:
        return False

    def first_results(self) -> NoReturn:
        raise ValueError("With panoptic=, the callback has no Evaluation. Its values are in callback_metrics.")

    def _new_accumulator(self, loader: int | None) -> Any:
        return self._model.with_batches([])

    def finish(self, purpose: Purpose, loaders: Any = None, count: int = 1) -> None:
        accumulators: dict[int | None, Any] = self._accumulators
        self._accumulators = {}
        if purpose != "trial":  # Bad inputs have already raised.
            self.qualities = [
                accumulators.get(stream, self._model).quality(sync=self.sync, group=self.group, shard=shard)
                for stream, shard in streams_of_run(loaders, count, accumulators)
            ]

    def loader_reports(self, stage: str) -> Iterator[LoaderReport]:
        for number, quality in enumerate(self.qualities):
            yield LoaderReport(
                prefix=f"{stage}_{self.prefix}",
                suffix=loader_suffix(number) if len(self.qualities) > 1 else "",
                values={key: value for key, value in quality.summary().items() if not math.isnan(value)},
                results=[],
                quality=quality,
            )

    def stored(self) -> dict[str, Any]:
        """Return the options, for :meth:`restored`. The batches of a run that is under way are not kept."""
        return super().stored() | {"batches": {}, "panoptic": self._model.stored()}

    @staticmethod
    def restored(stored: Any) -> Session:
        """Return the session, of either kind, that ``stored()`` was called on."""
        session = Session.restored(stored)
        if "panoptic" not in stored:
            return session
        ranks = Options(process_group=session.group, sync_on_compute=session.sync)
        return PanopticSession(SegmentAccumulator.restored(stored["panoptic"]), ranks, session.prefix)
