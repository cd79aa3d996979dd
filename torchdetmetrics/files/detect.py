"""Finds the format of a path by asking each registered format in turn."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..registries import FORMATS
from .formats.base import Format, ReadOptions
from .records import preview


class Detected(NamedTuple):
    """A format and what it is to read: a path, or a ``document`` in memory, for which the path is only a name."""

    format: Format
    path: Path
    document: Any = None


def detect(given: Any, side: Literal["targets", "preds"], options: ReadOptions) -> Detected:
    """Return the first format that recognizes a path. Users' formats are asked first. Loaded data is COCO's."""
    if not isinstance(given, (str, PathLike)):
        document, name = getattr(given, "dataset", given), "ground truth" if side == "targets" else "predictions"
        if not isinstance(document, (dict, list)):
            raise TypeError(
                f"Expected the {name} as a path, the loaded contents of a COCO file, or a COCO object such as "
                f"pycocotools', found {type(given).__name__}. Of torchvision's CocoDetection, pass its `coco`."
            )
        return Detected(FORMATS["coco"], Path(f"the loaded {name}"), document)
    path = Path(given)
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
        return Detected(format, located)
    path = Format().locate(path)
    contents = preview(sorted(sub.name for sub in path.iterdir())) if path.is_dir() else "another kind of file"
    expected = "; or ".join(dict.fromkeys(format.description or f"the {format.name} format" for format in formats))
    raise ValueError(
        f"{path}: expected {expected}; found {contents}. Name the folder of one split, or the file itself."
    )
