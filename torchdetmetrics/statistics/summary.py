"""The one list of keys that ``compute``, ``value``, ``interval`` and ``compare`` read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from .base import Statistic
from .match_index import MatchIndex
from .query import Query, Selection


class Key(NamedTuple):
    """What a key's text stands for."""

    statistic: Statistic
    name: str  # the text without its class
    class_index: int | None = None


class Summary:
    """The keys of some statistics over one set of matches. A key's text is only ever looked up, never parsed."""

    def __init__(self, index: MatchIndex, statistics: Sequence[Statistic]) -> None:
        self._index, self._statistics = index, statistics
        self.overall = {name: Key(statistic, name) for statistic in statistics for name in statistic.keys(index.plan)}

    @cached_property
    def per_class(self) -> dict[str, Key]:
        """The keys such as ``map/boat``, by their text."""
        return {
            f"{name}/{class_key}": Key(statistic, name, class_index)
            for statistic in self._statistics
            for name in statistic.class_keys(self._index.plan)
            for class_index, class_key in enumerate(self._index.class_keys)
        }

    def look_up(self, texts: Iterable[str]) -> dict[str, Key]:
        """Return what each key that a user names stands for."""
        keys = {}
        for text in texts:
            if not isinstance(text, str):
                raise TypeError(f"key: expected a key of compute(), such as 'map', found {text!r:.80}.")
            if (key := self.overall.get(text) or self.per_class.get(text)) is None:
                known = ", ".join(self.overall)
                raise ValueError(f"Expected a key of compute() ({known}) or one such as 'map/<class>', found {text!r}.")
            keys[text] = key
        return keys

    def values(self, keys: Mapping[str, Key], selection: Selection, weights: Tensor | None = None) -> dict[str, Tensor]:
        """Return ``[V]`` float64 or int64 values for these keys. Only the statistics that have one are computed."""
        wanted = frozenset(key.name for key in keys.values() if key.class_index is None)
        by_class = frozenset(key.name for key in keys.values() if key.class_index is not None)
        query, plan = Query(selection=selection, weights=weights, wanted=wanted), self._index.plan
        weightings, classes = 1 if weights is None else weights.shape[1], self._index.class_count
        overall: dict[str, Tensor] = {}
        per_class: dict[str, Sequence[Tensor]] = {}
        for statistic in self._statistics:
            if names := wanted.intersection(statistic.keys(plan)):
                overall |= _checked(statistic, statistic.compute(query), names, (weightings,))
            if names := by_class.intersection(statistic.class_keys(plan)):
                columns = _checked(statistic, statistic.compute_per_class(query), names, (weightings, classes))
                per_class |= {name: column.unbind(1) for name, column in columns.items()}
        return {
            text: overall[key.name] if key.class_index is None else per_class[key.name][key.class_index]
            for text, key in keys.items()
        }


def _checked(
    statistic: Statistic, values: Mapping[str, Tensor], names: Iterable[str], shape: tuple[int, ...]
) -> dict[str, Tensor]:
    result = {}
    for name in names:
        value = values.get(name)
        if not isinstance(value, Tensor) or value.shape != shape:
            given = f"shape {list(value.shape)}" if isinstance(value, Tensor) else repr(value)
            raise ValueError(
                f"{type(statistic).__name__}: expected a tensor of shape {list(shape)} for {name!r}, found {given}. "
                "Give one value for each weighting of the images, as query.total() and query.counts do."
            )
        result[name] = value.double() if value.is_floating_point() else value.long()
    return result
