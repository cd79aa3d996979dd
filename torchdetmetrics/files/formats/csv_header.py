"""Finds the separator and the header of a table, and what its columns mean."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ...structures.box_formats import VOLUME_FORMAT
from ..peek import start_of
from ..records import preview
from ..spelling import option

HEAD = 1 << 16  # The header is among this many characters
_ROWS = 30  # and this many rows.
# Each meaning's spellings, the best first, in lower case and without blanks and punctuation.
_SPELLINGS = {
    "image": "imagepath imgpath filepath filename imagefilename imagename imgname imagefile image img file path "
    "imageid imgid frame frameid",
    "class": "classname labelname categoryname label class category cls labels classes name classid labelid categoryid",
    "score": "score confidence conf scores confidencescore probability prob",
    "height": "imageheight imgheight imgh imageh height",
    "width": "imagewidth imgwidth imgw imagew width",
    "iscrowd": "iscrowd isgroupof crowd",
    "difficult": "difficult isdifficult",
    "ignore": "ignore",
    "angle": "angle rotation theta",
}
_SIZE = "w width", "h height"
_LAYOUTS = [
    (VOLUME_FORMAT, ("x0", "y0", "z0", "x1", "y1", "z1")),
    (VOLUME_FORMAT, ("xmin minx x1", "ymin miny y1", "zmin minz z1", "xmax maxx x2", "ymax maxy y2", "zmax maxz z2")),
    ("xyxyxyxy", ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")),
    ("xyxyxyxy", ("x0", "y0", "x1", "y1", "x2", "y2", "x3", "y3")),
    ("xyxy", ("x0", "y0", "x1", "y1")),
    ("xyxy", ("xmin minx x1 left xtl", "ymin miny y1 top ytl", "xmax maxx x2 right xbr", "ymax maxy y2 bottom ybr")),
    ("cxcywh", ("cx xc xcenter centerx xcentre centrex", "cy yc ycenter centery ycentre centrey", *_SIZE)),
    ("xywh", ("xmin minx x1 left x", "ymin miny y1 top y", *_SIZE)),
    *((name, (name,)) for name in ("xyxy", "xywh", "cxcywh")),
    ("", ("bbox box boundingbox bboxes boxes",)),
]


@dataclass(frozen=True)
class Header:
    """A table's ``names``, after ``skip`` rows. ``box`` holds its box's columns, and ``found`` each meaning's."""

    separator: str
    skip: int
    names: list[str]
    box_format: str  # empty if the header does not say
    box: list[int]
    found: dict[str, list[int]]

    def says(self, column: int, ending: str) -> bool:
        """Return whether a column's name has this ending, such as "id"."""
        return _plain(self.names[column]).endswith(ending)

    def column(self, name: str) -> int | None:
        """Return the column with this name, whatever its letter case and punctuation."""
        spelled = [n for n, own in enumerate(self.names) if own.strip() == name]
        return next(iter(spelled or [n for n, own in enumerate(self.names) if _plain(own) == _plain(name)]), None)

    @property
    def unread(self) -> list[str]:
        """The names of the columns that mean nothing here, but for pandas' index."""
        known = {*self.box, *(column for columns in self.found.values() for column in columns)}
        others = (name for column, name in enumerate(self.names) if column not in known)
        return [name for name in others if not re.fullmatch(r"(unnamed\d+|index)?", _plain(name))]


def find_header(start: str, columns: str | None, path: Path) -> Header:
    """Return the header of a table, given its start. ``columns`` take the place of the file's own."""
    heads, stated = _heads(start)
    if columns:
        return _given(columns, heads, stated, path)
    for row in _candidates(heads):
        if header := _header(*row):
            return header
    first = next((line for line in start.splitlines()[stated:] if line.strip()), "")
    raise ValueError(
        f"{path}: expected a header that names a box's columns, such as xmin, ymin, xmax, ymax; found {first!r:.100}. "
        f"Name the columns in order, such as {option('columns', 'image x1 y1 x2 y2 class')} "
        f"({option('truth_columns')} for the ground truth)."
    )


def named_header(start: str, wanted: Sequence[str]) -> Header | None:
    """Return the header that has all these columns, if there is one. Its ``box`` holds them."""
    for names, separator, skip in _candidates(_heads(start)[0]):
        plain = list(map(_plain, names))
        if all(_plain(name) in plain for name in wanted):
            return Header(separator, skip, names, "", [plain.index(_plain(name)) for name in wanted], {})
    return None


def image_header(start: str) -> Header | None:
    """Return the first header that has a column of images, which its ``box`` holds, and at least one other."""
    spellings = [*_SPELLINGS["image"].split(), "name", "id"]
    for names, separator, skip in _candidates(_heads(start)[0]):
        plain = list(map(_plain, names))
        if len(list(filter(None, plain))) > 1 and (own := [plain.index(each) for each in spellings if each in plain]):
            return Header(separator, skip, names, "", own, {})
    return None


def has_columns(path: Path, wanted: Sequence[str]) -> bool:
    """Return whether a path is that of a table with all these columns."""
    return path.suffix.lower() in (".csv", ".tsv", ".txt") and bool(named_header(start_of(path, HEAD), wanted))


def _heads(start: str) -> tuple[dict[str, list[list[str]]], bool]:
    """Return the first rows under each possible separator, and whether the first line states which it is."""
    stated = re.match(r'"?sep=(.)"?\s', start, re.IGNORECASE)
    return {each: _first_rows(start, each) for each in (stated[1] if stated else ",;\t|")}, bool(stated)


def _candidates(heads: dict[str, list[list[str]]]) -> list[tuple[list[str], str, int]]:
    """Return each row that may be the header, with its separator and the number of rows up to its end."""
    return [(rows[n], separator, n + 1) for n in range(_ROWS) for separator, rows in heads.items() if n < len(rows)]


def _first_rows(start: str, separator: str) -> list[list[str]]:
    try:
        return list(
            islice(csv.reader(io.StringIO(start, newline=""), delimiter=separator, skipinitialspace=True), _ROWS)
        )
    except (csv.Error, ValueError):
        return []


def _plain(name: str) -> str:
    return re.sub(r"\((px|pixels?)\)|[\W_]", "", name.lower())


def _header(names: list[str], separator: str, skip: int) -> Header | None:
    plain = list(map(_plain, names))
    bare = [re.sub(r"^(bbox|box|bb)(?=.)", "", name) for name in plain]

    def columns_of(spellings: str) -> list[int]:
        """Return the columns so spelled, the best first: ``bbox_width`` is more surely a box's than ``width``."""
        words = spellings.split()
        prefixed = [n for word in words for n, name in enumerate(bare) if name == word != plain[n]]
        return prefixed + [n for word in words for n, name in enumerate(plain) if name == word]

    for box_format, layout in _LAYOUTS:
        if all(choices := list(map(columns_of, layout))):
            box = [each[0] for each in choices]
            found = {key: [n for n in columns_of(words) if n not in box] for key, words in _SPELLINGS.items()}
            found |= {key: [n for n in found[key] if bare[n] == plain[n]] for key in ("height", "width")}
            return Header(separator, skip, names, box_format, box, {key: own for key, own in found.items() if own})
    return None


def _given(columns: str, heads: dict[str, list[list[str]]], stated: bool, path: Path) -> Header:
    names = columns.replace(",", " ").split()
    separator = max(heads, key=lambda each: (sum(len(row) == len(names) for row in heads[each]), each != ","))
    if not any(len(row) == len(names) for row in heads[separator]):
        separator = max(heads, key=lambda each: sum(map(len, heads[each])))
    header = _header(names, separator, 0)
    if header is None or header.unread:
        raise ValueError(
            f"{path}: expected columns among image, class, score, difficult, ignore, iscrowd, width, height and _, "
            f"with 'x1 y1 x2 y2', 'x y w h', 'cx cy w h', or xyxy, xywh or cxcywh for a list; found "
            f"{preview(header.unread) if header else repr(columns)}."
        )
    own = (  # The file's own header has words where the box's numbers belong.
        number + 1
        for number, row in enumerate(heads[separator])
        if len(row) == len(names) and all(re.match(r"(?!(nan?|null|none)$)[^\W\d]", row[n].lower()) for n in header.box)
    )
    return Header(separator, next(own, int(stated)), names, header.box_format, header.box, header.found)
