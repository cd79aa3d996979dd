"""What matching leaves behind: scores, classes and outcomes. Only diagnostics keep a box of each shape.

``Matches`` is a mergeable value. Concatenating the matches of two sets of images gives the matches of their union,
which is why batching and sharding cannot change a result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from ..geometry.units import UnitStats
from ..ops.devices import upload
from ..ops.indexing import nonzero_rows, spans, starts, take, tally
from ..rules.caps import Caps
from ..structures.edges import Edges
from ..structures.rows import Rows
from ..structures.score_precision import joined_precisions
from ..structures.tally import Tally
from .lanes import Lanes


@dataclass(frozen=True, eq=False, kw_only=True)
class Images(Rows):
    """One row per image. The rows of the other tables come image after image, so these counts tell whose they are."""

    detections: Tensor  # [I] int32 count
    objects: Tensor  # [I] int32 count
    broken: Tensor  # [I] int32 count of broken detections
    fingerprint: Tensor | None = None  # [I] int64 hash of the targets, for as long as ranks are being merged
    sketch: Tensor | None = None  # [I, 3] summary of the predictions, likewise
    frame: Tensor | None = None  # [I, 2] with diagnostics, the height and width that outlines lie in, or NaN


@dataclass(frozen=True, eq=False, kw_only=True)
class Objects(Rows):
    """One row per object."""

    label: Tensor
    area_bin: Tensor  # IGNORED_BIN if the object never counts
    place: Tensor | None = None  # int32: with diagnostics, its index among the image's objects as they were passed
    outline: Tensor | None = None  # float64: with diagnostics, a box around its shape; see outlines.py


@dataclass(frozen=True, eq=False, kw_only=True)
class Detections(Rows):
    """One row per detection, within an image by descending score."""

    score: Tensor  # in the dtype that it came in
    label: Tensor
    area_bin: Tensor  # IGNORED_BIN if the detection is never a false positive
    caps_exceeded: Tensor  # uint8: how many of the caps leave it out
    matched: Tensor  # bool: it has a row in MatchedLanes
    precision: Tensor | None = None  # uint8 code of the score's own dtype, if the images differ in that
    place: Tensor | None = None  # as for objects
    outline: Tensor | None = None

    @classmethod
    def concat(cls, parts: Sequence[Detections]) -> Detections:
        if precisions := joined_precisions([part.score for part in parts], [part.precision for part in parts]):
            parts = [replace(part, precision=own) for part, own in zip(parts, precisions)]
        return super().concat(parts)


@dataclass(frozen=True, eq=False, kw_only=True)
class MatchedLanes(Rows):
    """One row for each of the M detections that are matched in some lane."""

    matched: Tensor  # [M, F] int16: the lanes in which it took an object
    true_positive: Tensor  # [M, F] int16: those in which that object counts


@dataclass(frozen=True, kw_only=True)
class Findings(Tally):
    """What was noticed while matching, for the checks of the whole data set. The integers count chunks."""

    units: UnitStats = field(default_factory=UnitStats)
    may_have_broken: int = 0
    may_exceed_cap: int = 0
    rounded_targets: int = 0
    guessed_padding: int = 0  # The labels were unpadded by a guess, without a pixel mask.


@dataclass(frozen=True, eq=False, kw_only=True)
class Matches:
    """The result of matching I images under one plan.

    Attributes:
        edges: Those that the plan keeps, by detection and then by preference.
        ids: The images' ids as int64 or strings, if each has one.
        label_bound: All labels are below it. Where it is known, it saves a host sync.
    """

    images: Images
    objects: Objects
    detections: Detections
    matched_lanes: MatchedLanes
    edges: Edges | None = None
    ids: np.ndarray | None = None
    label_bound: int | None = None
    findings: Findings

    @property
    def device(self) -> torch.device:
        return self.images.objects.device

    @staticmethod
    def concat(parts: Sequence[Matches]) -> Matches:
        """Return the matches of all parts' images, one part after the other."""
        parts = [part for part in parts if len(part.images)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        edges = [part.edges for part in parts if part.edges is not None]
        rows = [(len(part.detections), len(part.objects)) for part in parts]
        ids = [part.ids for part in parts if part.ids is not None]
        bounds = [part.label_bound for part in parts if part.label_bound is not None]
        return Matches(
            images=Images.concat([part.images for part in parts]),
            objects=Objects.concat([part.objects for part in parts]),
            detections=Detections.concat([part.detections for part in parts]),
            matched_lanes=MatchedLanes.concat([part.matched_lanes for part in parts]),
            edges=Edges.chained(edges, rows) if edges else None,
            ids=np.concatenate(ids) if len(ids) == len(parts) else None,
            label_bound=max(bounds) if len(bounds) == len(parts) else None,
            findings=sum((part.findings for part in parts), Findings()),
        )

    def select_images(self, order: np.ndarray) -> Matches:
        """Return these images, in this order."""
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
        """Return these detections and objects, which ``images`` counts."""
        detections = self.detections.select(detection_rows)
        matched_rows = self.matched_lane_rows(take(detection_rows, nonzero_rows(detections.matched)))
        edges = self.edges
        if edges is not None:
            edges = edges.following(detection_rows, len(self.detections), object_rows, len(self.objects))
        return replace(
            self,
            images=images,
            objects=self.objects.select(object_rows),
            detections=detections,
            matched_lanes=self.matched_lanes.select(matched_rows),
            edges=edges,
        )

    def with_data_set_caps(self, caps: Caps) -> Matches:
        """Return the matches of a whole data set, with any caps applied that count over all of its images."""
        if caps.per != "data set" or not caps.limits:
            return self
        exceeded = caps.count_exceeded_in_data_set(self.detections.score, self.detections.label, self.label_bound)
        detections = replace(self.detections, caps_exceeded=exceeded)
        return replace(self, detections=detections, findings=self.findings + Findings(may_exceed_cap=1))

    def without_fingerprints(self) -> Matches:
        """Return the matches without what served only to merge the ranks."""
        return replace(self, images=replace(self.images, fingerprint=None, sketch=None))

    def true_positives_per_image(self, lanes: Lanes, among_best: Tensor | None = None) -> Tensor:
        """Return ``[I]`` true positives, summed over the thresholds, optionally ``among_best`` so many detections."""
        rows, ends = nonzero_rows(self.detections.matched), self.images.detections.cumsum(0)
        image, counts = torch.searchsorted(ends, rows, right=True), lanes.count(self.matched_lanes.true_positive)
        if among_best is not None:
            counts.masked_fill_(rows >= take(ends - self.images.detections + among_best, image), 0)
        return tally(image, len(self.images), counts)

    def matched_lane_rows(self, detection_rows: Tensor) -> Tensor:
        """Return where these matched detections stand in ``matched_lanes``."""
        return take(self.detections.matched.cumsum(0, dtype=torch.int32), detection_rows).sub_(1)
