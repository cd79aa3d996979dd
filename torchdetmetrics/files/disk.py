"""Finding files and getting their contents, within limits that lie well above real data."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
LIMITS = {"JSON": 16 << 30, "text": 2 << 30, "XML": 64 << 20, "class name": 4 << 20}  # bytes in one file


def read_bytes(path: Path, kind: str) -> bytes:
    if not path.is_file():
        raise ValueError(f"{path}: expected a file, found {'something else' if path.exists() else 'nothing'} there.")
    if (size := path.stat().st_size) > LIMITS[kind]:
        raise ValueError(f"{path}: expected a {kind} file of at most {LIMITS[kind] >> 20:,} MiB, found {size >> 20:,}.")
    return path.read_bytes()


def read_text(path: Path, kind: str) -> str:
    try:
        return read_bytes(path, kind).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path}: expected UTF-8 text, found another encoding at byte {error.start}. Save it as UTF-8."
        ) from None


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """In order of name. Hidden files, such as macOS's ``._`` companions, are left out."""
    found = (path for path in folder.iterdir() if path.suffix.lower() in suffixes and not path.name.startswith("."))
    return sorted(found, key=lambda path: path.name)


def with_progress(parts: Iterable[T], unit: str = "files") -> Iterable[T]:
    """The bar shows only in a terminal, and only once a second has passed."""
    return tqdm(parts, "reading", unit=f" {unit}", delay=1, leave=False, disable=None)
