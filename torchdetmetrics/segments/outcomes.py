"""The rules of panopticapi. An IoU above one half makes a match unique, so they need no matcher and no order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ..exceptions import warn
from .categories import VOID, Categories
from .histogram import Histogram, joint_histogram
from .maps import Maps
from .numbering import Segments, find_segments


class Outcomes(NamedTuple):
    """What is kept of a batch, on the host. Segments come image after image, predicted ones by descending IoU.

    Each has a column of its label, whether it is ignored (a crowd, or an excused prediction), its share of the image's
    pixels, its mean position among them as a share, and its IoU if it is a true positive.
    """

    counts: np.ndarray  # [2, images] int64: true and predicted segments
    true: np.ndarray  # [4, segments] float64
    predicted: np.ndarray  # [5, segments] float64
    ids: list[int | str] | None = None

    @staticmethod
    def concat(parts: Sequence[Outcomes]) -> Outcomes:
        """Return the outcomes of all parts' images, of which there may be none."""
        parts = [Outcomes(np.zeros((2, 0), np.int64), np.zeros((4, 0)), np.zeros((5, 0)), []), *parts]
        counts, true, predicted, runs = zip(*parts)
        ids = None if None in runs else [each for run in runs for each in run]
        return Outcomes(np.hstack(counts), np.hstack(true), np.hstack(predicted), ids or None)


def judge(preds: Maps, target: Maps, categories: Categories, device: torch.device) -> Outcomes:
    """Return the outcomes of one or more images, whose pixels are counted on the ``device``."""
    for image, (own, other) in enumerate(zip(preds.values, target.values)):
        if own.shape[:-1] != other.shape[:-1]:
            raise ValueError(
                f"{preds.place(image)}: expected the same shape as {target.place(image)}, {list(other.shape[:-1])}, "
                f"found {list(own.shape[:-1])}. Resize the prediction; in transformers, pass target_sizes."
            )
    flat = [[each.reshape(-1, each.shape[-1]) for each in side.values] for side in (target, preds)]
    histogram, sizes = joint_histogram(flat[0], flat[1], device), np.array([len(each) for each in flat[0]])
    true = find_segments(target, histogram.image, histogram.true, categories, true=True)
    predicted = find_segments(preds, histogram.image, histogram.predicted, categories, true=False)
    true_area, area = (_sums(side, histogram.pixels) for side in (true, predicted))
    iou, excused = _match(true, predicted, _with_stated_areas(true, true_area, target), area, histogram)
    order = np.lexsort([-area, -iou, predicted.image])
    return Outcomes(
        np.stack([np.bincount(side.image, minlength=len(sizes)) for side in (true, predicted)]),
        np.stack([true.label, true.crowd, *_shares(true, true_area, histogram, sizes)]),
        np.stack([predicted.label, excused, *_shares(predicted, area, histogram, sizes), iou])[:, order],
    )


def _match(
    true: Segments, predicted: Segments, true_area: np.ndarray, area: np.ndarray, histogram: Histogram
) -> tuple[np.ndarray, np.ndarray]:
    """Return each prediction's IoU, which is 0 unless it is a true positive, and whether it is excused if it is not."""
    on_void = _sums(predicted, histogram.pixels * (true.of_row == VOID))
    rows = np.flatnonzero((true.of_row != VOID) & (predicted.of_row != VOID))
    rows = rows[true.label[true.of_row[rows]] == predicted.label[predicted.of_row[rows]]]
    pairs, pair = np.unique(true.of_row[rows] * len(area) + predicted.of_row[rows], return_inverse=True)
    (truth, prediction), shared = np.divmod(pairs, len(area)), np.bincount(pair, histogram.pixels[rows])
    union = true_area[truth] + area[prediction] - shared - on_void[prediction]
    hit, iou = (2 * shared > union) & ~true.crowd[truth], np.zeros(len(area))
    iou[prediction[hit]] = shared[hit] / union[hit]

    crowds = np.flatnonzero(true.crowd)[::-1]  # Of an image's crowds of one category, only the last listed excuses.
    last = crowds[np.unique((true.image[crowds] << 32) + true.label[crowds], return_index=True)[1]]
    excuses = np.zeros(len(true_area), dtype=bool)
    excuses[last] = True
    on_crowd = np.bincount(prediction, shared * excuses[truth], len(area))
    return iou, (2 * (on_void + on_crowd) > area) & (iou == 0)


def _sums(segments: Segments, by_row: np.ndarray) -> np.ndarray:
    return np.bincount(segments.of_row + 1, by_row, len(segments.label) + 1)[1:]


def _shares(segments: Segments, area: np.ndarray, histogram: Histogram, sizes: np.ndarray) -> np.ndarray:
    return np.stack([area, _sums(segments, histogram.moment) / (2 * area.clip(1))]) / sizes[segments.image].clip(1)


def _with_stated_areas(true: Segments, counted: np.ndarray, target: Maps) -> np.ndarray:
    """A file's areas stand in for the counts, as in panopticapi. Smaller ones would let an IoU exceed 1."""
    areas = np.where((true.stated_area < 0) | true.crowd, counted, true.stated_area)
    if (areas != counted).any():
        n = np.argmax(areas < counted if (areas < counted).any() else areas != counted)
        found = f"{target.place(true.image[n])}: a segment has an 'area' of {areas[n]:.0f} and {counted[n]:.0f} pixels."
        if areas[n] < counted[n]:
            raise ValueError(f"{found} Expected them to be equal. Remove the areas to have the pixels counted.")
        warn(f"{found} The area is used, as in panopticapi. Remove the areas to have the pixels counted.")
    return areas
