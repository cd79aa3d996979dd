"""The state of a metric, and the way from it to the matches of all ranks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from ..config.settings import Settings
from ..inputs.mask_sizes import with_mask_sizes
from ..inputs.nms import suppress
from ..inputs.parse import read_batch
from ..masks.base import image_sizes
from ..masks.boxes import mask_boxes
from ..masks.export import packed, packed_bytes
from ..matching.matches import Matches
from ..ops.devices import CPU, budget, no_grad_no_autocast, slices_within, upload
from ..structures.instances import MASK_BOX, MASK_SIZE, Batch
from .deduplication.order import image_order, without_repeats
from .deduplication.samplers import Delivery, Shard
from .frame_choice import choose_frame
from .gather import gather_matches
from .ground_truth import GroundTruth
from .local_matches import match_batches, naming_images
from .process_groups import in_distributed_run, usable_group, world_size
from .serialization import state_from_stored, state_to_stored


class Accumulator:
    """Batches that are never changed once stored, so that adding, merging and evaluating cannot lose any.

    With a ``ground_truth``, a batch keeps only its images' ids until it is matched, unless a geometry needs the targets
    in ``update()``.
    """

    def __init__(
        self, settings: Settings, batches: Sequence[Batch] = (), ground_truth: GroundTruth | None = None
    ) -> None:
        self.settings, self.ground_truth = settings, ground_truth
        self._attaches_late = not any(plan.geometry.reduces for plan in settings.plans)
        self.batches: list[Batch] = []
        self.device = CPU
        self._kept_mask_bytes = 0
        self.extend(batches)

    def stored(self) -> dict[str, Any]:
        """Return the state as plain values and tensors, for :meth:`restored`."""
        return state_to_stored(self.batches, self.settings, self.ground_truth)

    @staticmethod
    def restored(stored: dict[str, Any]) -> Accumulator:
        """Return the accumulator whose state this or an earlier release has stored."""
        return Accumulator(*state_from_stored(stored))

    def with_batches(self, batches: Sequence[Batch]) -> Accumulator:
        """Return an accumulator like this one that holds other batches."""
        return Accumulator(self.settings, batches, self.ground_truth)

    def signature(self, bound_values: bool) -> str:
        """Return text that is equal for accumulators whose batches can be merged."""
        return f"{self.settings.matching_signature(bound_values)} {self.ground_truth and self.ground_truth.signature}"

    def add(self, preds: Any, targets: Any) -> None:
        """Check and store the arguments of ``update()``. If that raises, the state is as it was."""
        batches = self.read(preds, targets)
        if self.settings.input_spec.masks and self.device == CPU and self.batches:
            self.batches[-1] = _copied(self.batches[-1])
        self.extend(batches)

    def read(self, preds: Any, targets: Any) -> list[Batch]:
        """Return the arguments of ``update()`` as batches to store, none larger than a chunk."""
        settings, truth = self.settings, self.ground_truth
        with no_grad_no_autocast(inference=True):
            batch = (read_batch if truth is None else truth.read)(preds, targets, settings.input_spec)
            if truth is not None and not self._attaches_late:
                with naming_images(batch, sum(map(len, self.batches))):
                    batch = truth.attach(batch)
            self._check_formats(batch)
            if settings.input_spec.masks:
                batch = with_mask_sizes(batch)
            if settings.nms_threshold is not None:
                batch = replace(batch, preds=suppress(batch.preds, settings.nms_threshold))
            parts = _split(batch)
            return parts if self._attaches_late and not settings.input_spec.masks else list(map(self._reduce, parts))

    def extend(self, batches: Sequence[Batch]) -> None:
        """Store batches that :meth:`read` has returned under the same settings."""
        for batch in batches:
            device = batch.device
            if device != CPU or not self.batches:  # An empty batch, made on the CPU, does not draw the state there.
                self.device = device
            self.batches.append(batch)
            if batch.preds.masks is not None:
                self._kept_mask_bytes += packed_bytes(batch.preds.masks) + packed_bytes(batch.targets.masks)

    def clear(self) -> None:
        self.batches, self._kept_mask_bytes = [], 0

    def move_to(self, device: torch.device) -> None:
        self.batches, self.device = [batch.to(device) for batch in self.batches], device

    def matches(self, *, sync: bool = False, group: Any = None, shard: Shard | None = None) -> list[Matches]:
        """Return for each geometry the matches of all images, each once and in the order of the data set.

        With ``sync`` in a distributed run, this is a collective call over the ``group``. The ``shard`` is what this
        rank's sampler says, if that is known.
        """
        settings, group = self.settings, usable_group(group) if sync else None
        delivery = Delivery.here(list(map(len, self.batches)), shard)
        with no_grad_no_autocast(inference=True):
            batches = self.batches or [self._reduce(read_batch([], [], settings.input_spec))]
            late = self.ground_truth if self._attaches_late else None
            match = partial(match_batches, batches, settings, self.device, late)
            if sync and world_size(group) > 1:
                signature = self.signature(bound_values=False)
                merged, deliveries = gather_matches(partial(match, True), delivery, signature, group, self.device)
            else:
                merged, deliveries = match(False), [delivery]
            order = self._image_order(merged.padded[0], deliveries, lambda: match(True).padded[0])
            padded, original = (
                [matches.without_fingerprints().select_images(order) for matches in frame]
                for frame in (merged.padded, merged.original)
            )
            chosen = choose_frame(padded, original, settings.plans, settings.prediction_frame) if original else padded
            return [matches.with_data_set_caps(plan.caps) for matches, plan in zip(chosen, settings.plans)]

    def _image_order(
        self, merged: Matches, deliveries: Sequence[Delivery], with_fingerprints: Callable[[], Matches]
    ) -> np.ndarray:
        """Return the rows of the images that count. One process takes fingerprints only if it has repeats to judge."""
        lanes = self.settings.plans[0].lanes
        if self.ground_truth is None or merged.ids is None:
            return image_order(merged, lanes, deliveries, self.settings.dataset_size)
        first = np.unique(merged.ids, return_index=True)[1]
        if self.settings.lenient or len(first) == len(merged.ids):
            return first
        merged = merged if len(deliveries) > 1 else with_fingerprints()
        return without_repeats(merged, lanes, image_order(merged, lanes, deliveries, None, judge_ids=False))

    def _check_formats(self, batch: Batch) -> None:
        for name, side in (("preds", batch.preds), ("targets", batch.targets)):
            for plan in self.settings.plans:
                geometry = plan.geometry
                if side.box_format and side.box_format not in geometry.box_formats and side.row_count:
                    raise ValueError(
                        f"{name}: iou_type {geometry.name!r} takes boxes in one of {geometry.box_formats}, "
                        f"found {side.box_format!r}. Set box_format, or another iou_type."
                    )

    def _reduce(self, batch: Batch) -> Batch:
        """Let each geometry keep what it needs of the shapes, and then drop the pixels of any masks."""
        settings = self.settings
        with_fingerprints = settings.input_spec.masks and in_distributed_run()
        for plan in settings.plans:
            measurement = replace(plan.measurement, fingerprints=True) if with_fingerprints else plan.measurement
            batch = plan.geometry.reduce(batch, measurement)
        if not settings.input_spec.masks:
            return batch
        batch = _with_mask_boxes(batch, settings) if settings.diagnostics else batch
        keep = self._kept_mask_bytes < settings.max_kept_mask_bytes
        preds, targets = (
            replace(
                side, masks=[packed(masks, settings.mask_threshold) for masks in side.masks or ()] if keep else None
            )
            for side in (batch.preds, batch.targets)
        )
        return Batch(preds=preds, targets=targets, edges=batch.edges)


def _with_mask_boxes(batch: Batch, settings: Settings) -> Batch:
    """Return the batch with what diagnostics keep of its masks: the box around each, and their size in each image."""
    first = next(plan.geometry for plan in settings.plans if plan.geometry.shape_kind == "masks")
    threshold = getattr(first, "threshold", settings.mask_threshold)
    preds, targets = (
        side.with_columns(**{MASK_BOX: mask_boxes(side.masks or [], name, batch.device, threshold)})
        for name, side in (("preds", batch.preds), ("targets", batch.targets))
    )
    sizes = np.maximum(image_sizes(preds.masks or []), image_sizes(targets.masks or []))
    known = {MASK_SIZE: upload(np.where(sizes > 0, sizes, np.nan), batch.device)}
    return replace(batch, preds=preds, targets=replace(targets, image_columns=targets.image_columns | known))


def _copied(batch: Batch) -> Batch:
    """Return a copy of a batch. Its small tensors were made among large masks, where they fragment the heap."""
    edges = {name: each.map(torch.clone) for name, each in batch.edges.items()}
    return Batch(preds=batch.preds.map(torch.clone), targets=batch.targets.map(torch.clone), edges=edges)


def _split(batch: Batch) -> list[Batch]:
    limit = budget(batch.device).rows
    if batch.row_count <= limit:
        return [batch] if len(batch) else []
    sizes = np.add(batch.preds.counts, batch.targets.counts)
    return [Batch(preds=batch.preds[images], targets=batch.targets[images]) for images in slices_within(sizes, limit)]
