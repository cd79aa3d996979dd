"""Measures the IoU of two sets of masks, in the quickest of three ways that their forms allow."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..masks.base import MaskSet
from ..masks.decoding import Runs
from ..masks.instance_maps import MapMasks
from ..masks.intersections import CountedMasks, Pairs
from ..masks.run_intersections import RunIndex
from ..masks.runs import EncodedMasks
from ..masks.words import padded_width
from ..ops.devices import CPU, budget, download, hand_over, move, slices_within
from ..ops.indexing import host_ranges, take
from ..structures.edges import Edges
from .base import Measurement, overlap_ratio


class Measured(NamedTuple):
    """The edges and areas of D detections and G objects. Some edges may fall short of the least similarity."""

    edges: Edges
    areas: Tensor
    object_areas: Tensor
    marks: Tensor | None  # [G] numbers that change when an object moves, if the measurement asks for fingerprints
    extents: list[tuple[np.ndarray, np.ndarray]] | None = None  # of both sides, if they were looked for
    runs: list[Runs] | None = None  # of both sides' masks that have an edge, if they were decoded and asked for


class MaskMeasure:
    """Measures ``detections`` against ``objects``, given both sides' labels and which objects are crowd regions.

    The detections that are flagged in ``stated_areas`` need no area of their own, and may get 0. With ``keeps_runs``,
    the result holds what was decoded.
    """

    def __init__(
        self,
        detections: MaskSet,
        objects: MaskSet,
        columns: tuple[Tensor, Tensor, Tensor],
        stated_areas: Tensor | None,
        measurement: Measurement,
        keeps_runs: bool = False,
    ) -> None:
        self._keeps_runs = keeps_runs
        self._stated_areas = np.zeros(len(detections)) if stated_areas is None else stated_areas
        self._detections, self._objects, self._columns, self._measurement = detections, objects, columns, measurement
        self._least, self._device = measurement.min_similarity, detections.device

    def __call__(self) -> Measured:
        detections, objects = self._detections, self._objects
        if isinstance(detections, MapMasks) and isinstance(objects, MapMasks) and self._least > 0:
            return self._by_histogram(detections, objects)
        if isinstance(detections, EncodedMasks) and isinstance(objects, EncodedMasks):
            return self._by_runs(detections, objects)
        return self._by_pixels()

    def _by_histogram(self, detections: MapMasks, objects: MapMasks) -> Measured:
        labels, object_labels, regions = self._columns
        detection, object, shared = detections.joint_histogram(objects)
        areas, object_areas = detections.areas().double(), objects.areas().double()
        iou = overlap_ratio(shared.double(), take(areas, detection), take(object_areas, object), take(regions, object))
        kept = iou >= self._least
        if not self._measurement.across_classes:
            kept &= take(labels, detection).long() == take(object_labels, object).long()
        edges = Edges(detection=detection, object=object, similarity=iou).where(kept)
        return Measured(edges, areas, object_areas, objects.marks() if self._measurement.fingerprints else None)

    def _by_runs(self, detections: EncodedMasks, objects: EncodedMasks) -> Measured:
        labels, object_labels, regions, stated = download([*self._columns, self._stated_areas])
        detection, object = self._pairs(labels, object_labels, None)
        truth = objects.decoded(np.arange(len(objects)))
        index, areas, object_areas = RunIndex(truth.runs()), np.zeros_like(labels), truth.areas
        # Only the masks that need an area or may meet an object are decoded.
        needed = np.flatnonzero((stated == 0) | (np.bincount(detection, minlength=len(labels)) > 0))
        kept, shared = np.zeros(len(detection), bool), [torch.zeros(0, dtype=torch.float64, device=self._device)]
        near_ends, near_counts = [np.zeros((0, 2), np.int64)], np.zeros_like(labels)

        def reaching(pairs: np.ndarray, bound: np.ndarray) -> np.ndarray:
            own, others = areas[detection[pairs]], object[pairs]
            return self._may_reach(np.minimum(own, bound), own, object_areas[others], regions[others])

        widths = detections.sizes[detections.image[needed], 1]  # A mask has about as many runs, or fewer.
        for part in slices_within(widths, budget(self._device).pairs):
            masks = needed[part]
            found, pairs = detections.decoded(masks), np.arange(*np.searchsorted(detection, [masks[0], masks[-1] + 1]))
            areas[masks] = found.areas
            pairs = pairs[reaching(pairs, object_areas[object[pairs]])]
            own = np.searchsorted(masks, detection[pairs])
            first, counts, bound = index.between(object[pairs], found.start[own], found.stop[own])
            kept[pairs] = chosen = reaching(pairs, bound)
            near = found.runs(np.bincount(own[chosen], minlength=len(masks)) > 0)
            shared.append(index.intersections(first[chosen], counts[chosen], near, own[chosen], self._device))
            if self._keeps_runs:
                near_ends.append(near.ends)
                near_counts[masks] = near.counts
        edges = self._edges(detection[kept], object[kept], torch.cat(shared), (areas, object_areas), regions)
        own_areas, other_areas = (hand_over(each.astype(np.float64), self._device) for each in (areas, object_areas))
        marks = objects.marks() if self._measurement.fingerprints else None
        decoded = [Runs(np.concatenate(near_ends), near_counts), index.runs] if self._keeps_runs else None
        return Measured(edges, own_areas, other_areas, marks, runs=decoded)

    def _by_pixels(self) -> Measured:
        """Count the pixels in each mask's extent, rule out most pairs by those counts, and intersect the rest."""
        sets = self._detections, self._objects
        surveys = [each.survey() for each in sets]
        labels, object_labels, regions, *fetched = download([*self._columns, *surveys[0], *surveys[1]])
        width = padded_width(max(int(each.sizes[:, 1].max()) for each in sets))
        one, other = (
            CountedMasks(masks, first, rows * (own >= 0), width, marked)
            for masks, survey, own, marked in (
                (sets[0], fetched[: len(surveys[0])], labels, False),
                (sets[1], fetched[len(surveys[0]) :], object_labels, self._measurement.fingerprints),
            )
            for first, rows in [masks.extents(survey)]
        )

        def touch(detection: np.ndarray, object: np.ndarray) -> np.ndarray:
            return (one.first[detection] < other.stop[object]) & (other.first[object] < one.stop[detection])

        detection, object = self._pairs(labels, object_labels, touch)
        bounds = Pairs(one, other, detection, object).upper_bounds()
        counts = torch.cat(
            [
                bounds,
                one.areas,
                other.areas,
                *(move(flag[None], self._device) for each in sets for flag in each.suspicions),
            ]
        )
        lengths = np.cumsum([len(detection), len(labels), len(object_labels)])
        bound, own, others, suspicions = np.split(counts.cpu().numpy(), lengths)
        if suspicions.any():
            sets[0].refuse(labels >= 0)
            sets[1].refuse(object_labels >= 0)
        kept = self._may_reach(bound, own[detection], others[object], regions[object])
        detection, object = detection[kept], object[kept]
        shared = Pairs(one, other, detection, object).intersections()
        edges = self._edges(detection, object, shared, (own, others), regions)
        extents = [(side.first, side.stop - side.first) for side in (one, other)]
        return Measured(edges, one.areas, other.areas, other.marks, extents)

    def _pairs(
        self, labels: np.ndarray, object_labels: np.ndarray, promising: Callable[..., np.ndarray] | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the pairs that may meet, without padding: the ``promising`` ones, unless all are wanted."""
        both = np.concatenate([labels, object_labels]).clip(-1, 0 if self._measurement.across_classes else None)
        number = both + 1 if both.max(initial=0) < 1 << 30 else np.unique(both, return_inverse=True)[1]
        group = number + (np.concatenate([self._detections.image, self._objects.image]) << 31)
        own, order = group[: len(labels)], np.argsort(group[len(labels) :], kind="stable")
        first, stop = np.searchsorted(group[len(labels) :][order], [own, own + 1])
        fan, pairs = (stop - first) * (labels >= 0), [np.zeros((2, 0), np.int64)]
        for part in slices_within(fan, budget(CPU).pairs):
            block = np.stack(
                [np.repeat(np.arange(part.start, part.stop), fan[part]), order[host_ranges(first[part], fan[part])]]
            )
            pairs.append(block[:, promising(*block)] if promising and self._least > 0 else block)
        detection, object = np.concatenate(pairs, axis=1)
        return detection, object

    def _may_reach(self, shared: np.ndarray, own: np.ndarray, other: np.ndarray, regions: np.ndarray) -> np.ndarray:
        """Return which pairs may be similar enough if they share so many pixels. It errs on the side of yes."""
        return shared >= np.where(regions, own, own + other - shared).clip(min=1) * (self._least * (1 - 1e-9))

    def _edges(
        self,
        detection: np.ndarray,
        object: np.ndarray,
        shared: Tensor,
        areas: tuple[np.ndarray, np.ndarray],
        regions: np.ndarray,
    ) -> Edges:
        """Dropping the edges that fall short is a host sync, and is done only if they would bloat the state."""
        own, other = hand_over(np.array([areas[0][detection], areas[1][object]], np.float64), self._device)
        crowds = hand_over(regions[object] != 0, self._device) if regions.any() else None
        rows, object_rows = hand_over(np.stack([detection, object]), self._device)
        edges = Edges(detection=rows, object=object_rows, similarity=overlap_ratio(shared, own, other, crowds))
        return edges if len(edges) <= 2 * sum(map(len, areas)) else edges.where(edges.similarity >= self._least)
