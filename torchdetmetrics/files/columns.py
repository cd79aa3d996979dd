"""Text files of pixel boxes: VOC's results, one file a class, or one file an image with columns that the user names."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from .lines import Lines, label_files
from .records import Records, distinct, plain

_LAYOUTS = {"xyxy": ("x1", "y1", "x2", "y2"), "xywh": ("x", "y", "w", "h"), "cxcywh": ("cx", "cy", "w", "h")}
_VOC_RESULT = re.compile(r"(?:comp\d+_(?:.+_)?)?det_(?P<split>(?:train|val|test)[^_]*)_(?P<name>.+)")
VOC_COLUMNS = "image score x1 y1 x2 y2"


def are_voc_results(path: Path) -> bool:
    files = label_files(path)
    return bool(files) and all(_VOC_RESULT.fullmatch(file.stem) for file in files)


def voc_splits(path: Path) -> set[str]:
    """The image sets that VOC result files say they are for."""
    return {match["split"] for file in label_files(path) if (match := _VOC_RESULT.fullmatch(file.stem))}


def read_columns(path: Path, columns: str) -> Records:
    """A file's name is its class if there is no ``class`` column, and its image if there is no ``image`` column."""
    names = columns.replace(",", " ").split()
    box_format = next((key for key, layout in _LAYOUTS.items() if set(layout) <= set(names)), "")
    layout, known = _LAYOUTS.get(box_format, ()), {"class", "image", "score", "difficult"}
    if (
        not layout
        or len(set(names)) < len(names)
        or set(names) - known - set(layout)
        or not {"class", "image"} & set(names)
    ):
        raise ValueError(
            "columns: expected 'class' or 'image' or both; 'x1 y1 x2 y2', 'x y w h' or 'cx cy w h'; and optionally "
            f"'score' and 'difficult'. Found {columns!r}."
        )
    lines = Lines(label_files(path))
    lines.refuse(lines.widths != len(names), f"{len(names)} values ({' '.join(names)})")
    numeric = np.tile([name not in ("class", "image") for name in names], len(lines))
    values = dict(zip(names, lines.numbers(numeric).reshape(len(lines), len(names)).T))

    def words(name: str) -> tuple[list[str], np.ndarray]:
        if name in names:
            return distinct(lines.words[names.index(name) :: len(names)])
        return [file.stem for file in lines.paths], lines.file

    classes, number = words("class")
    if "class" not in names:
        classes = [match["name"] if (match := _VOC_RESULT.fullmatch(stem)) else stem for stem in classes]
    labels = np.array(list(map(plain, classes)), dtype=object)[number]
    if all(re.fullmatch(r"\d{1,15}(\.0*)?", name) for name in classes):
        labels = np.array([int(float(name)) for name in classes], dtype=np.int64)[number]
    found = {"boxes": np.stack([values[name] for name in layout], 1)}
    found |= {key: values[name] for name, key in (("score", "scores"), ("difficult", "difficult")) if name in names}
    return Records(path, lines.place, *words("image"), labels, found, box_format)
