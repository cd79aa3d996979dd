"""The one check of how files were read: in a sample of images, does another reading fit the other side far better?

It tries other meanings of each side's box numbers, and of image ids. ``numberings`` tries those of the classes.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import torch

from ...config.settings import Settings
from ...exceptions import BadRow, warn
from ...geometry.boxes import paired_box_iou
from ...geometry.candidates import Pairing
from ...inputs.parse import read_batch
from ...ops.devices import no_grad_no_autocast
from ...ops.indexing import host_ranges
from ...structures.box_formats import UPRIGHT_FORMATS, is_relative, to_xywh
from ...structures.edges import Edges
from ..formats.base import Reading
from ..side import Side
from .classes import ClassList

_SAMPLED_IMAGES, _SAMPLED_OBJECTS = 60, 20  # the latter in each image, for boxes
_MIN_OBJECTS_TO_WARN = 50
_BEST_SCORED = 100  # detections in all
_IOUS = np.array([[0.5], [0.75]])  # Near the origin, corners that are taken for sizes still reach the first.

# Another reading is far better if it explains so many objects for each that it loses, and this share of all besides.
_GAINED_PER_LOST, _BOX_SHARE = 4, 1 / 8
MIN_GAINED = 5  # objects that only it explains, unless nothing at all fits as read


def far_better(now: np.ndarray, otherwise: np.ndarray, share: float) -> bool:
    """Return whether another reading explains far more objects. Both arrays flag those that are explained."""
    return bool((otherwise & ~now).sum() > _GAINED_PER_LOST * (now & ~otherwise).sum() + share * now.size)


def are_file_names(by_id: Side, by_name: Side, targets: Side, settings: Settings) -> bool:
    """Return whether the predictions' image ids, which are also the names of other images, are meant as names."""
    as_ids, as_names = (ReadingCheck(each, targets).objects_found(settings) for each in (by_id, by_name))
    if max(as_ids, as_names) >= _GAINED_PER_LOST * min(as_ids, as_names) + MIN_GAINED:
        return as_names > as_ids
    warn(
        f"{by_id.records.path}: its image ids are read as those of {targets.records.path}. They are also the names "
        "of other images there, and the shapes favor neither reading. If they are file names, give each record a "
        "'file_name'."
    )
    return False


class ReadingCheck:
    """Compares some images from all over the data set that have rows on both sides."""

    def __init__(self, preds: Side, targets: Side) -> None:
        shared = np.intersect1d(np.flatnonzero(np.bincount(preds.image)), targets.image)
        sample = shared[:: max(len(shared) // _SAMPLED_IMAGES, 1)]
        self._preds, self._targets = preds, targets
        self._rows = [side.rows_of(sample) for side in (preds, targets)]

    def check_boxes(self, of_preds: Iterable[Reading], of_targets: Iterable[Reading]) -> None:
        """Raise if one of these other readings of a side's boxes puts far more of the best detections on objects."""
        records = self._preds.records, self._targets.records
        if not len(self._rows[0]) or any(each.box_format not in UPRIGHT_FORMATS for each in records):
            return
        as_read = [Reading("", "", each.columns["boxes"], each.box_format or "") for each in records]
        now = self._covered(*as_read)
        if now[-1].mean() > 1 - _BOX_SHARE:
            return
        trials = [(self._covered(reading, as_read[1]), reading, records[0]) for reading in of_preds]
        trials += [(self._covered(as_read[0], reading), reading, records[1]) for reading in of_targets]
        for otherwise, reading, side in sorted(trials, key=lambda trial: -trial[0].sum())[:1]:
            for iou, before, after in zip(_IOUS.ravel(), now, otherwise):
                everything = after.all() and not now.any() and len(after) > 1
                if (everything or (after & ~before).sum() >= MIN_GAINED) and far_better(before, after, _BOX_SHARE):
                    raise ValueError(
                        f"{side.path}: its numbers seem to mean {reading.meaning}. Of {len(after)} objects, "
                        f"{before.sum()} have a prediction with IoU {iou} as read, and {after.sum()} would otherwise. "
                        f"Pass {reading.option}."
                    )
        if now.shape[1] >= _MIN_OBJECTS_TO_WARN and self._lie_apart():
            warn(
                f"{records[0].path}: its boxes lie outside the area that those of {records[1].path} cover, so "
                "they cannot match. Give both sides the same coordinates, such as the pixels of each image."
            )

    def _lie_apart(self) -> bool:
        """Return whether a straight line parts the sampled boxes of the two sides, as it does a map's from pixels."""
        sides = self._preds.records, self._targets.records
        if is_relative(sides[0].box_format or "") != is_relative(sides[1].box_format or ""):
            return False
        ours, theirs = (
            to_xywh(torch.from_numpy(side.columns["boxes"][rows]), side.box_format or "")
            for side, rows in zip(sides, self._rows)
        )
        return any(bool((a[:2].amin(1) > (b[:2] + b[2:]).amax(1)).any()) for a, b in ((ours, theirs), (theirs, ours)))

    def class_pairs(self, classes: ClassList, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the best detections on the sampled objects, and the class ids of those objects."""
        rows = self._best_scored() if settings.input_spec.masks else self._rows  # Masks are slow to measure.
        detection_rows, object_rows = _best_detections(self._preds, self._targets, rows, settings)
        return detection_rows, classes.labels[object_rows]

    def objects_found(self, settings: Settings) -> int:
        """Return on how many objects the best-scored detections lie, whatever their classes."""
        if not len(self._rows[0]):
            return 0
        try:
            return len(_best_detections(self._preds, self._targets, self._best_scored(), settings)[1])
        except ValueError:  # such as masks of another image's size
            return 0

    def _best_scored(self) -> list[np.ndarray]:
        """Return the sampled rows of both sides, of the detections only the best few."""
        rows, scores = self._rows, self._preds.records.columns.get("scores")
        if scores is None:
            return rows
        return [rows[0][np.sort(np.argsort(-scores[rows[0]], kind="stable")[:_BEST_SCORED])], rows[1]]

    def _covered(self, detections: Reading, objects: Reading) -> np.ndarray:
        """Return for each sampled object and each of ``_IOUS`` whether a detection reaches it.

        Only as many of the best detections count as the image has objects, since hundreds would reach some by luck.
        """
        rows, object_rows = self._rows
        scores = self._preds.records.columns.get("scores") if detections.scores is None else detections.scores
        if scores is not None:
            rows = rows[np.lexsort([-scores[rows], self._preds.image[rows]])]
        image, object_image = self._preds.image[rows], self._targets.image[object_rows]
        first, stop = np.searchsorted(image, [object_image, object_image + 1])
        object_first, object_stop = np.searchsorted(object_image, [object_image, object_image + 1])
        chosen = np.flatnonzero(np.arange(len(object_rows)) - object_first < _SAMPLED_OBJECTS)
        fan = np.minimum(stop - first, object_stop - object_first)[chosen]
        pairs = rows[host_ranges(first[chosen], fan)], np.repeat(object_rows[chosen], fan)
        scale = torch.from_numpy(np.tile(self._targets.sizes[self._targets.image[pairs[1]], ::-1], 2).T)
        mixed, sides = is_relative(detections.box_format) != is_relative(objects.box_format), []
        for reading, own in zip((detections, objects), pairs):
            boxes = to_xywh(torch.from_numpy(np.asarray(reading.boxes[own], np.float64)), reading.box_format)
            sides.append(boxes * scale if mixed and is_relative(reading.box_format) else boxes)
        return np.maximum.reduceat(paired_box_iou(sides[0], sides[1]).numpy(), np.cumsum(fan) - fan) >= _IOUS


def _best_detections(
    preds: Side, targets: Side, rows: list[np.ndarray], settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """Return rows in pairs: the best-scored detection that reaches an object at the loosest threshold, and that object.

    Classes play no part, and only these ``rows`` of each side are measured.
    """
    sides, plan = (preds, targets), settings.plans[0]
    unlabeled = [side.instances(np.zeros_like(side.image), own) for side, own in zip(sides, rows)]
    with no_grad_no_autocast(inference=True):
        batch = plan.geometry.reduce(read_batch(unlabeled[0], unlabeled[1], settings.input_spec), plan.measurement)
        image, object_image = batch.preds.image_of_rows(), batch.targets.image_of_rows()
        pairing = Pairing(
            detection_group=image,
            object_group=object_image,
            groups=len(batch),
            detection_image=image,
            object_image=object_image,
            images=len(batch),
        )
        try:
            overlaps = plan.geometry.overlaps(batch, pairing, plan.measurement)
        except BadRow as bad:
            side, own = (preds, rows[0]) if bad.side == "preds" else (targets, rows[1])
            raise ValueError(f"{side.records.place_of(int(own[bad.row]))}, {bad.key!r}: {bad.problem}") from None
        edges = Edges.concat([Edges.empty(batch.device), *overlaps.edges])
        if overlaps.broken is not None:
            edges = edges.where(~overlaps.broken[edges.detection])
        by_score = torch.argsort(batch.preds.columns["scores"][edges.detection], descending=True, stable=True)
    objects, first = np.unique(edges.object[by_score].numpy(), return_index=True)
    return rows[0][edges.detection[by_score].numpy()[first]], rows[1][objects]
