"""Matches the batches that this rank holds, a chunk of images at a time."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import torch

from ..config.settings import Settings
from ..exceptions import BadRow
from ..inputs.frames import readings
from ..inputs.prepare import PreparedBatch, prepare, rewritten
from ..matching.match_batch import match_batch
from ..matching.matches import Findings, Matches
from ..matching.outlines import with_outlines, with_places
from ..ops.devices import budget
from ..structures.instances import Batch
from .ground_truth import GroundTruth


@dataclass(frozen=True, eq=False, kw_only=True)
class MatchesByFrame:
    """Each geometry's matches under the two readings of ``inputs/frames.py``. Most inputs have only the first."""

    padded: list[Matches]
    original: list[Matches]

    @staticmethod
    def concat(parts: Sequence[MatchesByFrame]) -> MatchesByFrame:
        """Return the matches of all parts' images. A part with one reading has it in both frames."""
        padded = [Matches.concat(each) for each in zip(*(part.padded for part in parts))]
        if not any(part.original for part in parts):
            return MatchesByFrame(padded=padded, original=[])
        filled = (part.original or [matches.without_fingerprints() for matches in part.padded] for part in parts)
        return MatchesByFrame(padded=padded, original=[Matches.concat(each) for each in zip(*filled)])


def match_batches(
    batches: Sequence[Batch], settings: Settings, device: torch.device, truth: GroundTruth | None, fingerprints: bool
) -> MatchesByFrame:
    """Return the matches of one or more batches, whose targets are yet to come from any ground ``truth``.

    With ``fingerprints``, ranks can compare their images.
    """
    chunks, first = [], 0
    for parts in _chunks(batches, budget(device).rows):
        batch = Batch.concat([part.to(device) for part in parts])
        if truth is not None:
            with naming_images(batch, first):
                batch = truth.attach(batch)
        with naming_images(batch, first):
            prepared = prepare(with_places(batch) if settings.diagnostics else batch)
        chunks.append(_match_chunk(prepared, settings, fingerprints, first))
        first += len(batch)
    return MatchesByFrame.concat(chunks)


def _match_chunk(prepared: PreparedBatch, settings: Settings, fingerprints: bool, first: int) -> MatchesByFrame:
    targets, plans = prepared.batch.targets, settings.plans
    ids = None if targets.image_ids is None else targets.host_ids()

    def match(frame: PreparedBatch, fingerprints: bool) -> list[Matches]:
        with naming_images(frame.batch, first):
            frame = rewritten(frame, [rule.rewrite for rule in plans[0].rules])
        with naming_images(frame.batch, first):
            matches = [replace(match_batch(frame, plan, fingerprints and plan is plans[0]), ids=ids) for plan in plans]
        if not settings.diagnostics:
            return matches
        return [with_outlines(each, frame.batch, plan.geometry) for each, plan in zip(matches, plans)]

    with naming_images(prepared.batch, first):
        frames = readings(prepared)
    padded, original = match(frames.padded, fingerprints), []
    if frames.original is not None and settings.prediction_frame != "padded":
        guess = Findings(guessed_padding=int(frames.guessed))
        original = [replace(each, findings=each.findings + guess) for each in match(frames.original, False)]
    return MatchesByFrame(padded=padded, original=original)


def _chunks(batches: Sequence[Batch], limit: int) -> Iterator[list[Batch]]:
    """Yield runs of batches that can be concatenated, and together have at most ``limit`` rows."""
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
def naming_images(batch: Batch, first: int) -> Iterator[None]:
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
