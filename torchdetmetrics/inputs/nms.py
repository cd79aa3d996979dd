"""Apply torchvision's non-maximum suppression (NMS) to predictions."""

from __future__ import annotations

import numpy as np
import torch

from ..ops.devices import upload
from ..ops.indexing import nonzero_rows, take
from ..structures.box_formats import to_xywh
from ..structures.instances import Instances
from ..structures.validity import broken_boxes


def suppress(preds: Instances, threshold: float) -> Instances:
    """Turn suppressed detections into padding. Broken ones take no part: they stay, as false positives."""
    from torchvision.ops import batched_nms

    if not preds.row_count:
        return preds
    assert preds.box_format is not None
    labels, scores = preds.columns["labels"], preds.columns["scores"].double()
    xywh = to_xywh(preds.columns["boxes"], preds.box_format)
    valid = ~broken_boxes(xywh) & ~scores.isnan() & (labels >= 0)
    rows = nonzero_rows(valid)
    if not len(rows):
        return preds

    # batched_nms keeps classes apart by shifting boxes, which takes small labels and coordinates from 0 up.
    xywh = xywh.index_select(1, rows)
    corner = xywh[:2] - xywh[:2].min()
    boxes = torch.cat([corner, corner + xywh[2:]]).T.contiguous()
    classes = take(labels, rows).unique(return_inverse=True)[1]
    ends = torch.searchsorted(rows, upload(np.cumsum(preds.counts)[:-1], rows.device, np.int64)).tolist()
    images = zip(*(column.tensor_split(ends) for column in (rows, boxes, take(scores, rows), classes)))
    kept = torch.cat([take(row, batched_nms(box, score, label, threshold)) for row, box, score, label in images])
    suppressed = valid.index_fill_(0, kept, False)
    return preds.with_columns(labels=torch.where(suppressed, -1, labels if labels.is_signed() else labels.long()))
