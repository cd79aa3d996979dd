"""Everything that the protocol and the options say about one geometry, resolved into small objects."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from ..geometry.base import Geometry, Measurement
from ..ops.arguments import as_number
from ..rules.assignment import Assignment
from ..rules.caps import Caps
from ..rules.interpolation import Interpolation
from ..rules.status import Rule
from .lanes import Lanes


class KeptEdges(Enum):
    """Which edges outlive the matching."""

    NONE = auto()
    MATCHED = auto()  # the pairs that are a match at some threshold, for statistics of their similarity
    NEAR = auto()  # all near pairs of any two classes, for diagnostics


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """How one geometry is measured, matched and averaged.

    Attributes:
        thresholds: The T thresholds, from the loosest to the strictest.
        area_names: The names of the area ranges 1, 2, and so on. Range 0 is everything.
        class_groups: By class id, its group of frequency as ``"r"``, ``"c"`` or ``"f"``, if the protocol has any.
        assumes_pixels: Coordinates that all lie in 0..1 are tiny pixel boxes, as they are to pycocotools.
    """

    geometry: Geometry
    protocol_name: str
    thresholds: tuple[float, ...]
    area_names: tuple[str, ...]
    lanes: Lanes
    measurement: Measurement
    rules: tuple[Rule, ...]
    assignment: Assignment
    caps: Caps
    interpolation: Interpolation
    kept_edges: KeptEdges
    class_groups: Mapping[int, str]
    assumes_pixels: bool

    def find(self, threshold: float) -> int | None:
        """Return the index of a threshold, which may have been rounded to float32 or be NumPy's 0.8999999999999999."""
        if threshold in self.thresholds:
            return self.thresholds.index(threshold)
        nearest = min(range(len(self.thresholds)), key=lambda index: abs(self.thresholds[index] - threshold))
        return nearest if math.isclose(self.thresholds[nearest], threshold, rel_tol=1e-6) else None

    def threshold_index(self, threshold: float | None) -> int:
        """Return the index of a threshold that a user names, or by default of the one at which counts are read."""
        if threshold is None:
            return 0 if self.geometry.own_thresholds() else self.find(0.5) or 0
        if (index := self.find(as_number("iou", threshold))) is None:
            known = ", ".join(f"{value:g}" for value in self.thresholds)
            raise ValueError(
                f"Expected one of the {self.geometry.threshold_name} thresholds that were matched at ({known}), "
                f"found {threshold}. Add it to the metric's thresholds."
            )
        return index
