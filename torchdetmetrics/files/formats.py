"""Tells a format from a path, and reads it."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from ..structures.validity import LARGEST
from .class_names import Names, names_near
from .coco import read_annotations, read_results
from .columns import VOC_COLUMNS, are_voc_results, read_columns, voc_splits
from .disk import files_in
from .lines import label_files
from .records import Records, some
from .voc import read_voc
from .yolo import read_yolo

KINDS = ("bbox", "segm", "keypoints", "rotated", "center")


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json" and not path.is_dir()


def located(path: Path) -> Path:
    """The path itself, or its ``labels`` or ``Annotations`` folder if it is a split, a run or a VOC release."""
    if not path.exists():
        raise ValueError(f"{path}: expected a file or a folder, found nothing there.")
    if path.is_dir():
        return next(
            (sub for sub in sorted(path.iterdir()) if sub.name.lower() in ("labels", "annotations") and sub.is_dir()),
            path,
        )
    if path.suffix.lower() not in (".json", ".xml", ".txt"):
        raise ValueError(
            f"{path}: expected a .json file, or a folder of .txt or .xml files such as one split's labels."
        )
    return path


def names_for(truth: Path, predictions: Sequence[str | PathLike[str]]) -> Names | None:
    """The nearest list of classes. JSON on both sides needs none."""
    if is_json(truth) and all(is_json(Path(path)) for path in predictions):
        return None
    return names_near(truth, 2)


def read_truth(path: Path, kind: str, columns: str | None, pose_width: int, predictions: Sequence[Path]) -> Records:
    if is_json(path):
        records = read_annotations(path, kind)
    elif files_in(path, ".xml") if path.is_dir() else path.suffix.lower() == ".xml":
        records = read_voc(_boxes_only(path, kind), {split for each in predictions for split in voc_splits(each)})
    elif not label_files(path) or any(sub.is_dir() and label_files(sub) for sub in path.glob("[!.]*/")):
        raise _no_labels(path)
    elif columns:
        records = read_columns(_boxes_only(path, kind), columns)
    else:
        records = read_yolo(path, kind, False, pose_width)
    boxes = records.columns["boxes"]
    if kind != "segm":
        sizes = boxes[:, 2:] - (boxes[:, :2] if records.box_format == "xyxy" else 0)
        sound = (np.abs(boxes) < LARGEST).all(1) & ((sizes >= 0).all(1) | (kind == "rotated"))
        absent = np.isnan(boxes).all(1) & (kind == "keypoints")
        records.refuse(
            ~sound & ~absent, lambda row: f"expected a finite box of no negative size, found {boxes[row].tolist()}."
        )
    return records


def read_predictions(path: Path, kind: str, columns: str | None, pose_width: int) -> Records:
    if is_json(path):
        return read_results(path, kind)
    if path.suffix.lower() == ".xml" or (
        not label_files(path)
        and any(not sub.name.startswith(".") for sub in path.iterdir() if sub.suffix.lower() != ".txt")
    ):
        raise _no_labels(path)
    if columns or are_voc_results(path):
        return read_columns(_boxes_only(path, kind), columns or VOC_COLUMNS)
    return read_yolo(path, kind, True, pose_width)


def _boxes_only(path: Path, kind: str) -> Path:
    if kind not in ("bbox", "center"):
        raise ValueError(f"{path}: this format holds upright boxes only, so expected iou_type 'bbox', found {kind!r}.")
    return path


def _no_labels(path: Path) -> ValueError:
    found = some(sorted(sub.name for sub in path.iterdir())) if path.is_dir() else "XML"
    return ValueError(
        f"{path}: expected .txt files (or, for the truth, .xml files) and no folders of them, found {found}. "
        "Name the folder of one split, or the .json file itself."
    )
