"""``DetectionMetrics``, the stateful metric."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from .adapters.metric_base import BaseDetectionMetric
from .analysis.results import summarize
from .config.options import Options
from .evaluation.evaluation import Evaluation
from .geometry import Geometry
from .protocols import Protocol
from .session.configure import new_accumulator
from .state.accumulator import Accumulator
from .statistics.base import Statistic


class DetectionMetrics(BaseDetectionMetric):
    """AP, AR, precision, recall and F1 of a detector, on the device of its inputs and across ranks.

    Args:
        iou_type: ``"bbox"``, ``"segm"``, ``"keypoints"``, ``"rotated"``, ``"center"``, ``"boundary"``, ``"bbox3d"``,
            an object from :mod:`torchdetmetrics.geometry`, or a tuple of these, whose keys then begin with ``bbox_``,
            ``segm_``, ... The default is the protocol's.
        box_format: ``"xyxy"`` (the default), ``"xywh"`` or ``"cxcywh"``, each also with ``rel_`` in front for 0..1
            coordinates; or ``"xywhr"``, ``"cxcywhr"`` (degrees), ``"cxcywha"`` (radians), ``"xyxyxyxy"``,
            ``"rel_xyxyxyxy"``. A ``tv_tensors.BoundingBoxes`` brings its own.
        target_box_format: The targets' format, if it differs from ``box_format``.
        ground_truth: The annotations of the whole data set, which are then looked up by image id: a path, the result
            of :func:`~torchdetmetrics.files.read`, a COCO dict or a ``COCO`` object. Of the targets only ``image_id``
            is read, and predictions are in original pixels. It supplies the default protocol and class names.
        category_ids: With ``ground_truth``, the category id of each predicted label, if the two differ.
        protocol: ``"coco"`` (the default), ``"voc07"``, ``"voc12"``, ``"lvis"``, ``"ultralytics"``, or a
            :class:`~torchdetmetrics.protocols.Protocol`. It supplies the defaults of the next three.
        iou_thresholds: Any number of values in [0, 1].
        max_detections: Any number of caps. AP uses the largest; ``()`` is no cap.
        area_ranges: ``{"tiny": (0, 64)}`` gives ``map_tiny`` and ``mar_tiny``. Both bounds are inclusive.
        statistics: Further keys: ``"mean_iou"``, or :class:`~torchdetmetrics.extend.Statistic` objects.
        score_threshold: Where precision, recall and F1 are read; by default where F1 is best. It never touches AP.
        class_agnostic: Ignore labels, which may then be absent.
        class_names: A list, or ``{id: name}``.
        per_class: Add ``map/<name>``, ``map_50/<name>``, ``precision/<name>``, ``recall/<name>`` and ``f1/<name>``.
        nms_threshold: First suppress predictions that overlap a better one of their class by more than this IoU.
            This adds host syncs to ``update()``.
        mask_threshold: Pixels of float masks above it are set.
        diagnostics: Also keep what the confusion matrix and the error breakdown need.
        dataset_size: ``len(dataset)``. It settles how long a sampler's padding is where the images cannot show that.
        prediction_frame: With Hugging Face labels that the processor has padded, whether the model's boxes are in the
            ``"original"`` image or relative to the ``"padded"`` batch. By default, whichever fits far better.
        process_group: The ranks to reduce over; by default all.
        sync_on_compute: If false, ``compute()`` and ``evaluate()`` see this rank's images only.
    """

    def __init__(
        self,
        *,
        iou_type: str | Geometry | Sequence[str | Geometry] | None = None,
        box_format: str | None = None,
        target_box_format: str | None = None,
        ground_truth: Any = None,
        category_ids: Sequence[int] | Mapping[int, int] | None = None,
        protocol: str | Protocol | None = None,
        iou_thresholds: float | Iterable[float] | None = None,
        max_detections: int | Iterable[int] | None = None,
        area_ranges: Mapping[str, tuple[float, float]] | None = None,
        statistics: Sequence[str | Statistic] = (),
        score_threshold: float | None = None,
        class_agnostic: bool = False,
        class_names: Sequence[str] | Mapping[int, str] | None = None,
        per_class: bool = False,
        nms_threshold: float | None = None,
        mask_threshold: float = 0.5,
        diagnostics: bool = False,
        dataset_size: int | None = None,
        prediction_frame: Literal["original", "padded"] | None = None,
        process_group: Any = None,
        sync_on_compute: bool = True,
    ) -> None:
        options = Options(
            iou_type=iou_type,
            box_format=box_format,
            target_box_format=target_box_format,
            ground_truth=ground_truth,
            category_ids=category_ids,
            protocol=protocol,
            iou_thresholds=iou_thresholds,
            max_detections=max_detections,
            area_ranges=area_ranges,
            statistics=statistics,
            score_threshold=score_threshold,
            class_agnostic=class_agnostic,
            class_names=class_names,
            per_class=per_class,
            nms_threshold=nms_threshold,
            mask_threshold=mask_threshold,
            diagnostics=diagnostics,
            dataset_size=dataset_size,
            prediction_frame=prediction_frame,
        )
        accumulator = new_accumulator(options, "DetectionMetrics")
        super().__init__(accumulator, process_group=process_group, sync_on_compute=sync_on_compute)

    def update(self, preds: Any, targets: Any = None) -> None:
        """Add a batch: each side is a list with one dict per image, a dict of padded tensors, or a reader's result.

        With ``ground_truth``, the targets may be the image ids alone, or the predictions ``{image_id: prediction}``.
        Keys, shapes and dtypes are checked here, and the state is unchanged if that raises. Values are checked in
        ``compute()``, so that this call needs no host sync.
        """
        self._update(preds, targets)

    @torch.jit.unused
    def forward(self, preds: Any, targets: Any = None) -> dict[str, Tensor]:
        """Add a batch as ``update()`` does, and return the result of this batch alone, on this rank alone."""
        return self._forward(preds, targets)

    def evaluate(self, iou_type: str | Geometry | None = None) -> Evaluation:
        """Return the ``Evaluation`` of one geometry, by default the first, for curves, errors and intervals.

        In a distributed run every rank must call it, as with ``compute()``.
        """
        names = [plan.geometry.name for plan in self._accumulator.settings.plans]
        name = iou_type.name if isinstance(iou_type, Geometry) else iou_type or names[0]
        if name not in names:
            raise ValueError(f"evaluate(iou_type): expected one of the metric's own, {names}, found {name!r}.")
        return Evaluation(self._results(self._accumulator, self.sync_on_compute)[names.index(name)])

    def plot(self, val: dict[str, Tensor] | Sequence[dict[str, Tensor]] | None = None, ax: Any = None) -> Any:
        """Return the figure and axes of one result, of a list of results, or by default of ``compute()``.

        The counts and the score threshold are left out, since they do not lie on the scale of the other values.
        """

        def rates(result: dict[str, Tensor]) -> dict[str, Tensor]:
            return {k: v for k, v in result.items() if v.is_floating_point() and not k.endswith("score_threshold")}

        val = self.compute() if val is None else val
        return super().plot(rates(val) if isinstance(val, dict) else list(map(rates, val)), ax)

    def _summary(self, accumulator: Accumulator, sync: bool) -> dict[str, Tensor]:
        return summarize(self._results(accumulator, sync))
