"""COCO and LVIS annotations, COCO results, and Ultralytics' ``predictions.json``."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Literal

import numpy as np

from ...exceptions import warn
from ...presets.crowdpose import CROWDPOSE
from ...presets.pedestrians import CITY_PERSONS
from ...protocols import COCO, LVIS, Protocol
from ..disk import files_in, files_under
from ..peek import start_of
from ..records import Records
from ..spelling import option
from .base import Format, ReadOptions
from .coco_annotations import read_annotations
from .coco_results import MASKS_OF_BOXES, read_results
from .coco_shapes import BOXES_OF_OUTLINES, BOXES_OF_POSES
from .label_folders import is_prose

_PEDESTRIAN = 1  # CityPersons' category


class CocoJson(Format):
    """One JSON file of annotations or of results. Those of LVIS, CrowdPose and CityPersons imply their protocols."""

    name = "coco"
    description = "a .json file"
    shape_kinds = ("boxes", "points", "rotated boxes", "masks", "keypoints")
    class_numbering = "id"
    image_key = "id"
    lists_all_images = True
    takes_box_format = True
    unused_options = ("columns", "split")

    def locate(self, path: Path) -> Path:
        """Return the only JSON file of a folder or of its ``annotations`` folder, unless there are other labels."""
        for folder in dict.fromkeys([super().locate(path), path] if path.is_dir() else []):
            if len(found := files_in(folder, ".json")) == 1:
                others = (file for file in files_under(folder, ".json", ".txt", ".xml") if file != found[0])
                if all(map(is_prose, others)):
                    return found[0]
        return path

    def recognizes_targets(self, path: Path, options: ReadOptions) -> bool:
        return path.suffix.lower() == ".json" and not path.is_dir()

    recognizes_preds = recognizes_targets

    def read_targets(self, path: Path, options: ReadOptions) -> Records:
        records = read_annotations(path, options.shape_kind, options.document, only_declared=True)
        if records.data_set and (options.protocol or CITY_PERSONS).name.startswith(records.data_set):
            if others := int((records.labels != _PEDESTRIAN).sum()):
                records = records.where(records.labels == _PEDESTRIAN)
            records.categories = {_PEDESTRIAN: (records.categories or {}).get(_PEDESTRIAN, "pedestrian")}
            records.only_declared_classes = True
            records.notes.append(f"only category 1 is scored{f', so {others:,} objects are left out' * bool(others)}")
        return records

    def read_preds(self, path: Path, options: ReadOptions) -> Records:
        flagless = options.pose_shape[0] * (options.pose_shape[1] == 2)
        records = read_results(path, options.shape_kind, options.document, by_names=True, flagless=flagless)
        for note, shapes, iou_type in ((BOXES_OF_POSES, "poses", "keypoints"), (MASKS_OF_BOXES, "boxes", "bbox")):
            if note in records.notes:
                warn(f"{path}: {note}, as pycocotools does. To score {shapes}, give {option('iou_type', iou_type)}.")
        return records

    def in_box_format(self, records: Records, box_format: str | None, side: Literal["targets", "preds"]) -> Records:
        if box_format not in (None, "xywh"):
            if {BOXES_OF_OUTLINES, BOXES_OF_POSES} & set(records.notes):
                raise ValueError(
                    f"{records.path}: some records have no 'bbox', so no box format applies. Leave it out."
                )
            if side == "preds":  # loadRes() has multiplied a box's last two numbers.
                records.columns.pop("area", None)
        elif side == "targets" and records.box_format == "xywh" and "boxes" in records.columns:
            sizes = records.columns["boxes"][:, 2:]
            if len(rows := np.flatnonzero((sizes < 0).any(1))):
                warn(
                    f"{records.place_of(int(rows[0]))}: {len(rows)} boxes such as this have a negative size. As in "
                    "pycocotools they overlap nothing, and so are missed."
                )
                sizes.clip(min=0, out=sizes)
        return super().in_box_format(records, box_format, side)

    def only_upright(self, path: Path, options: ReadOptions) -> bool:
        loaded = options.document
        rows = loaded.get("annotations") if isinstance(loaded, dict) else loaded
        start = start_of(path, 1 << 16) if loaded is None else repr(list(rows or ())[:1])
        keys = "keypoints" if options.shape_kind == "keypoints" else "poly|segmentation"
        return "bbox" in start and not re.search(rf"""["']({keys})["']""", start)

    def protocol(self, targets: Records) -> Protocol:
        if targets.data_set:
            return CITY_PERSONS
        if "crowd_index" in targets.image_columns:
            return CROWDPOSE
        return LVIS.replace(class_frequencies=targets.frequencies or None) if targets.class_lists else COCO
