"""pycocotools' ``params`` and ``eval``, and the settings that the former stand for."""

from __future__ import annotations

import copyreg
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..analysis.coco_arrays import CocoArrays
from ..analysis.deferred import DeferredDict
from ..config.settings import Settings
from ..geometry.keypoints import COCO_SIGMAS, Keypoints
from ..ops.arguments import as_list
from ..protocols import COCO
from ..rules.federated import Federated
from .coco_inputs import NegativeAreas

IOU_TYPES = ("bbox", "segm", "keypoints")


def _stored(value: Any) -> Any:
    """Return a value without NumPy's types, which ``torch.load`` refuses by default. Arrays become tensors."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return torch.from_numpy(np.require(value, requirements=("C", "W")))
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    return list(map(_stored, value)) if isinstance(value, list) else value


def _restored(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.cpu().numpy()
    return list(map(_restored, value)) if isinstance(value, list) else value


class Params:
    """The parameters of an evaluation, with pycocotools' names and defaults."""

    def __init__(self, iouType: str = "segm") -> None:
        poses = _checked_type(iouType) == "keypoints"
        ranges = {"all": (0, COCO.largest_area), **COCO.area_ranges}
        if poses:
            del ranges["small"]
            self.kpt_oks_sigmas = np.array(COCO_SIGMAS)
        self.imgIds: Any = []
        self.catIds: Any = []
        self.iouThrs, self.recThrs = np.array(COCO.iou_thresholds), np.array(COCO.recall_grid)
        self.maxDets = [20] if poses else list(COCO.max_detections)
        self.areaRng, self.areaRngLbl = [list(bounds) for bounds in ranges.values()], list(ranges)
        self.useCats, self.iouType, self.useSegm = 1, iouType, None

    def __getstate__(self) -> dict[str, Any]:
        return {name: _stored(value) for name, value in vars(self).items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: _restored(value) for name, value in state.items()})


class Accumulated(DeferredDict):
    """This is ``COCOeval.eval``. It is stored in a form that ``torch.load`` opens under its defaults."""

    part: Callable[[str, int, int], np.ndarray]  # while pending: an array by name, in one area range under one cap

    @staticmethod
    def reading(arrays: CocoArrays, areas: Sequence[int], caps: Sequence[int], **ready: Any) -> Accumulated:
        """Return the ``ready`` entries, and the arrays in these area ranges and under these caps."""
        result = Accumulated.of(lambda: {k: v.numpy() for k, v in arrays.whole(areas, caps).items()}, **ready)
        result.part = lambda name, area, cap: getattr(arrays, name)([areas[area]], [caps[cap]]).numpy()[..., 0, 0]
        return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        state = [(key, _stored(value)) for key, value in self.items()]
        return copyreg.__newobj__, (type(self),), {"entries": state}  # type: ignore[attr-defined]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.update({key: _restored(value) for key, value in state["entries"]})


def _checked_type(iou_type: Any) -> str:
    if iou_type not in IOU_TYPES:
        raise ValueError(f"iouType: expected one of {IOU_TYPES}, found {iou_type!r}.")
    return iou_type


def normalize(params: Params) -> None:
    """Sort the ids and the caps, and drop repeated ids, as pycocotools' ``evaluate()`` does in place."""
    if params.useSegm is not None:
        params.iouType = "segm" if params.useSegm == 1 else "bbox"
    params.imgIds = np.unique(as_list(params.imgIds)).tolist()
    if params.useCats:
        params.catIds = np.unique(as_list(params.catIds)).tolist()
    params.maxDets = sorted(as_list(params.maxDets))


@dataclass(frozen=True, kw_only=True)
class Matching:
    """What ``params`` say about matching, as plain values in their own order."""

    iouType: str
    catIds: tuple[int, ...]
    useCats: bool
    iouThrs: tuple[float, ...]
    areaRng: tuple[tuple[float, ...], ...]
    maxDets: tuple[int, ...]
    kpt_oks_sigmas: tuple[float, ...]

    @staticmethod
    def of(params: Params) -> Matching:
        return Matching(
            iouType=_checked_type(params.iouType),
            catIds=tuple(as_list(params.catIds)),
            useCats=bool(params.useCats),
            iouThrs=tuple(np.clip(np.array(as_list(params.iouThrs), dtype=float), 0, 1).tolist()),
            areaRng=tuple(tuple(max(bound, 0) for bound in as_list(bounds)) for bounds in params.areaRng),
            maxDets=tuple(as_list(params.maxDets)),
            kpt_oks_sigmas=tuple(as_list(params.kpt_oks_sigmas)) if params.iouType == "keypoints" else (),
        )

    def settings(self, federated: bool) -> Settings:
        """Return the settings that match so. ``federated`` adds LVIS's rule on which classes were checked."""
        everything, *ranges = self._ranges()
        rules = [NegativeAreas(), *([Federated()] if federated else [])]
        try:
            return Settings(
                iou_type=Keypoints(self.kpt_oks_sigmas) if self.iouType == "keypoints" else self.iouType,
                protocol=COCO.replace(largest_area=everything[-1], ignore_key="ignore", rules=rules),
                iou_thresholds=sorted(set(self.iouThrs)),
                max_detections=self.maxDets or [None],  # type: ignore[list-item]
                area_ranges={f"range {number}": bounds for number, bounds in enumerate(ranges, 1)},  # type: ignore[misc]
                lenient=True,
            )
        except (TypeError, ValueError) as error:
            raise type(error)(f"Check iouThrs, maxDets, areaRng and kpt_oks_sigmas in params. {error}") from None

    @property
    def areas(self) -> list[int]:
        """The index of each of ``areaRng`` among the area ranges of the settings."""
        return list(map(self._ranges().index, self.areaRng))

    def _ranges(self) -> list[tuple[float, ...]]:
        """Return the distinct ranges. The first must begin at 0, and is added if it does not."""
        from_zero = self.areaRng and len(self.areaRng[0]) == 2 and self.areaRng[0][0] == 0
        return list(dict.fromkeys([*([] if from_zero else [(0, COCO.largest_area)]), *self.areaRng]))

    def changes(self, later: Matching) -> list[str]:
        """Return the parameters for which the matches that were made so do not hold. Leaving out a cap is none."""
        if set(later.maxDets) <= set(self.maxDets):
            later = replace(later, maxDets=self.maxDets)
        if not self.useCats and later.catIds == (-1,):  # as accumulate() leaves them
            later = replace(later, catIds=self.catIds)
        return [name for name, value in vars(self).items() if value != getattr(later, name)]
