"""``read``: from paths to the arguments of ``update()``."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..config.settings import Settings
from ..exceptions import warn
from ..geometry import Geometry, Keypoints
from ..geometry.mask_rle import CheckedMasks
from ..protocols import COCO, LVIS, Protocol
from ..state.accumulator import Accumulator
from ..structures.box_formats import is_relative
from ..structures.instances import Instances
from . import class_names, formats
from . import image_sizes as sizing
from .classes import ClassList
from .images import ImageList
from .polygons import encode_shapes
from .records import Records

_SAMPLE = 60  # images that are matched to check the numbering of classes


@dataclass(frozen=True, eq=False, repr=False)
class Files:
    """What was read. Every set of predictions covers the same images as ``targets``, in the same order.

    Attributes:
        targets: For ``update()``. ``len()`` counts images, and a slice selects some.
        predictions: Likewise, one for each path.
        class_names: ``{id: name}``, empty if the files name none.
        protocol: LVIS's, with the file's frequency groups, for LVIS annotations; otherwise COCO's.
        image_ids: For each image.
        file_names: For each image, as the truth has them.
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
            raise ValueError("No predictions were read. Pass their path to read() after the truth's.")
        return self.predictions[0]


def read(
    truth: str | PathLike[str],
    *predictions: str | PathLike[str],
    iou_type: str | Geometry = "bbox",
    names: class_names.Given | None = None,
    image_sizes: sizing.Given | None = None,
    class_offset: int | None = None,
    class_agnostic: bool = False,
    columns: str | None = None,
    truth_columns: str | None = None,
) -> Files:
    """Read labels and any number of sets of predictions. Each format is told from its path.

    Args:
        iou_type: The geometry to read: the one that the metric will have.
        names: The classes that the files' numbers stand for: a list, or a ``data.yaml`` or ``classes.txt``. By default
            the nearest such file.
        image_sizes: One ``(height, width)`` for all images, ``{file name: (height, width)}``, or a folder of them.
            By default what the truth says, or the ``images`` folder that goes with YOLO ``labels``.
        class_offset: Added to the predictions' class ids as written, in place of any other renumbering.
        class_agnostic: Do not check that the classes of both sides go together.
        columns: For predictions in text files of pixel boxes, their columns, such as ``"class score x1 y1 x2 y2"``.
        truth_columns: The same for the truth.

    Raises:
        ValueError: A file is broken or ambiguous. The message names it, the line or record, and the cause.
    """
    settings = Settings(iou_type=iou_type, diagnostics=True)
    geometry, truth_path = settings.plans[0].geometry, formats.located(Path(truth))
    if len(settings.plans) > 1 or geometry.name not in formats.KINDS:
        raise ValueError(f"read(iou_type): expected one of {formats.KINDS}, found {iou_type!r}.")
    given = None if names is None else class_names.given_names(names)
    near = given or formats.names_for(truth_path, predictions)
    described = (
        near if names is None or isinstance(names, (str, PathLike)) else formats.names_for(truth_path, predictions)
    )
    pose_width = described.pose_width if described else 0
    paths = [formats.located(Path(path)) for path in predictions]
    labelled = formats.read_truth(truth_path, geometry.name, truth_columns, pose_width, paths)
    sets = [formats.read_predictions(path, geometry.name, columns, pose_width) for path in paths]

    beside = None if labelled.complete else sizing.images_beside(truth_path)
    images, classes = ImageList(labelled, sizing.image_files(beside) if beside else ()), ClassList(labelled, near)
    numbers = [images.numbers(found, formats.is_json(found.path)) for found in sets]
    sizes = _sizes(labelled, images, image_sizes or beside)
    targets = _Side(labelled, labelled.image, sizes, geometry)
    result = []
    for found, image in zip(sets, numbers):
        _refuse_unsized(labelled, found, image, sizes, images)
        if len(image) and "scores" not in found.columns:
            warn(f"{found.path}: the predictions have no 'score', so they rank in the file's order. Save the scores.")
        side = _Side(found, image, sizes, geometry)
        if class_agnostic:
            ids = np.zeros(len(image), dtype=np.int64)
        else:
            own = (class_names.names_near(found.path, 0) if found.path.is_dir() else None) or given
            ids = classes.ids(found, formats.is_json(found.path), own, class_offset)
            if class_offset is None and not found.named and len(ids):
                rows, true = _sample_pairs(side, targets, settings)
                classes.refuse_shift(found, found.labels[rows], ids[rows], classes.labels[true])
            classes.mind_unknown(found, ids)
        result.append(side.instances(ids))

    lists = {
        key: Instances(
            {"labels": torch.tensor(list(chain.from_iterable(each)), dtype=torch.int64)}, list(map(len, each))
        )
        for key, each in labelled.class_lists.items()
    }
    whole = replace(targets.instances(classes.labels), image_ids=[list(images.ids)], class_lists=lists)
    protocol = LVIS.replace(class_frequencies=labelled.frequencies or None) if lists else COCO
    return Files(whole, result, classes.names, protocol, images.ids, images.file_names)


def _sizes(truth: Records, images: ImageList, given: sizing.Given | None) -> np.ndarray:
    """The truth's own, and where it has none those that are given."""
    sizes = np.full((len(images.ids), 2), np.nan)
    if truth.sizes is not None:
        sizes[: len(truth.sizes)] = truth.sizes
    lacking = np.flatnonzero(np.isnan(sizes).any(1))
    if given is not None and len(lacking):
        sizes[lacking] = sizing.sizes_of([images.stems[image] for image in lacking], given)
    return sizes


def _refuse_unsized(truth: Records, found: Records, image: np.ndarray, sizes: np.ndarray, images: ImageList) -> None:
    relative = [side for side in (truth, found) if side.box_format and is_relative(side.box_format)]
    if len(relative) == 1 and len(truth.image) and len(image):
        needed, other = (truth.image, found) if relative[0] is truth else (image, truth)
        if len(unsized := needed[np.isnan(sizes[needed]).any(1)]):
            raise ValueError(
                f"{relative[0].path} is in relative coordinates and {other.path} in "
                f"pixels, which needs each image's size; found none for {images.stems[unsized[0]]!r:.80}. Give "
                "image_sizes (--image-size WIDTHxHEIGHT, or --images FOLDER)."
            )


class _Side:
    """Checked records, each with the number of its image."""

    def __init__(self, records: Records, image: np.ndarray, sizes: np.ndarray, geometry: Geometry) -> None:
        self.image, self._records, self._sizes = image, records, sizes
        self._masks = None
        if geometry.name == "segm":
            relative = is_relative(records.box_format or "")
            self._masks = encode_shapes(records.shapes or [], sizes[image], relative, records.place)
        if isinstance(geometry, Keypoints) and len(image):
            found, expected = records.columns["keypoints"].shape[1], len(geometry.sigmas)
            if found != expected:
                raise ValueError(
                    f"{records.path}: expected {expected} keypoints, found {found}. Give one sigma for each, as "
                    "iou_type=Keypoints(sigmas) or --sigmas."
                )

    def instances(self, labels: np.ndarray, rows: np.ndarray | None = None) -> Instances:
        """Of all rows or of some, image after image."""
        if rows is None and (np.diff(self.image) < 0).any():
            rows = np.arange(len(self.image))
        order: Any = slice(None) if rows is None else rows[np.argsort(self.image[rows], kind="stable")]
        counts = np.bincount(self.image[order], minlength=len(self._sizes))
        columns = {
            key: torch.from_numpy(np.ascontiguousarray(column[order]))
            for key, column in (self._records.columns | {"labels": labels}).items()
        }
        masks = None
        if self._masks is not None:
            encoded = self._masks[0] if rows is None else [self._masks[0][row] for row in order.tolist()]
            areas, ends = self._masks[1][order], np.cumsum(counts).tolist()
            masks = [CheckedMasks(encoded[a:b], areas[a:b]) for a, b in zip([0, *ends], ends)]
        box_format = self._records.box_format if "boxes" in columns else None
        return Instances(columns, counts.tolist(), box_format, masks, image_sizes=torch.from_numpy(self._sizes))


def _sample_pairs(found: _Side, truth: _Side, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """In images spread over the set, the rows of objects that some prediction is on, and of the best such one."""
    shared = np.intersect1d(np.flatnonzero(np.bincount(found.image)), truth.image)
    chosen = shared[:: max(len(shared) // _SAMPLE, 1)]
    accumulator = Accumulator(settings)
    # Each row's number stands in for its label, and so comes back with the matches.
    sides = [
        side.instances(np.arange(len(side.image)), np.flatnonzero(np.isin(side.image, chosen)))
        for side in (found, truth)
    ]
    accumulator.add(*sides)
    matches = accumulator.matches()[0]
    assert matches.edges is not None
    near = matches.edges.similarity >= settings.plans[0].lanes.min_similarities[0]
    objects, first = np.unique(matches.edges.object[near].numpy(), return_index=True)
    best = matches.edges.detection[near].numpy()[first]
    return matches.detections.label.numpy()[best], matches.objects.label.numpy()[objects]
