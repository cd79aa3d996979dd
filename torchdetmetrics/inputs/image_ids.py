"""Find which images a batch is of, when the targets themselves come from a ground truth."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from ..structures.instances import Instances
from .hugging_face import is_processed_batch
from .image_fields import Ids, as_ids
from .source import length_of
from .ultralytics import is_result


def is_keyed_by_id(preds: Any) -> bool:
    """Return whether predictions are ``{image_id: prediction}``, and not one dict of padded tensors."""
    return isinstance(preds, Mapping) and not any(map(_is_column, preds.values()))


def _is_column(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return not all(isinstance(each, Mapping) for each in value)
    return isinstance(value, (Tensor, np.ndarray))


def preds_and_ids(preds: Any, targets: Any) -> tuple[Any, Ids]:
    """Return the predictions in a form that ``read_side`` takes, and their images' ids.

    Those are the keys of the predictions, the targets themselves, or the ``image_id`` of the targets or else of the
    predictions.
    """
    if is_keyed_by_id(preds):
        return list(preds.values()), as_ids(list(preds), lambda image: "A key of preds")
    side, holder = ("preds", preds) if targets is None else ("targets", targets)
    holder = holder["labels"] if is_processed_batch(holder) else holder
    if isinstance(holder, Instances) and holder.image_ids is not None:
        return preds, list(holder.image_ids)
    if isinstance(holder, Mapping):
        holder = holder.get("image_id")
    if length_of(holder) is None or isinstance(holder, Instances):
        holder = [None if isinstance(holder, Instances) else holder]
    values = holder if isinstance(holder, Tensor) else list(map(_id_of, holder))
    for image, value in enumerate(values if isinstance(values, list) else ()):
        if value is None:
            raise ValueError(
                f"{side}[{image}]: with ground_truth, expected an 'image_id', found none. Give each target one, pass "
                "the ids themselves as the targets, or key the predictions by id: update({image_id: prediction})."
            )
    return preds, as_ids(values, lambda image: f"{side}[{image}]['image_id']")


def _id_of(target: Any) -> Any:
    """A target is a dict, a list of COCO annotations, or the id itself."""
    if isinstance(target, (list, tuple)) and (not target or isinstance(target[0], Mapping)):
        target = target[0] if target else None
    if is_result(target):  # It knows its file, but no id.
        return None
    return target.get("image_id") if isinstance(target, Mapping) else target
