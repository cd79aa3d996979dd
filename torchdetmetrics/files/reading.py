"""``read`` turns paths into the arguments of ``update()``."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import chain
from os import PathLike
from typing import Any

import numpy as np
import torch

from ..config.settings import Settings
from ..exceptions import warn
from ..geometry.base import Geometry, ShapeKind
from ..protocols import Protocol
from ..registries import FORMATS
from ..structures.box_formats import UPRIGHT_FORMATS, is_relative, to_xywh
from ..structures.instances import Instances
from ..structures.validity import broken_boxes, not_finite
from . import class_names
from . import image_sizes as sizing
from .align.class_shift import check_class_shift
from .align.classes import ClassList
from .align.images import ImageList
from .detect import detect
from .formats.base import ReadOptions
from .records import Records
from .side import Side


@dataclass(frozen=True, eq=False, repr=False)
class Files:
    """What was read. Every set of predictions covers the same images as ``targets``, in the same order.

    Attributes:
        targets: The ground truth for ``update()``. ``len()`` counts images. An index, a slice or ``by_id()`` selects
            some.
        predictions: The same for each path of predictions.
        class_names: ``{id: name}``, empty if the files name none.
        protocol: The one that the ground truth implies: LVIS's, with the file's frequency groups, or else COCO's.
        image_ids: The id of each image.
        file_names: The name of each image, as the ground truth has it.
    """

    targets: Instances
    predictions: list[Instances]
    class_names: dict[int, str]
    protocol: Protocol
    image_ids: list[int | str]
    file_names: list[str]

    @property
    def preds(self) -> Instances:
        """The first set of predictions."""
        if not self.predictions:
            raise ValueError("No predictions were read. Pass their path to read() after the ground truth's.")
        return self.predictions[0]


def read(
    truth: str | PathLike[str] | Any,
    *predictions: str | PathLike[str] | Any,
    iou_type: str | Geometry = "bbox",
    names: class_names.Given | None = None,
    image_sizes: sizing.Given | None = None,
    class_offset: int | None = None,
    class_agnostic: bool = False,
    columns: str | None = None,
    truth_columns: str | None = None,
) -> Files:
    """Read the ground truth and any number of sets of predictions. Each format is recognized by its path.

    In place of a path to a COCO file, its loaded contents or a pycocotools-style ``COCO`` object will do.

    Args:
        iou_type: The geometry to read: the one that the metric will have.
        names: The classes that the files' numbers stand for: a list, or a ``data.yaml`` or ``classes.txt``. By default
            the nearest such file.
        image_sizes: One ``(height, width)`` for all images, ``{file name: (height, width)}``, or a folder of them.
            By default what the ground truth says, or the ``images`` folder that goes with YOLO ``labels``.
        class_offset: Added to the predictions' class ids as written, in place of any other renumbering.
        class_agnostic: Do not check that the classes of both sides go together.
        columns: For predictions in text files of pixel boxes, their columns, such as ``"class score x1 y1 x2 y2"``.
        truth_columns: The same for the ground truth.

    Raises:
        ValueError: A file is broken or ambiguous. The message names it, the line or record, and the cause.
    """
    settings = Settings(iou_type=iou_type)
    geometry, readable = settings.plans[0].geometry, {kind for each in FORMATS.values() for kind in each.shape_kinds}
    if len(settings.plans) > 1 or geometry.shape_kind not in readable:
        raise ValueError(f"read(iou_type): expected one geometry of {sorted(readable)}, found {iou_type!r}.")
    options = ReadOptions(shape_kind=geometry.shape_kind, columns=columns)
    target_format, target_path, loaded = detect(truth, "targets", replace(options, columns=truth_columns))
    sources = [detect(path, "preds", options) for path in predictions]

    given = None if names is None else class_names.given_names(names)
    description = given  # A file of names also says whether the labels are poses.
    if not isinstance(names, (str, PathLike)):
        formats = [target_format, *(source.format for source in sources)]
        all_have_ids = all(format.class_numbering == "id" for format in formats)
        # Exports put the list of classes up to two folders above the labels.
        description = None if all_have_ids or loaded is not None else class_names.names_near(target_path, 2)
    pose_width = description.pose_width if description else 0
    options = replace(options, pose_width=pose_width, pred_paths=tuple(source.path for source in sources))
    objects = target_format.read_targets(target_path, replace(options, columns=truth_columns, document=loaded))
    _raise_for_broken_boxes(objects, geometry.shape_kind)
    pred_sets = [(format, format.read_preds(path, replace(options, document=own))) for format, path, own in sources]

    pictures = None if target_format.lists_all_images else sizing.images_beside(target_path)
    images = ImageList(objects, target_format, sizing.image_files(pictures) if pictures else ())
    classes = ClassList(objects, target_format, given or description)
    indices = [images.indices(records, format) for format, records in pred_sets]
    sizes = _sizes(objects, images, image_sizes or pictures)
    targets = Side(objects, objects.image, sizes, geometry)
    all_preds = []
    for (format, records), image in zip(pred_sets, indices):
        _raise_if_unsized(objects, records, image, sizes, images)
        if len(image) and "scores" not in records.columns:
            warn(f"{records.path}: the predictions have no 'score', so they rank in the file's order. Save the scores.")
        preds, ids = Side(records, image, sizes, geometry), np.zeros(len(image), dtype=np.int64)
        if not class_agnostic:
            own_list = (class_names.names_near(records.path, 0) if records.path.is_dir() else None) or given
            ids = classes.ids(records, format, own_list, class_offset)
            if class_offset is None and not records.named and len(ids):
                check_class_shift(preds, ids, targets, classes, settings)
            classes.check_unknown(records, ids)
        all_preds.append(preds.instances(ids))

    lists = {key: class_list_instances(each) for key, each in objects.class_lists.items()}
    return Files(
        targets=replace(targets.instances(classes.labels), image_ids=[list(images.ids)], class_lists=lists),
        predictions=all_preds,
        class_names=classes.names,
        protocol=target_format.protocol(objects),
        image_ids=images.ids,
        file_names=images.file_names,
    )


def class_list_instances(class_lists: list[list[int]]) -> Instances:
    """Return each image's list of classes as the labels of instances."""
    labels = torch.tensor(list(chain.from_iterable(class_lists)), dtype=torch.int64)
    return Instances({"labels": labels}, list(map(len, class_lists)))


def _raise_for_broken_boxes(objects: Records, shape_kind: ShapeKind) -> None:
    if shape_kind == "masks" or "boxes" not in objects.columns:
        return
    boxes, box_format = torch.from_numpy(objects.columns["boxes"]), objects.box_format or ""
    broken = broken_boxes(to_xywh(boxes, box_format)) if box_format in UPRIGHT_FORMATS else not_finite(boxes.T)
    if shape_kind == "keypoints":  # A pose needs no box.
        broken &= ~boxes.isnan().all(1)
    objects.raise_for(
        broken.numpy(), lambda row: f"expected a finite box of no negative size, found {boxes[row].tolist()}."
    )


def _sizes(objects: Records, images: ImageList, given: sizing.Given | None) -> np.ndarray:
    """Return ``[I, 2]`` sizes: the ground truth's own, and where it has none those that are given."""
    sizes = np.full((len(images.ids), 2), np.nan)
    if objects.sizes is not None:
        sizes[: len(objects.sizes)] = objects.sizes
    lacking = np.flatnonzero(np.isnan(sizes).any(1))
    if given is not None and len(lacking):
        sizes[lacking] = sizing.sizes_of([images.stems[image] for image in lacking], given)
    return sizes


def _raise_if_unsized(
    objects: Records, preds: Records, image: np.ndarray, sizes: np.ndarray, images: ImageList
) -> None:
    """Raise if only one side is in relative coordinates, and one of its images has no size."""
    relative = [side for side in (objects, preds) if side.box_format and is_relative(side.box_format)]
    if len(relative) == 1 and len(objects.image) and len(image):
        needed, other = (objects.image, preds) if relative[0] is objects else (image, objects)
        if len(unsized := needed[np.isnan(sizes[needed]).any(1)]):
            raise ValueError(
                f"{relative[0].path} is in relative coordinates and {other.path} in "
                f"pixels, which needs each image's size; found none for {images.stems[unsized[0]]!r:.80}. Give "
                "image_sizes (--image-size WIDTHxHEIGHT, or --images FOLDER)."
            )
