"""What the formats of text files share: finding and splitting the files, and the other readings of their columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ...structures.box_formats import is_relative
from ..disk import read_text
from ..records import Records
from ..spelling import option
from ..text_content import first_lines, lists_images, start_of_numbers
from .base import Format, Reading, ReadOptions
from .column_names import UPRIGHT
from .data_sets import in_data_set, is_data_set
from .label_folders import in_folder, label_files
from .lines import Lines
from .notes import skipped

Side = Literal["targets", "preds"]


def columns_option(side: Side, columns: str | None = None) -> str:
    """Return the option that names the columns of a side, for a message."""
    return option("columns" if side == "preds" else "truth_columns", columns)


@dataclass(eq=False, kw_only=True)
class TextRecords(Records):
    """Records of text files.

    Attributes:
        column_names: The columns that were read, if all rows are upright boxes.
    """

    column_names: tuple[str, ...] = ()


class TextFormat(Format):
    """A format of one text file, or of a folder of them. A data set's description may point to its ground truth."""

    description = ".txt files in one folder or its sub-folders, a data.yaml or a list of images"

    def recognizes_targets(self, path: Path, options: ReadOptions) -> bool:
        return bool(label_files(path)) if path.is_dir() else path.suffix.lower() == ".txt" or is_data_set(path)

    def recognizes_preds(self, path: Path, options: ReadOptions) -> bool:
        if not path.is_dir():
            return path.suffix.lower() == ".txt"
        others = (sub for sub in path.iterdir() if sub.suffix.lower() != ".txt" and not sub.name.startswith("."))
        return bool(label_files(path)) or not any(others)  # The folder may be empty: a model may detect nothing.

    def other_readings(self, records: Records, side: Side) -> Iterator[Reading]:
        """Yield the other layouts of a box, and all layouts with the score on the box's other side."""
        names = records.column_names if isinstance(records, TextRecords) else ()
        own = next((key for key, layout in UPRIGHT.items() if set(layout) <= set(names)), None)
        if own is None:
            return
        boxes, prefix = records.columns["boxes"], "rel_" if is_relative(records.box_format or "") else ""
        if records.box_format != prefix + own:  # YOLO's centers are held as top left corners.
            boxes = np.hstack([boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]])
        box_at = [names.index(name) for name in UPRIGHT[own]]
        written = dict(zip(box_at, boxes.T))
        placings: list[tuple[str, list[int], int | None]] = [("", box_at, None)]
        if "score" in names and "scores" in records.columns:
            written[at := names.index("score")] = records.columns["scores"]
            if box_at == list(range(at - 4, at)):
                placings.append(("the score before ", [n + 1 for n in box_at], at - 4))
            elif box_at == list(range(at + 1, at + 5)):
                placings.append(("the score after ", [n - 1 for n in box_at], at + 4))
        for words, places, score_at in placings:
            for key, layout in UPRIGHT.items():
                if words or key != own:
                    renamed = dict(zip(places, layout)) | {score_at: "score"}
                    yield Reading(
                        f"{words}boxes as {' '.join(layout)}",
                        columns_option(side, " ".join(renamed.get(n, name) for n, name in enumerate(names))),
                        np.stack([written[n] for n in places], 1),
                        prefix + key,
                        None if score_at is None else written[score_at],
                    )


class TextFiles:
    """The ``lines`` of one side's label files, as ``split`` divides them, without headers and files of prose."""

    def __init__(
        self, path: Path, options: ReadOptions, side: Side, split: Callable[[str], list[str]] = str.split
    ) -> None:
        find = in_data_set if side == "targets" and is_data_set(path) else in_folder
        self.found, self._split = find(path, options.split), split
        self._prose: dict[Path, None] = {}
        self._headers = 0
        self.lines = Lines(self.found.files, self._rows_of)
        if self._prose and len(self._prose) == len(self.found.files):
            raise ValueError(f"{next(iter(self._prose))}: expected lines with boxes, found none.")
        self.notes = self.found.notes + skipped(list(self._prose))
        if self._headers:
            self.notes.append(f"skipped a header in {self._headers:,} of {len(self.found.files):,} files")

    def records(self, images: tuple[list[str], np.ndarray] | None = None, **fields: Any) -> TextRecords:
        """Return a row for each line. Its file says which image it is of, unless ``images`` and indices are given."""
        found, one_per_file = self.found, images is None
        if images is None:
            kept = [file not in self._prose for file in found.files] + [True] * (len(found.images) - len(found.files))
            images = list(compress(found.images, kept)), (np.cumsum(kept, dtype=np.int64) - 1)[self.lines.file]
        return TextRecords(
            path=found.path,
            place=self.lines.place,
            images=images[0],
            image=images[1],
            images_are_stems=one_per_file,
            lists_all_images=found.is_complete,
            pictures=found.pictures,
            notes=self.notes,
            **fields,
        )

    def _rows_of(self, file: Path) -> list[list[str]]:
        text = read_text(file, "text")
        start = start_of_numbers(text)
        header = first_lines(text[:start], 2)
        only_words = start == len(text) and bool(header) and (len(header) > 1 or len(header[0]) < 5)
        if only_words or (not text[-9:].rstrip()[-1:].isdigit() and lists_images(text)):
            if not self.found.is_listed:
                self._prose[file] = None
                return []
            raise ValueError(f"{file}: expected lines with boxes, found {text.strip()!r:.60}.")
        self._headers += bool(header)
        return [[]] * len(text[:start].splitlines()) + list(map(self._split, text[start:].splitlines()))
