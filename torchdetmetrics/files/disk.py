"""Finds files and gets their contents, within limits that lie well above real data."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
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
    """Return the contents of a UTF-8 file, without a byte-order mark."""
    try:
        return read_bytes(path, kind).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path}: expected UTF-8 text, found another encoding at byte {error.start}. Save it as UTF-8."
        ) from None


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """Return the files with these suffixes by name, without hidden ones such as macOS's ``._`` companions."""
    paths = (path for path in folder.iterdir() if path.suffix.lower() in suffixes and not path.name.startswith("."))
    return sorted(paths, key=lambda path: path.name)


def with_progress(parts: Iterable[T], unit: str = "files") -> Iterable[T]:
    """Add a progress bar, which shows only in a terminal and only after a second."""
    return tqdm(parts, "reading", unit=f" {unit}", delay=1, leave=False, disable=None)
