"""Panoptic quality, as a metric and from COCO's panoptic files."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from .adapters.metric_base import BaseDetectionMetric
from .ops.arguments import as_flag, as_integer
from .ops.devices import upload
from .segments.categories import Categories
from .segments.coco_files import AnyPath, quality_of_files
from .segments.quality import NAMES
from .segments.state import SegmentAccumulator
from .state.process_groups import group_from_stored

__all__ = ["PanopticQuality", "evaluate_files"]


class PanopticQuality(BaseDetectionMetric):
    """Panoptic quality, with the arguments and results of torchmetrics' class and the numbers of panopticapi.

    Args:
        things: The ids of the categories that have instances.
        stuffs: The ids of those that have none. A true category that is in neither set is void.
        allow_unknown_preds_category: Take a predicted category that is in neither set as void, and do not raise.
        return_sq_and_rq: Return PQ, SQ and RQ along the last axis.
        return_per_class: Return ``[1, K]`` PQ, or ``[K, 3]`` with SQ and RQ: the sorted things, then the sorted stuff.
        dataset_size: ``len(dataset)``. It settles how long a sampler's padding is where the images cannot show that.
        kwargs: Those of ``torchmetrics.Metric``, such as ``process_group`` and ``sync_on_compute``.
    """

    _accumulator: Any

    def __init__(
        self,
        things: Collection[int],
        stuffs: Collection[int],
        allow_unknown_preds_category: bool = False,
        return_sq_and_rq: bool = False,
        return_per_class: bool = False,
        *,
        dataset_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        categories = Categories(things, stuffs, allow_unknown_preds_category)
        size = None if dataset_size is None else as_integer("dataset_size", dataset_size)
        super().__init__(SegmentAccumulator(categories, size), **kwargs)  # type: ignore[arg-type]
        self.things, self.stuffs = set(categories.things), set(categories.stuffs)
        self.return_sq_and_rq = as_flag("return_sq_and_rq", return_sq_and_rq)
        self.return_per_class = as_flag("return_per_class", return_per_class)

    def update(self, preds: Any, target: Any) -> None:
        """Add a batch. The state is unchanged if that raises.

        Each side is a tensor ``[batch, *spatial, 2]`` of categories and instances, in which the instances of stuff are
        ignored, or a list of ``[*spatial, 2]``. Or it is a list with a dict for each image: ``segmentation``, a map of
        ids, and ``segments_info``, a list of dicts with ``id``, ``category_id`` or ``label_id``, and ``iscrowd``.
        """
        self._update(preds, target)

    @torch.jit.unused
    def forward(self, preds: Any, target: Any) -> Tensor:
        """Add a batch as ``update()`` does, and return the result of this batch alone."""
        result: Any = self._forward(preds, target)
        self._forward_cache = result  # Lightning logs it for the step.
        return result

    @torch.compiler.disable
    def compute(self) -> Tensor:
        """Return the result so far, in float64. In a distributed run every rank must call it, and gets the same."""
        return self._summary(self._accumulator, self.sync_on_compute)

    def summary(self) -> dict[str, Tensor]:
        """Return ``pq``, ``sq`` and ``rq``, and each with ``_things`` and ``_stuff``. Every rank must call it."""
        values = self._accumulator.quality(sync=self.sync_on_compute, group=self.process_group).summary()
        return dict(zip(values, upload(list(values.values()), self.device)))

    def _summary(self, accumulator: Any, sync: bool) -> Any:
        quality = accumulator.quality(sync=sync, group=self.process_group)
        if self.return_per_class:
            values = quality.per_class()
            return upload(values if self.return_sq_and_rq else values.T[:1], self.device)
        means = list(map(quality.summary().get, NAMES))
        return upload(means if self.return_sq_and_rq else means[0], self.device)

    def __setstate__(self, state: dict[str, Any]) -> None:
        own = {"_accumulator": SegmentAccumulator.restored(state["_accumulator"])}
        Metric.__setstate__(self, state | own | {"process_group": group_from_stored(state["process_group"])})


def evaluate_files(
    truth: AnyPath,
    predictions: AnyPath,
    truth_folder: AnyPath | None = None,
    prediction_folder: AnyPath | None = None,
    *,
    per_class: bool = False,
    device: str | torch.device = "cpu",
) -> dict[str, float]:
    """Return the keys of :meth:`PanopticQuality.summary` for two JSON files in COCO's panoptic format.

    Args:
        truth_folder: The folder of the truth's PNG files; by default the JSON file's path without its suffix.
        prediction_folder: Likewise.
        per_class: Add ``pq/<name>``, ``sq/<name>`` and ``rq/<name>`` for each category that enters the means.
        device: Where the pixels are counted.
    """
    quality, names = quality_of_files(truth, predictions, truth_folder, prediction_folder, device)
    rows = quality.table(names).to_dicts() if per_class else []
    return quality.summary() | {f"{key}/{row['class']}": row[key] for key in NAMES for row in rows}
