"""The precision and recall that Ultralytics prints.

Each class's raw curves are interpolated linearly onto 1000 scores. The class mean of F1 is smoothed by a box filter,
and the unsmoothed curves are read where that peaks.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..ops.devices import upload
from ..ops.indexing import nonzero_rows, take, tally
from .match_index import TRUE_POSITIVE, MatchIndex

_POINTS, _FILTER_WIDTH = 1000, 101


def smoothed_rates(index: MatchIndex, threshold_index: int) -> tuple[Tensor, Tensor]:
    """Return ``[3]`` mean precision, recall and F1 of the classes with objects, and the score they are read at."""
    detections, present = index.matches.detections, nonzero_rows(index.objects[0])
    grid = upload(np.linspace(0, 1, _POINTS), index.device)
    outcomes = index.outcomes(threshold_index) * index.within_cap()
    rows = take(index.by_class.rows, nonzero_rows(take(outcomes, index.by_class.rows)))
    if not len(present) or not len(rows):
        return grid.new_full((3,), 0 if len(present) else torch.nan), grid[0]

    scores, classes = take(detections.score, rows).double(), take(index.detection_class, rows).long()
    running_true_positives = pad(take(outcomes, rows) == TRUE_POSITIVE, (1, 0)).cumsum(0)
    cell = torch.add(torch.bucketize(scores, grid, right=True), classes, alpha=_POINTS + 1)
    from_score_up = tally(cell, index.class_count * (_POINTS + 1)).view(index.class_count, -1).flip(1).cumsum(1).flip(1)
    first = take(from_score_up[:, 0].cumsum(0) - from_score_up[:, 0], present).unsqueeze(1)
    size, kept = take(from_score_up, present).split([1, _POINTS], 1)  # detections in all, and from each score up
    objects = take(index.objects[0], present).unsqueeze(1)

    def point(count: Tensor) -> tuple[Tensor, Tensor]:
        """Return the score, and the precision and recall, after this many detections of each class."""
        end = (first + count).clamp_(1, len(rows))
        true_positives = (running_true_positives[end] - running_true_positives[first]).double()
        return scores[end - 1], torch.stack([true_positives / count.clamp(min=1), true_positives / objects])

    (high, before), (low, after) = point(kept), point(torch.minimum(kept + 1, size))
    rates = torch.lerp(before, after, ((high - grid) / (high - low)).nan_to_num_(0.0, 0.0, 0.0))
    precision = torch.where(kept > 0, rates[0], (size > 0).double())
    recall = rates[1].masked_fill_(kept == 0, 0)
    curves = torch.stack([precision, recall, 2 * precision * recall / (precision + recall + 1e-16)]).mean(1)
    padded = torch.cat([curves[2, :1].expand(_FILTER_WIDTH // 2), curves[2], curves[2, -1:].expand(_FILTER_WIDTH // 2)])
    peak = padded.unfold(0, _FILTER_WIDTH, 1).sum(1).argmax(0, keepdim=True)
    return curves.index_select(1, peak).squeeze(1), take(grid, peak).squeeze(0)
