"""Finds the format of a path by asking each registered format in turn."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..geometry.base import ShapeKind
from ..registries import FORMATS
from .formats.base import Format, ReadOptions
from .formats.folders import part_of_split
from .records import preview
from .run_folders import fullest_predictions, holds_no_boxes
from .spelling import option, spelled
from .unread import name_unread

_WHERE_BOXES_ARE = {
    "targets": "Name the annotations, such as a data.yaml or a folder of labels.",
    "preds": "Ultralytics saves none by default: run val with save_json=True, or with save_txt=True save_conf=True.",
}


class Detected(NamedTuple):
    """A format and what it is to read: a path, or a ``document`` in memory, for which the path is only a name."""

    format: Format
    path: Path
    document: Any = None


def raise_for_other_shapes(source: Detected, kind: ShapeKind) -> None:
    """Raise if a format cannot supply these shapes."""
    format = source.format
    if kind not in format.shape_kinds:
        holding = ", ".join(other.name for other in FORMATS.values() if kind in other.shape_kinds)
        raise ValueError(
            f"{source.path}: expected an {spelled('iou_type', '--iou-type')} of {' or '.join(format.shape_kinds)} "
            f"for the {format.name} format, found one of {kind}. Those are read from these formats: {holding}."
        )


def detect(given: Any, side: Literal["targets", "preds"], options: ReadOptions, name: str | None = None) -> Detected:
    """Return the format with this ``name``, or else the first that recognizes a path. Users' formats are asked first.

    Loaded data is COCO's.
    """
    if not isinstance(given, (str, PathLike)):
        document, what = getattr(given, "dataset", given), "ground truth" if side == "targets" else "predictions"
        if not isinstance(document, (dict, list)):
            raise TypeError(
                f"Expected the {what} as a path, the loaded contents of a COCO file, or a COCO object such as "
                f"pycocotools', found {type(given).__name__}. Of torchvision's CocoDetection, pass its `coco`."
            )
        return Detected(FORMATS["coco"], Path(f"the loaded {what}"), document)
    path = Path(given)
    if not path.exists():
        raise ValueError(f"{path}: expected a file or a folder, found nothing there.")
    if side == "preds" and name in (None, "coco"):
        path = fullest_predictions(path)
    formats: list[Format] = [FORMATS[name] for name in sorted(FORMATS, key=lambda name: name in FORMATS.built_in)]
    override, method = "truth_format" if side == "targets" else "format", f"read_{side}"
    able = [each.name for each in formats if getattr(type(each), method) is not getattr(Format, method)]
    if name is not None and name not in able:
        raise ValueError(f"{option(override, name)}: expected one of {', '.join(able)}.")
    for format in formats if name is None else [FORMATS[name]]:
        if name is None and format.name == FORMATS.built_in[0] and (unread := name_unread(path)):
            raise ValueError(unread)
        recognizes = format.recognizes_targets if side == "targets" else format.recognizes_preds
        located = format.locate(path)
        if not recognizes(located, options):
            if name is None:
                continue
            if part := part_of_split(path, options):
                return detect(part, side, options, name)
        return Detected(format, located)
    if part := part_of_split(path, options):
        return detect(part, side, options)
    path = Format().locate(path)
    contents = preview(sorted(sub.name for sub in path.iterdir())) if path.is_dir() else "another kind of file"
    if holds_no_boxes(path):
        raise ValueError(f"{path}: expected files of boxes, found none among {contents}. {_WHERE_BOXES_ARE[side]}")
    expected = "; or ".join(dict.fromkeys(format.description or f"the {format.name} format" for format in formats))
    raise ValueError(
        f"{path}: expected {expected}; found {contents}. "
        f"Name the folder of one split, the file itself, or {option(override)}."
    )
