"""The names that the user gives to the columns of text files, and how a line is divided among them."""

from __future__ import annotations

import csv
import math
import re

from ..image_names import IMAGE_SUFFIXES
from ..text_content import is_number

UPRIGHT = {"xyxy": ("x1", "y1", "x2", "y2"), "xywh": ("x", "y", "w", "h"), "cxcywh": ("cx", "cy", "w", "h")}
FLAGS = ("difficult", "ignore", "iscrowd")
# The factor to radians that turn clockwise on the screen.
ANGLES = {"radians": 1.0, "degrees": math.pi / 180, "ccw_radians": -1.0, "ccw_degrees": -math.pi / 180}
_LAYOUTS = [
    *UPRIGHT.items(),
    ("xyxyxyxy", ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")),
    *(("cxcywha", (*UPRIGHT["cxcywh"], angle)) for angle in ANGLES),
]
_UNSET = ("", "0", "0.0", "false", "no")
_LOOSE_COMMA = re.compile(r"[,;](?=\s+[-+.\d]|\s*$)|(?<=\d)[,;](?=\s)")


class ColumnNames:
    """The columns of a line. ``_`` skips one and a final ``...`` the rest. Flags and ``_`` at the end may be absent.

    Attributes:
        names: The names, without ``...``.
        box_format: The format of the boxes, in pixels.
        layout: The names of a box's numbers, in that format's order.
    """

    def __init__(self, columns: str, option_name: str) -> None:
        self.written = tuple(columns.replace(",", " ").lower().split())
        self._is_open = self.written[-1:] == ("...",)
        self.names = self.written[:-1] if self._is_open else self.written
        used = [name for name in self.names if name != "_"]
        of_box = set(used) - {"class", "image", "score", *FLAGS}
        self.box_format, self.layout = next((each for each in _LAYOUTS if set(each[1]) == of_box), ("", ()))
        if not self.layout or len(set(used)) < len(used) or not {"class", "image"} & set(used):
            raise ValueError(
                f"{option_name}: expected 'class' or 'image' or both; a box as 'x1 y1 x2 y2', 'x y w h', 'cx cy w h', "
                "'x1 y1 x2 y2 x3 y3 x4 y4', or 'cx cy w h' and its angle as 'degrees' or 'radians' (clockwise) or "
                "'ccw_degrees' or 'ccw_radians'; and optionally 'score', 'difficult', 'ignore', 'iscrowd', '_' for a "
                "column to skip and a final '...' for the rest."
            )
        self.required = max(n for n, name in enumerate(self.names, 1) if name not in ("_", *FLAGS))
        self._texts = [n for n, name in enumerate(self.names) if name in ("class", "image")]

    def split(self, line: str) -> list[str]:
        """Return one field for each name if the line fits the columns, and else its fields as they are."""
        for separator in "\t;|,":
            if separator in line:
                fields = _fields(line, separator)
                if not fields or len(fields) >= self.required:
                    break
        else:
            line = _LOOSE_COMMA.sub("", line) if "," in line or ";" in line else line
            fields = _fields(line.replace("\t", " ").strip(), " ") if '"' in line else line.split()
            if len(fields) > self.required and not self._join_names(fields):
                return [line]
        if len(fields) == len(self.names) or len(fields) < self.required:
            return fields
        return (fields[: len(self.names)] if self._is_open else fields) + [""] * (len(self.names) - len(fields))

    def _join_names(self, words: list[str]) -> bool:
        """Join the words of each name in place, and return whether they have only that reading.

        A name never ends in a number, which could be a column too many.
        """
        for at in self._texts:
            following = self.names[at + 1] if at + 1 < len(self.names) else ""
            before_text = following in ("_", "class", "image")
            spare = len(words) - (len(self.names) if before_text else self.required)
            end = at
            for n in range(at + 1, at + 1 + spare):
                if words[n - 1].lower().endswith(IMAGE_SUFFIXES) or n > end + 2:
                    break
                if not is_number(words[n]) and not (following in FLAGS and flag_of(words[n], following) is not None):
                    end = n
            if end > at and self._is_open and (before_text or not following):
                return False
            if following != "class" or words[end].lower().endswith(IMAGE_SUFFIXES):
                words[at : end + 1] = [" ".join(words[at : end + 1])]
        return True


def flag_of(word: str, name: str) -> bool | None:
    """Return what a field says of the flag with this name, or ``None`` if it is no flag."""
    word = word.lower()
    return True if word in ("1", "1.0", "true", "yes", name) else False if word in _UNSET else None


def _fields(line: str, separator: str) -> list[str]:
    """Return the fields without their quotes and blanks, and without the empty ones at the end."""
    try:
        fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if '"' in line else None
    except csv.Error:
        return [line]
    fields = list(map(str.strip, fields or line.split(separator)))
    while fields and not fields[-1]:
        fields.pop()
    return fields
