"""A metric's options: checked once, and resolved into what is read and a plan for each geometry."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ..geometry.base import Geometry
from ..inputs.fields import BOXES, Field
from ..inputs.parse import InputSpec
from ..masks.dense import DEFAULT_THRESHOLD
from ..matching.lanes import Lanes
from ..matching.plan import KeptEdges, Plan
from ..ops.arguments import as_class_names
from ..ops.signatures import describe
from ..protocols import Protocol
from ..registries import GEOMETRIES
from ..rules.caps import Caps
from ..statistics.base import Statistic
from ..structures.box_formats import ROTATED_FORMATS, UPRIGHT_FORMATS, VOLUME_FORMAT
from .options import CHECKS, MatchingOptions, as_area_ranges, as_caps, as_thresholds, raise_for_unknown
from .resolve import ResolvedProtocol, resolve_statistics


@dataclass(frozen=True, kw_only=True, eq=False)
class Settings:
    """The options of :class:`~torchdetmetrics.DetectionMetrics`, which documents them, and what follows from them."""

    iou_type: str | Geometry | Sequence[str | Geometry] | None = None
    box_format: str | None = None
    target_box_format: str | None = None
    protocol: str | Protocol = "coco"
    iou_thresholds: float | Iterable[float] | None = None
    max_detections: int | Iterable[int] | None = None
    area_ranges: Mapping[str, tuple[float, float]] | None = None
    statistics: Sequence[str | Statistic] = ()
    score_threshold: float | None = None
    class_agnostic: bool = False
    class_names: Sequence[str] | Mapping[int, str] | None = None
    per_class: bool = False
    nms_threshold: float | None = None
    mask_threshold: float = DEFAULT_THRESHOLD
    diagnostics: bool = False
    dataset_size: int | None = None
    prediction_frame: Literal["original", "padded"] | None = None

    # Only MeanAveragePrecision sets these.
    all_overlaps: bool = False  # Keep every pair of one class that overlaps at all, and with diagnostics of any two.
    lenient: bool = False  # Take all that torchmetrics takes, and boxes in 0..1 as pixels.
    max_kept_mask_bytes: int = 0  # Keep packed masks until they take this much memory.

    plans: tuple[Plan, ...] = field(init=False, repr=False)
    all_statistics: tuple[Statistic, ...] = field(init=False, repr=False)  # the protocol's, and then the option's

    def __post_init__(self) -> None:
        vars(self).update({name: check(name, getattr(self, name)) for name, check in CHECKS.items()})
        protocol = ResolvedProtocol(self.protocol)
        geometries = self._geometries(protocol)
        if objection := self._objection(geometries) or protocol.objection(geometries, self.class_agnostic):
            raise ValueError(objection)
        vars(self)["all_statistics"] = resolve_statistics([*protocol.statistics, *self.statistics])
        vars(self)["plans"] = tuple(self._plan(geometry, protocol) for geometry in geometries)
        for plan in self.plans:
            keys = Counter(key for statistic in self.all_statistics for key in statistic.keys(plan))
            if (most := keys.most_common(1)[0])[1] > 1:
                raise ValueError(f"statistics: expected distinct keys, found {most[0]!r} twice. Rename one.")

    @staticmethod
    def of(options: MatchingOptions, caller: str) -> Settings:
        """Check the options that a user passed to ``caller``. The two that concern ranks are the caller's to read."""
        raise_for_unknown(options, caller)
        own: dict[str, Any] = {k: v for k, v in options.items() if k not in ("process_group", "sync_on_compute")}
        return Settings(**own)

    def options(self) -> dict[str, Any]:
        """Return keyword arguments that make equal settings."""
        return {option.name: getattr(self, option.name) for option in fields(self) if option.init}

    def with_thresholds(self, thresholds: Sequence[float]) -> Settings:
        """Return settings that match one geometry at these thresholds, be they its own or IoU thresholds."""
        geometry = self.plans[0].geometry
        if geometry.own_thresholds():
            return replace(self, iou_type=geometry.with_thresholds(thresholds))
        return replace(self, iou_thresholds=thresholds)

    @cached_property
    def names(self) -> dict[int, str]:
        """The names of the classes that have one, by class id."""
        return {0: "object"} if self.class_agnostic else as_class_names("class_names", self.class_names or {})

    @cached_property
    def input_spec(self) -> InputSpec:
        """What ``update()`` reads."""
        kinds, rules = {plan.geometry.shape_kind for plan in self.plans}, self.plans[0].rules
        return InputSpec(
            fields=self._shape_fields,
            box_format=self.box_format
            or (VOLUME_FORMAT if VOLUME_FORMAT in self.plans[0].geometry.box_formats else "xyxy"),
            target_box_format=self.target_box_format,
            rotated="rotated boxes" in kinds,
            masks="masks" in kinds,
            class_agnostic=self.class_agnostic,
            flags=tuple(dict.fromkeys(key for rule in rules for key in rule.target_keys)),
            class_lists=tuple(dict.fromkeys(key for rule in rules for key in rule.class_lists)),
            image_keys=tuple(dict.fromkeys(key for rule in rules for key in rule.image_keys)),
            sized=any(rule.needs_image_sizes for rule in rules),
            keeps_sizes=self.diagnostics,
            detection_areas=ResolvedProtocol(self.protocol).reads_detection_areas,
            lenient=self.lenient,
        )

    def matching_signature(self, bound_values: bool) -> str:
        """Return text that is equal for settings whose matches can be merged. See :func:`describe` for the flag."""
        parts: list[Any] = [self.class_agnostic, self.nms_threshold, self.prediction_frame]
        for plan in self.plans:
            parts += [type(plan.geometry).__qualname__, plan.geometry.signature(), plan.thresholds, plan.area_names]
            parts += [repr(each) for each in (plan.measurement, plan.assignment, plan.caps, plan.kept_edges)]
            parts += [
                plan.lanes.min_similarities.tolist(),
                plan.protocol_name,
                type(plan.interpolation).__name__,
                plan.lanes.ranges,
            ]
            parts += [(type(rule).__qualname__, vars(rule)) for rule in plan.rules]
        return describe(parts, bound_values)

    def _shape_fields(self, side: str, keys: set[str]) -> list[Field]:
        """Return the fields of all geometries and of NMS, each key once and the required ones first."""
        wanted = [each for plan in self.plans for each in plan.geometry.fields(side, keys)]
        if side == "preds" and self.nms_threshold is not None:
            wanted.append(BOXES)
        if len(wanted) == 1:
            return wanted
        return list({each.key: each for each in sorted(wanted, key=lambda each: each.required)}.values())[::-1]

    def _geometries(self, protocol: ResolvedProtocol) -> list[Geometry]:
        geometries, given = [], protocol.iou_type if self.iou_type is None else self.iou_type
        for kind in given if isinstance(given, (list, tuple)) else [given]:
            if not isinstance(kind, Geometry) and kind not in GEOMETRIES:
                hint = " Wrap a function in torchdetmetrics.geometry.Similarity." if callable(kind) else ""
                hint = " Pass an instance of the class." if isinstance(kind, type) else hint
                raise ValueError(f"iou_type: expected {list(GEOMETRIES)} or a geometry, found {kind!r}.{hint}")
            geometry = kind if isinstance(kind, Geometry) else GEOMETRIES[str(kind)]
            takes_threshold = geometry is not kind and geometry.shape_kind == "masks"
            geometry = protocol.own_geometry(geometry)
            if takes_threshold and self.mask_threshold != DEFAULT_THRESHOLD:
                geometry = replace(geometry, threshold=self.mask_threshold)  # type: ignore[type-var]
            geometries.append(geometry)
        names = [geometry.name for geometry in geometries]
        if not names or len(set(names)) < len(names):
            raise ValueError(f"iou_type: expected one or more geometries of different names, found {names}.")
        return geometries

    def _objection(self, geometries: list[Geometry]) -> str | None:
        """Return why these options do not go together, if they do not."""
        own = [getattr(each, "threshold", None) for each in geometries if each.shape_kind == "masks"]
        if own and self.mask_threshold not in (DEFAULT_THRESHOLD, *own):
            return (
                f"mask_threshold is {self.mask_threshold:g}, but the Masks object in iou_type has its own threshold, "
                f"{own[0]}. Pass iou_type='segm', or Masks({self.mask_threshold:g}) and no mask_threshold."
            )
        for geometry in geometries:
            for option, value in (("box_format", self.box_format), ("target_box_format", self.target_box_format)):
                if value not in (None, *geometry.box_formats):
                    fix = " For rotated boxes, also pass iou_type='rotated'." if value in ROTATED_FORMATS else ""
                    formats_taken = f"takes a {option} among {geometry.box_formats}"
                    return f"iou_type {geometry.name!r} {formats_taken}, found {value!r}.{fix}"
        formats = set.intersection(*(set(geometry.box_formats) for geometry in geometries))
        if not formats:
            return "One iou_type reads 'boxes' as rotated or 3-D, and another as upright. Use two metrics."
        upright = self.box_format in (None, *UPRIGHT_FORMATS) and not formats.isdisjoint(UPRIGHT_FORMATS)
        if self.nms_threshold is not None and not upright:
            return "nms_threshold needs upright boxes, as torchvision's NMS does. Suppress rotated or 3-D ones first."
        if self.iou_thresholds is not None and all(geometry.own_thresholds() for geometry in geometries):
            return (
                f"iou_thresholds do not apply to iou_type {geometries[0].name!r}, which has thresholds of its own. "
                "Give them to the geometry, as in iou_type=Centers(distances=[...])."
            )
        return None

    def _plan(self, geometry: Geometry, protocol: ResolvedProtocol) -> Plan:
        own = geometry.own_thresholds()
        given = own or as_thresholds("iou_thresholds", self.iou_thresholds or protocol.thresholds)
        thresholds = sorted(given, key=geometry.min_similarity)
        in_float32 = protocol.measurement.single_precision and not own
        minima = [_min_similarity(geometry, threshold, in_float32) for threshold in thresholds]
        minima = [math.nextafter(each, math.inf) for each in minima] if protocol.strictly_above else minima
        caps, ranges = protocol.caps_and_area_ranges(geometry)
        caps = as_caps("max_detections", caps if self.max_detections is None else self.max_detections)
        ranges = as_area_ranges("area_ranges", ranges if self.area_ranges is None else self.area_ranges)
        kept_edges, lowest = KeptEdges.NONE, minima[0]
        if self.diagnostics or self.all_overlaps:
            kept_edges = KeptEdges.NEAR
            lowest = min(lowest, 1e-300) if self.all_overlaps else geometry.diagnostic_min_similarity(lowest)
        elif any(statistic.needs_similarities for statistic in self.all_statistics):
            kept_edges = KeptEdges.MATCHED
        return Plan(
            geometry=geometry,
            protocol_name=protocol.name,
            thresholds=tuple(thresholds),
            area_names=tuple(ranges),
            lanes=Lanes(minima, [(0, protocol.largest_area), *ranges.values()]),
            measurement=replace(protocol.measurement, min_similarity=lowest, across_classes=self.diagnostics),
            rules=protocol.rules,
            assignment=protocol.assignment,
            caps=Caps(caps, protocol.cap_per),
            interpolation=protocol.interpolation,
            kept_edges=kept_edges,
            class_groups=protocol.class_groups,
            assumes_pixels=self.lenient,
        )


def _min_similarity(geometry: Geometry, threshold: float, in_float32: bool) -> float:
    """Return the similarity that reaches a threshold, which a protocol may compare in float32."""
    if not in_float32:
        return geometry.min_similarity(threshold)
    minimum = geometry.min_similarity(float(np.float32(threshold)))
    if geometry.measures_in_float32 or minimum <= 0:
        return minimum
    return minimum - float(np.spacing(np.float32(minimum))) / 2  # A float64 ratio this much lower rounds up to it.
