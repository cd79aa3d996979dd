"""Text files of pixel boxes: VOC's results, one file per class, or any files whose columns the user names."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from ..records import Records, factorize, nfc
from .base import ReadOptions
from .lines import Lines, TextFormat, label_files

_LAYOUTS = {"xyxy": ("x1", "y1", "x2", "y2"), "xywh": ("x", "y", "w", "h"), "cxcywh": ("cx", "cy", "w", "h")}
_VOC_RESULT = re.compile(r"(?:comp\d+_(?:.+_)?)?det_(?P<split>(?:train|val|test)[^_]*)_(?P<name>.+)")
_VOC_COLUMNS = "image score x1 y1 x2 y2"


class TextColumns(TextFormat):
    """Text whose columns are named by the user, or known from the names of VOC's result files."""

    name = "columns"

    def recognizes_targets(self, path: Path, options: ReadOptions) -> bool:
        return bool(options.columns) and super().recognizes_targets(path, options)

    def recognizes_preds(self, path: Path, options: ReadOptions) -> bool:
        return (bool(options.columns) or _are_voc_results(path)) and super().recognizes_preds(path, options)

    def read_targets(self, path: Path, options: ReadOptions) -> Records:
        return _read(path, options.columns or "")

    def read_preds(self, path: Path, options: ReadOptions) -> Records:
        return _read(path, options.columns or _VOC_COLUMNS)


def _are_voc_results(path: Path) -> bool:
    files = label_files(path)
    return bool(files) and all(_VOC_RESULT.fullmatch(file.stem) for file in files)


def voc_splits(path: Path) -> set[str]:
    """Return the image sets that VOC result files say they are for."""
    return {match["split"] for file in label_files(path) if (match := _VOC_RESULT.fullmatch(file.stem))}


def _read(path: Path, columns: str) -> Records:
    """Read the named columns. A file's name stands in for a missing ``class`` or ``image`` column."""
    names = columns.replace(",", " ").split()
    box_format = next((key for key, layout in _LAYOUTS.items() if set(layout) <= set(names)), "")
    layout, known = _LAYOUTS.get(box_format, ()), {"class", "image", "score", "difficult"}
    unknown, repeated = set(names) - known - set(layout), len(set(names)) < len(names)
    if not layout or unknown or repeated or not {"class", "image"} & set(names):
        raise ValueError(
            "columns: expected 'class' or 'image' or both; 'x1 y1 x2 y2', 'x y w h' or 'cx cy w h'; and optionally "
            f"'score' and 'difficult'. Found {columns!r}."
        )
    lines = Lines(label_files(path))
    lines.raise_for(lines.widths != len(names), f"{len(names)} values ({' '.join(names)})")
    numeric = np.tile([name not in ("class", "image") for name in names], len(lines))
    values = dict(zip(names, lines.numbers(numeric).reshape(len(lines), len(names)).T))

    def words(name: str) -> tuple[list[str], np.ndarray]:
        if name in names:
            return factorize(lines.words[names.index(name) :: len(names)])
        return [file.stem for file in lines.paths], lines.file

    classes, number = words("class")
    if "class" not in names:
        classes = [match["name"] if (match := _VOC_RESULT.fullmatch(stem)) else stem for stem in classes]
    labels = np.array(list(map(nfc, classes)), dtype=object)[number]
    if all(re.fullmatch(r"\d{1,15}(\.0*)?", name) for name in classes):
        labels = np.array([int(float(name)) for name in classes], dtype=np.int64)[number]
    read = {"boxes": np.stack([values[name] for name in layout], 1)}
    read |= {key: values[name] for name, key in (("score", "scores"), ("difficult", "difficult")) if name in names}
    images, image = words("image")
    return Records(
        path=path, place=lines.place, images=images, image=image, labels=labels, columns=read, box_format=box_format
    )
