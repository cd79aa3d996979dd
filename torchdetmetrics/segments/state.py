"""The state of ``PanopticQuality``. It becomes ``Matches``, so that ranks are merged as they are for detections."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from ..matching.fingerprints import prediction_sketches, target_fingerprints
from ..matching.lanes import IGNORED_BIN, Lanes
from ..matching.matches import Detections, Findings, Images, MatchedLanes, Matches, Objects
from ..ops.devices import CPU, no_grad_no_autocast, working_device
from ..ops.indexing import owners
from ..state.deduplication.order import image_order
from ..state.deduplication.samplers import Delivery, Shard
from ..state.gather import gather_matches
from ..state.local_matches import MatchesByFrame
from ..state.migrations import check_version
from ..state.process_groups import usable_group, world_size
from ..state.safe_loading import allow_in_torch_load
from .categories import Categories
from .maps import read_image_ids, read_maps
from .outcomes import Outcomes, judge
from .quality import Quality

allow_in_torch_load()
_VERSION = 1


class SegmentAccumulator:
    """Has the methods of ``Accumulator``. A batch is judged as it is added, and only a row for each segment is kept."""

    def __init__(self, categories: Categories, dataset_size: int | None = None, device: torch.device = CPU) -> None:
        self.categories, self.dataset_size, self.device = categories, dataset_size, device
        self.batches: list[Outcomes] = []

    def stored(self) -> dict[str, Any]:
        """Return the state as plain values and tensors, for :meth:`restored`."""
        batches = [
            {
                "counts": torch.tensor(batch.counts),
                "true": torch.tensor(batch.true),
                "predicted": torch.tensor(batch.predicted),
                "image_ids": batch.ids,
            }
            for batch in self.batches
        ]
        return {
            "version": _VERSION,
            "things": self.categories.things,
            "stuffs": self.categories.stuffs,
            "allow_unknown_preds_category": self.categories.allow_unknown,
            "dataset_size": self.dataset_size,
            "batches": batches,
        }

    @staticmethod
    def restored(stored: Mapping[str, Any]) -> SegmentAccumulator:
        """Return the accumulator whose state this or an earlier release has stored."""
        check_version(stored, "PanopticQuality", _VERSION)
        categories = Categories(stored["things"], stored["stuffs"], stored["allow_unknown_preds_category"])
        accumulator = SegmentAccumulator(categories, stored["dataset_size"])
        for batch in stored["batches"]:
            counts, true, predicted = (batch[key].cpu().numpy() for key in ("counts", "true", "predicted"))
            accumulator.batches.append(Outcomes(counts, true, predicted, batch["image_ids"]))
        return accumulator

    def with_batches(self, batches: Sequence[Outcomes]) -> SegmentAccumulator:
        """Return an accumulator like this one that holds other batches."""
        other = SegmentAccumulator(self.categories, self.dataset_size, self.device)
        other.extend(batches)
        return other

    def signature(self, bound_values: bool = True) -> str:
        """Return text that is equal for accumulators whose batches can be merged."""
        return f"panoptic {self.categories.things} {self.categories.stuffs}"

    def add(self, preds: Any, targets: Any) -> None:
        """Check and store the arguments of ``update()``. If that raises, the state is as it was."""
        self.extend(self.read(preds, targets))

    def read(self, preds: Any, targets: Any) -> list[Outcomes]:
        """Return the arguments of ``update()`` as batches to store, and follow them to their device."""
        with no_grad_no_autocast(inference=True):
            predicted, true = read_maps("preds", preds), read_maps("target", targets)
            if len(predicted.values) != len(true.values):
                raise ValueError(
                    "Expected `preds` and `target` to have the same shape, with equally many images, found "
                    f"{len(predicted.values)} and {len(true.values)}."
                )
            if not true.values:
                return []
            device = working_device(next((m.device for m in predicted.values + true.values if not m.is_cpu), CPU))
            outcomes = judge(predicted, true, self.categories, device)._replace(ids=read_image_ids(targets))
        self.device = self.device if device == CPU else device
        return [outcomes]

    def extend(self, batches: Sequence[Outcomes]) -> None:
        """Store batches that :meth:`read` has returned for the same categories."""
        self.batches += batches

    def clear(self) -> None:
        self.batches = []

    def move_to(self, device: torch.device) -> None:
        self.device = device

    def quality(self, *, sync: bool = False, group: Any = None, shard: Shard | None = None) -> Quality:
        """Return the sums over all images, each once. The arguments are those of ``Accumulator.matches``."""
        group = usable_group(group) if sync else None
        own = Outcomes.concat(self.batches)
        if not sync or world_size(group) == 1:
            return Quality.of(own.true, own.predicted, self.categories)
        delivery = Delivery.here([batch.counts.shape[1] for batch in self.batches], shard)
        with no_grad_no_autocast(inference=True):
            merged, deliveries = gather_matches(
                partial(_as_matches, own), delivery, self.signature(), group, self.device
            )
            order = image_order(merged.padded[0], Lanes([0.5], [(0, math.inf)]), deliveries, self.dataset_size)
            return Quality.of(*_as_segments(merged.padded[0].select_images(order)), self.categories)


def _as_matches(outcomes: Outcomes) -> MatchesByFrame:
    """Return true segments as objects and predicted ones as detections, with a true positive's IoU as its score."""
    (objects, detections), true, predicted = map(torch.from_numpy, outcomes[:3])
    true_label, label, iou, hit = true[0].long(), predicted[0].long(), predicted[4], predicted[4] > 0
    lanes = hit.new_ones((int(hit.sum()), 1), dtype=torch.int16)
    matches = Matches(
        images=Images(
            detections=detections.int(),
            objects=objects.int(),
            broken=torch.zeros_like(objects).int(),
            fingerprint=target_fingerprints(true[1:], true_label, owners(objects, len(true_label)), len(objects)),
            sketch=prediction_sketches(predicted[2:4], predicted[2], detections),
        ),
        objects=Objects(label=true_label, area_bin=(true[1] == 0).byte()),
        detections=Detections(
            score=iou, label=label, area_bin=(predicted[1] == 0).byte(), caps_exceeded=hit.byte() * 0, matched=hit
        ),
        matched_lanes=MatchedLanes(matched=lanes, true_positive=lanes),
        ids=None if outcomes.ids is None else np.array(outcomes.ids),
        findings=Findings(),
    )
    return MatchesByFrame(padded=[matches], original=[])


def _as_segments(matches: Matches) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that ``Quality.of`` takes."""
    true, predicted = matches.objects, matches.detections
    return (
        torch.stack([true.label, true.area_bin == IGNORED_BIN]).cpu().numpy(),
        torch.stack([predicted.label, predicted.area_bin == IGNORED_BIN, predicted.score]).cpu().numpy(),
    )
