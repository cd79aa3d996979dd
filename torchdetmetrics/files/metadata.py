"""Reads a table that says something about each image, such as its camera or the weather, into groups."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from ..ops.arguments import as_list
from .disk import read_text
from .formats.csv_cells import Cells
from .formats.csv_header import HEAD, Header, image_header
from .image_names import ABSENT, AMBIGUOUS, NameIndex
from .records import nfc, preview
from .result import Files
from .spelling import option


def read_groups(
    path: str | PathLike[str], files: Files, group_by: str | Sequence[str] | None = None
) -> dict[int | str, Hashable]:
    """Return ``{image_id: group}`` for ``Evaluation.group_by``, from a CSV file with one row for each image.

    Rows name their image by its file name or its id. Those of other images, and empty cells, give no group.

    Args:
        files: What ``read()`` has returned.
        group_by: The column of the groups, or several whose values are joined. A single one need not be named.
    """
    path = Path(path)
    text = read_text(path, "text")
    if (header := image_header(text[:HEAD])) is None:
        first = text[:HEAD].strip().partition("\n")[0].strip()
        raise ValueError(f"{path}: expected a header such as 'file_name,weather', found {first!r:.100}.")
    columns = _group_columns(path, header, group_by)
    cells = Cells(path, text, replace(header, found={"group": columns}))
    groups: dict[int | str, str] = {}
    spellings: dict[str, str] = {}  # Names that differ only in letter case or blanks are one group.
    texts = zip(*(cells.texts[column] for column in columns))
    for row, (image, values) in enumerate(zip(_images(cells, files).tolist(), texts)):
        if image != ABSENT and all(values):
            group = " ".join(nfc(", ".join(values)).split())
            group = spellings.setdefault(group.casefold(), group)
            if (earlier := groups.setdefault(files.image_ids[image], group)) != group:
                raise ValueError(
                    f"{cells.place(row)}: expected one group for {files.file_names[image]!r:.80}, found "
                    f"{earlier!r:.40} and then {group!r:.40}. Keep one row for each image."
                )
    if not groups:
        raise ValueError(f"{path}: expected a group for some image, found only empty cells.")
    numbers = all(re.fullmatch(r"0|[1-9]\d{0,14}", group) for group in groups.values())
    return {image_id: int(group) if numbers else group for image_id, group in groups.items()}


def _group_columns(path: Path, header: Header, group_by: str | Sequence[str] | None) -> list[int]:
    others = header.unread
    if group_by is None and len(others) != 1:
        raise ValueError(
            f"{path}: expected one column beside that of the images, found {preview(others) or 'none'}. "
            f"Choose with {option('group_by', (others or header.names)[-1].strip())}."
        )
    columns = []
    for name in others if group_by is None else as_list(group_by):
        if (column := header.column(name)) is None:
            raise ValueError(f"{path}: expected the column {name!r:.60}, found {preview(header.names)}.")
        columns.append(column)
    return columns


def _images(cells: Cells, files: Files) -> np.ndarray:
    """Return the position of each row's image, or ``ABSENT``, by the column and the reading that finds the most."""
    positions = {str(image_id): position for position, image_id in enumerate(files.image_ids)}
    names, readings = NameIndex(files.file_names), []
    for column in cells.header.box:
        texts = cells.texts[column]
        by_id = np.array([positions.get(re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", text), ABSENT) for text in texts], int)
        by_name = names.find(texts, exclusive=False)
        # A header that says "id" means ids wherever they fit at all, since file names are often numbers too.
        says_id = cells.header.says(column, "id") and (by_id >= 0).any()
        readings += [(column, each) for each in ([by_id] if says_id else [by_name, by_id])]
    column, images = max(readings, key=lambda reading: len(np.unique(reading[1][reading[1] >= 0])))
    cells.raise_for(images == AMBIGUOUS, column, "a name that only one image has, with its folder if need be,")
    if not (images >= 0).any():
        raise ValueError(
            f"{cells.path}: expected images of the ground truth ({preview(files.file_names)}), found "
            f"{preview(cells.texts[column]) or 'no row'}. Check that both are of the same split."
        )
    return images
