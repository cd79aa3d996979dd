"""Resolves a protocol into rule objects. No other module reads a protocol's fields."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..geometry.base import Geometry, Measurement
from ..protocols import COCO, Protocol
from ..registries import PROTOCOLS, STATISTICS
from ..rules.assignment import Assignment
from ..rules.federated import Federated
from ..rules.interpolation import AtPoints, ExactArea, Trapezoid
from ..rules.status import FlaggedObjects, NoEmptyShapes, Rule
from ..statistics.base import Statistic
from ..statistics.mean_ap import FrequencyGroups
from ..statistics.rates import SmoothedMacroRates


class ResolvedProtocol:
    """A protocol, given by name or as data, as the objects that carry it out."""

    def __init__(self, given: str | Protocol) -> None:
        if not isinstance(given, Protocol) and given not in PROTOCOLS:
            raise ValueError(f"protocol: expected one of {list(PROTOCOLS)} or a Protocol, found {given!r}.")
        protocol = self._protocol = given if isinstance(given, Protocol) else PROTOCOLS[given]
        self.name: str = protocol.name
        self.thresholds: Sequence[float] = protocol.iou_thresholds
        self.rules = _rules(protocol)
        self.assignment = Assignment(
            last_of_equals=protocol.ties == "last", tries_next_best=protocol.matching == "next_best"
        )
        self.caps_per_class: bool = protocol.cap_per == "class"
        self.largest_area: float = protocol.largest_area
        grid = tuple(protocol.recall_grid)
        self.interpolation = {"points": AtPoints(grid), "trapezoid": Trapezoid(grid), "area": ExactArea()}[protocol.ap]
        self.statistics = _statistics(protocol)
        self.measurement = Measurement(
            min_similarity=0.0,  # Each plan sets its own.
            crowd_regions=protocol.crowds == "regions",
            inclusive_pixels=protocol.inclusive_pixels,
            single_precision=protocol.single_precision,
        )

    def caps_and_area_ranges(self, geometry: Geometry) -> tuple[Sequence[int], Mapping[str, tuple[float, float]]]:
        """Return what holds for a geometry where the options say nothing."""
        caps, ranges = self._protocol.max_detections, self._protocol.area_ranges if geometry.has_sizes else {}
        if geometry.shape_kind == "keypoints":  # COCO's pose task has a cap of its own, and labels no small people.
            caps = (20,) if caps == COCO.max_detections else caps
            ranges = {name: ranges[name] for name in ("medium", "large")} if ranges == COCO.area_ranges else ranges
        return caps, ranges

    def objection(self, geometries: Sequence[Geometry], class_agnostic: bool) -> str | None:
        """Return why the protocol cannot be used so, if it cannot."""
        if class_agnostic and any(rule.class_lists for rule in self.rules):
            return f"The {self.name} protocol judges each class by its own lists, so it cannot be class_agnostic."
        if class_agnostic and self._protocol.class_frequencies:
            return "A protocol with class_frequencies averages over classes, so it cannot be class_agnostic."
        kinds = {geometry.shape_kind for geometry in geometries}
        if self.name == "ultralytics" and kinds & {"keypoints", "rotated boxes", "points"}:
            return (
                "Ultralytics measures poses and rotated boxes by similarities of its own, and centers not at all, so "
                "the result would not be its number. For its matching and AP rules alone, pass "
                "protocol=ULTRALYTICS.replace(name='mine')."
            )
        return None


def _rules(protocol: Protocol) -> tuple[Rule, ...]:
    rules: list[Rule] = []
    if protocol.crowds != "ordinary":
        rules.append(FlaggedObjects("iscrowd", reusable=True, excluded=protocol.crowds == "dropped"))
    if protocol.ignore_key == "difficult":  # VOC's data, converted to JSON, often has its flag as ``ignore``.
        rules += [FlaggedObjects(key, reusable=True) for key in ("difficult", "ignore")]
    elif protocol.ignore_key:
        rules.append(FlaggedObjects(protocol.ignore_key))
    if protocol.drops_repeated:
        rules.append(FlaggedObjects("repeated", excluded=True))
    if protocol.federated:
        rules += [NoEmptyShapes(), Federated()]
    for rule in protocol.rules:
        if not isinstance(rule, Rule):
            raise TypeError(f"Protocol.rules: expected instances of torchdetmetrics.extend.Rule, found {rule!r}.")
    return (*rules, *protocol.rules)


def _statistics(protocol: Protocol) -> list[str | Statistic]:
    groups = [FrequencyGroups(protocol.class_frequencies)] if protocol.class_frequencies else []
    macro_rates: str | Statistic = SmoothedMacroRates() if protocol.smoothed_f1 else "macro_rates"
    return ["map", *groups, "mar", "rates", macro_rates, "score_threshold", *protocol.statistics]


def resolve_statistics(given: Sequence[str | Statistic]) -> tuple[Statistic, ...]:
    """Return statistics that are given by name or as objects. A name that is already among them adds nothing."""
    result: list[Statistic] = []
    for each in given:
        if not isinstance(each, Statistic) and each not in STATISTICS:
            raise ValueError(f"statistics: expected some of {list(STATISTICS)} or Statistic objects, found {each!r}.")
        if isinstance(each, Statistic) or all(statistic.name != each for statistic in result):
            result.append(each if isinstance(each, Statistic) else STATISTICS[each])
    return tuple(result)
