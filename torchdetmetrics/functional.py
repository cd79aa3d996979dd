"""These functions evaluate a data set, or measure IoU, in one call and without a metric object."""

from __future__ import annotations

from typing import Any, Unpack

import torch
from torch import Tensor

from .analysis.checks import checked_results
from .config.options import Options
from .evaluation.evaluation import Evaluation
from .geometry.base import Measurement
from .geometry.boxes import paired_box_iou
from .geometry.masks import Masks
from .geometry.rotated import paired_intersection, polygon_iou, signed_areas
from .inputs.fields import as_numbers, as_tensor
from .inputs.mask_sizes import with_mask_sizes
from .inputs.masks import as_masks
from .ops.devices import budget, move, no_grad_no_autocast, working_device
from .session.configure import new_accumulator
from .structures.box_formats import FORMATS, UPRIGHT_FORMATS, own_format, to_corners, to_xywh, width_of
from .structures.instances import Batch, Instances


def evaluate(preds: Any, targets: Any = None, **options: Unpack[Options]) -> Evaluation:
    """Evaluate a whole data set in this process, given the inputs and options of ``DetectionMetrics``.

    ``evaluate(...).summary()`` is what ``compute()`` returns. No other rank takes part, so ``process_group`` and
    ``sync_on_compute`` have no effect.
    """
    accumulator = new_accumulator(options, "evaluate()")
    if len(accumulator.settings.plans) > 1:
        raise ValueError("evaluate() returns one Evaluation, so expected one iou_type. Call it once for each.")
    accumulator.add(preds, targets)
    return Evaluation(checked_results(accumulator.matches(), accumulator.settings)[0])


def _crowd_flags(iscrowd: Any, count: int, device: torch.device) -> Tensor:
    flags = torch.zeros(count) if iscrowd is None else as_tensor(as_numbers(iscrowd, "iscrowd"))
    if flags.shape != (count,):
        raise ValueError(f"iscrowd: expected one flag for each of {count} objects, found shape {list(flags.shape)}.")
    return move(flags != 0, device)


def _checked_boxes(given: Any, name: str, default_format: str) -> tuple[Tensor, str]:
    box_format = own_format(given) or default_format
    if box_format not in FORMATS:
        raise ValueError(f"box_format: expected one of {FORMATS}, found {box_format!r}.")
    boxes, width = as_tensor(as_numbers(given, name)), width_of(box_format)
    if boxes.numel() and boxes.shape[1:] != (width,):
        raise ValueError(f"{name}: expected {box_format} boxes of shape [N, {width}], found {list(boxes.shape)}.")
    return move(boxes.reshape(-1, width), working_device(boxes.device)), box_format


def box_iou(boxes1: Any, boxes2: Any, box_format: str = "xyxy", iscrowd: Any = None) -> Tensor:
    """Return the ``[D, G]`` float64 IoU of D and G upright or rotated boxes. Boxes without area give 0.

    Where ``iscrowd [G]`` is set, the intersection is divided by the area of the box from ``boxes1``.
    """
    with no_grad_no_autocast():
        a, a_format = _checked_boxes(boxes1, "boxes1", box_format)
        b, b_format = _checked_boxes(boxes2, "boxes2", box_format)
        b, regions = move(b, a.device), None if iscrowd is None else _crowd_flags(iscrowd, len(b), a.device)
        upright = a_format in UPRIGHT_FORMATS and b_format in UPRIGHT_FORMATS
        convert = to_xywh if upright else to_corners
        detections, objects = convert(a, a_format), convert(b, b_format)
        result = detections.new_empty(len(a), len(b))
        step = max(budget(a.device).cells // (max(len(b), 1) * (2 if upright else 32)), 1)
        for part, rows in zip(detections.split(step, -1), result.split(step)):
            if upright:
                rows.copy_(paired_box_iou(part.unsqueeze(2), objects.unsqueeze(1), regions))
            else:
                shared = paired_intersection(part.repeat_interleave(len(b), 2), objects.repeat(1, 1, len(rows)))
                own, other = signed_areas(part).abs_().unsqueeze(1), signed_areas(objects).abs_()
                rows.copy_(polygon_iou(shared.view_as(rows), own, other, regions))
        return result


def mask_iou(masks1: Any, masks2: Any, iscrowd: Any = None, threshold: float = 0.5) -> Tensor:
    """Return the ``[D, G]`` float64 IoU of D and G masks, in any form that the key ``masks`` takes. Empty masks give 0.

    Where ``iscrowd [G]`` is set, the intersection is divided by the area of the mask from ``masks1``. Pixels of float
    masks are set if they are above ``threshold``.
    """
    with no_grad_no_autocast():
        a, b = as_masks(masks1, "masks1"), as_masks(masks2, "masks2", None)
        device = working_device(masks1.device if isinstance(masks1, Tensor) else torch.device("cpu"))
        preds, targets = (
            Instances(
                columns={"labels": torch.zeros(len(masks), dtype=torch.int64, device=device)},
                counts=[len(masks)],
                masks=[masks],
            )
            for masks in (a, b)
        )
        batch = Batch(preds=preds, targets=targets.with_columns(iscrowd=_crowd_flags(iscrowd, len(b), device)))
        edges = (
            Masks(threshold)
            .reduce(with_mask_sizes(batch), Measurement(min_similarity=0.0, crowd_regions=True))
            .edges[Masks.name]
        )
        return edges.similarity.view(len(a), len(b))  # With a minimum similarity of 0, every pair is an edge.
