"""Finds the image of the ground truth that each detection is for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ...exceptions import warn
from ..formats.base import Format
from ..image_sizes import stem_of
from ..records import Records, nfc, preview

_ABSENT, _AMBIGUOUS = -1, -2


class ImageList:
    """The ``ids``, ``file_names`` and ``stems`` of the images of the ground truth.

    If its format does not list all images, then the ``pictures`` and any that only predictions name are background.
    """

    def __init__(self, targets: Records, format: Format, pictures: Collection[str]) -> None:
        self._path, self._labeled, self._pictured = targets.path, bool(targets.images), bool(pictures)
        self._has_ids, self._complete = format.image_key == "id", format.lists_all_images
        self.ids: list[Any] = list(targets.images if self._has_ids else map(nfc, targets.images))
        self.file_names: list[str] = list(targets.file_names or map(str, targets.images))
        names = targets.file_names or [""] * len(self.ids)
        self.stems = [stem_of(name) if name else nfc(image_id) for name, image_id in zip(names, self.ids)]
        if not self._complete:
            known = set(self.stems)
            self._add([stem for stem in pictures if stem not in known])

    def _add(self, stems: Sequence[str]) -> None:
        self.ids += stems
        self.file_names += stems
        self.stems += stems

    def indices(self, preds: Records, format: Format) -> np.ndarray:
        """Return ``[D]``: the index here of each detection's image."""
        by_id = self._has_ids and format.image_key == "id"
        names = preds.file_names or preds.images
        indices = next((each for each in self._attempts(preds, by_id) if (each != _ABSENT).any()), None)
        if indices is None:
            if self._labeled and preds.images:
                ours = preview(self.ids if by_id else self.stems)
                raise ValueError(
                    f"{preds.path}: no image is in common with {self._path}. The predictions are for "
                    f"{preview(names)}, and the ground truth has {ours}."
                )
            indices = np.full(len(preds.images), _ABSENT)
        if not self._complete:
            absent = np.flatnonzero(indices == _ABSENT)
            if len(absent) and self._pictured:
                warn(
                    f"{preds.path}: {len(absent)} images ({preview(names[image] for image in absent)}) have neither "
                    f"labels in {self._path} nor a picture, and count as background. Are both of one split?"
                )
            indices[absent] = len(self.ids) + np.arange(len(absent))
            self._add([stem_of(names[image]) if preds.file_names else nfc(names[image]) for image in absent])
        rows = indices[preds.image]
        preds.raise_for(
            rows == _AMBIGUOUS,
            lambda row: f"several images of {self._path} are named {names[preds.image[row]]!r:.80}. Use their ids.",
        )
        preds.raise_for(
            rows == _ABSENT,
            lambda row: (
                f"a prediction for image {names[preds.image[row]]!r:.80}, which {self._path} does not list "
                f"({int((indices == _ABSENT).sum())} such images). Check that both are of the same split."
            ),
        )
        return rows

    def _attempts(self, preds: Records, by_id: bool) -> Iterator[np.ndarray]:
        """Yield each way to pair images. File names lead, as Ultralytics makes ids of them that others may have."""
        if preds.file_names:
            yield self._by_stem(list(map(stem_of, preds.file_names)))
        if not by_id:
            yield self._by_stem(preds.images)
        by_own_id = _look_up(map(str, self.ids), map(str, preds.images))
        by_stem = self._by_stem(preds.images) if any(self.file_names) else by_own_id
        if min(by_own_id.min(initial=0), by_stem.min(initial=0)) >= 0 and (by_own_id != by_stem).any():
            warn(
                f"{preds.path}: its image ids are taken as those of {self._path}, but are also the names of "
                "other images there. If they are file names, give each record a 'file_name'."
            )
        yield by_own_id
        yield by_stem

    def _by_stem(self, keys: Sequence[Any]) -> np.ndarray:
        """Look up names, which may have their extension or be numbers: Ultralytics saves 000123 as 123."""
        indices = _look_up(self.stems, map(nfc, keys))
        if (indices == _ABSENT).any():
            bare = _look_up(self.stems, map(stem_of, keys))
            as_numbers = [str(key) if isinstance(key, int) else None for key in keys]
            unpadded = _look_up((stem.lstrip("0") or "0" for stem in self.stems), as_numbers)
            indices = np.select([indices != _ABSENT, bare != _ABSENT], [indices, bare], unpadded)
        return indices


def _look_up(own: Iterable[str], keys: Iterable[str | None]) -> np.ndarray:
    """Return the index of each key among ``own``, or ``_ABSENT`` or ``_AMBIGUOUS``."""
    own = list(own)
    table: dict[str | None, int] = {name: index for index, name in enumerate(own)}
    if len(table) < len(own):
        table |= {name: _AMBIGUOUS for name, uses in Counter(own).items() if uses > 1}
    return np.array([table.get(key, _ABSENT) for key in keys], dtype=np.int64)
