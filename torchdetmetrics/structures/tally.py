"""Tallies are counts that add up over batches and ranks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True, kw_only=True)
class Tally:
    """Subclasses are records of integers or of further tallies, which ``+`` adds field by field."""

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: count + getattr(other, name) for name, count in vars(self).items()})
