"""``MeanAveragePrecision``: torchmetrics' signature and result format, on this package's core."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Literal

import torch
from torch import Tensor

from .adapters.metric_base import BaseDetectionMetric
from .analysis.coco_arrays import CocoArrays, overlap_matrices
from .analysis.results import Results, geometry_prefix
from .config.settings import Settings
from .ops.arguments import as_integer, as_list
from .ops.devices import no_grad_no_autocast
from .protocols import COCO
from .state.accumulator import Accumulator
from .statistics.mean_recall import recall_under_caps
from .statistics.per_class_ap import PerClassAP
from .structures.instances import Instances


class MeanAveragePrecision(BaseDetectionMetric):
    """A stand-in for ``torchmetrics.detection.MeanAveragePrecision``: float32 CPU tensors, -1 where undefined.

    Where that class and pycocotools disagree, this one follows pycocotools; docs/migration.md lists each case.
    ``backend`` only decides, as it does there, whether ``map`` is read at a cap of 100 that is not the largest.
    For :meth:`tm_to_coco`, masks are kept on the host, run-length encoded, up to ``max_kept_mask_bytes``.
    """

    warn_on_many_detections: bool = True

    def __init__(
        self,
        box_format: Literal["xyxy", "xywh", "cxcywh"] = "xyxy",
        iou_type: Literal["bbox", "segm"] | tuple[Literal["bbox", "segm"], ...] = "bbox",
        iou_thresholds: list[float] | None = None,
        rec_thresholds: list[float] | None = None,
        max_detection_thresholds: list[int] | None = None,
        class_metrics: bool = False,
        extended_summary: bool = False,
        average: Literal["macro", "micro"] = "macro",
        backend: Literal["pycocotools", "faster_coco_eval"] = "pycocotools",
        max_kept_mask_bytes: int = 1 << 28,
        **kwargs: Any,
    ) -> None:
        iou_types = _iou_types(iou_type)
        for name, value, choices in (
            ("class_metrics", class_metrics, (False, True)),
            ("extended_summary", extended_summary, (False, True)),
            ("average", average, ("macro", "micro")),
            ("backend", backend, ("pycocotools", "faster_coco_eval")),
        ):
            if value not in choices:
                raise ValueError(f"{name}: expected one of {choices}, found {value!r}.")
        if max_detection_thresholds is not None and len(max_detection_thresholds) != 3:
            raise ValueError(
                f"max_detection_thresholds: expected three, found {max_detection_thresholds}. "
                "DetectionMetrics(max_detections=...) takes any number."
            )
        thresholds = list(map(float, _or_default(iou_thresholds, COCO.iou_thresholds)))
        protocol = COCO.replace(recall_grid=_or_default(rec_thresholds, COCO.recall_grid))
        settings = Settings(
            iou_type=iou_types,
            box_format=box_format,
            protocol=protocol,
            iou_thresholds=thresholds,
            max_detections=max_detection_thresholds,
            diagnostics=average == "micro",  # keeps the overlaps between classes
            all_overlaps=bool(extended_summary),
            lenient=True,
            max_kept_mask_bytes=as_integer("max_kept_mask_bytes", max_kept_mask_bytes, 0),
        )
        super().__init__(Accumulator(settings), **kwargs)
        self.box_format, self.iou_type, self.backend = box_format, iou_types, backend
        self.iou_thresholds, self.rec_thresholds = thresholds, list(protocol.recall_grid)
        self.max_detection_thresholds = sorted(map(int, _or_default(max_detection_thresholds, COCO.max_detections)))
        self.class_metrics, self.extended_summary, self.average = class_metrics, extended_summary, average

    def update(self, preds: Any, target: Any) -> None:
        """Add a batch, in any form that ``DetectionMetrics.update`` takes."""
        self._update(preds, target)

    @torch.jit.unused
    def forward(self, preds: Any, target: Any) -> dict[str, Any]:
        """Add a batch as ``update()`` does, and return the result of this batch alone."""
        return self._forward(preds, target)

    def tm_to_coco(self, name: str | PathLike[str] = "tm_map_input") -> None:
        """Write this rank's images in the COCO format, as ``<name>_preds.json`` and ``<name>_target.json``."""
        from .files.torchmetrics_json import write_pair

        write_pair(name, self._accumulator.batches)

    def coco_to_tm(
        self,
        coco_preds: str | PathLike[str],
        coco_target: str | PathLike[str],
        iou_type: Literal["bbox", "segm"] | tuple[Literal["bbox", "segm"], ...] = ("bbox",),
        backend: Literal["pycocotools", "faster_coco_eval"] = "pycocotools",
    ) -> tuple[list[dict[str, Tensor]], ...]:
        """Read COCO results and annotations as the two arguments of ``update()``, with boxes as ``"xywh"``."""
        from .files.torchmetrics_json import read_pair

        return read_pair(coco_preds, coco_target, _iou_types(iou_type))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Format 1 lacks the first option, and set the second for the extended summary too.
        options: Any = {"lenient": True, "diagnostics": self.average == "micro"}
        self._accumulator.settings = replace(self._accumulator.settings, **options)

    def _summary(self, accumulator: Accumulator, sync: bool) -> dict[str, Any]:
        by_class = self._results(accumulator, sync, self.warn_on_many_detections)
        overall = by_class
        if self.average == "micro":
            overall = self._results(_as_one_class(accumulator), sync, self.warn_on_many_detections)
        result: dict[str, Any] = {}
        with no_grad_no_autocast():
            for whole, classes in zip(overall, by_class):
                prefix = geometry_prefix(whole.plan.geometry.name, whole.settings)
                result |= {prefix + key: value for key, value in self._of_geometry(whole, classes).items()}
        return result | {"classes": by_class[0].index.classes.int().cpu().squeeze()}

    def _of_geometry(self, overall: Results, by_class: Results) -> dict[str, Any]:
        """Return one geometry's keys. The two results differ only under ``average="micro"``."""
        caps, sizes = self.max_detection_thresholds, ("small", "medium", "large")
        keys = ["map", *(f"map_{end}" for end in (50, 75, *sizes)), *(f"mar_{end}" for end in (*caps, *sizes))]
        summary = overall.summary
        defined = summary.look_up(key for key in keys if key in summary.overall)
        values = summary.values(defined, overall.selection(score=0.0))  # None of these keys depends on the score.
        at_100 = self.backend == "pycocotools" and 100 in caps and caps[-1] != 100

        def class_ap(results: Results) -> Tensor:
            ap, _ = PerClassAP(results.index, 100).ap_and_recall([0]) if at_100 else results.per_class_ap.unweighted
            return ap[:, 0, 0].mean(0)

        if at_100:
            values["map"] = class_ap(overall).nanmean(0, keepdim=True)
        undefined = torch.full_like(values["map"], torch.nan)
        result: dict[str, Any] = dict(zip(keys, _exported(torch.cat([values.get(key, undefined) for key in keys]))))
        if not len(overall.matches.images):
            return result
        if self.extended_summary:
            index = overall.index
            result["ious"] = overlap_matrices(index)
            arrays = CocoArrays(index, self.iou_thresholds, index.class_ids, self.rec_thresholds)
            result |= arrays.whole(range(index.plan.lanes.areas), caps)
        per_class = (undefined, undefined)
        if self.class_metrics:
            per_class = class_ap(by_class), recall_under_caps(by_class.index)[-1, 0]
        return result | dict(zip(("map_per_class", f"mar_{caps[-1]}_per_class"), map(_exported, per_class)))


def _iou_types(iou_type: Any) -> tuple[Any, ...]:
    iou_types = tuple(as_list(iou_type))
    if not iou_types or any(name not in ("bbox", "segm") for name in iou_types):
        raise ValueError(f"iou_type: expected 'bbox', 'segm' or both, found {iou_type!r}.")
    return iou_types


def _or_default(values: Any, default: Sequence[float]) -> Any:
    return default if values is None or not len(values) else values


def _exported(values: Tensor) -> Tensor:
    """Return values as torchmetrics does: float32 on the CPU, squeezed, and -1 for NaN."""
    return values.nan_to_num(-1).float().cpu().squeeze()


def _as_one_class(accumulator: Accumulator) -> Accumulator:
    """Return the same images with all classes as one, which is what torchmetrics means by ``"micro"``."""

    def merged(side: Instances) -> Instances:
        return side.with_columns(labels=side.columns["labels"].long().clamp(max=0))

    batches = [replace(b, preds=merged(b.preds), targets=merged(b.targets)) for b in accumulator.batches]
    return Accumulator(accumulator.settings, batches)
