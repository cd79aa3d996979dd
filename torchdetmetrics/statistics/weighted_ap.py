"""AP under many weightings of the images, as a bootstrap needs it."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..ops.devices import upload
from ..ops.indexing import nonzero_rows, positions, renumbering, stable_order, starts, take
from ..rules.interpolation import AtPoints, Interpolation, Trapezoid
from .match_index import MatchIndex
from .stretches import Stretches, Sums

_ON_A_POINT = 1e-10  # Rounding moves a recall less than this many steps of a grid, and one object moves it more.


class WeightedAP:
    """The curves of all classes and thresholds in one area range, ready to be weighted."""

    def __init__(self, index: MatchIndex, area: int) -> None:
        self._index, lanes, detections = index, index.plan.lanes, index.matches.detections
        order, within = index.by_class.rows, index.within_cap()
        inside, matched = lanes.within(detections.area_bin, area).bool() & within, detections.matched & within
        ranked = take(order, nonzero_rows(take(inside | matched, order)))
        is_matched = take(matched, ranked)
        rows, others = take(ranked, nonzero_rows(is_matched)), nonzero_rows(~is_matched)
        classes = take(index.detection_class, rows).long()

        # Detections that match at no threshold are added up once, for each gap before a matched one of their class.
        gap, others = others - positions(len(others), others), take(ranked, others)
        kept = nonzero_rows(take(pad(classes, (0, 1), value=-1), gap) == take(index.detection_class, others))
        firsts = torch.searchsorted(take(gap, kept), positions(len(rows) + 1, rows))
        has_gap = firsts.diff() > 0
        self._gaps = Sums(take(index.detection_image, take(others, kept)), take(firsts, nonzero_rows(has_gap)))
        # Sums are taken from a table that has a row for each image, and then one for each gap.
        table_rows = torch.stack(
            [has_gap.cumsum(0) + (len(index.matches.images) - 1), take(index.detection_image, rows)], 1
        )

        counted = nonzero_rows(index.counted[:, area])
        by_class = stable_order(take(index.object_class, counted))
        self._objects = Sums(take(index.object_image, take(counted, by_class)), starts(index.objects[area]))
        self._longest_sum = torch.cat([index.by_class.bounds.diff(), index.objects[0], rows.new_zeros(1)]).amax(0, True)

        fields = index.matches.matched_lanes.select(take(renumbering(index.matched_rows, len(detections)), rows))
        inside, has_objects = take(inside, rows), take(index.objects[area], classes) > 0
        self._stretches = [
            self._cut(
                lanes.is_set(fields.true_positive, threshold_index, area) & has_objects,
                torch.stack([has_gap, inside & ~lanes.is_set(fields.matched, threshold_index, area)], 1),
                classes,
                table_rows,
            )
            for threshold_index in range(len(lanes.min_similarities))
        ]

    def _cut(self, is_true: Tensor, is_false: Tensor, classes: Tensor, table_rows: Tensor) -> Stretches | None:
        """Cut M matched detections into stretches. ``is_false [M, 2]`` is for the gap before each, and for itself."""
        true, class_count = nonzero_rows(is_true), self._index.class_count
        if not len(true):
            return None
        true_classes = take(classes, true)
        last = true.new_full((class_count,), -1).scatter_reduce_(0, true_classes, true, "amax")
        is_false &= (positions(len(classes), classes) <= take(last, classes)).unsqueeze(1)  # Later ones do not matter.
        false = nonzero_rows(is_false.view(-1))
        false_before = torch.searchsorted(false, 2 * true + 1)
        true, false = take(table_rows[:, 1], true), take(table_rows.view(-1), false)
        return Stretches(true, true_classes, false, false_before, class_count)

    def ap_and_recall(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return AP and recall ``[T, V, K]`` for integer ``weights [I, V]``. They are NaN without objects."""
        interpolation = self._index.plan.interpolation
        fits_float32 = bool((weights * self._longest_sum < 1 << 24).all())
        table = weights.float() if fits_float32 else weights.double()
        objects = self._objects.of(table).double()
        table = torch.cat([table, self._gaps.of(table)])
        reached = partial(_weight_reached, interpolation, _weight_by_half_step(interpolation, table.device), objects)
        areas, true_positives = objects.new_zeros(2, len(self._stretches), *objects.shape)
        for threshold_index, stretches in enumerate(self._stretches):
            if stretches is not None:
                areas[threshold_index], true_positives[threshold_index] = stretches.areas(table, reached)
        ap = areas.div_(interpolation.total_weight(objects)).masked_fill_(objects == 0, torch.nan)
        return ap.transpose(1, 2), true_positives.div_(objects).transpose(1, 2)


def _weight_by_half_step(interpolation: Interpolation, device: torch.device) -> Tensor | None:
    """Return the weight that is reached on each point of an even grid and between each two, if there is such a grid."""
    grid = interpolation.grid if isinstance(interpolation, (AtPoints, Trapezoid)) else ()
    if len(grid) < 2 or np.abs(np.linspace(0, 1, len(grid)) - grid).max() > 1e-15:
        return None
    half_steps = upload(np.arange(2 * len(grid) - 1), device)
    return interpolation.weight_reached(half_steps, half_steps[-1:])


def _weight_reached(
    interpolation: Interpolation, by_half_step: Tensor | None, objects: Tensor, true_positives: Tensor, classes: Tensor
) -> Tensor:
    """Return ``interpolation.weight_reached``. On an even grid, rounding up and down takes the place of a search."""
    objects = take(objects, classes).clamp_(min=1)
    if by_half_step is None:
        return interpolation.weight_reached(true_positives, objects)
    steps = true_positives.mul_(len(by_half_step) // 2 / objects).add_(_ON_A_POINT)
    half_steps = steps.int().add_(steps.add_(1 - 2 * _ON_A_POINT).int())
    return take(by_half_step, half_steps.view(-1)).view_as(steps)
