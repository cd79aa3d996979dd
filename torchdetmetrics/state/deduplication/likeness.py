"""Compares images on the host: their ids and targets exactly, and their predictions within a tolerance."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from ...matching.lanes import Lanes
from ...matching.matches import Matches
from ...ops.indexing import positions, starts, take

# A repeat ran in another batch, so its predictions need only be this close to those of its original.
_SCORE_TOLERANCE = 0.03
_POSITION_TOLERANCE = 0.01  # as a share of the mean coordinates
_WEIGHT_TOLERANCE = 0.1  # as a share, which lets a few weak detections come and go
_BEST = 8  # detections of an image whose scores and labels are compared
_SAMPLE = 8
_IDENTICAL = 1e-3  # as a share of the tolerances


class _Predictions(NamedTuple):
    scores: np.ndarray  # [images, _BEST], NaN where an image has fewer detections
    labels: np.ndarray  # [images, _BEST], -1 likewise
    sketches: np.ndarray  # [images, 3]
    true_positives: np.ndarray  # [images] true positives, summed over the thresholds


class Likeness:
    """How alike the images of gathered matches are. Images are named by their rows.

    Attributes:
        ids: For each image a number that is equal for equal ids, or ``None`` if there are no ids.
        targets: Likewise for equal targets.
        keys: Likewise for both.
    """

    def __init__(self, matches: Matches, lanes: Lanes) -> None:
        self._matches, self._lanes = matches, lanes
        images = matches.images
        assert images.fingerprint is not None
        columns = torch.stack([images.fingerprint, images.objects, images.detections])
        fingerprints, objects, detections = columns.cpu().numpy()
        self.has_objects, self.has_detections = objects > 0, detections > 0
        self.targets = _numbered(fingerprints)
        self.ids = None if matches.ids is None else _numbered(matches.ids)
        self.keys = self.targets if self.ids is None else _numbered(self.ids * len(self.ids) + self.targets)

    def occurrences(self, among: np.ndarray) -> np.ndarray:
        """Return how often each image occurs ``among`` some, judged by whichever identifies it best.

        That is its id, or its targets if they hold an object. An image with neither might be any, and gets infinity.
        """
        size = len(self.keys)
        counts = np.where(self.has_objects, np.bincount(self.keys[among], minlength=size)[self.keys], np.inf)
        if self.ids is not None:
            counts = np.minimum(counts, np.bincount(self.ids[among], minlength=size)[self.ids])
        return counts

    def distance(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return how far the predictions of images are apart, pair by pair. Up to 1 they nearly agree."""
        scores, labels, sketches, true_positives = self._predictions
        a, b = np.broadcast_arrays(a, b)
        scale = np.fmax(np.abs(scores[a, 0]), 1)  # Scores may be logits or percentages.
        by_score = np.nan_to_num(np.abs(scores[a] - scores[b])).max(1) / (scale * _SCORE_TOLERANCE)
        change, size = np.abs(sketches[a] - sketches[b]), np.maximum(np.abs(sketches[a]), np.abs(sketches[b])) + 1e-30
        by_weight = change[:, 0] / (size[:, 0] * _WEIGHT_TOLERANCE)
        by_position = change[:, 1:].max(1) / (size[:, 1:].sum(1) * _POSITION_TOLERANCE)
        alike = (labels[a, :1] == labels[b]).any(1) & (labels[b, :1] == labels[a]).any(1)
        found_a, found_b = true_positives[a], true_positives[b]
        alike &= np.abs(found_a - found_b) <= 2 + 0.2 * np.maximum(found_a, found_b)
        return np.where(alike, np.maximum.reduce([by_score, by_weight, by_position]), np.inf)

    def agreement(self, a: np.ndarray, b: np.ndarray) -> float:
        """Return the share of pairs whose predictions nearly agree, leaving out pairs that have no detection at all."""
        telling = self.has_detections[a] | self.has_detections[b]
        return float((self.distance(a[telling], b[telling]) <= 1).mean()) if telling.any() else 1.0

    def identical(self, a: np.ndarray, b: np.ndarray) -> bool:
        """Return whether some pair has detections, and all have the same ones but for rounding."""
        return bool(self.has_detections[a].any() and (self.distance(a, b) <= _IDENTICAL).all())

    def resembles_only(self, repeat: int, original: int, others: np.ndarray) -> bool:
        """Return whether a repeat's predictions are much closer to its original's than to any with the same targets."""
        rivals = others[self.keys[others] == self.keys[repeat]]
        own, *rest = self.distance(np.array([repeat]), np.concatenate([[original], rivals]))
        return bool(own <= 1 and np.min(rest, initial=np.inf) > 2 * own + _IDENTICAL)

    @cached_property
    def _predictions(self) -> _Predictions:
        matches = self._matches
        assert matches.images.sketch is not None
        counts = matches.images.detections.long()
        rank = positions(_BEST, counts)
        rows = (starts(counts).unsqueeze(1) + rank).masked_fill_(rank >= counts.unsqueeze(1), len(matches.detections))
        scores, labels = (
            take(torch.nn.functional.pad(column, (0, 1), value=filler), rows.view(-1)).view_as(rows).cpu().numpy()
            for column, filler in (
                (matches.detections.score.double().nan_to_num(0, 0, 0), torch.nan),
                (matches.detections.label.long(), -1),
            )
        )
        return _Predictions(
            scores,
            labels,
            matches.images.sketch.cpu().double().numpy(),
            matches.true_positives_per_image(self._lanes).cpu().numpy(),
        )


def spread(rows: np.ndarray) -> np.ndarray:
    """Return a few of these rows, evenly spread, for :meth:`Likeness.resembles_only`, which looks at every image."""
    return rows[:: -(-len(rows) // _SAMPLE)]


def _numbered(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]
