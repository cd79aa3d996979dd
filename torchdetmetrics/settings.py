"""A metric's options: checked once, and resolved into a plan for each geometry."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from .box_formats import FORMATS, UPRIGHT_FORMATS
from .geometry import Boxes, Centers, Geometry, Keypoints, Masks, RotatedBoxes, Similarity
from .geometry.base import Conventions
from .inputs.fields import BOXES, Field
from .inputs.reading import Needs
from .lanes import Lanes
from .protocols import FREQUENCY_GROUPS, PRESETS, Protocol

_GEOMETRIES = {"bbox": Boxes, "segm": Masks, "keypoints": Keypoints, "rotated": RotatedBoxes, "center": Centers}


@dataclass(frozen=True, eq=False)
class Plan:
    """How one geometry is matched and summarised."""

    geometry: Geometry
    protocol: Protocol
    thresholds: tuple[float, ...]  # from the loosest to the strictest
    caps: tuple[int, ...]  # ascending
    area_names: tuple[str, ...]  # of areas 1, 2, ...; area 0 is everything
    lanes: Lanes
    conventions: Conventions

    def find(self, threshold: float) -> int | None:
        """The place of a threshold, which may have been rounded to float32 or be NumPy's 0.8999999999999999."""
        nearest = min(range(len(self.thresholds)), key=lambda index: abs(self.thresholds[index] - threshold))
        return nearest if math.isclose(self.thresholds[nearest], threshold, rel_tol=1e-6) else None

    def lane(self, threshold: float | None) -> int:
        """The place of a threshold that a user names. By default, that at which P, R and F1 are read."""
        if threshold is None:
            return 0 if self.geometry.own_thresholds() else self.find(0.5) or 0
        if (index := self.find(threshold)) is None:
            known = ", ".join(f"{value:g}" for value in self.thresholds)
            raise ValueError(
                f"Expected a {self.geometry.threshold_name} threshold that was matched at ({known}), "
                f"found {threshold}. Add it to the metric's thresholds."
            )
        return index


@dataclass(frozen=True, kw_only=True, eq=False)
class Settings:
    """The options of :class:`~torchdetmetrics.DetectionMetrics`, which documents them."""

    iou_type: str | Geometry | Sequence[str | Geometry] = "bbox"
    box_format: str | None = None
    target_box_format: str | None = None
    protocol: str | Protocol = "coco"
    iou_thresholds: float | Iterable[float] | None = None
    max_detections: int | Iterable[int] | None = None
    area_ranges: Mapping[str, tuple[float, float]] | None = None
    score_threshold: float | None = None
    class_agnostic: bool = False
    class_names: Sequence[str] | Mapping[int, str] | None = None
    per_class: bool = False
    nms_threshold: float | None = None
    mask_threshold: float = 0.5
    diagnostics: bool = False
    dataset_size: int | None = None
    all_overlaps: bool = False  # with diagnostics, keep every pair that overlaps at all; for MeanAveragePrecision

    plans: tuple[Plan, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        normal: dict[str, Any] = {
            "box_format": _format("box_format", self.box_format),
            "target_box_format": _format("target_box_format", self.target_box_format),
            "iou_thresholds": None if self.iou_thresholds is None else _thresholds(self.iou_thresholds),
            "max_detections": None if self.max_detections is None else _caps(self.max_detections),
            "area_ranges": None if self.area_ranges is None else _ranges(self.area_ranges),
            "class_names": None if self.class_names is None else _names(self.class_names),
            "mask_threshold": _number("mask_threshold", self.mask_threshold),
        }
        if self.score_threshold is not None:
            normal["score_threshold"] = _number("score_threshold", self.score_threshold)
        if self.nms_threshold is not None:
            normal["nms_threshold"] = _number("nms_threshold", self.nms_threshold, 0, 1)
        if self.dataset_size is not None and not (isinstance(self.dataset_size, Integral) and self.dataset_size > 0):
            raise ValueError(f"dataset_size: expected len(dataset), a positive integer, found {self.dataset_size!r}.")
        for name in ("class_agnostic", "per_class", "diagnostics"):
            if not isinstance(getattr(self, name), (bool, np.bool_)):
                raise TypeError(f"{name}: expected True or False, found {getattr(self, name)!r}.")
        vars(self).update(normal)
        geometries = self._geometries()
        self._refuse_combinations(geometries)
        vars(self)["plans"] = tuple(map(self._plan, geometries))

    def options(self) -> dict[str, Any]:
        """Keyword arguments that make equal settings."""
        return {option.name: getattr(self, option.name) for option in fields(self) if option.init}

    @cached_property
    def rules(self) -> Protocol:
        if isinstance(self.protocol, Protocol):
            return self.protocol
        if self.protocol not in PRESETS:
            raise ValueError(f"protocol: expected one of {list(PRESETS)} or a Protocol, found {self.protocol!r}.")
        return PRESETS[self.protocol]

    @cached_property
    def names(self) -> dict[int, str]:
        return {0: "object"} if self.class_agnostic else _names(self.class_names or {})

    @cached_property
    def needs(self) -> Needs:
        geometries = [plan.geometry for plan in self.plans]

        def geometry_fields(side: str, keys: set[str]) -> list[Field]:
            wanted = [wish for geometry in geometries for wish in geometry.fields(side, keys)]
            if side == "preds" and self.nms_threshold is not None:
                wanted.append(BOXES)
            if len(wanted) == 1:
                return wanted
            return list({wish.key: wish for wish in sorted(wanted, key=lambda wish: wish.required)}.values())[::-1]

        flags = ("iscrowd",) if self.rules.crowds != "ordinary" else ()
        return Needs(
            fields=geometry_fields,
            box_format=self.box_format or "xyxy",
            target_box_format=self.target_box_format,
            rotated=any(isinstance(geometry, RotatedBoxes) for geometry in geometries),
            masks=any(isinstance(geometry, Masks) for geometry in geometries),
            class_agnostic=self.class_agnostic,
            flags=(*flags, self.rules.ignore_key) if self.rules.ignore_key else flags,
            federated=self.rules.federated,
        )

    def matching_signature(self) -> str:
        """Equal for settings whose matches can be merged, in whichever process they were made."""
        parts: list[Any] = [self.class_agnostic, self.diagnostics, self.all_overlaps, self.nms_threshold, self.rules]
        for plan in self.plans:
            geometry = plan.geometry.name if isinstance(plan.geometry, Similarity) else plan.geometry
            parts += [geometry, plan.thresholds, plan.caps, plan.area_names, self.area_ranges]
        return repr(parts)

    def _geometries(self) -> list[Geometry]:
        given = self.iou_type if isinstance(self.iou_type, (list, tuple)) else [self.iou_type]
        geometries = []
        for kind in given:
            if not isinstance(kind, Geometry) and not (isinstance(kind, str) and kind in _GEOMETRIES):
                hint = " Wrap a function in torchdetmetrics.geometry.Similarity." if callable(kind) else ""
                raise ValueError(f"iou_type: expected {list(_GEOMETRIES)} or a geometry, found {kind!r}.{hint}")
            named = Masks(self.mask_threshold) if kind == "segm" else None
            geometries.append(kind if isinstance(kind, Geometry) else named or _GEOMETRIES[kind]())
        names = [geometry.name for geometry in geometries]
        if not names or len(set(names)) < len(names):
            raise ValueError(f"iou_type: expected one or more geometries of different names, found {names}.")
        return geometries

    def _refuse_combinations(self, geometries: list[Geometry]) -> None:
        rules, names = self.rules, {geometry.name for geometry in geometries}
        for geometry in geometries:
            for option in ("box_format", "target_box_format"):
                if getattr(self, option) not in (None, *geometry.box_formats):
                    raise ValueError(
                        f"iou_type {geometry.name!r} takes a {option} among {geometry.box_formats}, "
                        f"found {getattr(self, option)!r}."
                    )
        upright = self.box_format in (None, *UPRIGHT_FORMATS) and "rotated" not in names
        reasons = [
            ("rotated" in names and bool(names & {"bbox", "keypoints"}),
             "iou_type 'rotated' reads 'boxes' as rotated, the others as upright. Use two metrics."),
            (self.nms_threshold is not None and not upright,
             "nms_threshold needs upright boxes, as torchvision's NMS does. Suppress rotated boxes beforehand."),
            (self.iou_thresholds is not None and all(geometry.own_thresholds() for geometry in geometries),
             "iou_thresholds do not apply to centres. Pass iou_type=Centers(distances=[...]) instead."),
            (rules.federated and self.class_agnostic,
             f"The {rules.name} protocol judges each class by its own lists, so it cannot be class_agnostic."),
            (bool(rules.class_frequencies) and self.class_agnostic,
             "A protocol with class_frequencies averages over classes, so it cannot be class_agnostic."),
            (rules.name == "ultralytics" and bool(names & {"keypoints", "rotated", "center"}),
             "Ultralytics measures poses and rotated boxes by similarities of its own, and centres not at all, so the "
             "result would not be its number. For its matching and AP rules alone, pass "
             "protocol=ULTRALYTICS.replace(name='mine')."),
        ]  # fmt: skip
        for applies, reason in reasons:
            if applies:
                raise ValueError(reason)

    def _plan(self, geometry: Geometry) -> Plan:
        rules = self.rules
        own = geometry.own_thresholds()
        given = own or _thresholds(rules.iou_thresholds if self.iou_thresholds is None else self.iou_thresholds)
        thresholds = sorted(given, key=geometry.floor)
        floors = [geometry.floor(threshold) for threshold in thresholds]
        if rules.single_precision and not own:
            floors = [geometry.floor(float(np.float32(threshold))) for threshold in thresholds]
            if not isinstance(geometry, Boxes):  # its ratio is in float64: accept all that rounds up to the floor
                floors = [floor - float(np.spacing(np.float32(floor))) / 2 * (floor > 0) for floor in floors]
        caps = _caps(
            geometry.default_caps(rules.max_detections) if self.max_detections is None else self.max_detections
        )
        ranges = _ranges(geometry.default_ranges(rules.area_ranges) if self.area_ranges is None else self.area_ranges)
        near = min(floors[0], 1e-300) if self.all_overlaps else geometry.near_floor(floors[0])
        conventions = Conventions(
            floor=near if self.diagnostics else floors[0],
            across_classes=self.diagnostics,
            crowd_regions=rules.crowds == "regions",
            inclusive_pixels=rules.inclusive_pixels,
            single_precision=rules.single_precision,
        )
        lanes = Lanes(floors, [(0, rules.largest_area), *ranges.values()])
        return Plan(geometry, rules, tuple(thresholds), caps, tuple(ranges), lanes, conventions)


def _listed(values: Any) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _number(option: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, Real) or isinstance(value, bool) or not low <= float(value) <= high:
        wanted = "a number" if low == -math.inf else f"a number in [{low}, {high}]"
        raise ValueError(f"{option}: expected {wanted}, found {value!r}.")
    return float(value)


def _format(option: str, value: Any) -> str | None:
    name = getattr(value, "name", value)  # torchvision's BoundingBoxFormat
    if name is not None and str(name).lower() not in FORMATS:
        raise ValueError(f"{option}: expected one of {FORMATS}, found {value!r}.")
    return name and name.lower()


def _thresholds(values: Any) -> tuple[float, ...]:
    thresholds = tuple(_number("iou_thresholds", value, 0, 1) for value in _listed(values))
    if not thresholds:
        raise ValueError("iou_thresholds: expected at least one, found none. Pass None for the protocol's.")
    return thresholds


def _caps(values: Any) -> tuple[int, ...]:
    caps = _listed(values)
    if len(caps) > 255 or not all(
        isinstance(cap, Integral) and not isinstance(cap, bool) and int(cap) > 0 for cap in caps
    ):
        raise ValueError(f"max_detections: expected up to 255 positive integers, or () for no cap, found {values!r}.")
    return tuple(sorted(set(map(int, caps))))


def _ranges(ranges: Any) -> dict[str, tuple[float, float]]:
    if not isinstance(ranges, Mapping):
        raise TypeError(f"area_ranges: expected a dict such as {{'tiny': (0, 64)}}, found {type(ranges).__name__}.")
    checked = {}
    for name, bounds in ranges.items():
        taken = not isinstance(name, str) or name.isdigit() or name in FREQUENCY_GROUPS.values()
        if taken or not name or "/" in name:
            raise ValueError(f"area_ranges: the name {name!r} could be mistaken for another key. Choose a word.")
        pair = [_number(f"area_ranges[{name!r}]", bound, 0) for bound in _listed(bounds)]
        if len(pair) != 2 or pair[0] > pair[1] or pair[0] == math.inf:
            raise ValueError(f"area_ranges[{name!r}]: expected (smallest, largest) in pixels, found {bounds!r}.")
        checked[name] = (pair[0], pair[1])
    return checked


def _names(names: Any) -> dict[int, str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise TypeError(f"class_names: expected a list of names or {{id: name}}, found {names!r}.")
    pairs = list(names.items() if isinstance(names, Mapping) else enumerate(names))
    for key, _ in pairs:
        if not isinstance(key, Integral) or int(key) < 0:
            raise ValueError(f"class_names: expected {{id: name}} with integer ids from 0 up, found the key {key!r}.")
    return {int(key): str(name) for key, name in pairs}
