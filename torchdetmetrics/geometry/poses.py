"""Check the objects' keypoints, and find the scale at which each object is measured."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..ops.indexing import take
from ..structures.box_formats import is_relative, to_xywh
from ..structures.instances import Instances
from ..structures.validity import broken_boxes, not_finite, raise_for_bad_targets
from .candidates import Pairing
from .units import OVERSHOOT


@dataclass(frozen=True, eq=False, kw_only=True)
class Poses:
    """Poses hold the objects' keypoints, and what follows from them.

    The extent of an object without labeled points is its box, grown by its own size on each side. Under COCO's rules it
    excuses the detections in there.
    """

    points: Tensor  # [2, G, P]
    labeled: Tensor  # [G, P] bool
    extent: Tensor  # [4, G] the corners of the box around the labeled points
    unlabeled: Tensor  # [G]
    area: Tensor  # [G]

    @property
    def scale(self) -> Tensor:
        """Return the ``[G]`` areas, kept above 0 as in pycocotools."""
        return self.area + np.spacing(1)

    @staticmethod
    def of(targets: Instances, points: Tensor, visible: Tensor, pairing: Pairing, box_share: float | None) -> Poses:
        """Check the targets, whose ``points [2, G, P]`` are labeled where ``visible [G, P]``, and return their poses.

        With a ``box_share``, each object's area is that share of its box's, whatever its ``area`` says.
        """
        unlabeled = ~visible.any(1)
        points = points if points.is_floating_point() else points.double()
        low, high = points.where(visible, math.inf).amin(2).double(), points.where(visible, -math.inf).amax(2).double()
        bad = not_finite(torch.cat([low, high])) & ~unlabeled
        raise_for_bad_targets(bad, targets, "keypoints", "finite coordinates where visible", "Correct the annotation.")
        box = torch.cat([low, high - low]).masked_fill_(unlabeled, 0)
        boxless = torch.ones_like(unlabeled)
        supplied = torch.full_like(low[0], math.inf)
        if box_share is None:
            supplied = targets.columns.get("area", supplied).double()
        if targets.row_count and "boxes" in targets.columns:
            stated = _pixel_boxes(targets, pairing, supplied.isinf(), box_share is None)
            boxless = stated.isnan().all(0)
            box = torch.where(boxless, box, stated)

        extent = torch.where(unlabeled, torch.cat([box[:2] - box[2:], box[:2] + box[2:] * 2]), torch.cat([low, high]))
        area = torch.where(supplied.isinf(), box[2] * box[3] * (box_share or 1), supplied)
        # Relative points are all near each other at a scale in pixels, so every pose would match.
        in_unit = (high <= 1).all() & ((high > 0) & (high < 1)).any(0) & (area > OVERSHOOT**2)
        fix = "Multiply relative ones by the image's width and height, on both sides and whatever the box_format."
        raise_for_bad_targets(in_unit, targets, "keypoints", "coordinates in pixels, not all in 0..1", fix)
        return Poses(points=points, labeled=visible, extent=extent, unlabeled=unlabeled, area=area)


def _pixel_boxes(targets: Instances, pairing: Pairing, needed: Tensor, optional: bool) -> Tensor:
    """Return the objects' ``[4, G]`` xywh boxes in pixels, NaN where unknown. Those ``needed`` must be scalable.

    Unless boxes are ``optional``, an object without one raises.
    """
    assert targets.box_format is not None
    boxes = to_xywh(targets.columns["boxes"], targets.box_format)
    absent = boxes.isnan().all(0) & optional
    bad = broken_boxes(boxes) & ~absent
    fix = "Check box_format." if optional else "Check box_format, and give each pose the box that sets its scale."
    raise_for_bad_targets(bad, targets, "boxes", f"a finite {targets.box_format} box of no negative size", fix)
    if is_relative(targets.box_format):
        boxes *= take(targets.sizes(), pairing.object_image).flip(1).T.repeat(2, 1)
        unsized = boxes.isnan().any(0) & ~absent & needed
        fix = "Add 'image_size' or 'area'." if optional else "Add 'image_size'."
        raise_for_bad_targets(unsized, targets, "boxes", "a size in pixels, as OKS needs", fix)
    return boxes
