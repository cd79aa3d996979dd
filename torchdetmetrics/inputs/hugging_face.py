"""Recognize the batches of Hugging Face's image processors, and read how their labels were padded."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..ops.devices import move, upload
from .fields import as_numbers, as_tensor
from .source import Source


def are_processed_labels(targets: Any) -> bool:
    """Return whether these are a processor's ``labels``: one mapping per image, with a key typical of processors."""
    if not isinstance(targets, Sequence) or len(targets) == 0:
        return False
    return all(isinstance(each, Mapping) and ("class_labels" in each or "orig_size" in each) for each in targets)


def is_processed_batch(batch: Any) -> bool:
    """Return whether this is all that a processor returned: the images, their ``labels`` and perhaps a mask."""
    return isinstance(batch, Mapping) and are_processed_labels(batch.get("labels"))


def is_segmentation_batch(batch: Any) -> bool:
    """Return whether this is what MaskFormer's processors return: a list of masks and one of labels."""
    return isinstance(batch, Mapping) and all(
        isinstance(batch.get(key), (list, tuple)) for key in ("mask_labels", "class_labels")
    )


def with_pixel_masks(targets: Any, batch: Any) -> Any:
    """Return a processor's labels, each with its image's ``pixel_mask`` if the batch or one of its items holds them."""
    holders = batch if isinstance(batch, (list, tuple)) else [batch]
    masks = next((each["pixel_mask"] for each in holders if isinstance(each, Mapping) and "pixel_mask" in each), None)
    if masks is None or not are_processed_labels(targets) or len(masks) != len(targets):
        return targets
    return [{"pixel_mask": mask, **target} for target, mask in zip(targets, masks)]


def read_unpadded_sizes(source: Source, input_sizes: Tensor) -> Tensor | None:
    """Return ``[I, 2]`` height and width of the resized images within their padding, without a host sync.

    They are NaN for an image without a ``pixel_mask``, or whose mask has another shape than the labels' ``size``:
    then the image was padded after its labels were made, and they know nothing of it.
    """
    if "pixel_mask" not in source.keys:
        return None
    lengths, shapes = [], []
    for image, value in enumerate(source.per_image("pixel_mask")):
        place = source.place(image, "pixel_mask")
        mask = torch.zeros(1, 1) if value is None else as_tensor(as_numbers(value, place))
        if mask.ndim != 2 or not mask.numel():
            raise ValueError(
                f"{place}: expected the image's own mask of shape [height, width], found {list(mask.shape)}."
            )
        lengths += [mask[:, 0].count_nonzero(), mask[0].count_nonzero()]  # The padding is below and to the right.
        shapes.append((math.nan, math.nan) if value is None else mask.shape)
    device = input_sizes.device
    sizes = torch.stack([move(length, device) for length in lengths]).view(-1, 2).double()
    return torch.where((upload(shapes, device, float) == input_sizes).all(1, keepdim=True), sizes, math.nan)
