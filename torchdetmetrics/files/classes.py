"""Which of the truth's classes each prediction means, and whether the two sides seem to number them differently."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ..exceptions import warn
from .class_names import Names
from .records import Records, distinct, plain, some

_GIVE_NAMES = "Give the list of classes as names (--names FILE)."
_ENOUGH = 5  # objects that must agree with another numbering before it is more than chance


class ClassList:
    """The truth's classes: ``names`` by id, and its rows' ``labels`` as ids."""

    def __init__(self, truth: Records, names: Names | None) -> None:
        self._truth, self._listed = truth, names
        self.labels = truth.labels
        self._coco = truth.file_names is not None
        names = None if self._coco else names
        self.names = dict(truth.categories or (names.by_number if names else {}))
        self._declared, declared = bool(self.names), list(self.names)
        if truth.named:
            self.names = self.names or dict(enumerate(sorted(set(truth.labels))))
            self.labels = self._by_name(truth.labels)
        if names:
            truth.refuse(
                ~np.isin(self.labels, declared),
                lambda row: (
                    f"expected one of the {len(declared)} classes in {names.source}, "
                    f"found {truth.labels[row : row + 1].item()!r}. "
                    "Class numbers begin at 0; --names FILE takes another list."
                ),
            )
        self._known = sorted({*self.names, *np.unique(self.labels).tolist()})

    def _by_name(self, labels: Sequence[str] | np.ndarray) -> np.ndarray:
        """Case matters only between names that differ in nothing else. A name that the truth lacks is a new class."""
        pairs = [(plain(name), number) for number, name in reversed(self.names.items())]
        folded, ids = {name.casefold(): number for name, number in pairs}, dict(pairs)
        different, index = distinct(labels)
        for name in different:
            if name not in ids:
                ids[name] = folded.get(name.casefold(), max(self.names, default=-1) + 1)
                self.names.setdefault(ids[name], name)
        return np.array([ids[name] for name in different], dtype=np.int64)[index]

    def _by_list(self, numbers: np.ndarray, names: Mapping[int, str]) -> np.ndarray:
        different, index = np.unique(numbers, return_inverse=True)
        return self._by_name([plain(names.get(number, number)) for number in different.tolist()])[index]

    def _fits(self, names: Mapping[int, str]) -> bool:
        """Whether a list is of the truth's classes, give or take some."""
        ours, theirs = ({plain(name).casefold() for name in each.values()} for each in (self.names, names))
        return bool(ours & theirs) and 2 * len(ours & theirs) >= min(len(ours), len(theirs))

    def ids(self, found: Records, from_json: bool, own: Names | None, offset: int | None) -> np.ndarray:
        """Each prediction's class id. ``own`` lists the classes that its numbers stand for, if that is known."""
        if not len(found.labels):
            return np.zeros(0, dtype=np.int64)
        if found.named:
            if not self.names and len(self.labels):
                raise ValueError(
                    f"{found.path}: it names its classes, and {self._truth.path} numbers them. {_GIVE_NAMES}"
                )
            return self._by_name(found.labels)
        if offset is not None:
            found.refuse(found.labels + offset < 0, lambda row: f"class_offset {offset} takes its class below 0.")
            return found.labels + offset
        if found.categories and self._fits(found.categories):
            return self._by_list(found.labels, found.categories)
        coco = self._coco
        if from_json and coco and own is None:
            return found.labels
        numbers = found.labels - (from_json and found.labels.min() > 0)  # Ultralytics' JSON counts from 1
        if own is None and coco and self._listed and self._fits(self._listed.by_number):
            own = self._listed
        if own is None and self._truth.named and not self._declared:
            raise ValueError(f"{found.path}: it numbers its classes, and {self._truth.path} names them. {_GIVE_NAMES}")
        if own is not None and self.names:
            return self._by_list(numbers, own.by_number)
        return self._by_position(numbers) if coco else numbers

    def _by_position(self, numbers: np.ndarray) -> np.ndarray:
        """The n-th of the truth's classes. Numbers beyond them stay beyond."""
        known = np.array(self._known or [0])
        last = len(known) - 1
        return known[numbers.clip(max=last)] + (numbers - last).clip(min=0)

    def refuse_shift(self, found: Records, written: np.ndarray, ids: np.ndarray, true: np.ndarray) -> None:
        """Given, for some objects of class ``true``, the class of the best prediction on each: as written and read."""
        fixes = {
            f"Pass class_offset={offset} (--class-offset {offset}), which is added to each.": written + offset
            for offset in (0, 1, -1, 2, -2)
        }
        fixes[f"They count the truth's classes from 0, without its gaps. {_GIVE_NAMES}"] = self._by_position(written)
        fix = max(fixes, key=lambda fix: (fixes[fix] == true).sum())
        now, otherwise = ids == true, fixes[fix] == true
        gained, lost = (otherwise & ~now).sum(), (now & ~otherwise).sum()
        vacant = not np.isin(ids[otherwise], self.labels).all()  # as read, they are of classes without objects
        repeated = gained >= _ENOUGH and (vacant or len(np.unique(true[otherwise])) > 1)
        impossible = self._declared and not np.isin(ids[otherwise], self._known).all()
        if (repeated or impossible) and otherwise.sum() > len(true) / 2 and gained > 4 * lost + len(true) / 4:
            raise ValueError(
                f"{found.path}: its class ids seem shifted against those of {self._truth.path}. Of {len(true)} objects "
                f"with a prediction on them, {now.sum()} have its class, and {otherwise.sum()} would otherwise. {fix}"
            )
        if len(true) >= 4 * _ENOUGH and now.sum() < len(true) / 10 and np.isin(ids, self._known).any():
            warn(
                f"{found.path}: of {len(true)} objects with a prediction on them, only {now.sum()} have its class. "
                f"Unless the model is untrained, it numbers classes unlike {self._truth.path}. {_GIVE_NAMES}"
            )

    def mind_unknown(self, found: Records, ids: np.ndarray) -> None:
        """Classes that the truth does not have are false alarms. If all are, something else is wrong."""
        unknown = ~np.isin(ids, self._known)
        if not unknown.any() or not len(self.labels):
            return
        theirs = some(dict.fromkeys(found.labels[unknown].tolist()))
        if unknown.all():
            ours = some(self.names[number] if found.named else number for number in self._known)
            raise ValueError(
                f"{found.path}: no class is in common with {self._truth.path}. The predictions have {theirs}, and the "
                f"truth has {ours}. Pass class_offset (--class-offset N) or names (--names FILE), or ignore classes."
            )
        if self._declared:
            warn(
                f"{found.path}: {int(unknown.sum())} of {len(ids)} predictions are of classes that {self._truth.path} "
                f"does not list ({theirs}), and count as false alarms."
            )
