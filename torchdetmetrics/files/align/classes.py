"""Finds the class of the ground truth that each detection means."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from ...exceptions import warn
from ..class_names import Names
from ..formats.base import Format
from ..records import Records, factorize, nfc, preview
from ..spelling import option

_BETWEEN_WORDS = re.compile(r"(?<=[^\W_])[\s_-]+(?=[^\W_])")
_BACKGROUNDS = ("background", "bg", "n/a", "none", "unlabeled")


def folded(name: str) -> str:
    """Return a name without its letter case, and with a blank for whatever joins two of its words."""
    return _BETWEEN_WORDS.sub(" ", nfc(name).casefold())


def _numbers_by_name(names: Mapping[int, str], fold: bool = True) -> dict[str, list[int]]:
    numbers = defaultdict(list)
    for number, name in sorted(names.items()):
        numbers[folded(name) if fold else nfc(name)].append(number)
    return dict(numbers)


def raise_for_other_order(given: Names, own: Names) -> None:
    """Refuse a list that numbers the classes otherwise than the one that lies with the labels."""
    ours, theirs = _numbers_by_name(own.by_number), _numbers_by_name(given.by_number)
    if moved := [name for name in ours if theirs.get(name, ours[name]) != ours[name]]:
        raise ValueError(
            f"{given.source} lists the classes in another order than the labels' own {own.source} ({preview(moved)}). "
            f"If it is the model's list, give it as {option('prediction_names')}. If it is to replace the labels' "
            f"list, give it as both {option('names')} and {option('prediction_names')}."
        )


class ClassList:
    """The classes of the ground truth. ``listed`` is the list of classes that was given, or that lies near it.

    Attributes:
        names: The class names by id. It grows by those that only predictions name.
        labels: ``[G]`` class ids of the objects.
        declared: Whether the files or a list say which classes there are.
        is_alphabetical: Whether the ids are only the order of the names, since the files give no numbers.
        known_ids: The ids that are declared or have objects, in order.
        only_declared: Whether predictions of other classes are left out.
        source: In a few words, where the names come from.
    """

    def __init__(self, targets: Records, format: Format, listed: Names | None) -> None:
        self.path, self.has_ids = targets.path, format.class_numbering == "id"
        written = sorted(set(targets.labels)) if targets.named else []
        own_list = None if self.has_ids or targets.categories else listed
        self.listed, self.names = listed, dict(own_list.by_number if own_list else targets.categories or {})
        self.labels, self.declared = targets.labels, bool(self.names)
        self._aliases, self.only_declared = targets.aliases, targets.only_declared_classes
        self._in_table_of_ids = targets.numbers_are_ids and not targets.named
        self.is_alphabetical = targets.named and not self.declared
        self.source = f"named by {own_list.source}" if own_list else "" if self.names or written else "without names"
        if targets.named:
            self.names = self.names or dict(enumerate(written))
            self.labels = self._by_name(targets)
            alike = [ids for ids in _numbers_by_name(self.names).values() if len(ids) > 1 and not self.declared]
            if alike:
                warn(
                    f"{self.path}: the classes {preview(self.names[each] for each in alike[0])} differ only in letter "
                    f"case or joining, and count as two. If they are one, list only one of them in {option('names')}."
                )
        if own_list:
            targets.raise_for(
                ~np.isin(self.labels, list(own_list.by_number)),
                lambda row: (
                    f"expected one of the {len(own_list.by_number)} classes in {own_list.source}, "
                    f"found {targets.labels[row : row + 1].item()!r}. "
                    f"Class numbers begin at 0; {option('names')} takes another list."
                ),
            )
        self.known_ids = sorted({*self.names, *np.unique(self.labels).tolist()})

    def ids(
        self, preds: Records, format: Format, stated: Names | None, fallback: Names | None, offset: int | None
    ) -> tuple[np.ndarray, str]:
        """Return ``[D]`` class ids, and in a few words how they were found.

        Args:
            stated: The list that the user says the predictions' numbers stand for.
            fallback: The list to use unless they declare their own.
        """
        if preds.named or not len(preds.labels):
            if len(preds.labels) and len(self.labels) and not self.names:
                raise ValueError(
                    f"{preds.path}: it names its classes, and {self.path} numbers them. {give_list('names')}"
                )
            return self._by_name(preds), "by name"
        if stated and not self.names and len(self.labels):
            raise ValueError(
                f"{self.path}: its classes have no names to pair {stated.source} with. {give_list('names')}"
            )
        if offset is not None:
            declared = Names(str(preds.path), preds.categories) if preds.categories else None
            if own_list := stated or ((declared or fallback) if self.is_alphabetical else None):
                ids = self._by_list(preds.labels + offset, own_list.by_number)
                return ids, f"by their names in {own_list.source}, plus {offset}"
            return preds.labels + offset, f"by number{' in alphabetical order' * self.is_alphabetical}, plus {offset}"
        if stated is None and preds.categories and self.fits(preds.categories):
            if self.has_ids and self._agrees_with(preds.categories):  # Then ids that they do not declare agree too.
                return preds.labels, "by id"
            return self._by_list(preds.labels, preds.categories), "by the names that the predictions declare"
        own_list, has_ids = stated or fallback, format.class_numbering == "id"
        if stated is None and preds.categories and self.names:
            preds.notes.append("the names of its classes are not those of the ground truth, and are not used")
        if (has_ids or preds.numbers_are_ids) and self.has_ids and own_list is None:
            return preds.labels, "by id"
        if (has_ids or preds.numbers_are_ids) and self._in_table_of_ids and own_list in (None, self.listed):
            return preds.labels, "by id"
        return self._of_positions(preds, own_list, self._first_id(preds.labels, own_list) if has_ids else 0)

    def _first_id(self, ids: np.ndarray, own_list: Names | None) -> int:
        """Ultralytics writes ids from 1, and other programs from 0, be that the number of the background."""
        if ids.min() == 0 or own_list is None:
            return int(ids.min() > 0)
        names = own_list.by_number
        if 0 not in names:
            return 0
        first = folded(names[0])
        has_objects = np.isin(self.labels, _numbers_by_name(self.names).get(first, [])).any()
        same_ids = self.has_ids and all(folded(names.get(n, "")) == folded(name) for n, name in self.names.items())
        is_background = not has_objects and (first.strip("_<>") in _BACKGROUNDS or (same_ids and 0 not in self.names))
        return int(not is_background or ids.max() == max(names) + 1)

    def tried(
        self, preds: Records, format: Format, stated: Names | None, fallback: Names | None, offset: int | None
    ) -> np.ndarray:
        """Return what :meth:`ids` would, or -1 for all where it would raise. No class and no note is added."""
        trial = copy(self)
        trial.names = dict(self.names)
        try:
            return trial.ids(replace(preds, notes=[]), format, stated, fallback, offset)[0]
        except ValueError:
            return np.full(len(preds.labels), -1)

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
                f"truth has {ours}. Pass {option('class_offset')}, {option('prediction_names')} or "
                f"{option('class_agnostic', True)}."
            )
        if self.only_declared:
            preds.notes.append(f"left out {int(unknown.sum()):,} of classes that are not scored ({theirs})")
        elif not self.declared:
            preds.notes.append(f"{int(unknown.sum()):,} are of classes without objects ({theirs})")
        else:
            warn(
                f"{preds.path}: {int(unknown.sum())} of {len(ids)} predictions are of classes that {self.path} "
                f"does not list ({theirs}), and count as false positives."
            )

    def _of_positions(self, preds: Records, own_list: Names | None, first: int) -> tuple[np.ndarray, str]:
        """Look positions up in the best list that there is: their own, one that fits, or the ground truth's."""
        positions, counted = preds.labels - first, f"counted from {first}"
        if own_list is None and self.has_ids and self.listed and self.fits(self.listed.by_number):
            own_list = self.listed
        if own_list is None and self.is_alphabetical:
            only_one = f"There is only one, so give {option('class_agnostic', True)}."
            is_single = len(self.known_ids) == 1 and np.ptp(positions) == 0
            raise ValueError(
                f"{preds.path}: it numbers its classes, and {self.path} names them. "
                f"{only_one if is_single else give_list('prediction_names')}"
            )
        if own_list is not None and self.names:
            return self._by_list(positions, own_list.by_number), f"by their names in {own_list.source}, {counted}"
        if self.has_ids:
            return self.by_position(positions), f"by their place among the categories, {counted}"
        return positions, f"by number, {counted}"

    def _ids_named(self, names: Sequence[str]) -> list[list[int]]:
        """Return each name's classes, adding one for a new name. Case matters only where nothing else differs."""
        exact, alike, result = _numbers_by_name(self.names, fold=False), _numbers_by_name(self.names), []
        exact |= {name: [number] for name, number in self._aliases.items()}
        unused = max(self.names, default=-1) + 1
        for name in map(nfc, names):
            if name not in exact and folded(name) not in alike:
                self.names[unused], alike[folded(name)], unused = name, [unused], unused + 1
            result.append(exact.get(name) or alike[folded(name)])
        return result

    def _by_name(self, records: Records) -> np.ndarray:
        distinct, index = factorize(records.labels)
        ids = self._ids_named(distinct)
        records.raise_for(
            np.array([len(own) > 1 for own in ids], bool)[index],
            lambda row: (
                f"the classes {preview(ids[index[row]])} all have the name {records.labels[row]!r:.60}. Rename them."
            ),
        )
        return np.array([own[0] for own in ids], dtype=np.int64)[index]

    def _by_list(self, numbers: np.ndarray, names: Mapping[int, str]) -> np.ndarray:
        """A name that both lists repeat equally often pairs in order. Else only an equal number settles it."""
        distinct, index = np.unique(numbers, return_inverse=True)
        taken = {*names.values(), *self.names.values()}  # A number beyond the list is not the class of that name.
        own = [names.get(n, f"number {n}" if str(n) in taken else str(n)) for n in distinct.tolist()]
        uses, ids = _numbers_by_name(names, fold=False), []
        for number, name, choices in zip(distinct.tolist(), own, self._ids_named(own)):
            theirs = uses.get(nfc(name), [number])
            if len(choices) > 1 and len(choices) != len(theirs) and number not in choices:
                raise ValueError(
                    f"{self.path}: the classes {preview(choices)} all have the name {name!r:.60}. Rename them."
                )
            ids.append(
                choices[theirs.index(number)]
                if len(choices) == len(theirs)
                else number
                if len(choices) > 1
                else choices[0]
            )
        return np.array(ids, dtype=np.int64)[index]

    def _agrees_with(self, names: Mapping[int, str]) -> bool:
        """Return whether no id has another name in a list than here, and no name another id."""
        ours = _numbers_by_name(self.names)
        return all(self.names.get(n, name) == name and n in ours.get(folded(name), [n]) for n, name in names.items())

    def fits(self, names: Mapping[int, str]) -> bool:
        """Return whether a list shares at least half of its names, or of the ground truth's."""
        ours, theirs = (set(map(folded, each.values())) for each in (self.names, names))
        return bool(ours & theirs) and 2 * len(ours & theirs) >= min(len(ours), len(theirs))


def give_list(name: str) -> str:
    """Return the advice to pass a list of classes as this option."""
    return f"Give the list of classes as {option(name)}."
