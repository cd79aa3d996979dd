"""Bootstrap over images. A resample is a weight for each image, applied to the stored matches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..ops.arguments import as_integer, as_number
from ..ops.devices import budget, upload
from ..statistics import summary
from ..statistics.counts import ThresholdedDetections
from ..statistics.match_index import MatchIndex
from ..statistics.per_class_ap import PerClassAP, capped_recall


@dataclass(frozen=True)
class Resampling:
    """The same seed gives the same resamples on any device, which is also what pairs two models."""

    confidence: float = 0.95
    resamples: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        confidence = as_number("confidence", self.confidence)
        if not 0 < confidence < 1:
            raise ValueError(f"confidence: expected a number between 0 and 1, such as 0.95, found {confidence}.")
        resamples, seed = as_integer("resamples", self.resamples), as_integer("seed", self.seed, 0)
        vars(self).update(confidence=confidence, resamples=resamples, seed=seed)

    def weights(self, images: int, together: int) -> Iterator[np.ndarray]:
        """``[images, up to together]`` how often each image is drawn, resample after resample."""
        generator = np.random.default_rng(self.seed)
        for first in range(0, self.resamples, together):
            count = min(together, self.resamples - first)
            draws = generator.integers(max(images, 1), size=(count, images)) * count + np.arange(count)[:, None]
            yield np.bincount(draws.ravel(), minlength=images * count).reshape(images, count)

    def interval(self, samples: np.ndarray) -> tuple[float, float]:
        """The central percentile interval. Resamples in which the value is undefined are left out."""
        defined = samples[~np.isnan(samples)]
        tail = (1 - self.confidence) / 2
        low, high = np.quantile(defined, [tail, 1 - tail]).tolist() if len(defined) else (np.nan, np.nan)
        return low, high


def resample(
    scores: PerClassAP, keys: Sequence[str], threshold_index: int, score: float | Tensor, resampling: Resampling
) -> dict[str, np.ndarray]:
    """Each key's value in every resample, with counts at a fixed threshold. Only what the keys need is computed."""
    index = scores.index
    per_class = any("/" in key for key in keys)
    readers = [
        _reader(scores, group, threshold_index, score, per_class) for group in {_group(index, key) for key in keys}
    ]
    matches = index.matches
    size = max(len(matches.detections), len(matches.objects), len(matches.images), index.class_count, 1)
    parts: list[Tensor] = []
    for draws in resampling.weights(len(matches.images), max(budget(index.device).cells // size, 1)):
        weights = upload(draws, index.device, np.int32)
        values = {key: value for read in readers for key, value in read(weights).items()}
        parts.append(torch.stack([values[key].double() for key in keys]))
    return dict(zip(keys, torch.cat(parts, 1).cpu().numpy()))


def _group(index: MatchIndex, key: str) -> str | int:
    """Which computation gives a key: the counts, the capped recalls, or the curves of an area range."""
    name = key.split("/")[0]
    if name in (*summary.COUNT_KEYS, *summary.MACRO_KEYS):
        return "counts"
    if name in summary.cap_keys(index):
        return "caps"
    return index.plan.area_names.index(name[4:]) + 1 if name[4:] in index.plan.area_names else 0


def _reader(
    scores: PerClassAP, group: str | int, threshold_index: int, score: float | Tensor, per_class: bool
) -> Callable[[Tensor], summary.Values]:
    index = scores.index
    if group == "counts":
        kept = ThresholdedDetections(index, threshold_index, score)
        return lambda weights: summary.count_values(index, kept.by_class(weights), per_class)
    if isinstance(group, str):
        return lambda weights: summary.capped_values(index, capped_recall(index, weights))

    def read(weights: Tensor) -> summary.Values:
        ap, recall = scores.ap_and_recall([group], weights)
        return summary.precision_values(index, ap, [group], per_class) | summary.recall_values(index, recall, [group])

    return read
