"""The state of a metric, and the way from it to evaluations. It needs neither torchmetrics nor Lightning."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
import torch

from ..analysis.checks import checked_results
from ..config.settings import Settings
from ..evaluation.evaluation import Evaluation
from ..exceptions import BadRow
from ..geometry.mask_packing import packed, packed_bytes
from ..inputs.frames import features_beyond_padding, readings
from ..inputs.nms import suppress
from ..inputs.parse import read_batch
from ..inputs.prepare import PreparedBatch, prepare
from ..matching.match_batch import match_batch
from ..matching.matches import Matches
from ..ops.devices import CPU, budget, no_grad_no_autocast, slices_within
from ..structures.instances import Batch
from .all_gather import RankPayload, exchange
from .deduplication.order import image_order
from .deduplication.samplers import Delivery, Shard
from .frame_choice import choose_frame
from .process_groups import in_distributed_run, rank_and_size, usable_group
from .serialization import state_from_stored, state_to_stored


class Accumulator:
    """Batches that are never changed once stored, so that adding, merging and evaluating cannot lose any."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.batches: list[Batch] = []
        self.device = CPU
        self._kept_mask_bytes = 0

    def stored(self) -> dict[str, Any]:
        """Return the state as plain values and tensors, for :meth:`restored`."""
        return state_to_stored(self.batches, self.settings)

    @staticmethod
    def restored(stored: dict[str, Any]) -> Accumulator:
        """Return the accumulator whose state this or an earlier release has stored."""
        batches, settings = state_from_stored(stored)
        accumulator = Accumulator(settings)
        accumulator.extend(batches)
        return accumulator

    def read(self, preds: Any, targets: Any) -> list[Batch]:
        """The arguments of ``update()`` as batches to store, none larger than a chunk."""
        settings = self.settings
        with no_grad_no_autocast(inference=True):
            batch = read_batch(preds, targets, settings.input_spec)
            self._check_formats(batch)
            if settings.nms_threshold is not None:
                batch = replace(batch, preds=suppress(batch.preds, settings.nms_threshold))
            return [self._reduce(piece) for piece in _pieces(batch)]

    def extend(self, batches: Sequence[Batch]) -> None:
        for batch in batches:
            device = batch.device
            if device != CPU or not self.batches:  # an empty batch, made on the CPU, does not draw the state there
                self.device = device
            self.batches.append(batch)
            if batch.preds.masks is not None:
                self._kept_mask_bytes += packed_bytes(batch.preds.masks) + packed_bytes(batch.targets.masks)

    def clear(self) -> None:
        self.batches, self._kept_mask_bytes = [], 0

    def move_to(self, device: torch.device) -> None:
        self.batches, self.device = [batch.to(device) for batch in self.batches], device

    def evaluate(self, *, sync: bool = False, group: Any = None, shard: Shard | None = None) -> list[Evaluation]:
        """One evaluation for each geometry. With ``sync`` in a distributed run, a collective call."""
        return checked_results(self.matches(sync=sync, group=group, shard=shard), self.settings)

    def matches(self, *, sync: bool = False, group: Any = None, shard: Shard | None = None) -> list[Matches]:
        """For each geometry, the matches of all ranks' images in the order of the data set."""
        group = usable_group(group) if sync else None
        rank, world = rank_and_size(group) if sync else (0, 1)
        delivery = Delivery.here(list(map(len, self.batches)), shard)
        with no_grad_no_autocast(inference=True):
            if world > 1:
                by_rank, deliveries = self._gather(group, rank, delivery)
            else:
                by_rank, deliveries = [self._match(fingerprints=False)], [delivery]
            padded = [Matches.concat(parts) for parts in zip(*(own.padded for own in by_rank))]
            settings = self.settings
            order = image_order(padded[0], settings.plans[0].lanes, deliveries, settings.dataset_size)
            result = [matches.without_fingerprints().select_images(order) for matches in padded]
            if not any(own.original for own in by_rank):
                return result
            original = [Matches.concat(parts) for parts in zip(*(own.in_original() for own in by_rank))]
            original = [matches.select_images(order) for matches in original]
            return list(choose_frame(result, original, settings.plans, settings.prediction_frame))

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
        """Let each geometry keep what it needs of the masks, and then drop the pixels."""
        for plan in self.settings.plans:
            measurement = plan.distributed_measurement if in_distributed_run() else plan.measurement
            batch = plan.geometry.reduce(batch, measurement)
        if not self.settings.input_spec.masks:
            return batch
        keep, threshold = self._kept_mask_bytes < self.settings.max_kept_mask_bytes, self.settings.mask_threshold
        preds, targets = (
            replace(side, masks=[packed(masks, threshold) for masks in side.masks or ()] if keep else None)
            for side in (batch.preds, batch.targets)
        )
        return Batch(preds, targets, batch.edges)

    def _match(self, fingerprints: bool) -> _Matched:
        batches = self.batches or [self._reduce(read_batch([], [], self.settings.input_spec))]
        chunks, first = [], 0
        for parts in _chunks(batches, budget(self.device).rows):
            batch = Batch.concat([part.to(self.device) for part in parts])
            with _naming_images(batch, first):
                prepared = prepare(batch)
            with _naming_images(prepared.batch, first):
                chunks.append(self._match_chunk(prepared, fingerprints))
            first += len(batch)
        padded = [Matches.concat(parts) for parts in zip(*(chunk.padded for chunk in chunks))]
        if not any(chunk.original for chunk in chunks):
            return _Matched(padded, [])
        return _Matched(padded, [Matches.concat(parts) for parts in zip(*(chunk.in_original() for chunk in chunks))])

    def _match_chunk(self, prepared: PreparedBatch, fingerprints: bool) -> _Matched:
        targets, plans, frames = prepared.batch.targets, self.settings.plans, readings(prepared)
        ids, features = None if targets.image_ids is None else targets.host_ids(), features_beyond_padding(targets)
        padded = [match_batch(frames.padded, plan, fingerprints and plan is plans[0], features) for plan in plans]
        original = []
        if frames.original is not None and self.settings.prediction_frame != "padded":
            original = [match_batch(frames.original, plan, False) for plan in plans]
            original[0].evidence["guessed padding"] += frames.guessed
        return _Matched(*([replace(matches, ids=ids) for matches in each] for each in (padded, original)))

    def _gather(self, group: Any, rank: int, delivery: Delivery) -> tuple[list[_Matched], list[Delivery]]:
        """A rank that fails still takes part, and sends its error in place of matches, so that no other hangs."""
        signature = self.settings.matching_signature(bound_values=False)
        payload, failure = RankPayload({}, {"signature": signature, "delivery": delivery, "matches": []}), None
        try:
            for index, matches in enumerate(chain(*self._match(fingerprints=True))):
                tensors, values = matches.flatten()
                payload.tensors.update({f"{index}/{name}": tensor for name, tensor in tensors.items()})
                payload.values["matches"].append(values)
        except Exception as error:
            payload, failure = RankPayload({}, {"error": str(error), "kind": type(error).__name__}), error

        payloads = exchange(payload, group, self.device)
        for sender, values in enumerate(payload.values for payload in payloads):
            if "error" in values:
                cause = failure if sender == rank else None
                if values["kind"] == "ValueError":
                    raise ValueError(f"On rank {sender}: {values['error']}") from cause
                raise RuntimeError(f"On rank {sender}: {values['kind']}: {values['error']}") from cause
        if len({payload.values["signature"] for payload in payloads}) > 1:
            raise ValueError("The ranks' metrics have different options. Construct the metric alike on every rank.")
        by_rank = [_unpacked(payload, len(self.settings.plans)) for payload in payloads]
        return by_rank, [Delivery.from_json(payload.values["delivery"]) for payload in payloads]


class _Matched(NamedTuple):
    """Each geometry's matches under the two readings of :mod:`.inputs.frames`. Most inputs have only the first."""

    padded: list[Matches]
    original: list[Matches]

    def in_original(self) -> list[Matches]:
        return self.original or [matches.without_fingerprints() for matches in self.padded]


def _unpacked(payload: RankPayload, geometries: int) -> _Matched:
    matches = [
        Matches.unflatten(
            {name.split("/")[1]: tensor for name, tensor in payload.tensors.items() if name.startswith(f"{index}/")},
            values,
        )
        for index, values in enumerate(payload.values["matches"])
    ]
    return _Matched(matches[:geometries], matches[geometries:])


def _pieces(batch: Batch) -> list[Batch]:
    limit = budget(batch.device).rows
    if batch.row_count <= limit:
        return [batch] if len(batch) else []
    sizes = np.add(batch.preds.counts, batch.targets.counts)
    return [Batch(batch.preds[images], batch.targets[images]) for images in slices_within(sizes, limit)]


def _chunks(batches: Sequence[Batch], limit: int) -> Iterator[list[Batch]]:
    """Runs of batches that can be concatenated, and are matched together."""
    chunk: list[Batch] = []
    layouts: list[Any] = [None, None]
    rows = 0
    for batch in batches:
        size, own = batch.row_count, [batch.preds.layout(), batch.targets.layout()]
        clash = own != layouts and any(a and b and a != b for a, b in zip(own, layouts))
        if chunk and (clash or rows + size > limit):
            yield chunk
            chunk, rows, layouts = [], 0, [None, None]
        chunk.append(batch)
        rows, layouts = rows + size, [own[0] or layouts[0], own[1] or layouts[1]]
    yield chunk


@contextmanager
def _naming_images(batch: Batch, first: int) -> Iterator[None]:
    """Say which image a bad row belongs to. ``first`` images came before this batch."""
    try:
        yield
    except BadRow as bad:
        side = batch.preds if bad.side == "preds" else batch.targets
        image = bisect_right(list(accumulate(side.counts)), bad.row)
        name = f"image {first + image} since the last reset"
        if batch.targets.image_ids is not None:
            name = f"image_id {batch.targets.host_ids()[image].item()!r} ({name})"
        raise ValueError(f"{bad.side}[{bad.key!r}] of {name}: {bad.problem}") from None
