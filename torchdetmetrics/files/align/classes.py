"""Finds the class of the ground truth that each detection means."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ...exceptions import warn
from ..class_names import Names
from ..formats.base import Format
from ..records import Records, factorize, nfc, preview

GIVE_NAMES = "Give the list of classes as names (--names FILE)."


class ClassList:
    """The classes of the ground truth. ``listed`` is the list of classes that was given, or that lies near it.

    Attributes:
        names: The class names by id. It grows by those that only predictions name.
        labels: ``[G]`` class ids of the objects.
        declared: Whether the files or a list say which classes there are.
        known_ids: The ids that are declared or have objects, in order.
    """

    def __init__(self, targets: Records, format: Format, listed: Names | None) -> None:
        self.path, self._named, self._listed = targets.path, targets.named, listed
        self._has_ids = format.class_numbering == "id"
        own_list = None if self._has_ids or targets.categories else listed
        self.names = dict(own_list.by_number if own_list else targets.categories or {})
        self.labels, self.declared = targets.labels, bool(self.names)
        if targets.named:
            self.names = self.names or dict(enumerate(sorted(set(targets.labels))))
            self.labels = self._by_name(targets.labels)
        if own_list:
            targets.raise_for(
                ~np.isin(self.labels, list(own_list.by_number)),
                lambda row: (
                    f"expected one of the {len(own_list.by_number)} classes in {own_list.source}, "
                    f"found {targets.labels[row : row + 1].item()!r}. "
                    "Class numbers begin at 0; --names FILE takes another list."
                ),
            )
        self.known_ids = sorted({*self.names, *np.unique(self.labels).tolist()})

    def ids(self, preds: Records, format: Format, own_list: Names | None, offset: int | None) -> np.ndarray:
        """Return ``[D]`` class ids. ``own_list`` holds the classes that the numbers stand for, if that is known."""
        if preds.named or not len(preds.labels):
            return self._of_names(preds)
        if offset is not None:
            preds.raise_for(preds.labels + offset < 0, lambda row: f"class_offset {offset} takes its class below 0.")
            return preds.labels + offset
        if preds.categories and self._fits(preds.categories):
            return self._by_list(preds.labels, preds.categories)
        return self._of_ids(preds, own_list) if format.class_numbering == "id" else self._of_positions(preds, own_list)

    def by_position(self, positions: np.ndarray) -> np.ndarray:
        """Return the ids at these positions among the known ones. Positions beyond them stay beyond."""
        known = np.array(self.known_ids or [0])
        last = len(known) - 1
        return known[positions.clip(max=last)] + (positions - last).clip(min=0)

    def check_unknown(self, preds: Records, ids: np.ndarray) -> None:
        """Warn of classes that the ground truth does not declare, and raise if the detections have no others."""
        unknown = ~np.isin(ids, self.known_ids)
        if not unknown.any() or not len(self.labels):
            return
        theirs = preview(dict.fromkeys(preds.labels[unknown].tolist()))
        if unknown.all():
            ours = preview(self.names[class_id] if preds.named else class_id for class_id in self.known_ids)
            raise ValueError(
                f"{preds.path}: no class is in common with {self.path}. The predictions have {theirs}, and the ground "
                f"truth has {ours}. Pass class_offset (--class-offset N) or names (--names FILE), or ignore classes."
            )
        if self.declared:
            warn(
                f"{preds.path}: {int(unknown.sum())} of {len(ids)} predictions are of classes that {self.path} "
                f"does not list ({theirs}), and count as false positives."
            )

    def _of_names(self, preds: Records) -> np.ndarray:
        if len(preds.labels) and len(self.labels) and not self.names:
            raise ValueError(f"{preds.path}: it names its classes, and {self.path} numbers them. {GIVE_NAMES}")
        return self._by_name(preds.labels)

    def _of_ids(self, preds: Records, own_list: Names | None) -> np.ndarray:
        """Take ids as the ground truth's own, or else as Ultralytics writes them: from 1, unless a 0 occurs."""
        if self._has_ids and own_list is None:
            return preds.labels
        return self._of_positions(preds, own_list, first=1 if preds.labels.min() > 0 else 0)

    def _of_positions(self, preds: Records, own_list: Names | None, first: int = 0) -> np.ndarray:
        """Look positions up in the best list that there is: their own, one that fits, or the ground truth's."""
        positions = preds.labels - first
        if own_list is None and self._has_ids and self._listed and self._fits(self._listed.by_number):
            own_list = self._listed
        if own_list is None and self._named and not self.declared:
            raise ValueError(f"{preds.path}: it numbers its classes, and {self.path} names them. {GIVE_NAMES}")
        if own_list is not None and self.names:
            return self._by_list(positions, own_list.by_number)
        return self.by_position(positions) if self._has_ids else positions

    def _by_name(self, labels: Sequence[str] | np.ndarray) -> np.ndarray:
        """Return ids, adding a class for each new name. Case matters only if names differ in nothing else."""
        pairs = [(nfc(name), class_id) for class_id, name in reversed(self.names.items())]
        folded, ids = {name.casefold(): class_id for name, class_id in pairs}, dict(pairs)
        distinct, index = factorize(labels)
        for name in distinct:
            if name not in ids:
                ids[name] = folded.get(nfc(name).casefold(), max(self.names, default=-1) + 1)
                self.names.setdefault(ids[name], name)
        return np.array([ids[name] for name in distinct], dtype=np.int64)[index]

    def _by_list(self, numbers: np.ndarray, names: Mapping[int, str]) -> np.ndarray:
        distinct, index = np.unique(numbers, return_inverse=True)
        return self._by_name([nfc(names.get(number, number)) for number in distinct.tolist()])[index]

    def _fits(self, names: Mapping[int, str]) -> bool:
        """Return whether a list shares at least half of its names, or of the ground truth's."""
        ours, theirs = ({nfc(name).casefold() for name in each.values()} for each in (self.names, names))
        return bool(ours & theirs) and 2 * len(ours & theirs) >= min(len(ours), len(theirs))
