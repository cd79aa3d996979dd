"""Each evaluation protocol as frozen data. Derive your own with :meth:`Protocol.replace`."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from .ops.arguments import as_list, as_python
from .registries import PROTOCOLS

__all__ = ["COCO", "COCO_CATEGORY_IDS", "LVIS", "LVIS_FIXED", "PRESETS", "ULTRALYTICS", "VOC07", "VOC12", "Protocol"]

_CHOICES: dict[str, tuple[str | None, ...]] = {
    "cap_per": ("class", "image", "data set"),
    "matching": ("next_best", "best_only"),
    "ties": ("last", "first"),
    "crowds": ("regions", "groups", "ignored", "dropped", "ordinary"),
    "ignore_key": (None, "difficult", "ignore"),
    "ap": ("points", "area", "trapezoid"),
}
# The category id in COCO's files of each of its 80 classes, which most models number from 0 without the gaps.
COCO_CATEGORY_IDS = tuple(sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}))
FREQUENCY_GROUPS = {"r": "rare", "c": "common", "f": "frequent"}


def _grid(first: float, last: float, points: int) -> tuple[float, ...]:
    """Return NumPy's grid to the bit, since references compare with 0.8999999999999999, not with 0.9."""
    return tuple(np.linspace(first, last, points).tolist())


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """The rules that turn overlaps into AP, as data. The defaults are COCO's.

    Attributes:
        name: Shown in tables and reports.
        iou_type: The default for the option of that name.
        geometries: The protocol's own similarities, as registered names or geometries. Each takes the place of the
            built-in geometry that it derives from.
        iou_thresholds: The default for the option of that name.
        max_detections: The default for the option of that name. Empty means no cap.
        area_ranges: The default for the option of that name. Both bounds are inclusive.
        largest_area: Anything larger is ignored.
        cap_per: Whether a cap counts the detections of one ``"class"`` in an image, those of the whole ``"image"``, or
            those of one class in the whole ``"data set"``.
        strictly_above: A similarity that equals a threshold does not reach it.
        matching: If its best object is taken, a detection tries the ``"next_best"``, or (``"best_only"``) is false.
        ties: Of objects that overlap a detection equally, the ``"last"`` or the ``"first"`` is preferred.
        crowds: What ``iscrowd`` objects are: ``"regions"`` that excuse any detection lying mostly inside them,
            ``"groups"`` that the first such detection finds and that excuse the others,
            ``"ignored"`` like VOC's difficult objects, ``"dropped"``, or ``"ordinary"`` objects.
        ignore_key: The target key that flags objects which count neither way. A ``"difficult"`` object excuses any
            number of detections, an ``"ignore"`` object one. Under ``"difficult"``, ``ignore`` means that too.
        drops_repeated: Drop the objects flagged ``repeated``: label lines that repeat an earlier one of their image.
        ap: The precision envelope is averaged at the ``"points"`` of ``recall_grid``, integrated over them by the
            ``"trapezoid"`` rule, or integrated exactly (``"area"``).
        recall_grid: Ascending recall values.
        inclusive_pixels: Add 1 to the width and height of boxes in a pixel format.
        single_precision: Measure IoU, and compare it with thresholds, in float32.
        smoothed_f1: Read ``macro_*`` where the smoothed class-mean F1 curve peaks, as Ultralytics does.
        federated: Judge a class only in images that were checked for it, and drop anything of zero area.
        class_frequencies: ``{class id: "r" | "c" | "f"}`` adds ``map_rare``, ``map_common`` and ``map_frequent``.
        class_parents: ``{class id: the ids of its parents}``. An object then also counts as one of each ancestor.
        reads_detection_areas: Whether a detection's ``area`` takes the place of its shape's.
        rules: Further :class:`~torchdetmetrics.extend.Rule` objects, which say who counts.
        statistics: Names or :class:`~torchdetmetrics.extend.Statistic` objects whose keys ``compute()`` then has.
    """

    name: str = "coco"
    iou_type: str = "bbox"
    geometries: Sequence[Any] = field(default=(), repr=False)
    iou_thresholds: Sequence[float] = _grid(0.5, 0.95, 10)
    max_detections: Sequence[int] = (1, 10, 100)
    area_ranges: Mapping[str, tuple[float, float]] = field(
        default_factory=lambda: {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}
    )
    largest_area: float = 1e10
    cap_per: Literal["class", "image", "data set"] = "class"
    strictly_above: bool = False
    matching: Literal["next_best", "best_only"] = "next_best"
    ties: Literal["last", "first"] = "last"
    crowds: Literal["regions", "groups", "ignored", "dropped", "ordinary"] = "regions"
    ignore_key: Literal["difficult", "ignore"] | None = None
    drops_repeated: bool = False
    ap: Literal["points", "area", "trapezoid"] = "points"
    recall_grid: Sequence[float] = field(default=_grid(0, 1, 101), repr=False)
    inclusive_pixels: bool = False
    single_precision: bool = False
    smoothed_f1: bool = False
    federated: bool = False
    class_frequencies: Mapping[int, str] | None = field(default=None, repr=False)
    class_parents: Mapping[int, Sequence[int]] | None = field(default=None, repr=False)
    reads_detection_areas: bool = True
    rules: Sequence[Any] = field(default=(), repr=False)
    statistics: Sequence[Any] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"Protocol.{name}: expected one of {choices}, found {getattr(self, name)!r}.")
        grid = tuple(map(float, self.recall_grid))
        fewest = 2 if self.ap == "trapezoid" else 1
        if len(grid) < fewest or list(grid) != sorted(grid) or not all(0 <= point <= 1 for point in grid):
            raise ValueError(
                f"Protocol.recall_grid: expected at least {fewest} ascending values in [0, 1], found {grid[:12]}."
            )
        # Plain values make protocols equal however their fields were spelled, and let ``torch.load`` open them.
        plain = {name: as_python(value) for name, value in vars(self).items()} | {
            "recall_grid": grid,
            "rules": tuple(self.rules),
            "geometries": tuple(as_list(self.geometries)),
            "statistics": tuple(as_list(self.statistics)),
            "iou_thresholds": tuple(as_list(self.iou_thresholds)),
            "max_detections": tuple(as_list(self.max_detections)),
            "area_ranges": {name: tuple(as_list(bounds)) for name, bounds in self.area_ranges.items()},
        }
        if self.class_frequencies is not None:
            plain["class_frequencies"] = {int(label): str(group) for label, group in self.class_frequencies.items()}
        if self.class_parents is not None:
            parents = self.class_parents.items()
            plain["class_parents"] = {int(label): tuple(map(int, as_list(own))) for label, own in parents}
        vars(self).update(plain)
        if unknown := set((self.class_frequencies or {}).values()) - set(FREQUENCY_GROUPS):
            raise ValueError(f"Protocol.class_frequencies: expected 'r', 'c' or 'f', found {unknown.pop()!r}.")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Open a stored protocol, which may be older than ``drops_repeated``."""
        vars(self).update({"drops_repeated": state["name"] == "ultralytics"} | state)

    def replace(self, **changes: Any) -> Protocol:
        """Return a copy with these fields changed."""
        return dataclasses.replace(self, **changes)


COCO = Protocol()

VOC12 = Protocol(
    name="voc12",
    iou_thresholds=(0.5,),
    max_detections=(),
    area_ranges={},
    largest_area=math.inf,
    matching="best_only",
    ties="first",
    crowds="ignored",
    ignore_key="difficult",
    ap="area",
    inclusive_pixels=True,
)

VOC07 = VOC12.replace(name="voc07", ap="points", recall_grid=_grid(0, 1, 11))

LVIS = Protocol(
    name="lvis", max_detections=(300,), cap_per="image", crowds="ordinary", ignore_key="ignore", federated=True
)

LVIS_FIXED = LVIS.replace(name="lvis_fixed", max_detections=(10_000,), cap_per="data set", reads_detection_areas=False)

# As in Ultralytics 8.4.190. Older releases may match by another rule.
ULTRALYTICS = Protocol(
    name="ultralytics",
    max_detections=(300,),
    area_ranges={},
    largest_area=math.inf,
    cap_per="image",
    ties="first",
    crowds="dropped",
    drops_repeated=True,
    ap="trapezoid",
    single_precision=True,
    smoothed_f1=True,
)

PRESETS = PROTOCOLS
