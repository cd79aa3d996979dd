"""Text files whose columns the user names, and VOC's results, which have one file per class."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
import torch

from ...geometry.units import OVERSHOOT
from ...structures.box_formats import to_corners
from ..records import Records, factorize, nfc
from ..text_content import is_number
from .base import ReadOptions
from .column_names import ANGLES, FLAGS, UPRIGHT, ColumnNames, flag_of
from .label_folders import label_files
from .text import Side, TextFiles, TextFormat, columns_option

_VOC_RESULT = re.compile(r"(?:comp\d+_(?:.+_)?)?det_(?P<split>(?:train|val|test)[^_]*)_(?P<name>.+)")
_VOC_COLUMNS = "image score x1 y1 x2 y2"


class TextColumns(TextFormat):
    """Text whose columns are named by the user, or known from the names of VOC's result files."""

    name = "columns"
    shape_kinds = ("boxes", "points", "rotated boxes")

    def recognizes_targets(self, path: Path, options: ReadOptions) -> bool:
        return bool(options.columns) and (_is_other_text(path) or super().recognizes_targets(path, options))

    def recognizes_preds(self, path: Path, options: ReadOptions) -> bool:
        if options.columns and _is_other_text(path):
            return True
        return (bool(options.columns) or _are_voc_results(path)) and super().recognizes_preds(path, options)

    def read_targets(self, path: Path, options: ReadOptions) -> Records:
        return _read(path, options, "targets", options.columns or "")

    def read_preds(self, path: Path, options: ReadOptions) -> Records:
        return _read(path, options, "preds", options.columns or (_VOC_COLUMNS if _are_voc_results(path) else ""))


def _is_other_text(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in (".csv", ".tsv")


def _are_voc_results(path: Path) -> bool:
    files = label_files(path)
    return bool(files) and all(_VOC_RESULT.fullmatch(file.stem) for file in files)


def voc_splits(path: Path) -> set[str]:
    """Return the image sets that VOC result files say they are for."""
    return {match["split"] for file in label_files(path) if (match := _VOC_RESULT.fullmatch(file.stem))}


def _read(path: Path, options: ReadOptions, side: Side, given: str) -> Records:
    """Read the named columns. A file's name stands in for a missing ``class`` or ``image`` column."""
    columns = ColumnNames(given, columns_option(side, given))
    names, files = columns.names, TextFiles(path, options, side, columns.split)
    lines = files.lines
    fix = f"Name each column in {columns_option(side)}, and put names with spaces in quotes."
    lines.raise_for(lines.widths != len(names), f"{len(names)} values ({' '.join(names)})", fix)
    numeric = np.tile([name in (*columns.layout, "score") for name in names], len(lines))
    values = dict(zip(names, lines.numbers(numeric).reshape(len(lines), len(names)).T))

    def words(name: str) -> tuple[list[str], np.ndarray]:
        distinct, index = factorize(lines.words[names.index(name) :: len(names)])
        if name not in FLAGS and "" in distinct:
            lines.raise_for(index == distinct.index(""), f"a value for {name!r}")
        return distinct, index

    boxes, box_format = _boxes(values, columns, options, path)
    read = {"boxes": boxes} | ({"scores": values["score"]} if "score" in names else {})
    for name in (name for name in FLAGS if name in names):
        spellings, index = words(name)
        flags = [flag_of(word, name) for word in spellings]
        lines.raise_for(np.array([flag is None for flag in flags])[index], f"0, 1 or {name!r} for that flag")
        read[name] = np.array(flags, dtype=bool)[index]
    if box_format.startswith("rel_"):
        files.notes.append("boxes in 0..1, so relative")

    if "class" in names:
        classes, number = words("class")
        fractions = np.array([is_number(name) and float(name) % 1 != 0 for name in classes], dtype=bool)
        lines.raise_for(fractions[number], "a class name or a whole number", f"Check {columns_option(side)}.")
    else:
        classes = [match["name"] if (match := _VOC_RESULT.fullmatch(file.stem)) else file.stem for file in lines.paths]
        with_lines, number = np.unique(lines.file, return_inverse=True)
        classes = [classes[file] for file in with_lines]
    labels = np.array(list(map(nfc, classes)), dtype=object)[number]
    if all(re.fullmatch(r"\d{1,15}(\.0*)?|\d\.\d+e\+0\d", name) and float(name) % 1 == 0 for name in classes):
        labels = np.array([int(float(name)) for name in classes], dtype=np.int64)[number]
    return files.records(
        words("image") if "image" in names else None,
        labels=labels,
        numbers_as_names="possibly",
        columns=read,
        box_format=box_format,
        column_names=columns.written if columns.box_format in UPRIGHT and boxes.shape[1] == 4 else (),
    )


def _boxes(
    values: dict[str, np.ndarray], columns: ColumnNames, options: ReadOptions, path: Path
) -> tuple[np.ndarray, str]:
    """Return the boxes and their format. Where upright boxes are wanted, they enclose the rotated ones."""
    boxes, box_format = np.stack([values[name] for name in columns.layout], 1), columns.box_format
    has_angle = box_format == "cxcywha"
    is_relative = 0 < np.abs(boxes[:, :4] if has_angle else boxes).max(initial=0) <= OVERSHOOT
    if has_angle:
        if is_relative:
            raise ValueError(
                f"{path}: expected boxes with an angle in pixels, found them in 0..1, where a turned side has no "
                "single length. Write them in pixels, or as four corners."
            )
        boxes[:, 4] *= ANGLES[columns.layout[-1]]
    if box_format not in UPRIGHT and options.shape_kind != "rotated boxes":
        corners = to_corners(torch.from_numpy(boxes), box_format).numpy()
        boxes, box_format = np.vstack([corners.min(1), corners.max(1)]).T, "xyxy"
    elif box_format in UPRIGHT and options.shape_kind == "rotated boxes":
        corners = to_corners(torch.from_numpy(boxes), box_format).numpy()
        boxes, box_format = corners.transpose(2, 1, 0).reshape(-1, 8), "xyxyxyxy"
    return boxes, f"rel_{box_format}" if is_relative else box_format
