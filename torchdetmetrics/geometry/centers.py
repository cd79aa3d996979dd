"""Centres: a hit is a detection within a distance of an object."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..inputs.fields import BOXES, Field
from ..ops.indexing import take
from ..structures.box_formats import ROTATED_FORMATS, columns_of
from ..structures.instances import Batch, Instances
from ..structures.rows import Edges
from .base import Conventions, Geometry, Overlaps, reaching, refuse_targets, unmeasurable
from .boxes import centres, checked_boxes
from .candidates import Pairing, Windows, candidate_pairs
from .rotated import checked_corners, signed_areas


@dataclass(frozen=True)
class Centers(Geometry):
    """``iou_type="center"``: the Euclidean distance between ``points [N, 2 or 3]``, or else between box centres.

    Args:
        distances: They take the place of IoU thresholds, in the units of the points. The default is nuScenes'.
    """

    distances: Sequence[float] = (0.5, 1.0, 2.0, 4.0)

    name = "center"
    threshold_name = "distance"

    def __post_init__(self) -> None:
        given = [self.distances] if isinstance(self.distances, (int, float)) else self.distances
        distances = tuple(map(float, given))
        if not distances or not all(0 <= distance < math.inf for distance in distances):
            raise ValueError(f"Centers(distances): expected one or more finite distances from 0 up, found {distances}.")
        object.__setattr__(self, "distances", distances)

    def own_thresholds(self) -> Sequence[float]:
        return self.distances

    def floor(self, threshold: float) -> float:
        return -threshold

    def near_floor(self, floor: float) -> float:
        return 2 * floor

    def default_ranges(self, ranges: Mapping[str, tuple[float, float]]) -> Mapping[str, tuple[float, float]]:
        return {}

    def fields(self, side: str, keys: set[str]) -> list[Field]:
        return [BOXES if "boxes" in keys and "points" not in keys else Field("points", ((2,), (3,)))]

    def reduce(self, batch: Batch, conventions: Conventions) -> Batch:
        found, truth = _kind(batch.preds), _kind(batch.targets)
        if found != truth and batch.preds.rows and batch.targets.rows:
            raise ValueError(f"preds have {found} and targets have {truth}. Give both sides the same kind.")
        return batch

    def overlaps(self, batch: Batch, pairing: Pairing, conventions: Conventions) -> Overlaps:
        found, truth, measured = _centres(batch, pairing)
        if measured.scale["unsized"]:
            raise ValueError(
                "Distances between the centres of relative boxes are measured in pixels, but some targets have no "
                "'image_size'. Add it as (height, width), or pass the centres as 'points'."
            )

        def edges() -> Iterator[Edges]:
            windows = Windows.around(found[:2], truth[:2], torch.full_like(truth[:2], -conventions.floor))
            for detection, target in candidate_pairs(pairing, windows):
                squares = torch.stack(
                    [take(a, detection).sub_(take(b, target)).square_() for a, b in zip(found, truth)]
                )
                yield reaching(detection, target, squares.sum(0).sqrt_().neg_(), conventions.floor)

        return replace(measured, edges=edges())


def _kind(side: Instances) -> str:
    points = side.columns.get("points")
    return "boxes" if points is None else f"{points.shape[1]}-D points"


def _centres(batch: Batch, pairing: Pairing) -> tuple[Tensor, Tensor, Overlaps]:
    """Both sides' ``[2 or 3, N]`` centres, and all that there is to say of them but the edges."""
    sides = batch.preds, batch.targets
    if all("points" in side.columns for side in sides if side.rows):
        none = torch.zeros(0, 2, device=batch.device)
        found, truth = (columns_of(side.columns["points"] if side.rows else none) for side in sides)
        refuse_targets(unmeasurable(truth), batch.targets, "points", "finite coordinates", "Correct the annotation.")
        broken = unmeasurable(found)
        return found.masked_fill_(broken, 0), truth, Overlaps((), truth, found, None, None, broken)
    if any(side.box_format in ROTATED_FORMATS for side in sides if side.rows):
        found, truth, broken, frame = checked_corners(batch, pairing)
        areas = signed_areas(found).abs_(), signed_areas(truth).abs_()
        return (
            found.mean(1),
            truth.mean(1),
            Overlaps((), truth.mean(1), found.mean(1), *areas, broken, scale=frame.evidence),
        )
    found, truth, unsound, frame = checked_boxes(batch, pairing)
    areas = found[2] * found[3], truth[2] * truth[3]
    return centres(found), centres(truth), Overlaps((), truth, found, *areas, unsound, scale=frame.evidence)
