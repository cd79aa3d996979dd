"""Bring relative and pixel coordinates into one frame, and count what their values say about their units.

The counts add up over batches and ranks. ``analysis/checks.py`` draws its conclusions once, from the total.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ..exceptions import BadRow
from ..ops.indexing import nonzero_rows
from ..structures.box_formats import is_relative, width_of
from ..structures.instances import Batch, Instances
from ..structures.tally import Tally
from ..structures.validity import raise_for_bad_targets
from .candidates import Pairing

_UNIT = 1 + 1e-6  # Targets up to this look relative.
OVERSHOOT = 2.0  # So do predictions, which models do not clip, up to this.
_FULL_CIRCLE = 2 * math.pi + 1e-3
_SLIGHT = 0.2  # Smaller angles are about 0 in either unit.


@dataclass(frozen=True, kw_only=True)
class AngleStats(Tally):
    """These counts sort one side's angles by size, under the unit that their format states."""

    degrees_beyond_a_turn: int = 0  # beyond 2 pi
    degrees_like_radians: int = 0  # within 2 pi, and neither slight nor whole
    radians_beyond_a_turn: int = 0


@dataclass(frozen=True, kw_only=True)
class UnitStats(Tally):
    """These counts say what the coordinates' units look like. For counts of chunks, only zero or not matters."""

    detections: int = 0  # those that are not broken
    objects: int = 0
    pixel_detections_stated_relative: int = 0
    pixel_detections_beside_unit_objects: int = 0  # beside objects that all lie in 0..1 under a pixel format
    chunks_of_pixel_detections: int = 0  # Some lie beyond 0..1, or their format is relative and so can be scaled.
    chunks_of_pixel_objects: int = 0  # likewise
    chunks_of_large_objects: int = 0  # likewise, but further than a prediction overshoots
    chunks_without_sizes: int = 0  # Some areas are not known in pixels.
    detection_angles: AngleStats = field(default_factory=AngleStats)
    object_angles: AngleStats = field(default_factory=AngleStats)

    @property
    def objects_look_relative(self) -> bool:
        """Return whether every object lies in 0..1 although its format says pixels."""
        return bool(self.objects) and not self.chunks_of_pixel_objects


def is_relative_side(side: Instances) -> bool:
    """Return whether a side has boxes, and they are in a relative format."""
    return bool(side.row_count) and side.box_format is not None and is_relative(side.box_format)


def scale_to_pixels(
    batch: Batch, pairing: Pairing, detections: Tensor, objects: Tensor, peaks: tuple[float, float], broken: int
) -> UnitStats:
    """Scale relative coordinates in place, in the images whose size is known, and return the unit counts.

    Args:
        detections: A ``[2, C, D]`` view of their coordinates, x before y.
        objects: Likewise ``[2, C, G]``.
        peaks: The largest value of each.
        broken: How many detections are broken. They have been zeroed, and say nothing about units.
    """
    preds, targets = batch.preds, batch.targets
    preds_relative, targets_relative = is_relative_side(preds), is_relative_side(targets)
    large_preds, large_targets = peaks[0] > OVERSHOOT, peaks[1] > _UNIT
    if targets_relative and peaks[1] > OVERSHOOT:
        raise_for_bad_targets(
            (objects > OVERSHOOT).flatten(0, 1).any(0),
            targets,
            "boxes",
            f"relative coordinates in 0..1 ({targets.box_format})",
            "If they are pixels, pass a target_box_format without 'rel_'.",
        )
    in_pixels = 0
    if large_preds and (preds_relative or not (large_targets or targets_relative)):
        in_pixels = int((detections > OVERSHOOT).flatten(0, 1).any(0).sum())
    stats = UnitStats(
        detections=preds.row_count - broken,
        objects=targets.row_count,
        pixel_detections_stated_relative=in_pixels if preds_relative else 0,
        pixel_detections_beside_unit_objects=0 if preds_relative else in_pixels,
        chunks_of_pixel_detections=int(large_preds or preds_relative),
        chunks_of_pixel_objects=int(large_targets or targets_relative),
        chunks_of_large_objects=int(peaks[1] > OVERSHOOT or targets_relative),
    )
    if not preds_relative and not targets_relative:
        return stats

    sizes = targets.sizes().flip(1).T  # [2, I] width and height
    known = sizes.isfinite().all(0)
    for coordinates, image, relative, side, other in (
        (detections, pairing.detection_image, preds_relative, "preds", targets),
        (objects, pairing.object_image, targets_relative, "targets", preds),
    ):
        if not relative:
            continue
        scale = sizes.index_select(1, image)
        if len(bad := nonzero_rows((scale <= 0).any(0))):
            raise BadRow(side, int(bad[0]), "image_size", "expected a positive height and width, found 0 or less.")
        if len(unsized := nonzero_rows(~known.index_select(0, image))):
            if other.box_format is not None and other.row_count and not is_relative(other.box_format):
                raise BadRow(
                    side,
                    int(unsized[0]),
                    "boxes",
                    "they are relative and the other side is in pixels, which needs the image's size; found none. "
                    "Add 'image_size': (height, width) to each target.",
                )
            stats = replace(stats, chunks_without_sizes=1)
        coordinates.mul_(torch.where(known.index_select(0, image), scale, 1.0).unsqueeze(1))
    return stats


def angle_stats(side: Instances) -> AngleStats:
    """Count a side's angles, if its format has any. This is a host sync."""
    if not side.row_count or side.box_format is None or width_of(side.box_format) != 5:
        return AngleStats()
    angles = side.columns["boxes"][:, 4].double().abs()
    flags = (
        (angles > _FULL_CIRCLE) & angles.isfinite(),
        (angles > _SLIGHT) & (angles <= _FULL_CIRCLE) & (angles.frac() != 0),
    )
    beyond, within = torch.stack(flags).sum(1).tolist()
    if side.box_format == "cxcywha":
        return AngleStats(radians_beyond_a_turn=beyond)
    return AngleStats(degrees_beyond_a_turn=beyond, degrees_like_radians=within)
