"""Define what a geometry declares and provides. docs/extending.md shows how to write one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from ..inputs.fields import Field
from ..structures.box_formats import FORMATS
from ..structures.edges import Edges
from ..structures.instances import Batch, Instances
from .candidates import Pairing
from .units import UnitStats

ShapeKind = Literal["boxes", "rotated boxes", "masks", "keypoints", "points", "other"]


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """A measurement says how the protocol and the options want a geometry to measure.

    Attributes:
        min_similarity: Pairs that are less similar are of no interest.
        across_classes: Detections are paired with the objects of other classes too.
        crowd_regions: Against a crowd, the intersection is divided by the detection's area and not by the union.
        inclusive_pixels: A box in a pixel format is one pixel wider and higher than its corners say.
        single_precision: The reference measures in float32.
        fingerprints: Other ranks may see the same images, so ``reduce`` keeps what tells their shapes apart.
    """

    min_similarity: float
    across_classes: bool = False
    crowd_regions: bool = False
    inclusive_pixels: bool = False
    single_precision: bool = False
    fingerprints: bool = False

    def regions(self, targets: Instances) -> Tensor:
        """Return ``[G]`` bool: which objects are crowd regions."""
        if self.crowd_regions and "iscrowd" in targets.columns:
            return targets.columns["iscrowd"] != 0
        return torch.zeros_like(targets.columns["labels"], dtype=torch.bool)


@dataclass(frozen=True, eq=False, kw_only=True)
class Overlaps:
    """Overlaps hold what a geometry has measured of D detections and G objects. Only the edges are required.

    Attributes:
        edges: Blocks of edges, ordered by detection and then by object. No block splits a detection.
        detection_areas: ``[D]`` float64 in pixels, if the shapes have an area.
        object_areas: ``[G]`` likewise.
        broken: ``[D]`` bool, the detections that cannot be measured. They become false positives.
        ignored_objects: ``[G]`` bool, the objects that count neither way, such as poses without a labeled point.
        object_features: ``[C, G]`` numbers that tell objects apart, by which ranks recognize a repeated image. By
            default they are the numbers of the geometry's first field.
        detection_features: ``[C, D]`` likewise. They must change little when a shape changes little.
        units: What the coordinates say about their units.
    """

    edges: Iterable[Edges]
    detection_areas: Tensor | None = None
    object_areas: Tensor | None = None
    broken: Tensor | None = None
    ignored_objects: Tensor | None = None
    object_features: Tensor | None = None
    detection_features: Tensor | None = None
    units: UnitStats = field(default_factory=UnitStats)


class Geometry(ABC):
    """A geometry is a kind of shape with its similarity. It must be immutable, and fit to be pickled.

    Attributes:
        name: Its name as an ``iou_type``, and the prefix of its keys when several geometries are evaluated.
        shape_kind: What inputs, files and drawings are to supply or show. A geometry of ``"masks"`` gets the pixels
            in :meth:`reduce`, and has a ``threshold`` field for float masks.
        box_formats: The formats that ``boxes`` may have beside it.
        threshold_name: What tables and plots call its similarity.
        has_sizes: Whether the protocol's area ranges apply to its shapes.
        measures_in_float32: Whether it follows ``Measurement.single_precision`` by itself.
    """

    name: str
    shape_kind: ShapeKind = "other"
    box_formats: tuple[str, ...] = FORMATS
    threshold_name = "IoU"
    has_sizes = False
    measures_in_float32 = False

    @abstractmethod
    def fields(self, side: str, keys: set[str]) -> list[Field]:
        """Return the fields to read from a ``side``, ``"preds"`` or ``"targets"``, that has these keys.

        The field of the shapes themselves comes first.
        """

    def reduce(self, batch: Batch, measurement: Measurement) -> Batch:
        """Check shapes, and boil down whatever is too large to keep. This is called in ``update()``."""
        return batch

    @property
    def reduces(self) -> bool:
        """Return whether :meth:`reduce` does anything, and so needs the targets in ``update()``."""
        return type(self).reduce is not Geometry.reduce

    @abstractmethod
    def overlaps(self, batch: Batch, pairing: Pairing, measurement: Measurement) -> Overlaps:
        """Measure the pairs that can match. This is called in ``compute()``, on rows without padding."""

    def signature(self) -> Mapping[str, Any]:
        """Return the parameters that two geometries of one class must share for their matches to be merged.

        By default these are the attributes whose names do not begin with an underscore.
        """
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def own_thresholds(self) -> Sequence[float] | None:
        """Return thresholds that take the place of ``iou_thresholds``, such as distances, if it has any."""
        return None

    def with_thresholds(self, thresholds: Sequence[float]) -> Geometry:
        """Return the same geometry with other :meth:`own_thresholds`. Only a geometry that has some is asked."""
        raise NotImplementedError

    def min_similarity(self, threshold: float) -> float:
        """Return the least similarity that reaches a threshold.

        As in pycocotools it stays just below 1, so that equal shapes match despite rounding.
        """
        return min(threshold, 1 - 1e-10)

    def diagnostic_min_similarity(self, min_similarity: float) -> float:
        """Return the similarity down to which a detection is badly placed and not background. TIDE takes 0.1."""
        return min(0.1, min_similarity / 2)


def overlap_ratio(intersection: Tensor, own: Tensor, other: Tensor, region: Tensor | None) -> Tensor:
    """Return IoU from float areas, or the share of ``own`` that lies in a crowd ``region``. Empty shapes give 0."""
    union = (own + other).sub_(intersection)
    if region is not None:
        union = torch.where(region, own, union)
    return (intersection / union).nan_to_num_(0.0, 0.0, 0.0)
