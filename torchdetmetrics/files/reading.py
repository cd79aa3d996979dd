"""``read`` turns paths into the arguments of ``update()``."""

from __future__ import annotations

from dataclasses import replace
from itertools import chain
from os import PathLike
from typing import Any

import numpy as np
import torch

from ..config.settings import Settings
from ..geometry.base import Geometry, ShapeKind
from ..ops.collector import collector_paused
from ..protocols import COCO, Protocol
from ..structures.instances import Instances, NamedIds
from . import class_names
from . import image_sizes as sizing
from .align.better_readings import ReadingCheck, are_file_names
from .align.classes import ClassList
from .align.copies import without_copies
from .align.digit_names import truth_with_names
from .align.images import ImageList
from .align.lists import list_near, list_of_predictions, list_of_truth
from .align.numberings import Numbering
from .align.sizes import complete_sizes, pictures_of, raise_if_unsized, sizes_of_images
from .companions import Companions
from .companions import Given as Companion
from .detect import detect
from .doubts import check_scores, check_unpaired
from .formats.base import Format, ReadOptions
from .implied import geometry_of, named_protocol, settle, under_skeleton
from .one_side import raise_for_broken_boxes, read_records
from .records import Records
from .result import Files, counted
from .side import Side
from .spelling import option
from .unused_options import check_columns, check_companions, check_split


@collector_paused()
def read(
    truth: str | PathLike[str] | Any,
    *predictions: str | PathLike[str] | Any,
    iou_type: str | Geometry | None = None,
    protocol: str | Protocol | None = None,
    format: str | None = None,
    truth_format: str | None = None,
    split: str | None = None,
    names: class_names.Given | None = None,
    prediction_names: class_names.Given | None = None,
    image_sizes: sizing.Given | None = None,
    class_offset: int | None = None,
    class_agnostic: bool = False,
    columns: str | None = None,
    truth_columns: str | None = None,
    box_format: str | None = None,
    truth_box_format: str | None = None,
    image_labels: Companion = None,
    hierarchy: Companion = None,
    class_descriptions: Companion = None,
    excluded: Companion = None,
    scans: Companion = None,
) -> Files:
    """Read the ground truth and any number of sets of predictions. Printing the result says what was read.

    In place of a path to a COCO file, its loaded contents or a pycocotools-style ``COCO`` object will do.

    Args:
        iou_type: The geometry to read: the one that the metric will have. By default the protocol's.
        protocol: The one that the metric will have. By default the ground truth's own, or else COCO's.
        format: The name of the predictions' format. By default it is recognized by the path.
        truth_format: The same for the ground truth.
        split: Which split of a ``data.yaml``, or of a folder of splits, to read.
        names: The classes that the files' numbers stand for: a list, or a ``data.yaml`` or ``classes.txt``. By default
            the nearest such file.
        prediction_names: The model's own list, if its order is not that of the ground truth.
        image_sizes: One ``(height, width)`` for all images, ``{file name: (height, width)}``, or a folder of them.
            By default what the ground truth says, or the ``images`` folder that goes with YOLO ``labels``.
        class_offset: Added to the predictions' class ids as written. The sum is a place in ``prediction_names``, or
            without those a class number of the ground truth.
        class_agnostic: Do not check that the classes of both sides go together.
        columns: For predictions in text files, their columns, such as ``"class score x1 y1 x2 y2"``.
        truth_columns: The same for the ground truth.
        box_format: What the four numbers of a predicted box mean where the format leaves that open, as JSON does.
        truth_box_format: The same for the ground truth.
        image_labels: Open Images' table of image-level labels. This and the next four are looked for beside the
            ground truth under their official names, and ``False`` does without one.
        hierarchy: Open Images' tree of classes.
        class_descriptions: Open Images' table of class names.
        excluded: LUNA16's table of excluded findings.
        scans: LUNA16's list of all scans.

    Raises:
        ValueError: A file is broken or ambiguous. The message names it, the line or record, and the cause.
    """
    named = named_protocol(protocol)
    first_kind = geometry_of(iou_type or (named or COCO).iou_type, named).shape_kind
    if class_offset is not None and abs(class_offset) >= 10**15:
        raise ValueError(f"{option('class_offset')}: expected a number of at most 15 digits, found {class_offset}.")
    further = {"image_labels": image_labels, "hierarchy": hierarchy, "class_descriptions": class_descriptions}
    companions = Companions(further | {"excluded": excluded, "scans": scans})
    options = ReadOptions(shape_kind=first_kind, columns=columns, split=split, protocol=named, companions=companions)
    source = detect(truth, "targets", replace(options, columns=truth_columns), truth_format)
    sources = [detect(path, "preds", options, format) for path in predictions]
    check_columns([source], "truth_", truth_columns, truth_format)
    check_columns(sources, "", columns, format)
    check_split(source, sources, split)
    check_companions(source, companions)

    given, stated = (None if each is None else class_names.given_names(each) for each in (names, prediction_names))
    nearby = list_near(source, sources, given, stated)
    described = given if isinstance(names, (str, PathLike)) else nearby  # A file also says whether labels are poses.
    skeleton, pred_paths = class_names.skeleton_of(described, stated), tuple(each.path for each in sources)
    options = replace(options, pose_shape=skeleton.shape if skeleton else (0, 0), pred_paths=pred_paths)
    options = replace(options, class_agnostic=class_agnostic)

    def read_truth(kind: ShapeKind) -> Records:
        return read_records(
            source, "targets", replace(options, columns=truth_columns, shape_kind=kind), truth_box_format
        )

    objects, geometry, protocol = settle(read_truth, iou_type, source, sources, options, class_agnostic)
    options = replace(options, shape_kind=geometry.shape_kind)
    if geometry.shape_kind == "keypoints" and skeleton:
        geometry, protocol = under_skeleton(skeleton, objects, iou_type, protocol)
    elif geometry.shape_kind == "keypoints" and len(objects.image):
        options = replace(options, pose_shape=(objects.columns["keypoints"].shape[1], 0))
    pred_sets = [(each.format, read_records(each, "preds", options, box_format)) for each in sources]

    pictures = pictures_of(objects, source)
    objects = without_copies(objects, chain(pictures, *(each.file_names or each.images for _, each in pred_sets)))
    known = [*pictures, *(objects.file_names or objects.images)]
    pred_sets = [(own, without_copies(records, known)) for own, records in pred_sets]
    raise_for_broken_boxes(objects, geometry.shape_kind)
    images = ImageList(objects, source.format, list(pictures))
    listed = given or list_of_truth(objects, source.format, source.path, nearby)
    classes = ClassList(truth_with_names(objects, listed), source.format, listed)
    if objects.only_listed_images:
        pred_sets = [(own, images.only_listed(records, own)) for own, records in pred_sets]
    pairings = [images.indices(records, own) for own, records in pred_sets]
    sizes = sizes_of_images(
        [objects, *(records for _, records in pred_sets)], images, image_sizes, pictures, geometry.shape_kind
    )
    if any(rule.needs_image_sizes for rule in protocol.rules):
        complete_sizes(sizes, objects, [each for _, each in pred_sets], [each for each, _ in pairings], images)
    targets, all_preds, lines = Side(objects, objects.image, sizes, geometry), [], []
    for (own, records), (places, images_paired) in zip(pred_sets, pairings):
        image = places[records.image]
        raise_if_unsized(objects, records, image, sizes, images)
        preds, ids, classes_paired = Side(records, image, sizes, geometry), np.zeros_like(image), "ignored"
        if images_paired == "by id" and (as_names := images.ids_as_names(records, places)) is not None:
            by_name = Side(records, as_names[records.image], sizes, geometry)
            if are_file_names(preds, by_name, targets, Settings(iou_type=geometry)):
                preds, images_paired = by_name, "by name, which their ids fit far better"
        check = ReadingCheck(preds, targets)
        if geometry.shape_kind in ("boxes", "points"):
            check.check_boxes(
                () if box_format else own.other_readings(records, "preds"),
                () if truth_box_format else source.format.other_readings(objects, "targets"),
            )
        check_scores(records, own)
        if not pictures:  # They would say which images are background.
            check_unpaired(objects, records, image)
        if not class_agnostic:
            fallback = list_of_predictions(records, own, classes) or given
            numbering = Numbering(records, own, classes, stated, fallback)
            ids, classes_paired = numbering.ids(class_offset, check, Settings(iou_type=geometry))
        scored = np.isin(ids, classes.known_ids) if classes.only_declared and not class_agnostic else None
        all_preds.append(preds.instances(ids, None if scored is None else preds.in_order(np.flatnonzero(scored))))
        counts = all_preds[-1].counts
        found = f"{counted(sum(counts), 'detection')} in {np.count_nonzero(counts):,} of the images"
        paired = [f"images paired {images_paired}; classes {classes_paired}"] if len(image) else []
        lines += _lines("predictions", own, records, found, *paired)

    totals = zip((len(images.ids), len(objects.image), len(classes.known_ids)), ("image", "object", "class"))
    summary = f"{', '.join(counted(*each) for each in totals)} {classes.source}".strip()
    return Files(
        targets=_with_images(targets.instances(classes.labels), objects, images),
        predictions=all_preds,
        class_names=classes.names,
        protocol=protocol,
        image_ids=images.ids,
        file_names=images.file_names,
        description="\n".join([*_lines("ground truth", source.format, objects, summary), *lines]),
    )


def _with_images(targets: Instances, objects: Records, images: ImageList) -> Instances:
    """Add what is known of whole images. Those that only pictures or predictions name have empty lists."""
    added = len(images.ids) - len(objects.images)
    numbers = {key: np.append(each, [np.nan] * added) for key, each in objects.image_columns.items()}
    return replace(
        targets,
        image_ids=[NamedIds(images.ids, images.file_names)],
        class_lists={key: class_list_instances(each + [[]] * added) for key, each in objects.class_lists.items()},
        image_columns={key: torch.from_numpy(each) for key, each in numbers.items()},
    )


def _lines(side: str, format: Format, records: Records, counts: str, *details: str) -> list[str]:
    return [f"{side}: {records.path} ({format.name}): {counts}", *(f"  {each}" for each in (*details, *records.notes))]


def class_list_instances(class_lists: list[list[int]]) -> Instances:
    """Return each image's list of classes as the labels of instances."""
    labels = torch.tensor(list(chain.from_iterable(class_lists)), dtype=torch.int64)
    return Instances({"labels": labels}, list(map(len, class_lists)))
