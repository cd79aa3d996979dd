"""Give both sides of an image one size, at which polygons are drawn and logits are scored."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ..masks.forms import Logits, Outlines, Size, size_of
from ..masks.polygons import encode_shapes
from ..masks.rle import CheckedMasks
from ..structures.instances import Batch
from .masks import as_size


def with_mask_sizes(batch: Batch) -> Batch:
    """Return the batch with polygons drawn and logits given their size, and raise if an image's sides differ in it."""
    preds, targets, stated = list(batch.preds.masks or ()), list(batch.targets.masks or ()), None
    for image, (pred, target) in enumerate(zip(preds, targets)):
        size = size_of(target) if len(target) else None
        size = size or (size_of(pred) if len(pred) and not isinstance(pred, Logits) else None)
        if size is None and (len(pred) or len(target)):
            stated = stated or batch.targets.sizes().tolist()
            size = size_of(target) or as_size(stated[image]) or size_of(pred)
        pred = preds[image] = sized(pred, size, f"preds[{image}]")
        target = targets[image] = sized(target, size, f"targets[{image}]")
        if len(pred) and len(target) and size_of(pred) != size_of(target):
            ours, theirs = ("x".join(map(str, size_of(each) or ())) for each in (pred, target))
            raise ValueError(
                f"preds[{image}]['masks']: expected the size of the target masks, {theirs}, found {ours}. Resize "
                "predictions to the original image (Ultralytics: retina_masks=True), or pass 'mask_logits'."
            )
    return replace(batch, preds=replace(batch.preds, masks=preds), targets=replace(batch.targets, masks=targets))


def sized(masks: Any, size: Size | None, place: str) -> Any:
    """Return one image's masks in a form that has a size, or an empty list if there are none."""
    if not len(masks):
        return []
    if isinstance(masks, Logits):
        if size is None:
            raise ValueError(
                f"{place}['mask_logits']: expected the size to score them at, found none. Give the target an "
                "'image_size': (height, width) or, if it has no objects, 'masks' of shape [0, height, width]."
            )
        return replace(masks, size=size)
    if not isinstance(masks, Outlines):
        return masks
    if masks.as_pixels is not None and masks.as_pixels.shape[1:] == size:
        return masks.as_pixels
    if size is None:  # Nothing is set against them, so a canvas that holds them will do.
        numbers = np.array([0, *(number for shape in masks.shapes for polygon in shape for number in polygon)])
        size = (side := int(np.nan_to_num(numbers).clip(max=1 << 14).max()) + 2), side
    sizes = np.tile(np.array(size, np.float64), (len(masks), 1))
    return CheckedMasks(*encode_shapes(masks.shapes, sizes, False, lambda row: f"{place}['masks'][{row}]"))
