"""pycocotools' summary: which means of the arrays it takes, and how it prints them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from .coco_params import Params

# Given "precision" or "recall", and the places of one area range and one cap in the params: [T, R, K] or [T, K].
ArrayReader = Callable[[str, int, int], np.ndarray]


class Mean(NamedTuple):
    """One number of a summary: the mean of an array under one cap, in one area range, at one threshold or all."""

    array: str
    cap: int
    area: str = "all"
    threshold: float | None = None

    def value(self, params: Params, read: ArrayReader, classes: Sequence[int] | slice = slice(None)) -> float:
        """Return the mean of the defined entries, summed in pycocotools' order, or -1."""
        areas = [place for place, label in enumerate(params.areaRngLbl) if label == self.area]
        caps = [place for place, cap in enumerate(params.maxDets) if cap == self.cap]
        if not areas or not caps:
            return -1.0
        values = np.stack([read(self.array, area, cap)[..., classes] for area, cap in product(areas, caps)], -1)
        if self.threshold is not None:
            values = values[np.asarray(params.iouThrs) == self.threshold]
        defined = values[values > -1]
        return float(defined.mean()) if len(defined) else -1.0

    def line(self, params: Params, value: float) -> str:
        """Return the line of the printed table."""
        title = "Average Precision  (AP)" if self.array == "precision" else "Average Recall     (AR)"
        shown = (params.iouThrs[0], params.iouThrs[-1]) if self.threshold is None else (self.threshold,)
        thresholds = ":".join(f"{threshold:.2f}" for threshold in shown)
        return f" {title} @[ IoU={thresholds:<9} | area={self.area:>6} | maxDets={self.cap:>3} ] = {value:.3f}"


def _at_thresholds(array: str, cap: int) -> list[Mean]:
    return [Mean(array, cap, threshold=threshold) for threshold in (0.5, 0.75)]


def _by_size(array: str, cap: int, sizes: Sequence[str] = ("small", "medium", "large")) -> list[Mean]:
    return [Mean(array, cap, size) for size in sizes]


def table(params: Params) -> Iterator[Mean]:
    """Yield the means of ``stats``. The first is at a cap of 100, or for poses all are at 20, whatever the caps are."""
    if params.iouType == "keypoints":
        for array in ("precision", "recall"):
            yield from (Mean(array, 20), *_at_thresholds(array, 20), *_by_size(array, 20, ("medium", "large")))
        return
    if len(params.maxDets) < 3:
        raise IndexError(
            f"summarize(): expected at least three params.maxDets, as pycocotools does, found {params.maxDets}. "
            "Add smaller ones, or read eval['precision'] and eval['recall']."
        )
    cap = params.maxDets[2]
    yield from (Mean("precision", 100), *_at_thresholds("precision", cap), *_by_size("precision", cap))
    yield from (*(Mean("recall", each) for each in params.maxDets[:3]), *_by_size("recall", cap))


def named_means(params: Params) -> dict[str, Mean]:
    """Return the means of faster-coco-eval's ``stats_as_dict``, which are at the largest cap."""
    cap, caps = params.maxDets[-1], list(params.maxDets)
    names = ["all", "second", "third"] if caps == [1, 10, 100] else caps
    under_caps = {"all": cap} if params.iouType == "keypoints" else dict(zip(names, caps))
    means = {"AP_all": Mean("precision", cap)} | {f"AR_{name}": Mean("recall", own) for name, own in under_caps.items()}
    for prefix, array in (("AP", "precision"), ("AR", "recall")):
        means |= dict(zip((f"{prefix}_50", f"{prefix}_75"), _at_thresholds(array, cap)))
        means |= {f"{prefix}_{size}": Mean(array, cap, size) for size in params.areaRngLbl if size != "all"}
    return means
