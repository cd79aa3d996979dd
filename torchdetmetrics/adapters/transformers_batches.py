"""Reads each image's labels, and how it was padded, from the batch that a transformers model is given."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ..inputs.hugging_face import are_processed_labels

_PER_IMAGE = ("class_labels", "mask_labels", "image_id", "orig_size")  # keys of a batch, with one item for each image


def has_targets(batch: Mapping[str, Any]) -> bool:
    """Return whether a batch has labels, or the ids under which a ground truth would hold them."""
    return any(batch.get(key) is not None for key in ("labels", "class_labels", "image_id"))


def pads(processor: Any) -> bool:
    """Return whether a processor pads its images. Those of MaskFormer's family, which have a divisor, always do."""
    return bool(getattr(processor, "do_pad", False)) or hasattr(processor, "size_divisor")


def padding_mask(batch: Mapping[str, Any], processor: Any) -> Tensor | None:
    """Return the batch's ``[I, height, width]`` pixel mask, or else any that the images themselves show.

    Collators often drop the mask, and the Trainer does so for a model that takes none. But a processor pads with zeros
    after it has normalized, and an image's own rows and columns are then never all zero.
    """
    if batch.get("pixel_mask") is not None:
        return batch["pixel_mask"]
    normalizes = getattr(processor, "do_normalize", False) and bool(torch.as_tensor(processor.image_mean).any())
    if not normalizes or not pads(processor) or hasattr(processor, "unpad_image"):
        return None  # The last is EoMT's, which pads before it normalizes.
    shown = batch["pixel_values"].ne(0).any(1)
    rows, columns = (shown.any(axis).flip(1).cumsum(1).flip(1) > 0 for axis in (2, 1))
    return rows[:, :, None] & columns[:, None, :]


def unpadded_sizes(mask: Tensor) -> Tensor:
    """Return ``[I, 2]`` height and width of the images within their padding, which is below and to the right."""
    return torch.stack([mask[:, :, 0].count_nonzero(1), mask[:, 0].count_nonzero(1)], 1)


def image_labels(batch: Mapping[str, Any], mask: Tensor | None, with_masks: bool, by_id: bool) -> list[dict[str, Any]]:
    """Return one dict of targets for each image, whose masks show the image without its padding."""
    keys = [key for key in _PER_IMAGE if batch.get(key) is not None]
    labels = [dict(zip(keys, values)) for values in zip(*(batch[key] for key in keys))]
    if are_processed_labels(batch.get("labels")):
        labels = [{**extra, **own} for own, extra in zip(batch["labels"], labels or [{}] * len(batch["labels"]))]
    if not labels or not all(("image_id" if by_id else "class_labels") in each for each in labels):
        expected = "an 'image_id' for each image" if by_id else "'labels', or 'mask_labels' and 'class_labels',"
        raise ValueError(
            f"add_detection_metrics expected {expected} in the batch, found {sorted(batch)}. Let the collator return "
            "that, and set remove_unused_columns=False if the model takes no such argument."
        )
    if by_id:
        return labels
    for image, each in enumerate(labels):
        if "orig_size" not in each:
            each.setdefault("box_format", "rel_cxcywh")  # The models' losses take no other.
        elif mask is not None:
            each.setdefault("pixel_mask", mask[image])
    if with_masks:
        sizes = [None] * len(labels) if mask is None else unpadded_sizes(mask).tolist()
        for each, size in zip(labels, sizes):
            _unpad_masks(each, batch["pixel_values"].shape[-2:], size)
    return labels


def _unpad_masks(labels: dict[str, Any], frame: torch.Size, size: list[int] | None) -> None:
    """Cut the padding off an image's masks, and give them its original size if that is known, as areas count in it."""
    key = "mask_labels" if "mask_labels" in labels else "masks"
    if not isinstance(masks := labels.get(key), Tensor) or masks.ndim != 3:
        return
    if size is not None and masks.shape[1:] == frame:
        masks = masks[:, : size[0], : size[1]]
    if "orig_size" in labels:
        original = torch.as_tensor(labels["orig_size"]).tolist()
        masks = interpolate(masks[:, None].to(torch.uint8), original, mode="nearest-exact")[:, 0]
    labels[key] = masks
