"""The list of classes that text files number by: ``data.yaml``, ``classes.txt`` or a Darknet ``.names`` file."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ..ops.arguments import as_class_names
from .disk import files_in, read_text
from .records import nfc
from .text_content import holds_labels, lists_images

Given = str | PathLike[str] | Sequence[str] | Mapping[int, str]
YAML_SUFFIXES = (".yaml", ".yml")
LIST_FILES = (
    *("classes.txt", "_classes.txt", "class_names.txt", "classnames.txt", "class_list.txt", "names.txt"),
    *("labels.txt", "label_list.txt", "predefined_classes.txt"),
)
_USUAL = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml", *LIST_FILES)
_MOST_CLASSES = 1_000_000  # of `nc`, for which the size of the file sets no limit


@dataclass(frozen=True)
class Skeleton:
    """What the YAML file of a YOLO pose data set says of its poses."""

    source: str  # for messages
    shape: tuple[int, int]  # the points of a pose, and the numbers of each
    written_sigmas: Any = None

    def sigmas(self) -> tuple[float, ...]:
        """Return the ``kpt_oks_sigmas``, if there are any. They are checked only here, since boxes do not need them."""
        if not self.written_sigmas:
            return ()
        with suppress(TypeError, ValueError):
            sigmas = np.array(self.written_sigmas, dtype=np.float64).ravel()
            if len(sigmas) == self.shape[0] and (np.isfinite(sigmas) & (sigmas > 0)).all():
                return tuple(sigmas.tolist())
        raise ValueError(
            f"{self.source}: expected 'kpt_oks_sigmas' as {self.shape[0]} positive numbers, one for each point of "
            f"'kpt_shape', found {self.written_sigmas!r:.80}."
        )


@dataclass(frozen=True)
class Names:
    """A list of classes, and what else its file says. A class without a name is called by its number."""

    source: str  # for messages
    by_number: dict[int, str]
    skeleton: Skeleton | None = None

    @property
    def only_counts(self) -> bool:
        """Whether it says how many classes there are, and names none."""
        return all(name == str(number) for number, name in self.by_number.items())


def given_names(given: Given) -> Names:
    """Return the list that the ``names`` argument holds or points to."""
    if isinstance(given, (str, PathLike)):
        path = Path(given)
        names = names_in(load_yaml(path), path) if path.suffix.lower() in YAML_SUFFIXES else _from_lines(path)
        if names is None:
            raise ValueError(f"{path}: expected class names, one on each line or as 'names' in YAML, found none.")
        return names
    if isinstance(given, Mapping):  # Keys that have been through JSON are strings.
        given = {int(number): name for number, name in given.items()}
    return Names("names", {number: nfc(name) for number, name in as_class_names("names", given).items()})


def names_near(path: Path, levels: int, fits: Callable[[Names], bool] = bool) -> Names | None:
    """Return the nearest list that ``fits`` in the folder of a path, or up to so many levels above it."""
    if path.suffix.lower() in YAML_SUFFIXES and path.is_file() and (own := names_in(load_yaml(path), path)):
        return own if fits(own) else None
    folder, found = (path if path.is_dir() else path.parent).absolute(), []
    for level, each in enumerate((folder, *folder.parents)[: levels + 1]):
        below = {part.lower() for part in folder.parts[len(each.parts) :]}
        with suppress(PermissionError):
            found += _lists_in(each, is_own=not level or bool(below & {"labels", "annotations"}))
    if not (found := list(filter(fits, found))):
        return None
    best = next((names for names in found if not names.only_counts), found[0])
    # A classes.txt among the labels does not hide the kpt_shape of a data.yaml above them.
    agreeing = (names for names in found if names.only_counts or names.by_number == best.by_number)
    return replace(best, skeleton=skeleton_of(best, *agreeing))


def skeleton_of(*lists: Names | None) -> Skeleton | None:
    """Return what the first list that describes poses says of them."""
    return next((names.skeleton for names in lists if names and names.skeleton), None)


def load_yaml(path: Path) -> dict[str, Any]:
    """Return the keys of a YAML file. All values are text, so that a class "no" stays a name."""
    try:
        document = yaml.load(read_text(path, "class name"), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{path}: expected YAML, found an error: {' '.join(str(error).split()):.200}") from None
    return document if isinstance(document, dict) else {}


def names_in(document: dict[str, Any], path: Path) -> Names | None:
    """Return the classes of a data set's YAML file: its ``names``, or else as many as ``nc`` says."""
    names, count = document.get("names"), document.get("nc", "")
    if not names:
        if not _whole(count) or not document.keys() & {"train", "val", "test"}:  # A model's file has `nc` too.
            return None
        if not 0 < int(count) <= _MOST_CLASSES:
            raise ValueError(f"{path}: expected 'nc' from 1 to {_MOST_CLASSES:,}, found {count}.")
        names = list(map(str, range(int(count))))
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ())
    if not pairs or not all(_whole(number) and isinstance(name, str) for number, name in pairs):
        raise ValueError(f"{path}: expected 'names' as a list of class names or as 'number: name' lines, found none.")
    shape = document.get("kpt_shape", ["0", "0"])
    if not isinstance(shape, list) or len(shape) != 2 or not all(map(_whole, shape)):
        raise ValueError(f"{path}: expected 'kpt_shape' as two whole numbers, such as [17, 3].")
    by_number = {int(number): nfc(name or number) for number, name in pairs}
    skeleton = Skeleton(str(path), (int(shape[0]), int(shape[1])), document.get("kpt_oks_sigmas"))
    return Names(str(path), by_number, skeleton if all(skeleton.shape) else None)


def _lists_in(folder: Path, is_own: bool) -> list[Names]:
    """Return the lists of a folder, the likeliest first. A broken one is an error only in the data set's own."""
    files = files_in(folder, *YAML_SUFFIXES, ".txt", ".names", ".labels")
    usual = [file for name in _USUAL for file in files if file.name.lower() == name]
    darknet = [file for file in files if file.suffix.lower() in (".names", ".labels")]
    others = [file for file in files if file.suffix.lower() in YAML_SUFFIXES and file not in usual]
    found: list[Names] = []
    for file in [*usual, *(darknet if len(darknet) == 1 else ())]:
        found += _read_if_list(file, strict=is_own and not found)
    described = [names for file in others for names in _read_if_list(file, strict=False)]
    return found + described if len(described) == 1 else found


def _read_if_list(file: Path, strict: bool) -> list[Names]:
    is_yaml = file.suffix.lower() in YAML_SUFFIXES
    try:
        if is_yaml and not re.search(r"\b(names|nc)[\"']?\s*:", read_text(file, "class name")):
            return []  # Most YAML files describe no data set.
        names = names_in(load_yaml(file), file) if is_yaml else _from_lines(file)
    except (ValueError, OSError):
        if strict and file.name.lower() != "labels.txt":  # That name is also given to files of labels.
            raise
        return []
    return [names] if names else []


def _from_lines(path: Path) -> Names | None:
    """Number the lines from 0, blank ones too. They may begin with those numbers."""
    text = read_text(path, "class name").rstrip()
    if not text or holds_labels(text) or lists_images(text):
        return None
    lines = [line.strip() for line in text.replace("\r\r\n", "\n").splitlines()]
    numbered = [re.fullmatch(r"(\d+)[:,\s]\s*(\S.*)", line) for line in lines]
    if all(match and match[1] == str(number) for number, match in enumerate(numbered)):
        lines = [match[2] for match in numbered if match]
    return Names(str(path), {number: nfc(line or number) for number, line in enumerate(lines)})


def _whole(value: object) -> bool:
    return isinstance(value, (str, int)) and str(value).isdecimal() and len(str(value)) < 10
