"""The inside of the stand-ins for pycocotools: from predictions and ``params`` to matches, and on to ``eval``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar

from ..analysis.checks import checked_results
from ..analysis.coco_arrays import CocoArrays
from ..ops.arguments import as_list
from ..state.accumulator import Accumulator
from ..statistics.match_index import MatchIndex
from ..structures.instances import Batch, Instances
from .coco_inputs import CocoTruth, read_detections, read_targets
from .coco_params import Accumulated, Matching, Params, normalize


class StandIn:
    """A class that says so when it is asked for a member of its original that it does not have."""

    _NOT_OFFERED: ClassVar[tuple[str, ...]] = ()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in self._NOT_OFFERED:
                raise AttributeError(self._not_offered(name))
            if hasattr(type(self), name):  # A property has raised, and its own error says more.
                return object.__getattribute__(self, name)
            raise AttributeError(f"torchdetmetrics' {type(self).__name__} does not offer {name!r}.")

    def _not_offered(self, name: str) -> str:
        return (
            f"torchdetmetrics' {type(self).__name__} does not offer {name!r}, since it matches all images at once and "
            "keeps no record for each. For results by image use torchdetmetrics.evaluate(), for another overlap its "
            "iou_type=Similarity(...), or else keep the original class."
        )

    def _refuse_arguments(self, others: Mapping[str, Any]) -> None:
        for name in others:
            raise TypeError(f"torchdetmetrics' {type(self).__name__} does not offer the argument {name!r}. Use params.")

    def _refuse_replaced_members(self) -> None:
        """Raise if a subclass or a caller has supplied a step of the original, which would be passed over."""
        for name in self._NOT_OFFERED:
            if hasattr(type(self), name) or vars(self).get(name):
                raise NotImplementedError(f"The supplied {name!r} would have no effect. {self._not_offered(name)}")


@dataclass(frozen=True, eq=False)
class Matched:
    """The matches of some images, and the parameters that they were made under."""

    index: MatchIndex
    matching: Matching
    image_ids: list[Any]

    def accumulate(self, params: Params) -> Accumulated:
        """Return ``eval``. Since the matching, ``params`` may have got another recall grid, or fewer caps."""
        now = Matching.of(params)
        if changed := self.matching.changes(now) + ["imgIds"] * (as_list(params.imgIds) != self.image_ids):
            raise ValueError(
                f"accumulate(): expected the params under which the images were matched, found another {changed[0]}. "
                "Set it before evaluate(), or in a CocoEvaluator before update()."
            )
        if not now.useCats:
            params.catIds = [-1]
        classes, grid = list(map(int, now.catIds)) if now.useCats else [0], as_list(params.recThrs)
        counts = [len(now.iouThrs), len(grid), len(classes), len(now.areaRng), len(now.maxDets)]
        arrays, date = CocoArrays(self.index, now.iouThrs, classes, grid), f"{datetime.now():%Y-%m-%d %H:%M:%S}"
        return Accumulated.reading(arrays, now.areas, now.maxDets, params=params, counts=counts, date=date)


class Run:
    """The predictions for one ``iouType``. It takes over the targets that an ``earlier`` run has read from ``coco``."""

    def __init__(self, coco: Any, federated: bool, earlier: Run | None = None) -> None:
        self._coco, self._federated = coco, federated
        same = earlier is not None and earlier._coco is coco and earlier._federated == federated
        self._targets: dict[Any, Instances] = earlier._targets if earlier is not None and same else {}
        self._current: tuple[Matching, Accumulator] | None = None

    def read(self, predictions: Mapping[Any, Any], params: Params) -> list[Batch]:
        """Return a batch for :meth:`extend`. The ``params`` are looked at for the first, and again in :meth:`match`."""
        accumulator = self._current[1] if self._current and self._current[1].batches else self._follow(params)[1]
        return accumulator.read(predictions, None) if predictions else []

    def extend(self, batches: Sequence[Batch]) -> None:
        assert self._current is not None
        self._current[1].extend(batches)

    def match(self, params: Params, sync: bool) -> Matched:
        """Return the matches of all batches, and put their images into ``params``."""
        matching, accumulator = self._follow(params)
        index = _matched(accumulator, sync)
        params.imgIds = [] if index.matches.ids is None else index.matches.ids.tolist()
        return Matched(index, matching, list(params.imgIds))

    def match_results(self, results: Any, params: Params) -> Matched:
        """Return the matches of a ``loadRes()`` object, in the images of ``params``."""
        matching = Matching.of(params)
        settings = matching.settings(self._federated)
        targets = read_targets(self._coco, settings, matching.catIds, params.imgIds)
        accumulator = Accumulator(settings, ground_truth=_truth(targets, matching))
        accumulator.add(read_detections(results, settings, matching.catIds, targets), targets)
        return Matched(_matched(accumulator, sync=False), matching, list(params.imgIds))

    def _follow(self, params: Params) -> tuple[Matching, Accumulator]:
        """Return the batches so far under the params as they are now."""
        normalize(params)
        matching, batches = Matching.of(params), self._current[1].batches if self._current else []
        if self._current and self._current[0] == matching:
            return self._current
        if self._current and batches:
            _raise_if_too_late(self._current[0], matching)
        settings = matching.settings(self._federated)
        if (key := (matching.iouType, matching.catIds)) not in self._targets:
            self._targets = {key: read_targets(self._coco, settings, matching.catIds)}
        self._current = matching, Accumulator(settings, batches, _truth(self._targets[key], matching))
        return self._current


def _truth(targets: Instances, matching: Matching) -> CocoTruth:
    return CocoTruth(targets, pooled=None if matching.useCats else list(map(int, matching.catIds)))


def _matched(accumulator: Accumulator, sync: bool) -> MatchIndex:
    return checked_results(accumulator.matches(sync=sync), accumulator.settings, warn_of_caps=False)[0].index


def _raise_if_too_late(then: Matching, now: Matching) -> None:
    """Masks are measured in ``update()``, which keeps only the pairs that could match under the params of then."""
    late = ["iouType"] * (then.iouType != now.iouType)
    if then.iouType == "segm":
        fewer_classes = now.useCats and set(now.catIds) <= set(then.catIds)
        late += ["useCats"] * (then.useCats != now.useCats) + ["iouThrs"] * (min(now.iouThrs) < min(then.iouThrs))
        late += ["catIds"] * (then.catIds != now.catIds and not fewer_classes)
    if late:
        raise ValueError(
            f"params.{late[0]}: expected the value at the first update(), {getattr(then, late[0])!r:.80}, since the "
            f"shapes have been measured under it, found {getattr(now, late[0])!r:.80}. Set it before update()."
        )
