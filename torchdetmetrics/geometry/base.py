"""What every geometry provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..exceptions import BadRow
from ..inputs.fields import Field
from ..ops.indexing import nonzero_rows
from ..structures.box_formats import FORMATS
from ..structures.instances import Batch, Instances
from ..structures.rows import Edges
from .candidates import Pairing

LARGEST = 1e18  # a coordinate beyond this counts as infinite; products of smaller ones fit even float32


@dataclass(frozen=True)
class Measurement:
    """How a geometry is to measure."""

    min_similarity: float  # pairs that are less similar are of no interest
    across_classes: bool = False  # pair detections with objects of other classes too
    crowd_regions: bool = False  # against a crowd, divide the intersection by the detection's area
    inclusive_pixels: bool = False
    single_precision: bool = False
    fingerprints: bool = False  # other ranks may see the same images, so ``reduce`` keeps what tells shapes apart

    def regions(self, targets: Instances) -> Tensor:
        """``[G]`` bool, the objects that are crowd regions."""
        if self.crowd_regions and "iscrowd" in targets.columns:
            return targets.columns["iscrowd"] != 0
        return torch.zeros_like(targets.columns["labels"], dtype=torch.bool)


@dataclass(frozen=True, eq=False)
class Overlaps:
    """A geometry's view of D detections and G objects."""

    edges: Iterable[Edges]  # in blocks of whole detections, ordered by detection, then by object
    features: Tensor  # [C, G] numbers that describe each object, to recognise an image that two ranks saw
    detection_features: Tensor  # [C, D] likewise for each detection; they change little when its shape does
    detection_areas: Tensor | None  # [D] float64; None if the geometry has no notion of area
    object_areas: Tensor | None  # [G] float64
    broken: Tensor | None = None  # [D] bool, detections that cannot be measured
    ignored_objects: Tensor | None = None  # [G] bool, objects that cannot be, and so are ignored
    scale: Counter[str] = field(default_factory=Counter)  # evidence on the units; see units.py


class Geometry(ABC):
    """A kind of shape and its similarity. Instances are immutable and can be pickled."""

    name: str  # the prefix of its keys when several geometries are evaluated
    box_formats: tuple[str, ...] = FORMATS  # those that it can work with
    threshold_name = "IoU"

    @abstractmethod
    def fields(self, side: str, keys: set[str]) -> list[Field]:
        """What it reads from ``"preds"`` or ``"targets"`` that have these keys, the defining field first."""

    def reduce(self, batch: Batch, measurement: Measurement) -> Batch:
        """Called in ``update()``, to check shapes and to boil down whatever is too large to keep."""
        return batch

    @abstractmethod
    def overlaps(self, batch: Batch, pairing: Pairing, measurement: Measurement) -> Overlaps:
        """Called in ``compute()``, on rows without padding. Raises :class:`BadRow` for a broken target."""

    def signature(self) -> Mapping[str, Any]:
        """Return the parameters that two geometries of one class must share for their matches to be merged.

        By default these are the attributes whose names do not begin with an underscore.
        """
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def own_thresholds(self) -> Sequence[float] | None:
        """Thresholds that take the place of ``iou_thresholds``."""
        return None

    def min_similarity(self, threshold: float) -> float:
        """The similarity that reaches a threshold. Like pycocotools, let rounding not keep equal shapes from 1."""
        return min(threshold, 1 - 1e-10)

    def diagnostic_min_similarity(self, min_similarity: float) -> float:
        """How far below the loosest threshold a detection is still badly placed, not background. TIDE takes 0.1."""
        return min(0.1, min_similarity / 2)

    def default_caps(self, caps: Sequence[int]) -> Sequence[int]:
        """``max_detections``, given the protocol's."""
        return caps

    def default_ranges(self, ranges: Mapping[str, tuple[float, float]]) -> Mapping[str, tuple[float, float]]:
        """``area_ranges``, given the protocol's."""
        return ranges


def not_finite(columns: Tensor) -> Tensor:
    """``[N]`` bool: which of ``columns [C, N]`` hold NaN or an infinite value."""
    return (columns.abs() < LARGEST).all(0).logical_not_()


def raise_for_bad_targets(bad: Tensor, targets: Instances, key: str, expected: str, fix: str) -> None:
    """Raise for the first target that is flagged, if any is."""
    rows = nonzero_rows(bad)
    if len(rows):
        found = targets.columns[key][rows[0]].flatten().tolist()
        shown = ", ".join(f"{value:.6g}" for value in found[:9]) + (", ..." if len(found) > 9 else "")
        raise BadRow("targets", int(rows[0]), key, f"expected {expected}, found [{shown}]. {fix}")


def overlap_ratio(intersection: Tensor, own: Tensor, other: Tensor, region: Tensor | None) -> Tensor:
    """IoU from float areas, or the share of ``own`` that lies in a crowd ``region``. Empty shapes give 0."""
    union = (own + other).sub_(intersection)
    if region is not None:
        union = torch.where(region, own, union)
    return (intersection / union).nan_to_num_(0.0, 0.0, 0.0)


def similar_enough(detection: Tensor, target: Tensor, similarity: Tensor, min_similarity: float) -> Edges:
    """The pairs that reach the floor, as edges."""
    return Edges(detection, target, similarity).select(nonzero_rows(similarity >= min_similarity))
