"""The options that every interface shares, and the check of each by itself."""

from __future__ import annotations

import difflib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Literal, TypedDict

from ..geometry.base import Geometry
from ..ops.arguments import as_class_names, as_flag, as_integer, as_list, as_number
from ..protocols import FREQUENCY_GROUPS, Protocol
from ..statistics.base import Statistic
from ..structures.box_formats import ALL_FORMATS


class MatchingOptions(TypedDict, total=False):
    """Those of :class:`Options` that also apply to a drawing, which is given its targets and its score threshold."""

    iou_type: str | Geometry | Sequence[str | Geometry] | None
    box_format: str | None
    target_box_format: str | None
    protocol: str | Protocol | None
    iou_thresholds: float | Iterable[float] | None
    max_detections: int | Iterable[int] | None
    area_ranges: Mapping[str, tuple[float, float]] | None
    statistics: Sequence[str | Statistic]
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
    ground_truth: Any
    category_ids: Sequence[int] | Mapping[int, int] | None


_OF_GROUND_TRUTH = ("ground_truth", "category_ids")


def raise_for_unknown(options: Mapping[str, Any], caller: str) -> None:
    """Refuse a keyword argument of ``caller`` that is no option, and name the nearest one that is."""
    for name in options.keys() - {*MatchingOptions.__annotations__, "score_threshold"}:
        refused = _OF_GROUND_TRUTH if name in _OF_GROUND_TRUTH else (name,)  # A caller takes both of these or neither.
        known = [each for each in Options.__annotations__ if each not in refused]
        close = difflib.get_close_matches(name, known, 1)
        fix = f"Did you mean {close[0]!r}?" if close else f"The options are {', '.join(known)}."
        raise TypeError(f"{caller} has no option {name!r}. {fix}")


def as_box_format(name: str, value: Any) -> str:
    """Return a box format's name, given that or torchvision's ``BoundingBoxFormat``."""
    box_format = str(getattr(value, "name", value)).lower()
    if box_format not in ALL_FORMATS:
        raise ValueError(f"{name}: expected one of {ALL_FORMATS}, found {value!r}.")
    return box_format


def as_thresholds(name: str, values: Any) -> tuple[float, ...]:
    """Return one or more thresholds in [0, 1]."""
    thresholds = tuple(as_number(name, value, 0, 1) for value in as_list(values))
    if not thresholds:
        raise ValueError(f"{name}: expected at least one, found none. Pass None for the protocol's.")
    return thresholds


def as_caps(name: str, values: Any) -> tuple[int, ...]:
    """Return distinct ascending caps. How many of them leave a detection out must fit one byte."""
    caps = as_list(values)
    if len(caps) > 255 or not all(
        isinstance(cap, Integral) and not isinstance(cap, bool) and int(cap) > 0 for cap in caps
    ):
        raise ValueError(f"{name}: expected up to 255 positive integers, or () for no cap, found {values!r}.")
    return tuple(sorted(set(map(int, caps))))


def as_area_ranges(name: str, ranges: Any) -> dict[str, tuple[float, float]]:
    """Return inclusive bounds by a name that can stand after ``map_``."""
    if not isinstance(ranges, Mapping):
        raise TypeError(f"{name}: expected a dict such as {{'tiny': (0, 64)}}, found {type(ranges).__name__}.")
    checked = {}
    for key, bounds in ranges.items():
        taken = not isinstance(key, str) or key.isdigit() or key in FREQUENCY_GROUPS.values()
        if taken or not key or "/" in key:
            raise ValueError(f"{name}: the name {key!r} could be mistaken for another key. Choose a word.")
        pair = [as_number(f"{name}[{key!r}]", bound, 0) for bound in as_list(bounds)]
        if len(pair) != 2 or pair[0] > pair[1] or pair[0] == math.inf:
            raise ValueError(f"{name}[{key!r}]: expected (smallest, largest) in pixels, found {bounds!r}.")
        checked[key] = (pair[0], pair[1])
    return checked


def _as_frame(name: str, value: Any) -> str:
    if value not in ("original", "padded"):
        raise ValueError(f"{name}: expected 'original', 'padded' or None, found {value!r}.")
    return str(value)


Check = Callable[[str, Any], Any]


def _unless_none(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


# For each option that can be checked by itself, the function that refuses it or returns it as a plain value.
CHECKS: dict[str, Check] = {
    "box_format": _unless_none(as_box_format),
    "target_box_format": _unless_none(as_box_format),
    "protocol": lambda name, value: "coco" if value is None else value,
    "iou_thresholds": _unless_none(as_thresholds),
    "max_detections": _unless_none(as_caps),
    "area_ranges": _unless_none(as_area_ranges),
    "statistics": lambda name, values: tuple(as_list(values)),
    "score_threshold": _unless_none(as_number),
    "class_agnostic": as_flag,
    "class_names": _unless_none(as_class_names),
    "per_class": as_flag,
    "nms_threshold": _unless_none(partial(as_number, low=0, high=1)),
    "mask_threshold": as_number,
    "diagnostics": as_flag,
    "dataset_size": _unless_none(as_integer),
    "prediction_frame": _unless_none(_as_frame),
}
