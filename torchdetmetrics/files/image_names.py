"""The one rule for which names stand for the same image, be they of label files, pictures, or in a table."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np

from .records import nfc

ABSENT, AMBIGUOUS = -1, -2
IMAGE_SUFFIXES = tuple(
    ".jpg .jpeg .jpe .jfif .png .bmp .tif .tiff .webp .avif .gif .jp2 .jxl .mpo .pgm .ppm .heic .heif .dng".split()  # noqa: SIM905
)
_KNOWN_SUFFIXES = {*IMAGE_SUFFIXES, ".dcm", ".dicom", ".exr", ".fits", ".nii", ".npy", ".raw", ".svs"}
_KINDS_OF_FILES = ("images", "jpegimages", "img", "imgs", "labels", "labeltxt", "annotations")
_ANY_SUFFIX = re.compile(r"(?<=.)\.\d?[A-Za-z][A-Za-z0-9]{0,4}$")


def path_parts(name: object) -> tuple[str, ...]:
    """Return the folders and the file name of a path or an address, from any system."""
    return tuple(part for part in nfc(name).strip().replace("\\", "/").split("/") if part not in ("", ".")) or ("",)


def without_suffix(name: str) -> str:
    """Return a name without the extension of a known kind of picture. Other dots stay."""
    stem, _, suffix = name.rpartition(".")
    return stem if stem and f".{suffix.lower()}" in _KNOWN_SUFFIXES else name


def _without_any_suffix(name: str) -> str:
    return _ANY_SUFFIX.sub("", name)


def _loosely(name: str) -> str:
    """Ultralytics saves 000123 as 123, and Windows does not tell letter cases apart."""
    stem = without_suffix(name).casefold()
    return stem.lstrip("0") or "0" if stem.isdecimal() else stem


_Spelling = Callable[[str], str]
_Parts = tuple[str, ...]


def _stripper(paths: Iterable[_Parts], stems: bool) -> _Spelling:
    """Return what takes the extension off a side's names. In stems, the "flip" of "a.flip" is part of the name."""
    have_extensions = not stems and all(_ANY_SUFFIX.search(parts[-1]) for parts in paths)
    return _without_any_suffix if have_extensions else without_suffix


def _folders_of(paths: Iterable[_Parts]) -> set[tuple[int, str]]:
    """Return each folder with its depth, counted from the file outward."""
    return {folder for parts in paths for folder in enumerate(parts[-2::-1])}


def _without_folders(paths: list[_Parts], folders: set[str]) -> list[_Parts]:
    """Return the paths without these folders, unless those tell some of them apart."""
    plain = [(*(name for name in parts[:-1] if name not in folders), parts[-1]) for parts in paths]
    return plain if len(set(plain)) == len(set(paths)) else paths


class NameIndex:
    """Finds images by their file name, and by as many of their folders as it takes to tell them apart.

    ``stems`` says of a side that its names have lost their extension, as those of label files have.
    """

    def __init__(self, names: Iterable[object], stems: bool = False) -> None:
        self._names, self._stems = list(names), stems
        self._tables: dict[_Spelling, dict[_Parts, list[int]]] = {}

    @cached_property
    def _parts(self) -> list[_Parts]:
        return list(map(path_parts, self._names))

    @cached_property
    def _folders(self) -> set[tuple[int, str]]:
        return _folders_of(self._parts)

    def find(self, names: Sequence[object], exclusive: bool = True, stems: bool = False) -> np.ndarray:
        """Return the index of each name, or ``ABSENT`` or ``AMBIGUOUS``.

        With ``exclusive``, different names never get the same image: it goes to the one that fits it best.
        """
        wanted = list(map(path_parts, names))
        theirs, ours = ({name for _, name in each} for each in (_folders_of(wanted), self._folders))
        kinds = {name for name in theirs ^ ours if name.lower() in _KINDS_OF_FILES}
        if kinds & ours and (plain := _without_folders(self._parts, kinds)) != self._parts:
            return NameIndex(map("/".join, plain), self._stems).find(names, exclusive, stems)
        wanted = _without_folders(wanted, kinds) if kinds else wanted
        # How a wanted file name and a known one are spelled to be compared, from the strictest way to the loosest.
        ways: list[tuple[_Spelling, _Spelling]] = [
            (str, str),
            (_stripper(wanted, stems), str),
            (str, _stripper(self._parts, self._stems)),
            (without_suffix, without_suffix),
            (_loosely, _loosely),
        ]
        shared = self._folders & _folders_of(wanted)
        found = {parts: self._best(parts, ways, shared) for parts in wanted}
        claims = defaultdict(list)
        for parts, (index, fit) in found.items():
            if exclusive and index >= 0:
                claims[index].append((fit, parts))
        for rivals in (each for each in claims.values() if len(each) > 1):
            best, second = sorted(fit for fit, _ in rivals)[:-3:-1]
            found |= {
                parts: (ABSENT if fit < best else AMBIGUOUS, fit)
                for fit, parts in rivals
                if fit < best or best == second
            }
        return np.array([found[parts][0] for parts in wanted], dtype=np.int64)

    def _best(
        self, parts: _Parts, ways: list[tuple[_Spelling, _Spelling]], shared: set[tuple[int, str]]
    ) -> tuple[int, tuple[int, int, bool]]:
        """Return the image that fits a name best, and how well: by the folders that agree, and then by the way."""
        best, best_fit = ABSENT, (-1, 0, False)
        for way, (wanted, known) in enumerate(ways):
            key: tuple[str, ...] = (wanted(parts[-1]),)
            table, candidates, depth = self._table(known), None, -1
            for folder in (*parts[-2::-1], None):
                if key not in table:
                    break
                candidates, depth, key = table[key], depth + 1, (*key, folder or "")
            # A folder that only one side has is where its files happen to lie. One that both have tells images apart.
            if candidates and depth < len(parts) - 1:
                paths = (parts, *(self._parts[index] for index in candidates[:2]))
                if any((depth, path[-2 - depth]) in shared for path in paths if len(path) > depth + 1):
                    candidates = [index for index in candidates[:2] if len(self._parts[index]) == depth + 1]
            if candidates and depth > best_fit[0]:
                whole = [index for index in candidates[:2] if len(self._parts[index]) == len(parts) == depth + 1]
                unique = len(candidates) == 1 or len(whole) == 1
                best, best_fit = (whole or candidates)[0] if unique else AMBIGUOUS, (depth, -way, bool(whole))
            if best_fit[0] == len(parts) - 1:
                break
        return best, best_fit

    def _table(self, spelling: _Spelling) -> dict[tuple[str, ...], list[int]]:
        """Return the images by their file name and any number of their folders, innermost first, shallowest first."""
        if spelling not in self._tables:
            table = self._tables[spelling] = {}
            for index, parts in sorted(enumerate(self._parts), key=lambda each: len(each[1])):
                key = (spelling(parts[-1]), *parts[-2::-1])
                for depth in range(1, len(key) + 1):
                    table.setdefault(key[:depth], []).append(index)
        return self._tables[spelling]
