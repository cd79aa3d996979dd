"""Notices predictions that know what each image shows but not where, as when the two sides differ in their frames."""

from __future__ import annotations

import numpy as np

from ..matching.matches import Matches
from ..matching.plan import Plan
from .class_numbering import best_detections_and_objects

_ENOUGH = 10  # detections that must have a right class beyond chance
_WELL_MATCHED = 0.5  # matched detections per object, from which the boxes cannot be far off
_HARDLY_ANY = 0.06  # true positives, on average over the thresholds, per detection with a right class


def misplacement_hint(matches: Matches, plan: Plan) -> str | None:
    """Return advice if the best detections of each image have the classes of its objects, and yet do not match them."""
    units, images = matches.findings.units, matches.images
    in_pixels = units.chunks_of_pixel_detections and units.chunks_of_pixel_objects  # Other checks speak of the rest.
    if plan.geometry.name != "bbox" or plan.thresholds[0] > 0.5 or not in_pixels:
        return None
    if len(matches.objects) < _ENOUGH or len(matches.matched_lanes) >= _WELL_MATCHED * len(matches.objects):
        return None
    detections, objects = best_detections_and_objects(matches)
    if detections.shape[1] < _ENOUGH:
        return None
    # A model that predicts the frequent classes everywhere fits the next image's objects as well as its own.
    with_objects, position = np.unique(objects[0], return_inverse=True)
    of_next_image = np.stack([np.roll(with_objects, 1)[position], objects[1]])
    right, by_chance = _with_right_class(detections, objects), _with_right_class(detections, of_next_image)
    if right - by_chance < max(_ENOUGH, detections.shape[1] / 3):
        return None
    found = matches.true_positives_per_image(plan.lanes, images.objects)[: with_objects[-1] + 1].sum()
    if int(found) >= _HARDLY_ANY * right * len(plan.thresholds):
        return None
    return (
        f"Of the {detections.shape[1]} best detections, {right} have the class of an object in their image, but hardly "
        "any lies on it. Unless the model has yet to learn that, the two sides are in other coordinates. Scale boxes "
        "of a resized image back if the targets or the ground_truth are of the original. If their formats differ, "
        "pass the predictions' as box_format and the targets' as target_box_format."
    )


def _with_right_class(detections: np.ndarray, objects: np.ndarray) -> int:
    """Return how many detections can be paired with an object of their image and label. Both are ``[2, N]``."""
    labels = np.unique(np.concatenate([detections[1], objects[1]]), return_inverse=True)[1]
    cells = np.concatenate([detections[0], objects[0]]) * (labels.max() + 1) + labels
    distinct, cell = np.unique(cells, return_inverse=True)
    sides = (np.bincount(side, minlength=len(distinct)) for side in np.split(cell, [detections.shape[1]]))
    return int(np.minimum(*sides).sum())
