"""What a file format declares and provides. docs/extending.md shows how to write one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ...geometry.base import ShapeKind
from ...protocols import COCO, Protocol
from ...structures.box_formats import UPRIGHT_FORMATS
from ..companions import Companions
from ..disk import sub_folder
from ..records import Records
from ..spelling import option


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What a format is told besides the path.

    Attributes:
        shape_kind: The shapes to read. For ``"points"``, upright boxes will do.
        columns: The names that the user gave to the columns of this side's files.
        split: The split of a data set to read, if the user has named one.
        box_format: What the user has said the four numbers of this side's boxes mean. Only readers get it.
        pose_shape: How many points a pose has and how many numbers each point, as a ``kpt_shape`` says. Without one,
            predictions are told the ground truth's number of points. What is unknown is 0. Only readers get it.
        pred_paths: The files or folders of all predictions, which may say which split they are for.
        document: What the file holds, if the user has loaded it already. The path is then only a name for messages.
        protocol: The one that the user has named, if any.
        companions: What the user has said of the files that belong to the ground truth.
    """

    shape_kind: ShapeKind
    columns: str | None = None
    split: str | None = None
    box_format: str | None = None
    pose_shape: tuple[int, int] = (0, 0)
    pred_paths: tuple[Path, ...] = ()
    document: Any = None
    protocol: Protocol | None = None
    companions: Companions = field(default_factory=Companions)


class Reading(NamedTuple):
    """Another meaning of the same numbers, in words and as the ``option`` that reads them so."""

    meaning: str
    option: str
    boxes: np.ndarray
    box_format: str
    scores: np.ndarray | None = None  # if they are other than the records'


class Format:
    """A way to store targets, predictions or both. Override the two methods of each side that it can hold.

    Attributes:
        name: Its name in the registry and in messages.
        description: What its paths look like, for the error about a path that no format recognizes.
        shape_kinds: The shapes that it can supply.
        class_numbering: With ``"position"``, a class number is a place in a list of classes, counted from 0. With
            ``"id"``, it is an id that the ground truth declares. Rows may name their classes under either.
        image_key: With ``"name"``, ``Records.images`` are names or paths, with or without an extension. With
            ``"id"``, they are ids, which pair images only if both sides have ids.
        lists_all_images: Whether its ground truth lists background images too, so that a prediction for any other
            image is an error.
        takes_box_format: Whether its files do not say what a box's four numbers mean, so that the user may. Its
            records then hold them as they are written.
        unused_options: Those of ``"columns"`` and ``"split"`` that mean nothing to its files.
        companions: The options of ``read()`` that give it further files of the ground truth.
    """

    name: str
    description = ""
    shape_kinds: tuple[ShapeKind, ...] = ("boxes", "points")
    class_numbering: Literal["position", "id"] = "position"
    image_key: Literal["name", "id"] = "name"
    lists_all_images = False
    takes_box_format = False
    unused_options: tuple[str, ...] = ()
    companions: tuple[str, ...] = ()

    def locate(self, path: Path) -> Path:
        """Return what an existing path stands for: by default its ``labels`` or ``Annotations`` folder, or itself."""
        return sub_folder(path, "labels", "annotations") or path

    def recognizes_targets(self, path: Path, options: ReadOptions) -> bool:
        """Return whether a located file or folder is ground truth in this format."""
        return False

    def recognizes_preds(self, path: Path, options: ReadOptions) -> bool:
        """Return whether a located file or folder holds predictions in this format."""
        return False

    def read_targets(self, path: Path, options: ReadOptions) -> Records:
        """Return the objects, or raise a ``ValueError`` that names the file, the place in it and the cause."""
        raise NotImplementedError(f"The {self.name} format holds no ground truth.")

    def read_preds(self, path: Path, options: ReadOptions) -> Records:
        """Return the detections, or raise as :meth:`read_targets` does."""
        raise NotImplementedError(f"The {self.name} format holds no predictions.")

    def in_box_format(self, records: Records, box_format: str | None, side: Literal["targets", "preds"]) -> Records:
        """Return the records as they are finally read, given the box format that the user has stated, if any."""
        return replace(records, box_format=box_format) if box_format else records

    def other_readings(self, records: Records, side: Literal["targets", "preds"]) -> Iterator[Reading]:
        """Yield what else the numbers of upright boxes could mean. One that fits far better is an error."""
        if self.takes_box_format and records.box_format in UPRIGHT_FORMATS:
            name = "box_format" if side == "preds" else "truth_box_format"
            for box_format in (each for each in UPRIGHT_FORMATS if each != records.box_format):
                yield Reading(f"boxes as {box_format}", option(name, box_format), records.columns["boxes"], box_format)

    def only_upright(self, path: Path, options: ReadOptions) -> bool:
        """Return whether predictions evidently have upright boxes in place of the shapes that a protocol prefers."""
        return options.shape_kind not in self.shape_kinds

    def protocol(self, targets: Records) -> Protocol:
        """Return the protocol that this ground truth implies. Its ``iou_type`` is read unless the user names one."""
        return COCO
