"""Match by the distance between centers: a true positive is a detection within some distance of an object."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..inputs.fields import BOXES, Field
from ..ops.indexing import take
from ..structures.box_formats import ROTATED_FORMATS, columns_of
from ..structures.edges import Edges
from ..structures.instances import Batch, Instances
from ..structures.validity import not_finite, raise_for_bad_targets
from .base import Geometry, Measurement, Overlaps
from .boxes import centers, checked_boxes
from .candidates import Pairing, Windows, candidate_pairs
from .rotated import checked_corners, signed_areas


@dataclass(frozen=True)
class Centers(Geometry):
    """This is ``iou_type="center"``: the Euclidean distance between ``points [N, 2 or 3]``, or else box centers.

    Args:
        distances: They take the place of IoU thresholds, in the units of the points. The default is nuScenes'.
    """

    distances: Sequence[float] = (0.5, 1.0, 2.0, 4.0)

    name = "center"
    shape_kind = "points"
    threshold_name = "distance"

    def __post_init__(self) -> None:
        given = [self.distances] if isinstance(self.distances, (int, float)) else self.distances
        distances = tuple(map(float, given))
        if not distances or not all(0 <= distance < math.inf for distance in distances):
            raise ValueError(f"Centers(distances): expected one or more finite distances from 0 up, found {distances}.")
        object.__setattr__(self, "distances", distances)

    def own_thresholds(self) -> Sequence[float]:
        return self.distances

    def with_thresholds(self, thresholds: Sequence[float]) -> Centers:
        return replace(self, distances=thresholds)

    def min_similarity(self, threshold: float) -> float:
        return -threshold

    def diagnostic_min_similarity(self, min_similarity: float) -> float:
        return 2 * min_similarity

    def fields(self, side: str, keys: set[str]) -> list[Field]:
        return [BOXES if "boxes" in keys and "points" not in keys else Field("points", ((2,), (3,)))]

    def units_of_distance(self, targets: Instances) -> Tensor | None:
        """Return ``[G]`` the length in which distances from each object are measured, if not in that of the points."""
        return None

    def reduce(self, batch: Batch, measurement: Measurement) -> Batch:
        detection_kind, object_kind = _kind(batch.preds), _kind(batch.targets)
        if detection_kind != object_kind and batch.preds.row_count and batch.targets.row_count:
            raise ValueError(
                f"preds have {detection_kind} and targets have {object_kind}. Give both sides the same kind."
            )
        return batch

    def overlaps(self, batch: Batch, pairing: Pairing, measurement: Measurement) -> Overlaps:
        detections, objects, measured = _centers(batch, pairing)
        if measured.units.chunks_without_sizes:
            raise ValueError(
                "Distances between the centers of relative boxes are measured in pixels, but some targets have no "
                "'image_size'. Add it as (height, width), or pass the centers as 'points'."
            )

        def edges() -> Iterator[Edges]:
            units = self.units_of_distance(batch.targets) if batch.targets.row_count else None
            reach = torch.full_like(objects[:2], -measurement.min_similarity)
            windows = Windows.around(detections[:2], objects[:2], reach if units is None else reach * units)
            for detection, object in candidate_pairs(pairing, windows):
                squares = torch.stack(
                    [take(a, detection).sub_(take(b, object)).square_() for a, b in zip(detections, objects)]
                )
                distance = squares.sum(0).sqrt_()
                similarity = (distance if units is None else distance.div_(take(units, object))).neg_()
                yield Edges.reaching(
                    measurement.min_similarity, detection=detection, object=object, similarity=similarity
                )

        return replace(measured, edges=edges(), object_features=objects, detection_features=detections)


def _kind(side: Instances) -> str:
    points = side.columns.get("points")
    return "boxes" if points is None else f"{points.shape[1]}-D points"


def _centers(batch: Batch, pairing: Pairing) -> tuple[Tensor, Tensor, Overlaps]:
    """Return both sides' ``[2 or 3, N]`` centers, and their overlaps without the edges."""
    sides = batch.preds, batch.targets
    if all("points" in side.columns for side in sides if side.row_count):
        none = torch.zeros(0, 2, device=batch.device)
        detections, objects = (columns_of(side.columns["points"] if side.row_count else none) for side in sides)
        raise_for_bad_targets(
            not_finite(objects), batch.targets, "points", "finite coordinates", "Correct the annotation."
        )
        broken = not_finite(detections)
        return detections.masked_fill_(broken, 0), objects, Overlaps(edges=(), broken=broken)
    invalid: Tensor | None
    if any(side.box_format in ROTATED_FORMATS for side in sides if side.row_count):
        detections, objects, invalid, units = checked_corners(batch, pairing)
        areas, points = (
            (signed_areas(detections).abs_(), signed_areas(objects).abs_()),
            (detections.mean(1), objects.mean(1)),
        )
    else:
        detections, objects, invalid, units = checked_boxes(batch, pairing)
        areas, points = (
            (detections[2] * detections[3], objects[2] * objects[3]),
            (centers(detections), centers(objects)),
        )
    return *points, Overlaps(edges=(), detection_areas=areas[0], object_areas=areas[1], broken=invalid, units=units)
