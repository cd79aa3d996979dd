"""The protocol of LUNA16: a mark finds every nodule within whose radius it lies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..geometry.base import Measurement
from ..geometry.candidates import Pairing
from ..geometry.centers import Centers
from ..inputs.fields import Field
from ..ops.devices import upload
from ..ops.indexing import nonzero_rows, starts, take, tally
from ..protocols import Protocol
from ..rules.status import Chunk, Rule, Status
from ..structures.instances import Batch, Instances
from ..structures.validity import raise_for_bad_targets

_MOST_MARKS = 100
_INSIDE = math.nextafter(-1, 0)  # the least similarity of a mark strictly within one radius
_UNKNOWN_DIAMETER = 10.0  # in millimeters, for the findings whose diameter is negative


@dataclass(frozen=True)
class WithinRadius(Centers):
    """The distance between ``points``, in radii of the object. Each object has a ``diameter``."""

    distances: Sequence[float] = (1.0,)

    threshold_name = "distance in radii"

    def fields(self, side: str, keys: set[str]) -> list[Field]:
        points = Field("points", ((3,), (2,)))
        return [points] if side == "preds" else [points, Field("diameter")]

    def units_of_distance(self, targets: Instances) -> Tensor:
        diameter = targets.columns["diameter"].double()
        fix = "Give -1 where it is unknown."
        raise_for_bad_targets(~diameter.isfinite(), targets, "diameter", "a finite number", fix)
        return diameter.masked_fill(diameter < 0, _UNKNOWN_DIAMETER) / 2


class Marks(Rule):
    """Caps the marks of a scan, and lets one mark find several nodules. Further marks on a nodule are ignored."""

    def rewrite(self, batch: Batch) -> Batch:
        preds = batch.preds
        if not preds.row_count:
            return batch
        # A mark that lies in several nodules is repeated, since the matcher gives each detection one object.
        copies = _nodules_around(batch).clamp_(min=1).mul_(_within_cap(preds))
        return replace(batch, preds=preds.repeat_rows(copies))

    def object_status(self, chunk: Chunk) -> Status:
        return Status(absorbing=torch.ones_like(chunk.object_image, dtype=torch.bool))


def _within_cap(preds: Instances) -> Tensor:
    """Return ``[D]`` bool. A scan with more than 100 marks keeps those that score above its 101st."""
    scores, image = preds.columns["scores"], preds.image_of_rows()
    scores = scores.masked_fill(scores.isnan(), -math.inf)
    counts = upload(preds.counts, preds.device).long()
    cut = take(scores, (starts(counts) + _MOST_MARKS).clamp_(max=len(scores) - 1))
    return (scores > take(cut, image)) | take(counts <= _MOST_MARKS, image)


def _nodules_around(batch: Batch) -> Tensor:
    """Return ``[D]`` how many of the nodules that count each mark lies in."""
    targets, image = batch.targets, batch.preds.image_of_rows()
    if "points" not in targets.columns or "diameter" not in targets.columns:
        return torch.zeros_like(image)
    object_image = group = targets.image_of_rows()
    if "ignore" in targets.columns:  # Excluded findings go to a group without marks.
        group = group.masked_fill(targets.columns["ignore"] != 0, len(batch))
    pairing = Pairing(
        detection_group=image,
        object_group=group,
        groups=len(batch) + 1,
        detection_image=image,
        object_image=object_image,
        images=len(batch),
    )
    counts, labels = torch.zeros_like(image), (batch.preds.columns["labels"], targets.columns["labels"])
    for edges in WithinRadius().overlaps(batch, pairing, Measurement(min_similarity=_INSIDE)).edges:
        same_class = take(labels[0], edges.detection) == take(labels[1], edges.object)
        counts += tally(take(edges.detection, nonzero_rows(same_class)), len(image))
    return counts


LUNA16 = Protocol(
    name="luna16",
    iou_type="center",
    geometries=[WithinRadius()],
    max_detections=(),
    area_ranges={},
    largest_area=math.inf,
    strictly_above=True,
    crowds="ignored",
    ignore_key="difficult",
    ap="area",
    rules=[Marks()],
    statistics=["froc"],
)
