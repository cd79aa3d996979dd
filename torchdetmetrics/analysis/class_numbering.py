"""Notices when predictions and targets number their classes differently, which would otherwise just score about 0."""

from __future__ import annotations

import numpy as np
import torch

from ..matching.matches import Matches
from ..ops.devices import download
from ..ops.indexing import owners, positions, starts, take
from ..protocols import COCO_CATEGORY_IDS

_WELL_MATCHED = 0.8  # matched detections per object, from which the numbering cannot be far off
_ENOUGH = 5  # objects that another numbering must explain before it is more than chance
_IMAGES = 1000  # the first so many are looked at
_IDS = "torchdetmetrics.protocols.COCO_CATEGORY_IDS"


def numbering_hint(matches: Matches) -> str | None:
    """Return advice if the classes of each image's best detections fit its objects far better when renumbered."""
    objects = len(matches.objects)
    if objects < _ENOUGH or not len(matches.detections) or len(matches.matched_lanes) >= _WELL_MATCHED * objects:
        return None
    (image, predicted), (object_image, true) = best_detections_and_objects(matches)
    classes, true = np.unique(true, return_inverse=True)
    cells, counts = np.unique(object_image * len(classes) + true, return_counts=True)
    distinct, predicted_index = np.unique(predicted, return_inverse=True)
    pairs, uses = np.unique(image * len(distinct) + predicted_index, return_counts=True)
    image, predicted_index = np.divmod(pairs, len(distinct) or 1)

    def explained(labels: np.ndarray) -> np.ndarray:
        """Return for each class of each image how many objects have a detection, given the ``distinct`` labels anew."""
        place = np.searchsorted(classes, labels).clip(max=len(classes) - 1)
        own = image * len(classes) + place[predicted_index]
        cell = np.searchsorted(cells, own).clip(max=len(cells) - 1)
        found = (classes[place] == labels)[predicted_index] & (cells[cell] == own)
        return np.minimum(counts, np.bincount(cell, uses * found, len(cells)).astype(np.int64))

    remedies = {remedy: explained(labels) for remedy, labels in _renumberings(distinct).items()}
    remedy = max(remedies, key=lambda each: remedies[each].sum())
    now, otherwise = explained(distinct), remedies[remedy]
    gained, lost = (otherwise - now).clip(min=0), (now - otherwise).clip(min=0)
    # An untrained model may predict one class everywhere, so one class that would fit says little among several.
    gaining_classes = len(np.unique(cells[gained > 0] % len(classes)))
    several = gaining_classes > 1 or (len(classes) == 1 and gained.sum() >= 4 * _ENOUGH)
    if (
        not several
        or gained.sum() < max(_ENOUGH, 4 * lost.sum() + len(predicted) / 5)
        or otherwise.sum() < len(predicted) / 2
    ):
        return None
    return (
        f"The predictions seem to number their classes unlike the targets: of the {len(predicted)} best detections, "
        f"{now.sum()} have the class of an object in their image, and {otherwise.sum()} would otherwise. {remedy}"
    )


def best_detections_and_objects(matches: Matches) -> list[np.ndarray]:
    """Return ``[2, N]`` images and labels: of as many detections as each image has objects, and of the objects."""
    result, images = [], matches.images
    for counts, rows in ((images.detections.long(), matches.detections), (images.objects.long(), matches.objects)):
        wanted = counts.minimum(images.objects)[:_IMAGES]
        image = owners(wanted, int(wanted.sum()))
        chosen = positions(len(image), image) + take(starts(counts)[:_IMAGES] - starts(wanted), image)
        result.append(torch.stack([image, take(rows.label, chosen).long()]))
    return download(result)


def _renumberings(labels: np.ndarray) -> dict[str, np.ndarray]:
    """Return by remedy the labels that it gives, the simplest first."""
    ids = np.array(COCO_CATEGORY_IDS)
    result = {
        "The targets count from 1: add 1 to the predicted labels.": labels + 1,
        "The predictions count from 1: subtract 1 from their labels.": labels - 1,
    }
    for first, index in ((0, "labels"), (1, "labels - 1")):
        remedy = f"The model's 80 classes stand against COCO's 91 category ids: pass torch.tensor({_IDS})[{index}]."
        result[remedy] = np.where((labels >= first) & (labels < first + len(ids)), ids[(labels - first) % len(ids)], -1)
    remedy = (
        f"The model's 91 COCO category ids stand against 80 classes: map the targets by torch.tensor({_IDS})[labels]."
    )
    return result | {remedy: np.where(np.isin(labels, ids), np.searchsorted(ids, labels), -1)}
