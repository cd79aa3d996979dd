"""The protocol of the Open Images challenge."""

from __future__ import annotations

from dataclasses import replace

from ..protocols import VOC12
from ..rules.federated import Federated
from ..rules.status import Chunk, Rule, Status, empty_detections
from ..structures.box_formats import UPRIGHT_FORMATS, to_xywh
from ..structures.instances import NEGATIVE_CLASSES, POSITIVE_CLASSES, Batch


class NoEmptyDetections(Rule):
    """Leaves out the detections without area, boxes of negative size included."""

    def rewrite(self, batch: Batch) -> Batch:
        preds = batch.preds
        if not preds.row_count or preds.box_format not in UPRIGHT_FORMATS:
            return batch
        negative = (to_xywh(preds.columns["boxes"], preds.box_format)[2:] < 0).any(0)
        if not negative.any():
            return batch
        return replace(batch, preds=preds.with_columns(boxes=preds.columns["boxes"].masked_fill(negative[:, None], 0)))

    def detection_status(self, chunk: Chunk, objects: Status) -> Status:
        return empty_detections(chunk)


OPEN_IMAGES = VOC12.replace(
    name="openimages",
    max_detections=(10_000,),
    crowds="groups",
    ignore_key=None,
    inclusive_pixels=False,
    reads_detection_areas=False,
    rules=[NoEmptyDetections(), Federated(checked=(POSITIVE_CLASSES, NEGATIVE_CLASSES), incomplete=())],
)
