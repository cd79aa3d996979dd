"""The list of classes that text files number by: ``data.yaml``, ``classes.txt`` or a Darknet ``.names`` file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from ..ops.arguments import as_class_names
from .disk import files_in, read_text
from .records import nfc

Given = str | PathLike[str] | Sequence[str] | Mapping[int, str]
_USUAL = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml", "classes.txt")


@dataclass(frozen=True)
class Names:
    """A list of classes, and what else its file says."""

    source: str  # for messages
    by_number: dict[int, str]
    pose_width: int = 0  # the numbers that follow each box in a YOLO pose data set


def given_names(given: Given) -> Names:
    """Return the list that the ``names`` argument holds or points to."""
    if isinstance(given, (str, PathLike)):
        return _read(Path(given))
    if isinstance(given, Mapping):  # Keys that have been through JSON are strings.
        given = {int(number): name for number, name in given.items()}
    return Names("names", {number: nfc(name) for number, name in as_class_names("names", given).items()})


def names_near(path: Path, levels: int) -> Names | None:
    """Return the nearest list in the folder of a path, or up to so many levels above it."""
    folder = (path if path.is_dir() else path.parent).absolute()
    for each in (folder, *folder.parents)[: levels + 1]:
        try:
            files = files_in(each, ".yaml", ".yml", ".txt", ".names")
        except PermissionError:
            break
        usual = [file for name in _USUAL for file in files if file.name.lower() == name]
        darknet = [file for file in files if file.suffix.lower() == ".names"]
        if usual or len(darknet) == 1:
            return _read((usual or darknet)[0])
        others = []
        for file in (file for file in files if file.suffix.lower() in (".yaml", ".yml")):
            with suppress(ValueError, OSError):  # Most YAML files describe no data set.
                others.append(_read(file))
        if len(others) == 1:
            return others[0]
    return None


def _read(path: Path) -> Names:
    text = read_text(path, "class name")
    if path.suffix.lower() not in (".yaml", ".yml"):
        return Names(str(path), dict(enumerate(nfc(line.strip()) for line in text.splitlines() if line.strip())))
    try:
        document: Any = yaml.load(text, yaml.BaseLoader)  # It builds only text, so a class "no" stays a name.
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{path}: expected YAML, found an error: {' '.join(str(error).split()):.200}") from None
    names = document.get("names") if isinstance(document, dict) else None
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ())
    if not pairs or not all(_whole(number) and isinstance(name, str) for number, name in pairs):
        raise ValueError(f"{path}: expected 'names' as a list of class names or as 'number: name' lines, found none.")
    shape = document.get("kpt_shape", ["0", "0"])
    if not isinstance(shape, list) or len(shape) != 2 or not all(map(_whole, shape)):
        raise ValueError(f"{path}: expected 'kpt_shape' as two whole numbers, such as [17, 3].")
    return Names(str(path), {int(number): nfc(name) for number, name in pairs}, int(shape[0]) * int(shape[1]))


def _whole(value: object) -> bool:
    return isinstance(value, (str, int)) and str(value).isdecimal() and len(str(value)) < 10
