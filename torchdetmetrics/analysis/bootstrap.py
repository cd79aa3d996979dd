"""Bootstraps over images. A resample is a weight for each image, applied to the stored matches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..ops.arguments import as_integer, as_number
from ..ops.devices import budget, upload
from .results import Results, Score

_VECTOR = 8  # Sums over rows of weights are fastest with a multiple of this many resamples.
_CELLS_PER_PASS = 6  # Budgets of cells for the matches times the resamples. AP needs only a part of the matches.


@dataclass(frozen=True)
class Resampling:
    """The options of a bootstrap. A seed gives the same resamples on any device, which also pairs two models."""

    confidence: float = 0.95
    resamples: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        confidence = as_number("confidence", self.confidence)
        if not 0 < confidence < 1:
            raise ValueError(f"confidence: expected a number between 0 and 1, such as 0.95, found {confidence}.")
        resamples, seed = as_integer("resamples", self.resamples), as_integer("seed", self.seed, 0)
        vars(self).update(confidence=confidence, resamples=resamples, seed=seed)

    def weights(self, images: int, per_pass: int) -> Iterator[np.ndarray]:
        """Yield ``[I, V]`` how often each image is drawn, for up to ``per_pass`` resamples at a time."""
        generator = np.random.default_rng(self.seed)
        for first in range(0, self.resamples, per_pass):
            count = min(per_pass, self.resamples - first)
            draws = generator.integers(max(images, 1), size=(count, images)) * count + np.arange(count)[:, None]
            yield np.bincount(draws.ravel(), minlength=images * count).reshape(images, count)

    def interval(self, samples: np.ndarray) -> tuple[float, float]:
        """Return the central percentile interval. Resamples in which the value is undefined are left out."""
        defined = samples[~np.isnan(samples)]
        tail = (1 - self.confidence) / 2
        low, high = np.quantile(defined, [tail, 1 - tail]).tolist() if len(defined) else (np.nan, np.nan)
        return low, high


def resample(
    results: Results, keys: Sequence[str], resampling: Resampling, score: Score = None, iou: float | None = None
) -> dict[str, np.ndarray]:
    """Return each key's value in every resample, with counts at a fixed score threshold."""
    wanted, matches, device = results.summary.look_up(keys), results.matches, results.index.device
    for text, key in wanted.items():
        if not key.statistic.has_interval:
            raise ValueError(f"{text} is held fixed in a bootstrap, so it has no interval.")
    selection = results.selection(score, iou)
    curves = results.index.class_count * len(results.plan.thresholds)
    size = max(len(selection.detections.rows), len(results.index.matched_rows), len(matches.objects), curves)
    per_pass = _CELLS_PER_PASS * budget(device).cells // max(size, len(matches.images), 1)
    parts: list[Tensor] = []
    for draws in resampling.weights(len(matches.images), per_pass // _VECTOR * _VECTOR or max(per_pass, 1)):
        values = results.summary.values(wanted, selection, upload(draws, device, np.int32))
        parts.append(torch.stack([value.double() for value in values.values()]))
    return dict(zip(wanted, torch.cat(parts, 1).cpu().numpy()))
