"""Resolves a protocol into rule objects. No other module reads a protocol's fields."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..geometry.base import Geometry, Measurement
from ..protocols import COCO, Protocol
from ..registries import GEOMETRIES, PROTOCOLS, STATISTICS
from ..rules.assignment import Assignment
from ..rules.federated import Federated
from ..rules.hierarchy import Hierarchy
from ..rules.interpolation import AtPoints, ExactArea, Trapezoid
from ..rules.status import FlaggedObjects, Groups, NoEmptyShapes, Rule
from ..statistics.base import Statistic
from ..statistics.rates import SmoothedMacroRates


class ResolvedProtocol:
    """A protocol, given by name or as data, as the objects that carry it out."""

    def __init__(self, given: str | Protocol) -> None:
        if not isinstance(given, Protocol) and given not in PROTOCOLS:
            raise ValueError(f"protocol: expected one of {list(PROTOCOLS)} or a Protocol, found {given!r}.")
        protocol = self._protocol = given if isinstance(given, Protocol) else PROTOCOLS[given]
        self.name: str = protocol.name
        self.iou_type: str = protocol.iou_type
        self.strictly_above: bool = protocol.strictly_above
        self.class_groups: Mapping[int, str] = protocol.class_frequencies or {}
        self.reads_detection_areas: bool = protocol.reads_detection_areas
        self.thresholds: Sequence[float] = protocol.iou_thresholds
        self.rules = _rules(protocol)
        self.assignment = Assignment(
            last_of_equals=protocol.ties == "last", tries_next_best=protocol.matching == "next_best"
        )
        self.cap_per: str = protocol.cap_per
        self.largest_area: float = protocol.largest_area
        grid = tuple(protocol.recall_grid)
        self.interpolation = {"points": AtPoints(grid), "trapezoid": Trapezoid(grid), "area": ExactArea()}[protocol.ap]
        self.statistics = _statistics(protocol)
        self.measurement = Measurement(
            min_similarity=0.0,  # Each plan sets its own.
            crowd_regions=protocol.crowds in ("regions", "groups"),
            inclusive_pixels=protocol.inclusive_pixels,
            single_precision=protocol.single_precision,
        )

    def own_geometry(self, geometry: Geometry) -> Geometry:
        """Return the protocol's version of a built-in geometry, with the parameters that a user has given that one."""
        for each in self._protocol.geometries:
            if not isinstance(each, Geometry) and each not in GEOMETRIES:
                raise ValueError(f"Protocol.geometries: expected {list(GEOMETRIES)} or geometries, found {each!r}.")
            own = each if isinstance(each, Geometry) else GEOMETRIES[each]
            if own.name == geometry.name and isinstance(own, type(geometry)):
                is_default = geometry is GEOMETRIES.get(geometry.name)
                return own if is_default else replace(own, **vars(geometry))  # type: ignore[type-var]
        return geometry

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
        if self._protocol.class_parents and (class_agnostic or any(each.shape_kind == "masks" for each in geometries)):
            return (
                "class_parents copies each object to its ancestors after masks have been measured and labels read, so "
                "it goes with neither masks nor class_agnostic. Pass the copies as objects of their own."
            )
        if self.name == "ultralytics" and any(each.own_thresholds() for each in geometries):
            return (
                "Ultralytics does not measure distances, so the result would not be its number. For its matching and "
                "AP rules alone, pass protocol=ULTRALYTICS.replace(name='mine')."
            )
        return None


def _rules(protocol: Protocol) -> tuple[Rule, ...]:
    rules: list[Rule] = [Hierarchy(protocol.class_parents)] if protocol.class_parents else []
    if protocol.crowds == "groups":
        rules.append(Groups())
    elif protocol.crowds != "ordinary":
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
    macro_rates: str | Statistic = SmoothedMacroRates() if protocol.smoothed_f1 else "macro_rates"
    return ["map", "mar", "rates", macro_rates, "score_threshold", *protocol.statistics]


def resolve_statistics(given: Sequence[str | Statistic]) -> tuple[Statistic, ...]:
    """Return statistics that are given by name or as objects. A name that is already among them adds nothing."""
    result: list[Statistic] = []
    for each in given:
        if not isinstance(each, Statistic) and each not in STATISTICS:
            raise ValueError(f"statistics: expected some of {list(STATISTICS)} or Statistic objects, found {each!r}.")
        if isinstance(each, Statistic) or all(statistic.name != each for statistic in result):
            result.append(each if isinstance(each, Statistic) else STATISTICS[each])
    return tuple(result)
