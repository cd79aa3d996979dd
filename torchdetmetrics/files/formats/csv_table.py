"""CSV and TSV with one box in each row, as DeepForest, Roboflow, Open Images, pandas and spreadsheets write them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import compress
from pathlib import Path
from typing import Literal

import numpy as np

from ...geometry.base import ShapeKind
from ...geometry.units import OVERSHOOT
from ...structures.box_formats import VOLUME_FORMAT, is_relative
from ..disk import files_in, read_text
from ..image_sizes import IMAGE_SUFFIXES
from ..peek import start_of
from ..records import Records, factorize, nfc, preview
from ..spelling import option
from .base import Format, ReadOptions
from .csv_cells import Cells
from .csv_header import HEAD, Header, find_header
from .drawings import boxes_of_corners
from .label_folders import SPLIT, is_prose
from .notes import skipped

_SUFFIXES = (".csv", ".tsv")


class CsvTable(Format):
    """One table of all images. A folder stands for the one table of boxes in it, if it has no text labels."""

    name = "csv"
    description = "a .csv or .tsv file"
    shape_kinds: tuple[ShapeKind, ...] = ("boxes", "points", "rotated boxes", "other")  # The last is for 3-D boxes.
    takes_box_format = True
    unused_options = ("split",)

    def recognizes_targets(self, path: Path, options: ReadOptions) -> bool:
        if not path.is_dir():
            return path.suffix.lower() in _SUFFIXES or _is_table_as_text(path, options)
        tables = tables_in(path, options)
        if sum(bool(SPLIT.fullmatch(file.stem)) for file in tables) > (0 if options.split else 1):
            return False  # The table of one split is chosen first.
        return bool(tables) and all(map(is_prose, files_in(path, ".txt")))

    recognizes_preds = recognizes_targets

    def read_targets(self, path: Path, options: ReadOptions) -> Records:
        return _read(path, options, scored=False)

    def read_preds(self, path: Path, options: ReadOptions) -> Records:
        return _read(path, options, scored=True)

    def in_box_format(self, records: Records, box_format: str | None, side: Literal["targets", "preds"]) -> Records:
        return records  # The reader has applied it, and has seen whether the boxes are relative.

    def only_upright(self, path: Path, options: ReadOptions) -> bool:
        tables = tables_in(path, options) if path.is_dir() else [path]
        return any(find_header(start_of(file, HEAD), options.columns, file).box_format != "xyxyxyxy" for file in tables)


def _is_table_as_text(path: Path, options: ReadOptions) -> bool:
    """Return whether a ``.txt`` file has a header of images and boxes, as Excel's tab-delimited text does."""
    if path.suffix.lower() != ".txt" or options.columns:
        return False
    try:
        return "image" in find_header(start_of(path, HEAD), None, path).found
    except ValueError:
        return False


def tables_in(folder: Path, options: ReadOptions) -> list[Path]:
    """Return the tables of boxes in a folder, where there may also be a list of classes or a log of training."""

    def has_boxes(file: Path) -> bool:
        try:
            return bool(find_header(start_of(file, HEAD), options.columns, file))
        except ValueError:
            return False

    return list(filter(has_boxes, files_in(folder, *_SUFFIXES)))


def _read(path: Path, options: ReadOptions, scored: bool) -> Records:
    notes = []
    if path.is_dir():
        if len(tables := tables_in(path, options)) != 1:
            names = preview(file.name for file in tables)
            raise ValueError(f"{path}: expected one table of boxes, found {names}. Name the file, or join them in one.")
        notes, path = skipped([file for file in files_in(path, *_SUFFIXES) if file not in tables]), tables[0]
    text, columns_option = read_text(path, "text"), "columns" if scored else "truth_columns"
    cells = Cells(path, text, header := find_header(text[:HEAD], options.columns, path))
    found = _meanings(cells, columns_option, options.class_agnostic)
    _raise_for_other_dimensions(header, options, path)
    numeric = [key for key in ("score", "height", "width", "angle") if key in found and (scored or key != "score")]
    listed = len(header.box) == 1
    wanted = [found[key] for key in numeric] + ([] if listed else header.box)
    table = cells.numbers(wanted) if wanted else np.zeros((len(cells), 0))
    values, boxes = dict(zip(numeric, table.T)), cells.lists(header.box[0]) if listed else table[:, len(numeric) :]

    # DeepForest writes four zeros for an image without objects.
    filled = np.asarray(~np.isnan(boxes).all(1) & boxes.any(1))
    for column, own in zip(header.box * (4 if listed else 1), boxes.T):
        cells.raise_for(filled & np.isnan(own), column, "a number")
    rows, columns = np.flatnonzero(filled), {}
    if "score" in values:
        cells.raise_for(filled & np.isnan(values["score"]), found["score"], "a number")
        columns["scores"] = values["score"][rows]
    if "angle" in values:  # Tools differ in an angle's unit and direction.
        cells.raise_for(np.abs(values["angle"]) > 0, found["angle"], "corners x1, y1 to x4, y4 for a turned box, and 0")
    if not scored:
        columns |= {key: cells.flags(found[key])[rows] for key in ("iscrowd", "difficult", "ignore") if key in found}
    boxes, stated_format = boxes[rows], (options.box_format or "").removeprefix("rel_")
    if stated_format and header.box_format == "xyxyxyxy":
        raise ValueError(f"{path}: its boxes are four corners, so no box format applies. Leave it out.")
    box_format = stated_format or header.box_format or _format_of_lists(cells, boxes, columns_option)
    if box_format == "xyxyxyxy":
        boxes, box_format = boxes_of_corners(boxes, options.shape_kind)
    small = len(rows) and box_format != VOLUME_FORMAT and np.abs(boxes).max() <= OVERSHOOT
    if is_relative(options.box_format or "") or small:
        box_format = f"rel_{box_format}"

    images, image, file_names = [path.stem], np.zeros(len(filled), dtype=np.int64), None
    if "image" in found:
        images, image, file_names = _images(cells, found["image"])
    sizes = None
    if {"height", "width"} <= values.keys():
        sizes, stated = np.full((len(images), 2), np.nan), np.stack([values["height"], values["width"]], 1)
        sized = (stated > 0).all(1)
        sizes[image[sized]] = stated[sized]
        if (sizes[image[sized]] != stated[sized]).any() or _are_box_sizes(stated[rows], boxes, box_format):
            sizes = None
    read = [found[key] for key in ("image", "class", *["score"] * scored) if key in found] + header.box
    notes.append(f"columns {', '.join(header.names[column].strip() for column in read)}, boxes as {box_format}")
    notes += ["no column of classes, so all are class 0"] * ("class" not in found)
    notes += [f"{len(filled) - len(rows):,} rows without a box"] * (len(rows) < len(filled))
    records = Records(
        path=path,
        place=lambda row: cells.place(int(rows[row])),
        images=images,
        image=image[rows],
        file_names=file_names,
        images_are_ids=bool(file_names) or ("image" in found and header.says(found["image"], "id")),
        labels=_labels(cells, found["class"], filled) if "class" in found else np.zeros(len(rows)),
        columns=columns | {"boxes": boxes},
        box_format=box_format,
        sizes=sizes,
        numbers_are_ids="class" in found and header.names[found["class"]].strip().lower() == "category_id",
        numbers_as_names=_numbers_as_names(header, found.get("class")),
        notes=notes,
    )
    return _without_remarks(records)


def _without_remarks(records: Records) -> Records:
    """Drop what would pass for background images, but is no picture's name as those of all other images are."""
    names = records.file_names or records.images
    is_picture = np.array([name.lower().endswith(tuple(IMAGE_SUFFIXES)) for name in names], dtype=bool)
    if is_picture.all() or not len(records.image) or not is_picture[records.image].all():
        return records
    records.notes.append(f"skipped the remarks {preview(compress(names, ~is_picture))}")
    return records.of_images(is_picture)


def _raise_for_other_dimensions(header: Header, options: ReadOptions, path: Path) -> None:
    if header.box_format == VOLUME_FORMAT and options.shape_kind != "other":
        raise ValueError(f"{path}: its boxes have three dimensions. Give {option('iou_type', 'bbox3d')}.")
    if header.box_format != VOLUME_FORMAT and options.shape_kind == "other":
        found = ", ".join(header.names[column] for column in header.box)
        raise ValueError(f"{path}: expected xmin, ymin, zmin, xmax, ymax and zmax for 3-D boxes, found {found:.100}.")


def _numbers_as_names(header: Header, column: int | None) -> Literal["never", "unclear", "yes"]:
    if column is None or header.says(column, "id"):
        return "never"
    return "yes" if header.says(column, "name") else "unclear"


def _meanings(cells: Cells, columns_option: str, class_agnostic: bool) -> dict[str, int]:
    """Return the column of each meaning. Of a class's columns, one of names goes before one of numbers."""
    header, texts = cells.header, cells.texts
    found, classes = {key: columns[0] for key, columns in header.found.items()}, header.found.get("class", [])
    pictured = [n for n in classes if texts[n] and texts[n][0].lower().endswith(tuple(IMAGE_SUFFIXES))]
    if pictured and "image" not in found:  # "name" may be the image's.
        found["image"], classes = pictured[0], [n for n in classes if n != pictured[0]]
        del found["class"]
    if classes:
        found["class"] = next((n for n in classes if not _are_numbers(set(texts[n]) - {""})), classes[0])
    needed = ["image"] if class_agnostic else ["image", "class"]
    if header.unread and (missing := [key for key in needed if key not in found]):
        without = f" If there are no classes, give {option('class_agnostic', True)}." * (missing[0] == "class")
        raise ValueError(
            f"{cells.path}: expected a column called {missing[0]!r}, found none, but {preview(header.unread)}. Rename "
            f"it, or name all columns in order with {option(columns_option)}, and _ for each that is not needed."
            + without
        )
    return found


def _images(cells: Cells, column: int) -> tuple[list[str], np.ndarray, list[str] | None]:
    """Return the images, each row's index among them, and their file names if another column gives each an id."""

    def distinct(column: int) -> tuple[list[str], np.ndarray]:
        texts, index = factorize(cells.texts[column])
        if cells.header.says(column, "id"):  # pandas writes 7.0 if a column has a gap.
            texts, merged = factorize(re.sub(r"^(\d+)\.0$", r"\1", text) for text in texts)
            index = merged[index]
        return texts, index

    names, image = distinct(column)
    cells.raise_for(np.array([not name for name in names], dtype=bool)[image], column, "an image")
    for other in cells.header.found.get("image", ()):
        if cells.header.says(other, "id") and not cells.header.says(column, "id"):
            ids, index = distinct(other)
            if all(ids) and np.array_equal(index, image):
                return ids, image, names
    return names, image, None


def _are_numbers(names: set[str]) -> bool:
    return all(re.fullmatch(r"\d{1,15}([.,]0*)?", name) for name in names)


def _labels(cells: Cells, column: int, filled: np.ndarray) -> np.ndarray:
    texts = np.array(cells.texts[column], dtype=object)
    cells.raise_for(filled & (texts == ""), column, "a class")
    return labels_of_texts(texts[filled])


def labels_of_texts(texts: Iterable[str]) -> np.ndarray:
    """Return class numbers if all texts are such, and else names."""
    names, index = factorize(texts)
    if names and _are_numbers(set(names)):
        return np.array([int(re.split("[.,]", name)[0]) for name in names])[index]
    return np.array(list(map(nfc, names)), dtype=object)[index]


def _are_box_sizes(stated: np.ndarray, boxes: np.ndarray, box_format: str) -> bool:
    """Return whether the columns of height and width only repeat the size of each box."""
    return (
        box_format.endswith("xyxy")
        and len(boxes) > 0
        and bool(np.allclose(stated[:, ::-1], boxes[:, 2:4] - boxes[:, :2], rtol=0, atol=1))
    )


def _format_of_lists(cells: Cells, boxes: np.ndarray, columns_option: str) -> str:
    """Return the format of a column of lists: corners if it has Ultralytics' keys, and COCO's if it cannot be those."""
    header = cells.header
    if any("x2" in text for text in cells.texts[header.box[0]]):
        return "xyxy"
    if len(boxes) and (boxes[:, 2:] >= boxes[:, :2]).all():
        meanings = {columns[0]: key for key, columns in header.found.items()} | {header.box[0]: "xyxy"}
        columns = " ".join(meanings.get(column, "_") for column in range(len(header.names)))
        raise ValueError(
            f"{cells.path}: its {header.names[header.box[0]]!r:.40} may hold corners, or a corner and a size. Call the "
            f"column xyxy or xywh, in the file or as in {option(columns_option, columns)}."
        )
    return "xywh"
