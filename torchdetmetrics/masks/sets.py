"""Chooses the ``MaskSet`` that reads each form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .base import MaskSet
from .dense import DenseMasks
from .forms import InstanceMap, Logits, tensor_of
from .instance_maps import MapMasks
from .logits import LogitMasks
from .rle import of_one_image
from .runs import EncodedMasks


def kind_of(masks: Any) -> object:
    """Return what the masks of images must share to be in one set. ``None`` goes with anything."""
    if not len(masks):
        return None
    return "encoded" if (tensor := tensor_of(masks)) is None else (type(masks), tensor.dtype, tensor.device)


def checked(masks: Any, place: str) -> Any:
    """Return one image's masks, and raise if they are encoded in a way that does not give them one usable size."""
    return of_one_image(masks, place) if isinstance(masks, list) else masks


def mask_set(
    images: Sequence[Any],
    places: Sequence[str],
    device: torch.device,
    threshold: float,
    long_rows: np.ndarray | None = None,
) -> MaskSet:
    """Return the set of some images' masks, which are of one kind, in the rows of ``long_row_sizes`` if given."""
    images = [masks if len(masks) else [] for masks in images]
    model: Any = next(filter(len, images), [])
    if isinstance(model, list):
        return EncodedMasks(images, places, device, long_rows)
    if isinstance(model, (Logits, InstanceMap)):
        return (LogitMasks if isinstance(model, Logits) else MapMasks)(images, places, device)
    return DenseMasks(images, places, device, threshold, long_rows)
