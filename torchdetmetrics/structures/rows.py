"""Keep the columns of a table in step when its rows are selected or concatenated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Self

import torch
from torch import Tensor

from ..ops.indexing import take


def join(parts: Sequence[Tensor]) -> Tensor:
    """Concatenate without rounding anything. Empty parts have no say in the dtype or the shape."""
    filled = list(compress(parts, map(Tensor.numel, parts))) or parts[:1]
    if len(filled) == 1:
        return filled[0]
    if len({dtype.is_floating_point for dtype in {part.dtype for part in filled}}) > 1:
        filled = [part.double() for part in filled]
    return torch.cat(list(filled))


@dataclass(frozen=True, eq=False, kw_only=True)
class Rows:
    """Subclasses are tables whose fields are tensors of one length. A field may be ``None``, but then in all parts."""

    def __post_init__(self) -> None:
        if len({column.shape[0] for column in vars(self).values() if column is not None}) > 1:
            lengths = {name: len(column) for name, column in self.columns().items()}
            raise ValueError(f"{type(self).__name__}: expected columns of one length, found {lengths}.")

    def columns(self) -> dict[str, Tensor]:
        """Return the fields that are not ``None``, by name."""
        return {name: column for name, column in vars(self).items() if column is not None}

    def __len__(self) -> int:
        return next(iter(self.columns().values())).shape[0]

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        """Return the table with ``function`` applied to each column."""
        return type(self)(**{name: function(column) for name, column in self.columns().items()})

    def select(self, rows: Tensor) -> Self:
        """Return these rows, in this order."""
        return self.map(lambda column: take(column, rows))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of all parts, one part after the other."""
        return cls(**{name: join([getattr(part, name) for part in parts]) for name in parts[0].columns()})
