"""Matches one chunk of images: the geometry measures, the rules say who counts, and the matcher assigns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..geometry.base import Overlaps
from ..geometry.candidates import Pairing
from ..geometry.units import UnitStats
from ..inputs.prepare import PreparedBatch
from ..ops.devices import budget, upload
from ..ops.indexing import narrowest, nonzero_rows, small_numbers, take, tally
from ..rules.status import Chunk, Status, either
from ..structures.edges import Edges
from ..structures.instances import Instances
from ..structures.validity import raise_for_bad_targets
from .fingerprints import with_fingerprints
from .greedy import Matcher
from .lanes import IGNORED_BIN
from .matches import Detections, Findings, Images, MatchedLanes, Matches, Objects
from .plan import KeptEdges, Plan
from .twins import TwinMatcher, are_told_apart, capacities


def match_batch(prepared: PreparedBatch, plan: Plan, fingerprints: bool, join_twins: bool = True) -> Matches:
    """Return the matches of one chunk, as yet without image ids. ``fingerprints`` lets ranks compare its images."""
    batch, image, object_image = prepared.batch, prepared.detection_image, prepared.object_image
    preds, targets = batch.preds, batch.targets
    labels, object_labels = preds.columns["labels"], targets.columns["labels"]
    classes, (class_index, object_class_index) = small_numbers([labels, object_labels], prepared.label_bound)
    group = torch.add(class_index, image, alpha=classes)
    by_class = not plan.measurement.across_classes
    object_group = torch.add(object_class_index, object_image, alpha=classes) if by_class else object_image
    groups, capacity = len(batch) * (classes if by_class else 1), capacities(prepared, plan) if join_twins else None
    if capacity is not None:  # Later twins go to a group without detections.
        object_group, groups = object_group.masked_fill(capacity == 0, groups), groups + 1
    pairing = Pairing(
        detection_group=group if by_class else image,
        object_group=object_group,
        groups=groups,
        detection_image=image,
        object_image=object_image,
        images=len(batch),
    )
    overlaps = plan.geometry.overlaps(batch, pairing, plan.measurement)

    broken = either(overlaps.broken, prepared.unscored)
    if "area" in targets.columns:
        bad = ~(targets.columns["area"] >= 0)
        raise_for_bad_targets(bad, targets, "area", "an area from 0 up", "Correct or leave it out.")
    areas, sized = _areas(preds, overlaps.detection_areas)
    object_areas, objects_sized = _areas(targets, overlaps.object_areas)
    chunk = _chunk(prepared, overlaps, areas, object_areas, broken)
    detections, objects = _statuses(chunk, plan, overlaps)
    for rule in plan.rules:
        areas, object_areas = rule.range_values(chunk) or (areas, object_areas)
    area_bin = _area_bins(plan, areas if broken is None else areas.masked_fill(broken, 0), detections.ignored)
    object_area_bin = _area_bins(plan, object_areas, either(objects.ignored, objects.excluded))
    if capacity is not None and are_told_apart(capacity, object_area_bin, *vars(objects).values()):
        return match_batch(prepared, plan, fingerprints, join_twins=False)

    counts = upload(np.array([preds.counts, targets.counts], dtype=np.int32).reshape(2, len(batch)), batch.device)
    most_detections = max(preds.counts, default=0)
    matched_lanes, edges = _assign(overlaps.edges, prepared, plan, detections, objects, object_area_bin, capacity)
    matched = (
        matched_lanes.matched.bool().any(1)
        if matched_lanes.matched.shape[1] > 1
        else matched_lanes.matched.squeeze(1).bool()
    )

    broken_counts = torch.zeros_like(counts[0]) if broken is None else tally(image, len(batch), broken).int()
    images = Images(detections=counts[0], objects=counts[1], broken=broken_counts)
    label_dtype = narrowest(prepared.label_bound)
    return Matches(
        images=with_fingerprints(images, prepared, plan.geometry, overlaps) if fingerprints else images,
        objects=Objects(label=object_labels.to(label_dtype), area_bin=object_area_bin),
        detections=Detections(
            score=preds.columns["scores"],
            label=labels.to(label_dtype),
            area_bin=area_bin,
            caps_exceeded=plan.caps.count_exceeded(image, class_index, classes, group, most_detections),
            matched=matched,
            precision=preds.columns.get("score_precision"),
        ),
        matched_lanes=matched_lanes.select(nonzero_rows(matched)).map(lambda words: words.view(torch.int16)),
        edges=edges,
        label_bound=prepared.label_bound,
        findings=Findings(
            units=overlaps.units if sized and objects_sized else overlaps.units + UnitStats(chunks_without_sizes=1),
            may_have_broken=int(broken is not None),
            may_exceed_cap=int(plan.caps.may_bite(most_detections)),
            rounded_targets=int(targets.rounded),
        ),
    )


def _areas(side: Instances, measured: Tensor | None) -> tuple[Tensor, bool]:
    """Return the supplied areas where they are usable and else the geometry's own, and whether all are known."""
    supplied = side.columns["area"].double() if "area" in side.columns else None
    usable = None if supplied is None else supplied.isfinite() & (supplied >= 0)
    known = measured is not None or not side.row_count or (usable is not None and bool(usable.all()))
    measured = torch.zeros_like(side.columns["labels"], dtype=torch.float64) if measured is None else measured
    return measured if supplied is None or usable is None else torch.where(usable, supplied, measured), known


def _chunk(
    prepared: PreparedBatch, overlaps: Overlaps, areas: Tensor, object_areas: Tensor, broken: Tensor | None
) -> Chunk:
    return Chunk(
        preds=prepared.batch.preds,
        targets=prepared.batch.targets,
        detection_image=prepared.detection_image,
        object_image=prepared.object_image,
        label_bound=prepared.label_bound,
        detection_areas=None if overlaps.detection_areas is None else areas,
        object_areas=None if overlaps.object_areas is None else object_areas,
        broken=broken,
    )


def _statuses(chunk: Chunk, plan: Plan, overlaps: Overlaps) -> tuple[Status, Status]:
    """Return what the geometry and all rules say of the detections, and of the objects."""
    detections, objects = Status(excluded=chunk.broken), Status(ignored=overlaps.ignored_objects)
    for rule in plan.rules:
        objects |= rule.object_status(chunk)
    for rule in plan.rules:
        detections |= rule.detection_status(chunk, objects)
    return detections, objects


def _area_bins(plan: Plan, areas: Tensor, ignored: Tensor | None) -> Tensor:
    """Return the bin of each area, or ``IGNORED_BIN`` where the row is ignored."""
    bins = plan.lanes.area_bins(areas)
    return bins if ignored is None else bins.masked_fill_(ignored, IGNORED_BIN)


def _assign(
    blocks: Iterable[Edges],
    prepared: PreparedBatch,
    plan: Plan,
    detections: Status,
    objects: Status,
    object_area_bin: Tensor,
    capacity: Tensor | None,
) -> tuple[MatchedLanes, Edges | None]:
    """Return every detection's lanes as int64 words ``[D, W]``, and the edges that the plan keeps."""
    image, device, lanes = prepared.detection_image, object_area_bin.device, plan.lanes
    counted = lanes.counted(object_area_bin).T.contiguous()
    reusable = torch.zeros_like(object_area_bin, dtype=torch.bool) if objects.reusable is None else objects.reusable
    new_matcher = Matcher if capacity is None else partial(TwinMatcher, capacity=capacity)
    matchers = [new_matcher(word, reusable, image=image) for word in counted]
    matched, true_positive = image.new_zeros(2, len(matchers), len(image))
    kept = []
    for edges in _joined(blocks, budget(device).edges):
        excluded = either(
            None if detections.excluded is None else take(detections.excluded, edges.detection),
            None if objects.excluded is None else take(objects.excluded, edges.object),
        )
        edges = edges if excluded is None else edges.where(~excluded)
        if not len(edges):
            continue
        edges = plan.assignment.by_preference(edges, len(image), objects.absorbing)
        rows = plan.assignment.allowed(edges, _within_classes(edges, prepared, plan), objects.absorbing)
        allowed = edges if rows is None else edges.select(rows)
        live = lanes.reached_by(allowed.similarity)
        matched_in = [matcher.match(allowed.detection, allowed.object, word) for matcher, word in zip(matchers, live.T)]
        for word, bits in enumerate(matched_in):
            matched[word].scatter_add_(0, allowed.detection, bits)
            true_positive[word].scatter_add_(0, allowed.detection, bits & take(counted[word], allowed.object))
        if objects.absorbing is not None:  # The lanes of a closer pair hold those of all others, so amax unites them.
            absorbed = (live * take(objects.absorbing, allowed.object).unsqueeze(1)).T
            matched |= torch.zeros_like(matched).scatter_reduce_(
                1, allowed.detection.expand_as(absorbed), absorbed, "amax"
            )
        if plan.kept_edges is KeptEdges.MATCHED:
            words = torch.stack(matched_in, 1)
            kept.append(replace(allowed, matched_in=words.view(torch.int16)).where(words.bool().any(1)))
        elif plan.kept_edges is KeptEdges.NEAR and rows is not None:
            words = rows.new_zeros(len(edges), len(matched_in)).index_copy_(0, rows, torch.stack(matched_in, 1))
            kept.append(replace(edges, matched_in=words.view(torch.int16)))
    result = MatchedLanes(matched=matched.T, true_positive=true_positive.T)
    if plan.kept_edges is KeptEdges.NONE:
        return result, None
    none = replace(Edges.empty(device), matched_in=matched.new_zeros(0, lanes.fields, dtype=torch.int16))
    return result, Edges.concat(kept or [none])


def _joined(blocks: Iterable[Edges], limit: int) -> Iterator[Edges]:
    """Join small blocks, since the matcher takes as many rounds for few edges as for many."""
    pending: list[Edges] = []
    for block in blocks:
        pending.append(block)
        if sum(map(len, pending)) >= limit:
            yield Edges.concat(pending)
            pending = []
    if pending:
        yield Edges.concat(pending)


def _within_classes(edges: Edges, prepared: PreparedBatch, plan: Plan) -> Tensor | None:
    """Return the rows of the edges that were not measured only for diagnostics. ``None`` stands for all rows."""
    if plan.kept_edges is not KeptEdges.NEAR:
        return None
    detection_label = take(prepared.batch.preds.columns["labels"], edges.detection)
    object_label = take(prepared.batch.targets.columns["labels"], edges.object)
    return nonzero_rows((detection_label == object_label) & (edges.similarity >= plan.lanes.min_similarities[0]))
