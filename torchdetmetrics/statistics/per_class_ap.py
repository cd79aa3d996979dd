"""AP and recall for each class, area range and threshold, with images weighted or not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ..ops.indexing import take, where
from .average_precision import RecallCells, Steps, average_precision
from .match_index import Ranking


class ClassScores:
    """The matched detections that a cap (by default the largest) lets in, in the order of their classes' curves."""

    def __init__(self, ranking: Ranking, cap: int | None = None) -> None:
        self.ranking = ranking
        matches, order = ranking.matches, ranking.by_class
        caps = ranking.plan.caps
        within = matches.detections.tier <= (len(caps) - 1 if cap is None else caps.index(cap)) if caps else None
        band, matched = matches.detections.band, matches.detections.matched
        if within is not None:
            band, matched = band * within, matched & within
        self._band = take(band, order.rows)
        self._places = where(take(matched, order.rows))
        self.rows = take(order.rows, self._places)
        self.outcomes = matches.outcomes.select(matches.outcome_rows(self.rows))
        self.classes = take(ranking.detection_class, self.rows).long()
        self._ranked_image: Tensor | None = None

    def precision_and_recall(self, areas: Sequence[int], weights: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """AP and recall ``[T, len(areas), V, K]``, NaN without objects, for ``weights [images, V]`` (default V = 1)."""
        ranking, lanes = self.ranking, self.ranking.plan.lanes
        if weights is None:
            objects = ranking.objects[areas[0] : areas[-1] + 1].unsqueeze(1)
        else:
            objects = torch.stack([ranking.weighted_objects(area, weights) for area in areas])
        if not ranking.size:
            nothing = objects.double().expand(len(lanes.floors), *objects.shape)
            return nothing, nothing
        cells = RecallCells(objects.flatten(), ranking.plan.protocol)
        blocks = [average_precision(steps, width, cells) for steps, width in self.steps(areas, weights)]
        ap, found = (torch.cat(parts).view(-1, *objects.shape) for parts in zip(*blocks))
        return ap, (found / objects.double()).masked_fill_(objects == 0, torch.nan)

    def steps(self, areas: Sequence[int], weights: Tensor | None = None) -> Iterator[tuple[Steps, int]]:
        """For each block of thresholds, the steps of segments (area, weighting, class), and the block's width."""
        ranking, lanes = self.ranking, self.ranking.plan.lanes
        inside, seen = (torch.stack(parts) for parts in zip(*(self._seen(area, weights) for area in areas)))
        copies = None if weights is None else take(weights, take(ranking.detection_image, self.rows)).T.contiguous()
        counts = torch.stack([take(ranking.objects[area], self.classes) for area in areas]) > 0
        size, variants = len(self.rows), seen.shape[1]
        for block, width in enumerate(lanes.widths):
            hit, matched = (
                torch.stack([lanes.field(fields, block, area) for area in areas])
                for fields in (self.outcomes.hit, self.outcomes.matched)
            )
            hit, spared = hit * counts, matched * (inside & counts)  # [areas, M]
            matters = (hit | spared).bool().unsqueeze(1)
            area, variant, row = (matters if copies is None else matters & copies.bool()).nonzero().unbind(1)
            of_area, curve = torch.add(row, area, alpha=size), torch.add(variant, area, alpha=variants)
            steps = Steps(
                torch.add(take(self.classes, row), curve, alpha=ranking.size),
                take(hit.view(-1), of_area),
                take(spared.view(-1), of_area),
                take(seen.view(-1), torch.add(row, curve, alpha=size)),
                None if copies is None else take(copies.view(-1), torch.add(row, variant, alpha=size)),
            )
            yield steps, width

    def _seen(self, area: int, weights: Tensor | None) -> tuple[Tensor, Tensor]:
        """Which matched detections lie in an area range ``[M]``, and how many of the class do up to each ``[V, M]``."""
        inside = self.ranking.plan.lanes.within(self._band, area)
        running = inside.new_empty(1 if weights is None else weights.shape[1], len(inside) + 1, dtype=torch.int32)
        running[:, :1].zero_()
        if weights is None:
            running[0, 1:].copy_(inside)
        else:
            if self._ranked_image is None:
                self._ranked_image = take(self.ranking.detection_image.int(), self.ranking.by_class.rows)
            torch.mul(take(weights, self._ranked_image).T, inside, out=running[:, 1:])
        # CUDA scans a flat tensor in parallel, and an outer dimension serially. Earlier rows cancel in the difference.
        running.view(-1).cumsum_(0)
        before = running.index_select(1, self.ranking.by_class.bounds).index_select(1, self.classes)
        return take(inside, self._places), running.index_select(1, self._places + 1).sub_(before)


def capped_recall(ranking: Ranking, weights: Tensor | None = None) -> Tensor:
    """``[caps, V, K]`` recall, averaged over the thresholds, under each cap. Without caps, one row for no cap."""
    lanes, matches, rows = ranking.plan.lanes, ranking.matches, ranking.matched_rows
    hits = lanes.count(matches.outcomes.hit).long().unsqueeze(0)
    objects = ranking.objects[:1]
    if weights is not None:
        hits, objects = (
            hits * take(weights, take(ranking.detection_image, rows)).T,
            ranking.weighted_objects(0, weights),
        )
    tiers = len(ranking.plan.caps) + 1
    cell = torch.add(
        take(ranking.detection_class, rows).long(), take(matches.detections.tier, rows), alpha=ranking.size
    )
    found = hits.new_zeros(len(hits), tiers * ranking.size).scatter_add_(1, cell.expand_as(hits), hits)
    found = found.view(len(hits), tiers, ranking.size).cumsum(1)[:, : max(tiers - 1, 1)].transpose(0, 1)
    return found / (objects * len(lanes.floors)).double()
