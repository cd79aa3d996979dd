"""Which of the truth's images each prediction is for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..exceptions import warn
from .image_sizes import stem_of
from .records import Records, plain, some

_ABSENT, _AMBIGUOUS = -1, -2


class ImageList:
    """The truth's images. Where it has no complete list, ``more`` and any that only predictions name are background."""

    def __init__(self, truth: Records, more: Collection[str] = ()) -> None:
        self._truth, self._pictured = truth, bool(more)
        self.ids: list[Any] = list(truth.images if truth.file_names else map(plain, truth.images))
        self.file_names: list[str] = list(truth.file_names or truth.images)
        if not truth.complete:
            known = set(self.ids)
            self._add([name for name in more if name not in known])

    @cached_property
    def stems(self) -> list[str]:
        strip = stem_of if self._truth.file_names else plain
        return [strip(name) if name else plain(image_id) for name, image_id in zip(self.file_names, self.ids)]

    def _add(self, names: Sequence[str]) -> None:
        self.ids += names
        self.file_names += names
        vars(self).pop("stems", None)

    def numbers(self, found: Records, by_id: bool) -> np.ndarray:
        """The number here of each row's image. ``by_id``: the rows carry image ids, which a COCO truth has too."""
        names = found.file_names or found.images
        numbers = next((each for each in self._attempts(found, by_id) if (each != _ABSENT).any()), None)
        if numbers is None:
            if self._truth.images and found.images:
                ours = some(self.ids if by_id and self._truth.file_names else self.stems)
                raise ValueError(
                    f"{found.path}: no image is in common with {self._truth.path}. The predictions are for "
                    f"{some(names)}, and the truth has {ours}."
                )
            numbers = np.full(len(found.images), _ABSENT)
        if not self._truth.complete:
            absent = np.flatnonzero(numbers == _ABSENT)
            if len(absent) and self._pictured:
                warn(
                    f"{found.path}: {len(absent)} images ({some(names[image] for image in absent)}) have neither "
                    f"labels in {self._truth.path} nor a picture, and count as background. Are both of one split?"
                )
            numbers[absent] = len(self.ids) + np.arange(len(absent))
            self._add([stem_of(names[image]) if found.file_names else plain(names[image]) for image in absent])
        rows = numbers[found.image]
        found.refuse(
            rows == _AMBIGUOUS,
            lambda row: (
                f"several images of {self._truth.path} are named {names[found.image[row]]!r:.80}. Use their ids."
            ),
        )
        found.refuse(
            rows == _ABSENT,
            lambda row: (
                f"a prediction for image {names[found.image[row]]!r:.80}, which {self._truth.path} does not list "
                f"({int((numbers == _ABSENT).sum())} such images). Check that both are of the same split."
            ),
        )
        return rows

    def _attempts(self, found: Records, by_id: bool) -> Iterator[np.ndarray]:
        """File names come first: Ultralytics makes ids of them, which may be other images' ids in the truth."""
        if found.file_names:
            yield self._by_stem(list(map(stem_of, found.file_names)))
        if not by_id or not self._truth.file_names:
            yield self._by_stem(found.images)
        by_own_id = _look_up(map(str, self.ids), map(str, found.images))
        by_stem = self._by_stem(found.images) if any(self.file_names) else by_own_id
        if min(by_own_id.min(initial=0), by_stem.min(initial=0)) >= 0 and (by_own_id != by_stem).any():
            warn(
                f"{found.path}: its image ids are taken as those of {self._truth.path}, but are also the names of "
                "other images there. If they are file names, give each record a 'file_name'."
            )
        yield by_own_id
        yield by_stem

    def _by_stem(self, keys: Sequence[Any]) -> np.ndarray:
        """A key may still have its extension. Ultralytics saves a name such as 000123 as the number 123."""
        numbers = _look_up(self.stems, map(plain, keys))
        if (numbers == _ABSENT).any():
            bare = _look_up(self.stems, map(stem_of, keys))
            as_numbers = [str(key) if isinstance(key, int) else None for key in keys]
            unpadded = _look_up((stem.lstrip("0") or "0" for stem in self.stems), as_numbers)
            numbers = np.select([numbers != _ABSENT, bare != _ABSENT], [numbers, bare], unpadded)
        return numbers


def _look_up(own: Iterable[str], keys: Iterable[str | None]) -> np.ndarray:
    own = list(own)
    table: dict[str | None, int] = {name: number for number, name in enumerate(own)}
    if len(table) < len(own):
        table |= {name: _AMBIGUOUS for name, uses in Counter(own).items() if uses > 1}
    return np.array([table.get(key, _ABSENT) for key in keys], dtype=np.int64)
