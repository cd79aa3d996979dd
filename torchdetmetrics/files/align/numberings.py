"""Finds what the predictions' class numbers mean, and refuses a numbering if another fits the objects far better."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...config.settings import Settings
from ...exceptions import warn
from ..class_names import Names
from ..formats.base import Format
from ..records import Records
from ..spelling import option
from .better_readings import MIN_GAINED, ReadingCheck, far_better
from .classes import ClassList, give_list
from .digit_names import as_names

_OFFSETS = (0, 1, -1, 2, -2)  # Of those that fit equally well, the first is advised.
_CLASS_SHARE = 1 / 4  # of the objects with a prediction on them, which another numbering has to gain
_MIN_EXPLAINED_SHARE = 1 / 2  # of the same, which it has to explain

# If no numbering does, a warning is due when enough objects are covered and few of them by their own class.
_MIN_OBJECTS_TO_WARN = 20
_MAX_AGREEMENT_TO_WARN = 1 / 10

# A number evidently means a class if it lies on so many objects of it, and those are this share of its objects.
_MIN_EVIDENCE, _EVIDENT_SHARE = 3, 9 / 10


@dataclass(frozen=True)
class Numbering:
    """One set of predictions, with the list that the user has ``stated`` for them and the ``fallback`` if none is."""

    preds: Records
    format: Format
    classes: ClassList
    stated: Names | None
    fallback: Names | None

    def ids(self, offset: int | None, check: ReadingCheck, settings: Settings) -> tuple[np.ndarray, str]:
        """Return ``[D]`` checked class ids, and in a few words how they were found."""
        preds, classes = self.preds, self.classes
        named = as_names(preds, classes.names.values()) if offset is None else None
        if named and self._are_names(named, check, settings):
            preds = named
        numbered = not preds.named and len(preds.labels) > 0
        if numbered and offset is not None:
            preds.raise_for(
                preds.labels + offset < 0, lambda row: f"{option('class_offset', offset)} takes its class below 0."
            )
        ids, how = classes.ids(preds, self.format, self.stated, self.fallback, offset)
        if numbered and offset is None:
            rows, wanted = check.class_pairs(classes, settings)
            self._check(preds.labels[rows], ids[rows], wanted)
        elif numbered and offset is not None and not self.stated:
            self._check_offset(offset, ids, check, settings)
        classes.check_unknown(preds, ids)
        return ids, how

    def _are_names(self, named: Records, check: ReadingCheck, settings: Settings) -> bool:
        """Return whether the numbers are these names, by the header, the objects, or the classes that exist."""
        classes = self.classes
        if named.numbers_as_names == "yes":
            return True
        numbers, names = (
            classes.tried(each, self.format, self.stated, self.fallback, None) for each in (self.preds, named)
        )
        if (numbers < 0).all() or (numbers == names).all():  # Numbers that say the same are still checked as such.
            return bool((numbers < 0).all())
        rows, wanted = check.class_pairs(classes, settings)
        fits = [ids[rows] == wanted for ids in (numbers, names)]
        if far_better(fits[0], fits[1], 0) or far_better(fits[1], fits[0], 0):
            return bool(fits[1].sum() > fits[0].sum())
        exist = [bool(np.isin(ids, classes.known_ids).all()) for ids in (numbers, names)]
        if exist[0] != exist[1] or self.stated or named.numbers_as_names == "possibly":
            return exist[1] and not exist[0]
        raise ValueError(
            f"{named.path}: its classes may be numbers, or the names in digits that {classes.path} has. "
            "Call their column class_name or class_id."
        )

    def _check_offset(self, offset: int, ids: np.ndarray, check: ReadingCheck, settings: Settings) -> None:
        """Raise if the objects show that the sums are not what they were taken for. The offset itself is trusted."""
        preds, classes = self.preds, self.classes
        own = self.fallback or (Names(str(preds.path), preds.categories) if preds.categories else None)
        if classes.is_alphabetical and own is None:
            rows, wanted = check.class_pairs(classes, settings)
            if _evidently_wrong(preds.labels[rows], ids[rows], wanted):
                raise ValueError(
                    f"{preds.path}: {classes.path} names its classes, and these numbers do not follow their "
                    f"alphabetical order. Leave out {option('class_offset')}. {give_list('prediction_names')}"
                )
        elif own and (ids != (listed := classes.tried(preds, self.format, own, None, offset))).any():
            rows, wanted = check.class_pairs(classes, settings)
            now, otherwise = ids[rows] == wanted, listed[rows] == wanted
            if (otherwise & ~now).sum() >= _MIN_EVIDENCE and far_better(now, otherwise, _CLASS_SHARE):
                raise ValueError(
                    f"{preds.path}: {option('class_offset', offset)} seems to give places in {own.source}, not the "
                    f"numbers of {classes.path}. Give that list as {option('prediction_names')} too."
                )

    def _check(self, written: np.ndarray, ids: np.ndarray, wanted: np.ndarray) -> None:
        """Raise if another numbering fits objects of the ``wanted`` classes far better, and warn if none fits."""
        path, classes, now, count = self.preds.path, self.classes, ids == wanted, len(wanted)
        if now.sum() >= (1 - _CLASS_SHARE) * count:
            return
        fix, others = max(self._fixes(written), key=lambda each: (each[1] == wanted).sum())
        otherwise = others == wanted
        without_objects = not np.isin(ids[otherwise], classes.labels).all()
        several = without_objects or len(np.unique(wanted[otherwise])) > 1
        undeclared = classes.declared and not np.isin(ids[otherwise], classes.known_ids).all()
        enough = undeclared or (several and (otherwise & ~now).sum() >= MIN_GAINED)
        if enough and far_better(now, otherwise, _CLASS_SHARE) and otherwise.sum() > _MIN_EXPLAINED_SHARE * count:
            if _evidently_wrong(written, others, wanted):
                fix = f"No offset fits them all. Give the model's own list of classes as {option('prediction_names')}."
            raise ValueError(
                f"{path}: its class ids seem shifted against those of {classes.path}. Of {count} objects "
                f"with a prediction on them, {now.sum()} have its class, and {otherwise.sum()} would otherwise. {fix}"
            )
        if count >= _MIN_OBJECTS_TO_WARN and now.any() and np.ptp(self.preds.labels) == 0:
            warn(
                f"{path}: all predictions are of one class, and of {count} objects with a prediction on them, "
                f"{count - now.sum()} are of others. If the model tells no classes apart, as under Ultralytics' "
                f"single_cls, give {option('class_agnostic', True)}."
            )
            return
        hardly_any = count >= _MIN_OBJECTS_TO_WARN and now.mean() < _MAX_AGREEMENT_TO_WARN
        if hardly_any and np.isin(ids, classes.known_ids).any():
            warn(
                f"{path}: of {count} objects with a prediction on them, only {now.sum()} have its class. "
                f"Unless the model is untrained, it numbers classes unlike {classes.path}. "
                f"{give_list('prediction_names')}"
            )

    def _fixes(self, written: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each advice with the ids that these numbers get if the user follows it."""
        sample = replace(self.preds, labels=written, image=np.zeros_like(written), columns={})
        lists = [("", self.stated)]
        if self.stated and not self.classes.is_alphabetical:
            lists.append((f" Leave out {option('prediction_names')}.", None))
        elif not self.stated and (own := self.fallback or self.classes.listed):
            lists.append((f" Give the list in {own.source} as {option('prediction_names')} too.", own))
        lowest = int(self.preds.labels.min())
        for words, stated in lists:
            for offset in _OFFSETS:
                remove = f" First remove the predictions of classes below {-offset}." * (lowest + offset < 0)
                ids = self.classes.tried(sample, self.format, stated, self.fallback, offset)
                yield f"Pass {option('class_offset', offset)} to add that to each.{words}{remove}", ids
        if not self.classes.is_alphabetical:
            gapless = f"They count the ground truth's classes from 0, without gaps. {give_list('prediction_names')}"
            yield gapless, self.classes.by_position(written)


def _evidently_wrong(written: np.ndarray, ids: np.ndarray, wanted: np.ndarray) -> bool:
    """Return whether a number keeps lying on objects of one class, and ``ids`` take it for another."""
    (numbers, _), counts = np.unique(np.stack([written, wanted])[:, ids != wanted], axis=1, return_counts=True)
    totals = (written == numbers[:, None]).sum(1)
    return bool(((counts >= _MIN_EVIDENCE) & (counts >= _EVIDENT_SHARE * totals)).any())
