"""Columns that travel together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import upload
from ..ops.indexing import nonzero_rows, owners, renumbering, stable_order, take

T = TypeVar("T", bound="Rows")


def join(parts: Sequence[Tensor]) -> Tensor:
    """Concatenate without rounding anything. Empty parts have no say in the dtype or the shape."""
    filled = list(compress(parts, map(Tensor.numel, parts))) or parts[:1]
    if len(filled) == 1:
        return filled[0]
    if len({dtype.is_floating_point for dtype in {part.dtype for part in filled}}) > 1:
        filled = [part.double() for part in filled]
    return torch.cat(list(filled))


@dataclass(frozen=True, eq=False)
class Rows:
    """A table whose fields are tensors of one length. A field may be ``None``, then in every part alike."""

    def columns(self) -> dict[str, Tensor]:
        return {name: column for name, column in vars(self).items() if column is not None}

    def __len__(self) -> int:
        return next(iter(vars(self).values())).shape[0]

    def map(self: T, function: Callable[[Tensor], Tensor]) -> T:
        return type(self)(**{name: function(column) for name, column in self.columns().items()})

    def select(self: T, rows: Tensor) -> T:
        return self.map(lambda column: take(column, rows))

    @classmethod
    def concat(cls: type[T], parts: Sequence[T]) -> T:
        return cls(**{name: join([getattr(part, name) for part in parts]) for name in parts[0].columns()})


@dataclass(frozen=True, eq=False)
class Edges(Rows):
    """Pairs of a detection and an object that are similar enough to matter, ordered by detection."""

    detection: Tensor  # [E] int64 row
    object: Tensor  # [E] int64 row
    similarity: Tensor  # [E] float64, higher is closer
    matched_in: Tensor | None = None  # [E, F] int16: after matching, the lanes in which this pair is a match

    @staticmethod
    def empty(device: torch.device) -> Edges:
        rows = torch.zeros(0, dtype=torch.int64, device=device)
        return Edges(rows, rows, rows.double())

    @staticmethod
    def chained(parts: Sequence[Edges], rows: Sequence[tuple[int, int]]) -> Edges:
        """Return the edges of parts that have so many detections and objects each, once those are concatenated."""
        edges = Edges.concat(parts)
        sizes = np.array(rows, dtype=np.int64)
        table = upload([list(map(len, parts)), *(np.cumsum(sizes, 0) - sizes).T], edges.detection.device, np.int64)
        part = owners(table[0], len(edges))
        return replace(
            edges, detection=edges.detection + take(table[1], part), object=edges.object + take(table[2], part)
        )

    def following(self, detection_rows: Tensor, detections: int, object_rows: Tensor, objects: int) -> Edges:
        """The edges that remain when only these rows, in this order, are kept of so many."""
        detection = take(renumbering(detection_rows, detections), self.detection)
        target = take(renumbering(object_rows, objects), self.object)
        kept = nonzero_rows((detection >= 0) & (target >= 0))
        kept = take(kept, stable_order(take(detection, kept), detections))
        return replace(self, detection=detection, object=target).select(kept)
