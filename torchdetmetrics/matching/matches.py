"""What matching leaves behind: everything that any later analysis needs, and no geometry.

``Matches`` is a mergeable value. Concatenating the matches of two sets of images gives the matches of their union,
which is why batching and sharding cannot change a result.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import upload
from ..ops.indexing import nonzero_rows, spans, starts, take, tally
from ..structures.rows import Edges, Rows
from ..structures.score_precision import joined_precisions
from .lanes import Lanes


@dataclass(frozen=True, eq=False)
class Images(Rows):
    """The rows of the other tables come image after image, so counts tell whose they are."""

    detections: Tensor  # int32 count
    objects: Tensor  # int32 count
    broken: Tensor  # int32 count of broken predictions
    fingerprint: Tensor | None = None  # int64 hash of the targets, for as long as ranks are being merged
    sketch: Tensor | None = None  # [images, 3] summary of the predictions, likewise


@dataclass(frozen=True, eq=False)
class Objects(Rows):
    label: Tensor
    area_bin: Tensor  # its area (see lanes.py); 0 if it never counts


@dataclass(frozen=True, eq=False)
class Detections(Rows):
    """Within an image, by descending score."""

    score: Tensor  # in the dtype that it came in
    label: Tensor
    area_bin: Tensor  # its area; 0 if it is never a false positive
    caps_exceeded: Tensor  # uint8: how many of the caps leave it out
    matched: Tensor  # bool: it has a row in Outcomes
    precision: Tensor | None = None  # uint8 code of the score's own dtype, if the images differ in that

    @classmethod
    def concat(cls, parts: Sequence[Detections]) -> Detections:
        if precisions := joined_precisions([part.score for part in parts], [part.precision for part in parts]):
            parts = [replace(part, precision=own) for part, own in zip(parts, precisions)]
        return super().concat(parts)


@dataclass(frozen=True, eq=False)
class MatchedLanes(Rows):
    """One row for each detection that is matched in some lane, as int16 fields ``[M, F]``."""

    matched: Tensor  # the lanes in which it took an object
    true_positive: Tensor  # those in which that object counts


_TABLES: dict[str, type[Rows]] = {
    "images": Images,
    "objects": Objects,
    "detections": Detections,
    "outcomes": MatchedLanes,
    "edges": Edges,
}


@dataclass(frozen=True, eq=False)
class Matches:
    images: Images
    objects: Objects
    detections: Detections
    matched_lanes: MatchedLanes
    edges: Edges | None  # with diagnostics: all near pairs, of any two classes, in greedy order
    ids: np.ndarray | None  # of the images, int64 or str, if each has one
    evidence: Counter[str]  # on the units (see geometry/units.py), and on what review.py need look into

    @property
    def device(self) -> torch.device:
        return self.images.objects.device

    @staticmethod
    def concat(parts: Sequence[Matches]) -> Matches:
        parts = [part for part in parts if len(part.images)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        edges = [part.edges for part in parts if part.edges is not None]
        rows = [(len(part.detections), len(part.objects)) for part in parts]
        ids = [part.ids for part in parts if part.ids is not None]
        return Matches(
            Images.concat([part.images for part in parts]),
            Objects.concat([part.objects for part in parts]),
            Detections.concat([part.detections for part in parts]),
            MatchedLanes.concat([part.matched_lanes for part in parts]),
            Edges.chained(edges, rows) if edges else None,
            np.concatenate(ids) if len(ids) == len(parts) else None,
            sum((part.evidence for part in parts), Counter()),
        )

    def select_images(self, order: np.ndarray) -> Matches:
        """These images, in this order."""
        if np.array_equal(order, np.arange(len(self.images))):
            return self
        chosen = upload(order, self.device, np.int64)
        images = self.images.select(chosen)
        totals = torch.stack([images.detections.sum(), images.objects.sum()]).tolist()
        detection_rows, object_rows = (
            spans(take(starts(counts.long()), chosen), take(counts, chosen).long(), total)[1]
            for counts, total in zip((self.images.detections, self.images.objects), totals)
        )
        ids = None if self.ids is None else self.ids[order]
        return replace(self.select_rows(detection_rows, object_rows, images), ids=ids)

    def select_rows(self, detection_rows: Tensor, object_rows: Tensor, images: Images) -> Matches:
        """These detections and objects, which ``images`` counts."""
        detections = self.detections.select(detection_rows)
        matched_lanes = self.matched_lanes.select(
            self.matched_lane_rows(take(detection_rows, nonzero_rows(detections.matched)))
        )
        edges = self.edges
        if edges is not None:
            edges = edges.following(detection_rows, len(self.detections), object_rows, len(self.objects))
        return Matches(
            images, self.objects.select(object_rows), detections, matched_lanes, edges, self.ids, self.evidence
        )

    def without_fingerprints(self) -> Matches:
        """Return the matches without what served only to merge the ranks."""
        return replace(self, images=replace(self.images, fingerprint=None, sketch=None))

    def hits_per_image(self, lanes: Lanes, among_best: Tensor | None = None) -> Tensor:
        """Return each image's true positives, summed over the thresholds, optionally ``among_best`` so many only."""
        rows, ends = nonzero_rows(self.detections.matched), self.images.detections.cumsum(0)
        image, hits = torch.searchsorted(ends, rows, right=True), lanes.count(self.matched_lanes.true_positive)
        if among_best is not None:
            hits *= rows < take(ends - self.images.detections + among_best, image)
        return tally(image, len(self.images), hits)

    def matched_lane_rows(self, detection_rows: Tensor) -> Tensor:
        """Where matched detections stand in ``outcomes``."""
        return take(self.detections.matched.cumsum(0, dtype=torch.int32), detection_rows).sub_(1)

    def flatten(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """As named tensors and plain JSON values, to be sent or stored."""
        tables = {name: getattr(self, name) for name in _TABLES if getattr(self, name) is not None}
        tensors = {f"{name}.{key}": column for name, rows in tables.items() for key, column in rows.columns().items()}
        values: dict[str, Any] = {"evidence": dict(self.evidence)}
        if self.ids is not None and self.ids.dtype.kind == "U":
            values["ids"] = self.ids.tolist()
        elif self.ids is not None:
            tensors["ids"] = upload(self.ids, self.device)
        return tensors, values

    @staticmethod
    def unflatten(tensors: Mapping[str, Tensor], values: Mapping[str, Any]) -> Matches:
        tables: dict[str, Any] = {}
        for name, kind in _TABLES.items():
            columns = {key.split(".")[1]: column for key, column in tensors.items() if key.startswith(f"{name}.")}
            tables[name] = kind(**columns) if columns else None
        ids = tensors["ids"].cpu().numpy() if "ids" in tensors else None
        ids = np.array(values["ids"], dtype=str) if "ids" in values else ids
        return Matches(**tables, ids=ids, evidence=Counter(values["evidence"]))
