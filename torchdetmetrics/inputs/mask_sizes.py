"""Give both sides of an image one size, at which polygons are drawn and logits are scored."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ..masks.forms import Logits, Outlines, Size, size_of
from ..masks.polygons import encode_shapes
from ..masks.rle import CanvasMasks, CheckedMasks
from ..structures.instances import Batch
from .masks import as_size

_OVERHANG = 1.1  # Annotated polygons leave their image by less than this factor.


def with_mask_sizes(batch: Batch) -> Batch:
    """Return the batch with polygons drawn and logits given their size, and raise if an image's sides differ in it."""
    preds, targets = list(batch.preds.masks or ()), list(batch.targets.masks or ())
    stated = cache(lambda: batch.targets.sizes().tolist())  # This may be a host sync, so it is asked last.
    for image, (pred, target) in enumerate(zip(preds, targets)):
        size, made_up = None, False
        if isinstance(pred, (Logits, Outlines)) or isinstance(target, Outlines):
            size = size_of(target) or as_size(stated()[image])
            made_up = not size and not size_of(pred)
            size = size or _size_from_preds(pred, target, image)
        pred = preds[image] = sized(pred, size, f"preds[{image}]")
        target = targets[image] = sized(target, size, f"targets[{image}]")
        if made_up and len(pred) and isinstance(target, CheckedMasks):
            targets[image] = CanvasMasks(target)
        if len(pred) and len(target) and size_of(pred) != size_of(target):
            ours, theirs = ("x".join(map(str, size_of(each) or ())) for each in (pred, target))
            raise ValueError(
                f"preds[{image}]['masks']: expected the size of the target masks, {theirs}, found {ours}. Resize "
                "predictions to the original image, or pass 'mask_logits'."
            )
    return replace(batch, preds=replace(batch.preds, masks=preds), targets=replace(batch.targets, masks=targets))


def _size_from_preds(pred: Any, target: Any, image: int) -> Size | None:
    """Return the size of an image whose target does not say it. Polygons alone need only a canvas that holds them."""
    if isinstance(pred, Logits) and pred.size is None:
        return None
    size, polygons = size_of(pred), [each for each in (pred, target) if isinstance(each, Outlines)]
    if not polygons:
        return size
    pixels = target.as_pixels if isinstance(target, Outlines) else None
    if pixels is not None and (pixels.shape[1:] == size or (size is None and pixels.shape[1] > 2 and not pixels.all())):
        return size_of(pixels)
    flat = [polygon for each in polygons for shape in each.shapes if isinstance(shape, list) for polygon in shape]
    reach = [
        int(np.nan_to_num(max((v for p in flat for v in p[axis::2]), default=0)).clip(0, 1 << 14)) for axis in (1, 0)
    ]
    if size is not None and any(own > _OVERHANG * length + 2 for own, length in zip(reach, size)):
        raise ValueError(
            f"preds[{image}]['masks']: expected the size of the image, in which polygons reach {reach[0]}x{reach[1]}, "
            f"found {size[0]}x{size[1]}. Resize predictions to the original image, or pass 'mask_logits'. If the "
            "polygons do leave the image, give the target its 'image_size'."
        )
    return size or (reach[0] + 2, reach[1] + 2)


def sized(masks: Any, size: Size | None, place: str) -> Any:
    """Return one image's masks in a form that has a size, or an empty list if there are none."""
    if not len(masks):
        return []
    if not isinstance(masks, (Logits, Outlines)):
        return masks
    if size is None:
        key = "mask_logits" if isinstance(masks, Logits) else "segmentation"
        raise ValueError(
            f"{place}[{key!r}]: expected the size to score them at, found none. Give the prediction or the target an "
            "'image_size': (height, width)."
        )
    if isinstance(masks, Logits):
        return replace(masks, size=size)
    if masks.as_pixels is not None and masks.as_pixels.shape[1:] == size:
        return masks.as_pixels
    sizes = np.tile(np.array(size, np.float64), (len(masks), 1))
    return CheckedMasks(encode_shapes(masks.shapes, sizes, False, lambda row: f"{place}['masks'][{row}]"))
