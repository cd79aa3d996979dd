"""A metric's options: checked once, and resolved into a plan for each geometry."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Literal, TypedDict

import numpy as np

from ..geometry import Boxes, Centers, Geometry, Keypoints, Masks, RotatedBoxes
from ..geometry.base import Measurement
from ..inputs.fields import BOXES, Field
from ..inputs.parse import InputSpec
from ..matching.lanes import Lanes
from ..ops.arguments import as_flag, as_integer, as_list, as_number
from ..ops.signatures import describe
from ..protocols import FREQUENCY_GROUPS, PRESETS, Protocol
from ..structures.box_formats import FORMATS, UPRIGHT_FORMATS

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
    measurement: Measurement

    @cached_property
    def distributed_measurement(self) -> Measurement:
        return replace(self.measurement, fingerprints=True)

    def find(self, threshold: float) -> int | None:
        """The place of a threshold, which may have been rounded to float32 or be NumPy's 0.8999999999999999."""
        nearest = min(range(len(self.thresholds)), key=lambda index: abs(self.thresholds[index] - threshold))
        return nearest if math.isclose(self.thresholds[nearest], threshold, rel_tol=1e-6) else None

    def threshold_index(self, threshold: float | None) -> int:
        """The place of a threshold that a user names. By default, that at which P, R and F1 are read."""
        if threshold is None:
            return 0 if self.geometry.own_thresholds() else self.find(0.5) or 0
        if (index := self.find(as_number("iou", threshold))) is None:
            known = ", ".join(f"{value:g}" for value in self.thresholds)
            raise ValueError(
                f"Expected a {self.geometry.threshold_name} threshold that was matched at ({known}), "
                f"found {threshold}. Add it to the metric's thresholds."
            )
        return index


class MatchingOptions(TypedDict, total=False):
    """All of :class:`Options` but the score threshold, for functions that take it as an argument of their own."""

    iou_type: str | Geometry | Sequence[str | Geometry]
    box_format: str | None
    target_box_format: str | None
    protocol: str | Protocol
    iou_thresholds: float | Iterable[float] | None
    max_detections: int | Iterable[int] | None
    area_ranges: Mapping[str, tuple[float, float]] | None
    class_agnostic: bool
    class_names: Sequence[str] | Mapping[int, str] | None
    per_class: bool
    nms_threshold: float | None
    mask_threshold: float
    diagnostics: bool
    dataset_size: int | None
    prediction_frame: Literal["original", "padded"] | None
    process_group: Any
    sync_on_compute: bool


class Options(MatchingOptions, total=False):
    """The keyword arguments that every interface shares. :class:`~torchdetmetrics.DetectionMetrics` documents them."""

    score_threshold: float | None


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
    prediction_frame: Literal["original", "padded"] | None = None
    all_overlaps: bool = False  # with diagnostics, keep every pair that overlaps at all; for MeanAveragePrecision
    lenient: bool = False  # take all that torchmetrics takes; likewise
    max_kept_mask_bytes: int = 0  # keep packed masks until they take this much memory; likewise

    plans: tuple[Plan, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        normal: dict[str, Any] = {
            "box_format": _format("box_format", self.box_format),
            "target_box_format": _format("target_box_format", self.target_box_format),
            "iou_thresholds": None if self.iou_thresholds is None else _thresholds(self.iou_thresholds),
            "max_detections": None if self.max_detections is None else _caps(self.max_detections),
            "area_ranges": None if self.area_ranges is None else _ranges(self.area_ranges),
            "class_names": None if self.class_names is None else _names(self.class_names),
            "mask_threshold": as_number("mask_threshold", self.mask_threshold),
        }
        if self.score_threshold is not None:
            normal["score_threshold"] = as_number("score_threshold", self.score_threshold)
        if self.nms_threshold is not None:
            normal["nms_threshold"] = as_number("nms_threshold", self.nms_threshold, 0, 1)
        if self.dataset_size is not None:
            normal["dataset_size"] = as_integer("dataset_size", self.dataset_size)
        if self.prediction_frame not in (None, "original", "padded"):
            raise ValueError(
                f"prediction_frame: expected 'original', 'padded' or None, found {self.prediction_frame!r}."
            )
        for name in ("class_agnostic", "per_class", "diagnostics"):
            normal[name] = as_flag(name, getattr(self, name))
        vars(self).update(normal)
        geometries = self._geometries()
        self._refuse_combinations(geometries)
        vars(self)["plans"] = tuple(map(self._plan, geometries))

    @staticmethod
    def of(options: MatchingOptions, caller: str) -> Settings:
        """Check the options that a user passed to ``caller``. The two that concern ranks are the caller's to read."""
        known = list(Options.__annotations__)
        for name in options.keys() - known:
            close = difflib.get_close_matches(name, known, 1)
            fix = f"Did you mean {close[0]!r}?" if close else f"The options are {', '.join(known)}."
            raise TypeError(f"{caller} has no option {name!r}. {fix}")
        own: dict[str, Any] = {k: v for k, v in options.items() if k not in ("process_group", "sync_on_compute")}
        return Settings(**own)

    def options(self) -> dict[str, Any]:
        """Keyword arguments that make equal settings."""
        return {option.name: getattr(self, option.name) for option in fields(self) if option.init}

    @cached_property
    def rules(self) -> Protocol:
        if isinstance(self.protocol, Protocol):
            return self.protocol
        if not isinstance(self.protocol, str) or self.protocol not in PRESETS:
            raise ValueError(f"protocol: expected one of {list(PRESETS)} or a Protocol, found {self.protocol!r}.")
        return PRESETS[self.protocol]

    @cached_property
    def names(self) -> dict[int, str]:
        return {0: "object"} if self.class_agnostic else _names(self.class_names or {})

    @cached_property
    def input_spec(self) -> InputSpec:
        geometries = [plan.geometry for plan in self.plans]

        def geometry_fields(side: str, keys: set[str]) -> list[Field]:
            wanted = [wish for geometry in geometries for wish in geometry.fields(side, keys)]
            if side == "preds" and self.nms_threshold is not None:
                wanted.append(BOXES)
            if len(wanted) == 1:
                return wanted
            return list({wish.key: wish for wish in sorted(wanted, key=lambda wish: wish.required)}.values())[::-1]

        flags = ("iscrowd",) if self.rules.crowds != "ordinary" else ()
        return InputSpec(
            fields=geometry_fields,
            box_format=self.box_format or "xyxy",
            target_box_format=self.target_box_format,
            rotated=any(isinstance(geometry, RotatedBoxes) for geometry in geometries),
            masks=any(isinstance(geometry, Masks) for geometry in geometries),
            class_agnostic=self.class_agnostic,
            flags=(*flags, self.rules.ignore_key) if self.rules.ignore_key else flags,
            federated=self.rules.federated,
            lenient=self.lenient,
        )

    def matching_signature(self, bound_values: bool) -> str:
        """Return text that is equal for settings whose matches can be merged. See :func:`describe` for the flag."""
        parts: list[Any] = [self.class_agnostic, self.diagnostics, self.all_overlaps, self.nms_threshold]
        parts += [repr(self.rules), self.area_ranges, self.prediction_frame]
        for plan in self.plans:
            kind = type(plan.geometry).__qualname__
            parts += [kind, plan.geometry.signature(), plan.thresholds, plan.caps, plan.area_names]
        return describe(parts, bound_values)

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
        thresholds = {geometry.threshold for geometry in geometries if isinstance(geometry, Masks)}
        if thresholds and self.mask_threshold not in (Masks.threshold, *thresholds):
            raise ValueError(
                f"mask_threshold is {self.mask_threshold:g}, but the Masks object in iou_type has its own threshold, "
                f"{thresholds.pop():g}. Pass iou_type='segm', or Masks({self.mask_threshold:g}) and no mask_threshold."
            )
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
        thresholds = sorted(given, key=geometry.min_similarity)
        min_similarities = [geometry.min_similarity(threshold) for threshold in thresholds]
        if rules.single_precision and not own:
            min_similarities = [geometry.min_similarity(float(np.float32(threshold))) for threshold in thresholds]
            if not isinstance(geometry, Boxes):  # its ratio is in float64: accept all that rounds up to the floor
                min_similarities = [
                    min_similarity - float(np.spacing(np.float32(min_similarity))) / 2 * (min_similarity > 0)
                    for min_similarity in min_similarities
                ]
        caps = _caps(
            geometry.default_caps(rules.max_detections) if self.max_detections is None else self.max_detections
        )
        ranges = _ranges(geometry.default_ranges(rules.area_ranges) if self.area_ranges is None else self.area_ranges)
        near = (
            min(min_similarities[0], 1e-300)
            if self.all_overlaps
            else geometry.diagnostic_min_similarity(min_similarities[0])
        )
        measurement = Measurement(
            min_similarity=near if self.diagnostics else min_similarities[0],
            across_classes=self.diagnostics,
            crowd_regions=rules.crowds == "regions",
            inclusive_pixels=rules.inclusive_pixels,
            single_precision=rules.single_precision,
        )
        lanes = Lanes(min_similarities, [(0, rules.largest_area), *ranges.values()])
        return Plan(geometry, rules, tuple(thresholds), caps, tuple(ranges), lanes, measurement)


def _format(option: str, value: Any) -> str | None:
    name = getattr(value, "name", value)  # torchvision's BoundingBoxFormat
    if name is not None and str(name).lower() not in FORMATS:
        raise ValueError(f"{option}: expected one of {FORMATS}, found {value!r}.")
    return name and name.lower()


def _thresholds(values: Any) -> tuple[float, ...]:
    thresholds = tuple(as_number("iou_thresholds", value, 0, 1) for value in as_list(values))
    if not thresholds:
        raise ValueError("iou_thresholds: expected at least one, found none. Pass None for the protocol's.")
    return thresholds


def _caps(values: Any) -> tuple[int, ...]:
    caps = as_list(values)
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
        pair = [as_number(f"area_ranges[{name!r}]", bound, 0) for bound in as_list(bounds)]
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
