"""Finds the image of the ground truth that each detection is for: by name, and else by id."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from ...exceptions import warn
from ..formats.base import Format
from ..image_names import ABSENT, AMBIGUOUS, NameIndex, path_parts, without_suffix
from ..records import Records, nfc, preview


def _has_ids(records: Records, format: Format) -> bool:
    """Return whether a side's images are ids, as its format or its files say."""
    return format.image_key == "id" or records.images_are_ids


class ImageList:
    """The ``ids``, ``file_names`` and ``names`` of the images of the ground truth. A name is the better of the two.

    If its format does not list all images, then the ``pictures`` and any that only predictions name are background.
    """

    def __init__(self, targets: Records, format: Format, pictures: Sequence[str]) -> None:
        self._path, self._labeled, self._pictured = targets.path, len(targets.images), bool(pictures)
        self._has_ids = _has_ids(targets, format)
        self._only_ids = targets.images_are_ids and not targets.file_names
        self._complete = format.lists_all_images or targets.lists_all_images
        self.ids: list[Any] = list(targets.images if self._has_ids else map(nfc, targets.images))
        self.file_names: list[str] = list(targets.file_names or map(str, targets.images))
        self.names = [name or str(image_id) for name, image_id in zip(self.file_names, self.ids)]
        self._no_label_is_pictured, self._stems = False, targets.images_are_stems
        if pictures and not self._complete:
            absent = NameIndex(self.names, self._stems).find(pictures) == ABSENT
            self._no_label_is_pictured = bool(absent.all())
            self._add([name for name, unlabeled in zip(pictures, absent) if unlabeled])

    def _add(self, names: Sequence[object]) -> None:
        taken = set(self.ids)
        for name in map(nfc, names):
            image_id = name if without_suffix(name) in taken else without_suffix(name)
            taken.add(image_id)
            self.ids.append(image_id)
            self.file_names.append(image_id)
            self.names.append(name)

    def only_listed(self, preds: Records, format: Format) -> Records:
        """Return the predictions without those for other images, after a warning."""
        kept = self._paired(preds, _has_ids(preds, format))[0] != ABSENT
        if kept.all() or not kept.any():
            return preds
        others = f"{(~kept).sum():,} images that are not listed ({preview(compress(preds.images, ~kept))})"
        warn(f"{preds.path}: left out the predictions for {others}, as the data set's own script does.")
        preds.notes.append(f"left out {others}")
        return preds.of_images(kept)

    def indices(self, preds: Records, format: Format) -> tuple[np.ndarray, str]:
        """Return ``[I]`` the index here of each of their images, and in a few words how the images were paired."""
        names = preds.file_names or preds.images
        has_ids = _has_ids(preds, format)
        indices, how = self._paired(preds, has_ids)
        found = indices[indices != ABSENT]
        on_pictures_alone = self._no_label_is_pictured and (found >= self._labeled).all()
        if self._labeled and preds.images and (not len(found) or on_pictures_alone):
            ours = self.ids if how == "by id" and has_ids and not preds.file_names else self.names
            raise ValueError(
                f"{preds.path}: no image is in common with {self._path}. The predictions are for "
                f"{preview(names)}, and the ground truth has {preview(ours)}. Check that both are of the same split."
            )
        if not self._complete and len(absent := np.flatnonzero(indices == ABSENT)):
            if self._pictured:
                warn(
                    f"{preds.path}: {len(absent)} images ({preview(names[image] for image in absent)}) have neither "
                    f"labels in {self._path} nor a picture, and count as background. Are both of one split?"
                )
            indices[absent] = len(self.ids) + np.arange(len(absent))
            self._add([names[image] for image in absent])
            how += f", {len(absent):,} without labels as background"
        rows = indices[preds.image]
        preds.raise_for(
            rows == AMBIGUOUS,
            lambda row: (
                f"the name {names[preds.image[row]]!r:.80} does not single out one image on each side, here and in "
                f"{self._path}. Give the images the same folders and extensions on both sides."
            ),
        )
        preds.raise_for(
            rows == ABSENT,
            lambda row: (
                f"a prediction for image {names[preds.image[row]]!r:.80}, which {self._path} does not list "
                f"({int((indices == ABSENT).sum())} such images). Check that both are of the same split."
            ),
        )
        return indices, how

    def ids_as_names(self, preds: Records, by_id: np.ndarray) -> np.ndarray | None:
        """Return ``[I]`` other indices than those ``by_id``, if all of the predictions' ids are file names here too."""
        if preds.file_names or self._names_repeat_ids(by_id):
            return None
        as_names = NameIndex(self.names, self._stems).find(preds.images, stems=True)
        return as_names if (as_names >= 0).all() and (as_names != by_id).any() else None

    def _names_repeat_ids(self, images: np.ndarray) -> bool:
        """Return whether the first of these images are named after their ids, as COCO's are."""
        return all(PurePosixPath(self.names[n]).stem.lstrip("0") == str(self.ids[n]).lstrip("0") for n in images[:20])

    def _paired(self, preds: Records, has_ids: bool) -> tuple[np.ndarray, str]:
        """Names lead, since Ultralytics makes ids of them that other images may have."""
        index = NameIndex(self.names, self._stems)
        by_id = has_ids and self._has_ids
        ids_lead = by_id and self._only_ids and (self._by_id(preds.images) >= 0).any()
        if (preds.file_names or not has_ids) and not ids_lead:
            names = preds.file_names or preds.images
            by_name = index.find(names, stems=preds.images_are_stems)
            repeated = (by_name == AMBIGUOUS).any() or (has_ids and len(set(map(path_parts, names))) < len(names))
            if (by_name != ABSENT).any() and not (repeated and by_id):
                return by_name, "by name"
        own = self._by_id(preds.images)
        if (own >= 0).all() and (self._has_ids or self._names_repeat_ids(own)):
            return own, "by id"
        as_names = index.find(preds.images, stems=True)
        names_fit_better = (as_names != ABSENT).sum() > (own >= 0).sum() or not self._has_ids
        return (as_names, "by name") if names_fit_better else (own, "by id")

    def _by_id(self, ids: Sequence[Any]) -> np.ndarray:
        """The number 7 and the texts "7" and "007" are one id, unless the ground truth has several of them."""
        table = {str(image_id): index for index, image_id in enumerate(self.ids)}
        if any(str(image_id) not in table for image_id in ids):
            table = {text.lstrip("0") or "0": index for text, index in table.items() if text.isdecimal()} | table
        return np.array(
            [table.get(text, table.get(text.lstrip("0") or "0", ABSENT)) for text in map(str, ids)], np.int64
        )
