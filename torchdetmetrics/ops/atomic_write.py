"""Writes a file so that a failure, such as a full disk, leaves what was there before."""

from __future__ import annotations

import os
import shutil
import uuid
from os import PathLike
from pathlib import Path


def write_atomically(path: str | PathLike[str], content: bytes) -> None:
    """Write beside the file and then replace it. A symbolic link and the old file's permissions are kept."""
    if not isinstance(path, (str, PathLike)):
        raise TypeError(f"path: expected a file name, found {type(path).__name__}.")
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a device has nothing to lose.
        Path(path).write_bytes(content)
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        if target.exists():
            target.open("ab").close()  # Replacing would get past a write protection.
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if draft.exists():
            draft.unlink()
