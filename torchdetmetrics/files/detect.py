"""Finds the format of a path by asking each registered format in turn."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from ..registries import FORMATS
from .formats.base import Format, ReadOptions
from .records import preview


def detect(path: Path, side: Literal["targets", "preds"], options: ReadOptions) -> tuple[Format, Path]:
    """Return the first format that recognizes a path, and what it is to read. Users' formats are asked first."""
    if not path.exists():
        raise ValueError(f"{path}: expected a file or a folder, found nothing there.")
    formats: list[Format] = [FORMATS[name] for name in sorted(FORMATS, key=lambda name: name in FORMATS.built_in)]
    for format in formats:
        recognizes = format.recognizes_targets if side == "targets" else format.recognizes_preds
        if not recognizes(located := format.locate(path), options):
            continue
        if options.shape_kind not in format.shape_kinds:
            able = ", ".join(other.name for other in formats if options.shape_kind in other.shape_kinds)
            raise ValueError(
                f"{located}: expected an iou_type of {' or '.join(format.shape_kinds)} for the {format.name} format, "
                f"found one of {options.shape_kind}. Those are read from these formats: {able}."
            )
        return format, located
    path = Format().locate(path)
    contents = preview(sorted(sub.name for sub in path.iterdir())) if path.is_dir() else "another kind of file"
    expected = "; or ".join(dict.fromkeys(format.description or f"the {format.name} format" for format in formats))
    raise ValueError(
        f"{path}: expected {expected}; found {contents}. Name the folder of one split, or the file itself."
    )
