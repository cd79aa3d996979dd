"""Looks at the start of a file, which is enough to tell its format."""

from __future__ import annotations

from pathlib import Path

import webencodings


def start_of(path: Path, size: int = 4096) -> str:
    """Return the first bytes of a regular file as text, and nothing for anything else. Only a reader is strict."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return str(webencodings.decode(file.read(size), webencodings.UTF8, "replace")[0])
