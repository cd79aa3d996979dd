"""Indexes matches in the orders that statistics and analyses need. Each is computed once, when first needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..matching.matches import Matches
from ..matching.plan import KeptEdges, Plan
from ..ops.arguments import as_python
from ..ops.devices import upload
from ..ops.indexing import compact, descending_keys, nonzero_rows, owners, positions, stable_sort, take
from ..structures.edges import Edges
from ..structures.score_precision import PRECISIONS

IGNORED, FALSE_POSITIVE, TRUE_POSITIVE = 0, 1, 2  # the outcomes of a detection


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassOrder:
    """Detections by class, then by descending score, then by image and input order."""

    by_score: Tensor  # [D] the rows of all classes together
    places: Tensor | None  # [D] the places among those, unless there is only one class
    bounds: Tensor  # [K + 1] where each class begins

    @cached_property
    def rows(self) -> Tensor:
        """Return the ``[D]`` rows in this order."""
        return self.by_score if self.places is None else take(self.by_score, self.places)

    def arrange(self, values: Tensor) -> Tensor:
        """Return ``values[rows]``. For narrow values, two steps miss the cache less than ``rows`` does."""
        values = take(values, self.by_score)
        return values if self.places is None else take(values, self.places)

    def rows_at(self, places: Tensor) -> Tensor:
        """Return ``rows[places]``."""
        return take(self.by_score, places if self.places is None else take(self.places, places))


class MatchIndex:
    """One geometry's matches, with their orders, outcomes and counts.

    The K classes are all that occur or have a name, indexed by ascending id.
    """

    def __init__(self, matches: Matches, plan: Plan, names: Mapping[int, str]) -> None:
        self.matches, self.plan, self._names = matches, plan, names
        self.device = matches.device
        labels, bound = [matches.detections.label, matches.objects.label], matches.label_bound
        if bound is None:
            highest = [column.max().long() for column in labels if len(column)]
            bound = int(torch.stack(highest).max()) + 1 if highest else 1
        labels += [upload(list(names), self.device, np.int64)] if names else []
        self.classes, (self.detection_class, object_class, *_) = compact(labels, max(bound, max(names, default=0) + 1))
        self.object_class = object_class.long()
        self.class_count = len(self.classes)
        self._cache: dict[tuple[Any, ...], Any] = {}

    def cached[Result](self, function: Callable[..., Result], *arguments: Hashable) -> Result:
        """Return ``function(self, *arguments)``, which is computed once. The caller must not change it."""
        if (key := (function, *arguments)) not in self._cache:
            self._cache[key] = function(self, *arguments)
        return self._cache[key]

    @cached_property
    def class_ids(self) -> list[int]:
        return self.classes.tolist()

    @cached_property
    def class_keys(self) -> list[str | int]:
        """Return each class's name, or its id if it has none. A name that two classes share gains the id."""
        keys = [self._names.get(class_id, class_id) for class_id in self.class_ids]
        uses = Counter(map(str, keys))
        shared = {key for key in keys if isinstance(key, str) and uses[key] > 1}
        return [f"{key} ({class_id})" if key in shared else key for key, class_id in zip(keys, self.class_ids)]

    @cached_property
    def _class_indexes(self) -> dict[str | int, int]:
        return {key: class_index for keys in (self.class_ids, self.class_keys) for class_index, key in enumerate(keys)}

    def class_index(self, key: str | int) -> int:
        """Return the index of a class that a user names by id or by name."""
        key = as_python(key)
        if not isinstance(key, (str, Real)) or isinstance(key, bool) or key not in self._class_indexes:
            known = ", ".join(map(repr, self.class_keys[:10])) + (", ..." if self.class_count > 10 else "")
            raise ValueError(f"Expected the id or the name of a class ({known}), found {key!r:.80}.")
        return self._class_indexes[key]

    @cached_property
    def detection_image(self) -> Tensor:
        """Return the ``[D]`` image of each detection."""
        return owners(self.matches.images.detections.long(), len(self.matches.detections))

    @cached_property
    def object_image(self) -> Tensor:
        """Return the ``[G]`` image of each object."""
        return owners(self.matches.images.objects.long(), len(self.matches.objects))

    @cached_property
    def counted(self) -> Tensor:
        """Return ``[G, A]``, 1 where an object counts in an area range. Without pixel sizes, that is only range 0."""
        inside = self.plan.lanes.inside.astype(np.int64)
        units = self.matches.findings.units
        if units.chunks_without_sizes or (units.objects_look_relative and not self.plan.assumes_pixels):
            inside[:, 1:] = 0
        return take(upload(inside, self.device), self.matches.objects.area_bin.int())

    @cached_property
    def objects(self) -> Tensor:
        """Return the ``[A, K]`` numbers of objects that count."""
        counts = self.counted.new_zeros(self.plan.lanes.areas, self.class_count)
        return counts.scatter_add_(1, self.object_class.expand(len(counts), -1), self.counted.T)

    @cached_property
    def matched_rows(self) -> Tensor:
        """Return the ``[M]`` detection of each row of ``matched_lanes``."""
        return nonzero_rows(self.matches.detections.matched, len(self.matches.matched_lanes))

    @cached_property
    def by_score(self) -> tuple[Tensor, Tensor]:
        """Return ``[D]`` ascending keys that are equal for equal scores, and the detections' rows, best first."""
        return stable_sort(descending_keys(self.matches.detections.score))

    @cached_property
    def by_class(self) -> ClassOrder:
        """Return the detections in the order of their classes' precision-recall curves."""
        rows = self.by_score[1]
        if self.class_count <= 1:
            return ClassOrder(by_score=rows, places=None, bounds=positions(self.class_count + 1, rows) * len(rows))
        classes, order = stable_sort(take(self.detection_class, rows))
        firsts = torch.searchsorted(classes, positions(self.class_count, rows).to(classes.dtype))
        return ClassOrder(by_score=rows, places=order, bounds=torch.nn.functional.pad(firsts, (0, 1), value=len(rows)))

    def outcomes(self, threshold_index: int, area: int = 0) -> Tensor:
        """Return each detection's ``[D]`` uint8 outcome at one threshold, under no cap. Area range 0 is everything."""
        return self.cached(MatchIndex._outcomes, threshold_index, area)

    def _outcomes(self, threshold_index: int, area: int) -> Tensor:
        lanes, matched_lanes = self.plan.lanes, self.matches.matched_lanes
        outcomes = lanes.within(self.matches.detections.area_bin, area)  # FALSE_POSITIVE, or IGNORED
        of_matched = take(outcomes, self.matched_rows).masked_fill_(
            lanes.is_set(matched_lanes.matched, threshold_index, area), IGNORED
        )
        of_matched.masked_fill_(lanes.is_set(matched_lanes.true_positive, threshold_index, area), TRUE_POSITIVE)
        return outcomes.scatter_(0, self.matched_rows, of_matched)

    def within_cap(self, limit: int | None = None) -> Tensor:
        """Return ``[D]`` bool: which detections a cap, by default the largest, lets into AP."""
        return self.plan.caps.within(self.matches.detections.caps_exceeded, limit)

    def near_edges(self, purpose: str) -> Edges:
        """Return the edges between any two classes that diagnostics keep, or say that ``purpose`` needs them."""
        if self.matches.edges is None or self.plan.kept_edges is not KeptEdges.NEAR:
            raise ValueError(
                f"{purpose} needs the overlaps between classes, which were not kept. "
                "Pass diagnostics=True to the metric."
            )
        return self.matches.edges

    def matched_edges(self, threshold_index: int, area: int = 0) -> Edges:
        """Return the pairs that are a match at one threshold. The plan must keep some edges."""
        edges = self.matches.edges
        assert edges is not None and edges.matched_in is not None
        return edges.where(self.plan.lanes.is_set(edges.matched_in, threshold_index, area))

    def similarities(self, rows: Tensor, threshold_index: int, area: int = 0) -> Tensor:
        """Return the similarity of each of these matched detections to its object."""
        edges = self.matched_edges(threshold_index, area)
        return take(edges.similarity, torch.searchsorted(edges.detection, rows))

    def above_threshold(self, score: float | Tensor) -> Tensor:
        """Return ``[D]`` bool: which scores reach one score threshold, or that of their class among ``[K]``.

        The threshold is first rounded to the score's own dtype, so that a float32 0.7 reaches 0.7.
        """
        scores = self.matches.detections.score
        limit = score if isinstance(score, Tensor) else upload(score, self.device, np.float64)

        def reached(dtype: torch.dtype) -> Tensor:
            rounded = limit.to(dtype).to(scores.dtype)
            return scores >= (take(rounded, self.detection_class.int()) if rounded.ndim else rounded)

        return self.in_own_precision(reached)

    def in_own_precision(self, compare: Callable[[torch.dtype], Tensor], rows: Tensor | None = None) -> Tensor:
        """Return for each detection, or for these ``rows``, what ``compare`` gives for the dtype of its score."""
        detections = self.matches.detections
        if detections.precision is None:
            return compare(detections.score.dtype)
        codes = detections.precision if rows is None else take(detections.precision, rows)
        return torch.stack(list(map(compare, PRECISIONS))).gather(0, codes.long().unsqueeze(0)).squeeze(0)

    def weighted_objects(self, area: int, weights: Tensor) -> Tensor:
        """Return the ``[V, K]`` numbers of objects in an area range when images have ``weights [I, V]``."""
        each = (take(weights, self.object_image) * self.counted[:, area : area + 1]).T
        counts = each.new_zeros(len(each), self.class_count)
        return counts.scatter_add_(1, self.object_class.expand(len(each), -1), each)
