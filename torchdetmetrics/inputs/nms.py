"""Apply non-maximum suppression (NMS) to predictions, with the result of torchvision's ``batched_nms``.

All images of a batch are done together, on the few pairs of boxes that are near each other. Raw outputs in which most
boxes overlap go to torchvision, which never looks at a box again once it is suppressed.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ..ops.devices import budget
from ..ops.indexing import nonzero_rows, positions, spans, take
from ..structures.box_formats import to_xywh
from ..structures.instances import Instances
from ..structures.validity import broken_boxes

_MOST_PAIRS = 8  # for each box, beyond one budget of pairs
_MOST_ROUNDS = 32


def suppress(preds: Instances, threshold: float) -> Instances:
    """Turn suppressed detections into padding. Broken ones take no part: they stay, as false positives."""
    if not preds.row_count:
        return preds
    assert preds.box_format is not None
    labels, scores = preds.columns["labels"], preds.columns["scores"].double()
    xywh = to_xywh(preds.columns["boxes"], preds.box_format)
    rows = nonzero_rows(~(broken_boxes(xywh) | scores.isnan()) & (labels >= 0))
    if not len(rows):
        return preds
    columns = [*xywh, scores, labels.long(), preds.image_of_rows()]
    x, y, width, height, scores, classes, image = (
        columns if len(rows) == preds.row_count else [take(column, rows) for column in columns]
    )
    corners = [x, y, x + width, y + height]
    pairs = _near_pairs(corners, classes, image, len(preds), threshold)
    suppressed = None if pairs is None else _among_pairs(*pairs, corners, scores, classes, threshold)
    if suppressed is None:
        suppressed = _image_by_image(torch.stack(corners, 1), scores, classes, image, threshold)
    suppressed = torch.zeros_like(labels, dtype=torch.bool).scatter_(0, rows, suppressed)
    return preds.with_columns(labels=(labels if labels.is_signed() else labels.long()).masked_fill(suppressed, -1))


def _near_pairs(
    corners: list[Tensor], classes: Tensor, image: Tensor, images: int, threshold: float
) -> tuple[Tensor, Tensor] | None:
    """Return the pairs of one image that may overlap by more than the threshold, or ``None`` if they are too many.

    From left to right, such a box begins within the first ``1 - threshold`` of the other's width. Sort keys hold the
    image, as much of the class as fits, and the bits of a float32, which ascend with it from 0 up.
    """
    class_bits, left = 31 - images.bit_length(), corners[0]
    group = torch.add(classes & ((1 << class_bits) - 1), image, alpha=1 << class_bits)
    ends = torch.stack([left, torch.add(left, corners[2] - left, alpha=1.000001 - threshold)]).sub_(left.min())
    begin, end = torch.add(ends.float().abs_().view(torch.int32), group, alpha=1 << 32)
    begin, order = begin.sort()
    following = positions(len(order), order).add_(1)
    counts = torch.searchsorted(begin, take(end, order), right=True).sub_(following)
    if (total := int(counts.sum())) > max(budget(left.device).pairs, _MOST_PAIRS * len(order)):
        return None
    first, second = spans(following, counts, total)
    return take(order, first), take(order, second)


def _among_pairs(
    first: Tensor, second: Tensor, corners: list[Tensor], scores: Tensor, classes: Tensor, threshold: float
) -> Tensor | None:
    """Return which boxes are suppressed, or ``None`` if a chain of overlapping boxes is too long to follow."""
    boxes = torch.stack(corners)
    areas = torch.mul(*(boxes[2:] - boxes[:2]))
    a, b = (boxes.gather(1, rows.expand(4, -1)) for rows in (first, second))
    shared = torch.mul(*torch.minimum(a[2:], b[2:]).sub_(torch.maximum(a[:2], b[:2])).clamp_(min=0))
    iou = shared / take(areas, first).add_(take(areas, second)).sub_(shared)
    close = nonzero_rows((iou > threshold) & (take(classes, first) == take(classes, second)))
    first, second = take(first, close), take(second, close)
    first, second = torch.minimum(first, second), torch.maximum(first, second)
    better = torch.where(take(scores, first) >= take(scores, second), first, second)
    worse = (first + second).sub_(better)
    # A box is kept if no better one that overlaps it is. Each round settles one more link of every chain.
    kept = torch.ones_like(classes)
    for _ in range(_MOST_ROUNDS):
        before, kept = kept, torch.zeros_like(kept).scatter_add_(0, worse, take(kept, better)).eq_(0)
        if torch.equal(before, kept):
            return kept == 0
    return None


def _image_by_image(boxes: Tensor, scores: Tensor, classes: Tensor, image: Tensor, threshold: float) -> Tensor:
    """Return which of ``boxes [N, 4]`` torchvision suppresses."""
    from torchvision.ops import batched_nms

    # batched_nms keeps classes apart by shifting boxes, which takes small labels and coordinates from 0 up.
    columns = positions(len(boxes), boxes), boxes - boxes.min(), scores, classes.unique(return_inverse=True)[1]
    counts = image.unique_consecutive(return_counts=True)[1].tolist()
    images = zip(*(column.split(counts) for column in columns))
    kept = torch.cat([take(rows, batched_nms(*arguments, threshold)) for rows, *arguments in images])
    return torch.ones_like(scores, dtype=torch.bool).index_fill_(0, kept, False)
