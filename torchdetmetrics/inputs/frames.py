"""Brings labels that were resized, and perhaps padded, back into the frame of the original image.

A processor that pads makes the labels' boxes relative to the padded batch. A pretrained model still predicts in the
original image's frame, while one that was fine-tuned on such labels may predict in the padded one. So such labels
have two readings, and ``state/frame_choice.py`` picks one once all ranks have matched both.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..ops.indexing import take
from ..structures.box_formats import UPRIGHT_FORMATS, is_relative, to_xywh
from ..structures.instances import INPUT_SIZE, UNPADDED_SIZE, Instances
from .prepare import PreparedBatch

_RESIZED_AREA = "resized_area"
_ROUNDING = 1.5  # pixels by which a resize may miss the aspect of the original
# A label that reaches beyond this share of its image was not padded as assumed. YOLOS rounds sizes to multiples of 16.
_BORDER = 1.1


@dataclass(frozen=True, eq=False, kw_only=True)
class Readings:
    """A batch for each frame that its predictions may be in."""

    padded: PreparedBatch  # the predictions are in the labels' own frame, whether that is padded or not
    original: PreparedBatch | None = None  # they are in the original image's; ``None`` if that is the same
    guessed: bool = False  # ``original`` assumes a padding that no pixel mask has shown


def readings(prepared: PreparedBatch) -> Readings:
    """Return the readings of a batch. Targets that name no resized ``size`` have one, and cost no host sync."""
    targets = prepared.batch.targets
    if INPUT_SIZE not in targets.image_columns or not targets.row_count:
        return Readings(padded=prepared)
    shown, assumed = _padding_factors(targets)
    any_shown = guessed = False
    if targets.box_format in UPRIGHT_FORMATS and is_relative(targets.box_format):
        boxes = _stretched(targets, take(assumed, prepared.object_image)).columns["boxes"]
        inside = (boxes[:, :2] + boxes[:, 2:] <= _BORDER).all()  # Stretched labels, such as RT-DETR's, would leave.
        any_shown, guessed = torch.stack([(shown != 1).any(), (assumed != 1).any() & inside]).tolist()
    if not any_shown and not guessed:
        return Readings(padded=_unpadded(prepared, shown, labels=False, predictions=False))
    return Readings(
        padded=_unpadded(prepared, shown, labels=True, predictions=True),
        original=_unpadded(prepared, shown * assumed if guessed else shown, labels=True, predictions=False),
        guessed=guessed,
    )


def _padding_factors(targets: Instances) -> tuple[Tensor, Tensor]:
    """Return ``[I, 2]`` how much larger the labels' frame is than the image in it: as masks show, and as assumed.

    Without a mask, the image is assumed to fill the frame along one axis. Each factor is 1 where the other applies.
    """
    input_size, original_size = targets.image_column(INPUT_SIZE), targets.sizes()
    shown = input_size / targets.image_column(UNPADDED_SIZE)
    known = shown.isfinite().all(1, keepdim=True)
    filling = original_size * (input_size / original_size).amin(1, keepdim=True)
    rounding = _ROUNDING * original_size / original_size.amin(1, keepdim=True)
    assumed = torch.where(~known & (input_size - filling > rounding), input_size / filling, 1.0)
    return torch.where(known, shown, 1.0), assumed


def _unpadded(prepared: PreparedBatch, factors: Tensor, *, labels: bool, predictions: bool) -> PreparedBatch:
    """Return the batch with areas in original pixels, and the boxes of the named sides stretched by ``factors``."""
    preds, targets = prepared.batch.preds, prepared.batch.targets
    scale = (factors * targets.sizes() / targets.image_column(INPUT_SIZE)).nan_to_num_(1.0, 1.0)
    if (area := targets.columns.get("area")) is not None:
        original_area = area * take(scale[:, 0] * scale[:, 1], prepared.object_image)
        targets = targets.with_columns(**{"area": original_area, _RESIZED_AREA: area})
    if labels:
        targets = _stretched(targets, take(factors, prepared.object_image))
    if predictions and preds.row_count and preds.box_format in UPRIGHT_FORMATS:
        preds = _stretched(preds, take(factors, prepared.detection_image))
    return replace(prepared, batch=replace(prepared.batch, preds=preds, targets=targets))


def _stretched(side: Instances, factors: Tensor) -> Instances:
    """Return the instances with each box stretched from the origin by ``factors [N, 2]``, height first."""
    assert side.box_format is not None
    boxes = to_xywh(side.columns["boxes"], side.box_format).T * factors.flip(1).repeat(1, 2)
    return replace(side.with_columns(boxes=boxes), box_format="rel_xywh" if is_relative(side.box_format) else "xywh")


def features_beyond_padding(targets: Instances) -> Tensor | None:
    """Return ``[1, G]`` numbers that tell padded labels apart, whose boxes depend on the rest of their batch."""
    if INPUT_SIZE not in targets.image_columns or (targets.image_ids is None and "area" not in targets.columns):
        return None
    return targets.columns.get(_RESIZED_AREA, targets.columns["labels"]).unsqueeze(0)
