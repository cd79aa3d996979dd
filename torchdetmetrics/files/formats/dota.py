"""DOTA's labels, one file per image, and its results, one file per class."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ...presets.dota import DOTA
from ...protocols import Protocol
from ..disk import files_in, image_name, read_text, sub_folder, with_progress
from ..peek import start_of
from ..records import Place, Records, factorize, nfc
from .base import Format, ReadOptions
from .drawings import boxes_of_corners
from .folders import candidates, files_of_split
from .label_folders import is_prose
from .notes import skipped

_HEADER = re.compile(r"\s*(imagesource|gsd|acquisition dates?)\s*:", re.IGNORECASE)
_LABEL = re.compile(r"\s*(?:[-+.\d][-+.\deE]*[\s,]+){8}(?!nan\b|inf\b)(?:[^\W\d]|\d+[^\W\deE])")
_RESULT = re.compile(r"task([12])_(.+)", re.IGNORECASE)


class DotaText(Format):
    """Four corners in pixels. For upright boxes, each is the smallest around its corners."""

    name = "dota"
    description = "DOTA's .txt files"
    unused_options = ("columns",)
    shape_kinds = ("boxes", "points", "rotated boxes")
    lists_all_images = True

    def locate(self, path: Path) -> Path:
        return sub_folder(path, "labeltxt") or super().locate(path)

    def recognizes_targets(self, path: Path, options: ReadOptions) -> bool:
        files = [] if options.columns else candidates(path, ".txt")
        start = next(filter(None, (start_of(file).strip() for file in files if not is_prose(file))), "")
        line = start.splitlines()[0] if start else ""
        return bool(_HEADER.match(line) or _LABEL.match(line))

    def recognizes_preds(self, path: Path, options: ReadOptions) -> bool:
        files = [file for file in _text_files(path) if _RESULT.fullmatch(file.stem)]
        # YOLO's files for images called task1_... have no name first, and numbers from 0 to 1.
        words = next(filter(None, (start_of(file).split()[:6] for file in files)), [])
        relative = len(words) > 4 and words[0].isdigit() and all(word.startswith("0.") for word in words[1:5])
        return bool(files) and not options.columns and not relative

    def read_targets(self, path: Path, options: ReadOptions) -> Records:
        files, notes = files_of_split(path, ".txt", options.split)
        notes += skipped([file for file in files if file != path and is_prose(file)])
        files = [file for file in files if file == path or not is_prose(file)]
        lines, corners, names, difficult = [], [], [], []
        for line, words in _lines(files):
            flagged = len(words) > 9 and words[-1].isdecimal()
            if len(words) < 9:
                raise _error(files, line, "eight coordinates, a class and optionally its difficulty", words)
            lines.append(line)
            corners += _numbers(words[:8], files, line)
            names.append(" ".join(words[8 : len(words) - flagged]))
            difficult.append(flagged and words[-1].strip("0") != "")
        classes, label = factorize(names)
        boxes, box_format = boxes_of_corners(np.reshape(corners, (-1, 8)), options.shape_kind)
        return Records(
            path=path,
            place=_place(files, lines),
            images=[image_name(file, path) for file in files],
            images_are_stems=True,
            image=np.array([file for file, _ in lines]),
            labels=np.array(list(map(nfc, classes)), dtype=object)[label],
            columns={"boxes": boxes, "difficult": np.array(difficult, dtype=bool)},
            box_format=box_format,
            notes=notes,
        )

    def read_preds(self, path: Path, options: ReadOptions) -> Records:
        """Read one task's files. Where both are there, the first has the rotated boxes and the second the upright."""
        matches = {file: match for file in _text_files(path) if (match := _RESULT.fullmatch(file.stem))}
        if not matches:
            raise ValueError(f"{path}: expected DOTA's Task1_<class>.txt or Task2_<class>.txt, found neither.")
        task = (min if options.shape_kind == "rotated boxes" else max)(match[1] for match in matches.values())
        files, width = [file for file, match in matches.items() if match[1] == task], 9 if task == "1" else 5
        lines, names, values = [], [], []
        for line, words in _lines(files):
            if len(words) <= width:
                raise _error(files, line, f"an image, a score and {width - 1} coordinates", words)
            lines.append(line)
            names.append(" ".join(words[:-width]))
            values += _numbers(words[-width:], files, line)
        images, image = factorize(names)
        table = np.reshape(values, (-1, width))
        boxes, box_format = (
            boxes_of_corners(table[:, 1:], options.shape_kind) if task == "1" else (table[:, 1:], "xyxy")
        )
        records = Records(
            path=path,
            place=_place(files, lines),
            images=images,
            image=image,
            labels=np.array([nfc(matches[file][2]) for file in files], dtype=object)[[file for file, _ in lines]],
            columns={"boxes": boxes, "scores": table[:, 0]},
            box_format=box_format,
            notes=skipped([file for file in _text_files(path) if file not in files]),
        )
        extra = np.array([re.search(r" -?\d*\.\d+( |$)", name) is not None for name in images], dtype=bool)
        records.raise_for(
            extra[image], lambda _: f"expected an image, a score and {width - 1} coordinates, found more."
        )
        return records

    def only_upright(self, path: Path, options: ReadOptions) -> bool:
        return not any((match := _RESULT.fullmatch(file.stem)) and match[1] == "1" for file in _text_files(path))

    def protocol(self, targets: Records) -> Protocol:
        return DOTA


def _text_files(path: Path) -> list[Path]:
    return files_in(path, ".txt") if path.is_dir() else candidates(path, ".txt")


def _lines(files: Sequence[Path]) -> Iterator[tuple[tuple[int, int], list[str]]]:
    """Yield the file's index and the line's number, and the words, of each line that is neither blank nor a header."""
    for index, file in enumerate(with_progress(files)):
        for number, line in enumerate(read_text(file, "text").splitlines(), 1):
            words = line.split()
            if words and not _HEADER.match(line):
                yield (
                    (index, number),
                    words if len(words) > 5 and words[1][-1] != "," else line.replace(",", " ").split(),
                )


def _numbers(words: list[str], files: Sequence[Path], line: tuple[int, int]) -> list[float]:
    try:
        return list(map(float, words))
    except ValueError:
        raise _error(files, line, f"{len(words)} numbers with a decimal point", words) from None


def _error(files: Sequence[Path], line: tuple[int, int], expected: str, words: list[str]) -> ValueError:
    return ValueError(f"{_place(files, [line])(0)}: expected {expected}, found {' '.join(words)!r:.100}.")


def _place(files: Sequence[Path], lines: Sequence[tuple[int, int]]) -> Place:
    return lambda row: f"{files[lines[row][0]]}, line {lines[row][1]}"
