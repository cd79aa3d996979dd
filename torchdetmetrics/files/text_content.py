"""Tells from its text whether a file holds labels, a list of images, or neither."""

from __future__ import annotations

import re
from itertools import islice

from .image_names import IMAGE_SUFFIXES

_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|[-+]?(?:nan|inf)", re.IGNORECASE)
_START_OF_NUMBER = re.compile(r"(?<!\w)\d|\b(?:nan|inf)\b|\0", re.IGNORECASE)  # Binary data is no prose either.
_LINE, _FIELD = re.compile(r"\S[^\r\n]*"), re.compile(r"[^\s,;|]+")


def is_number(word: str) -> bool:
    """Return whether a word spells a number."""
    return _NUMBER.fullmatch(word) is not None


def first_lines(text: str, count: int) -> list[list[str]]:
    """Return the fields of the first lines that are not blank, whatever separates them."""
    return [_FIELD.findall(line[0]) for line in islice(_LINE.finditer(text), count)]


def holds_labels(text: str) -> bool:
    """Return whether one of the first lines has a box's worth of numbers, or a class number and a fraction."""
    for fields in first_lines(text, 3):
        numbers = sum(map(is_number, fields))
        if numbers >= max(4, len(fields) / 2) or (numbers == len(fields) > 1 and "." in fields[1]):
            return True
    return False


def lists_images(text: str) -> bool:
    """Return whether the first lines are paths of images."""
    ends = [fields[-1].lower().rstrip('"') for fields in first_lines(text, 3) if fields]
    return any(end.endswith(IMAGE_SUFFIXES) for end in ends) and not holds_labels(text)


def start_of_numbers(text: str) -> int:
    """Return where the first line with a number begins, or the text's length. What comes before is a header."""
    if (match := _START_OF_NUMBER.search(text)) is None:
        return len(text)
    return max(text.rfind(end, 0, match.start()) for end in "\r\n") + 1
