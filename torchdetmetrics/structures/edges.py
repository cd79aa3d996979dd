"""Edges are the pairs of a detection and an object that are similar enough to matter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import upload
from ..ops.indexing import nonzero_rows, owners, renumbering, stable_order, take
from .rows import Rows


@dataclass(frozen=True, eq=False, kw_only=True)
class Edges(Rows):
    """This table holds E pairs of a detection and an object, ordered by detection."""

    detection: Tensor  # [E] int64 row of the detection
    object: Tensor  # [E] int64 row of the object
    similarity: Tensor  # [E] float64, higher is closer
    matched_in: Tensor | None = None  # [E, F] int16; after matching, the lanes in which the pair is a match

    @staticmethod
    def empty(device: torch.device) -> Edges:
        """Return no edges."""
        rows = torch.zeros(0, dtype=torch.int64, device=device)
        return Edges(detection=rows, object=rows, similarity=rows.double())

    @staticmethod
    def reaching(min_similarity: float, *, detection: Tensor, object: Tensor, similarity: Tensor) -> Edges:
        """Return those of these pairs whose similarity reaches the minimum."""
        edges = Edges(detection=detection, object=object, similarity=similarity.double())
        return edges.where(edges.similarity >= min_similarity)

    @staticmethod
    def chained(parts: Sequence[Edges], rows: Sequence[tuple[int, int]]) -> Edges:
        """Concatenate the edges of several parts, and renumber them to suit the parts' concatenated rows.

        ``rows`` holds each part's numbers of detections and objects.
        """
        edges = Edges.concat(parts)
        sizes = np.array(rows, dtype=np.int64)
        table = upload([list(map(len, parts)), *(np.cumsum(sizes, 0) - sizes).T], edges.detection.device, np.int64)
        part = owners(table[0], len(edges))
        return replace(
            edges, detection=edges.detection + take(table[1], part), object=edges.object + take(table[2], part)
        )

    def where(self, flags: Tensor) -> Edges:
        """Return the edges that are flagged. This is a host sync."""
        return self.select(nonzero_rows(flags))

    def following(self, detection_rows: Tensor, detections: int, object_rows: Tensor, objects: int) -> Edges:
        """Return the edges that remain, renumbered, when only these rows are kept, in this order.

        ``detections`` and ``objects`` are the numbers of rows before the selection.
        """
        detection = take(renumbering(detection_rows, detections), self.detection)
        object = take(renumbering(object_rows, objects), self.object)
        kept = nonzero_rows((detection >= 0) & (object >= 0))
        kept = take(kept, stable_order(take(detection, kept), detections))
        return replace(self, detection=detection, object=object).select(kept)
