"""Finds files and gets their contents, within limits that lie well above real data."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

import webencodings
from tqdm import tqdm

LIMITS = {"JSON": 16 << 30, "text": 2 << 30, "XML": 64 << 20, "class name": 4 << 20}  # bytes in one file


def checked(path: Path, kind: str) -> Path:
    """Return the path, if it is that of a regular file within the limit for its ``kind``."""
    if not path.is_file():
        raise ValueError(f"{path}: expected a file, found {'something else' if path.exists() else 'nothing'} there.")
    if (size := path.stat().st_size) > LIMITS[kind]:
        raise ValueError(f"{path}: expected a {kind} file of at most {LIMITS[kind] >> 20:,} MiB, found {size >> 20:,}.")
    return path


def read_bytes(path: Path, kind: str) -> bytes:
    """Return the contents of a file that is :func:`checked`."""
    return checked(path, kind).read_bytes()


def read_text(path: Path, kind: str) -> str:
    """Return the contents of a file in the encoding that its byte-order mark declares, or else in UTF-8."""
    try:
        return webencodings.decode(read_bytes(path, kind), webencodings.UTF8, "strict")[0]
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path}: expected UTF-8 text, found another encoding at byte {error.start}. Save it as UTF-8."
        ) from None


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """Return the files with these suffixes by name, without hidden ones such as macOS's ``._`` companions."""
    return [folder / name for name in _with_suffixes(os.listdir(folder), suffixes)]


def _with_suffixes(names: list[str], suffixes: tuple[str, ...]) -> list[str]:
    """Names are filtered and sorted as text, since doing so with paths takes longer than reading the files."""
    return sorted(name for name in names if name.lower().endswith(suffixes) and not name.startswith("."))


def sub_folder(path: Path, *names: str) -> Path | None:
    """Return the first folder in ``path`` that has one of these lower-case names, in any letter case."""
    found = sorted(name for name in (os.listdir(path) if path.is_dir() else ()) if name.lower() in names)
    return next((path / name for name in found if (path / name).is_dir()), None)


def files_under(folder: Path, *suffixes: str) -> list[Path]:
    """Return the files with these suffixes in a folder and all its sub-folders, but for hidden ones, by path."""
    found: list[Path] = []
    seen = set()
    for root, folders, names in os.walk(folder, followlinks=True):
        repeated = (real := os.path.realpath(root)) in seen  # A link may lead back to a folder above it.
        seen.add(real)
        folders[:] = [] if repeated else sorted(each for each in folders if not each.startswith((".", "__MACOSX")))
        found += [] if repeated else map(Path(root).joinpath, _with_suffixes(names, suffixes))
    return found


def image_name(file: Path, root: Path) -> str:
    """Return the image that a file under ``root``, or ``root`` itself, is for: its path without the suffix."""
    return file.stem if file == root else "/".join([*file.parts[len(root.parts) : -1], file.stem])


def with_progress[Part](parts: Iterable[Part], unit: str = "files") -> Iterable[Part]:
    """Add a progress bar, which shows only in a terminal and only after a second."""
    return tqdm(parts, "reading", unit=f" {unit}", delay=1, leave=False, disable=None)
