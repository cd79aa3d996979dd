"""Applies a protocol to a geometry's overlaps: who counts, who may meet whom, and what came of matching them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..config.settings import Plan
from ..geometry.base import Overlaps, raise_for_bad_targets
from ..geometry.candidates import Pairing
from ..inputs.prepare import PreparedBatch
from ..ops.devices import budget, upload
from ..ops.indexing import compact, lookup, narrowest, nonzero_rows, positions, stable_order, take, tally
from ..structures.instances import CLASS_LISTS, Instances
from ..structures.rows import Edges
from .fingerprints import prediction_sketches, target_fingerprints
from .greedy import Matcher, in_greedy_order
from .matches import Detections, Images, MatchedLanes, Matches, Objects

_DENSE_LABELS = 2048  # labels below this serve as class numbers as they are


@dataclass(frozen=True, eq=False)
class _Standing:
    """How a protocol regards the rows of one side."""

    area_bin: Tensor
    absent: Tensor | None  # bool: takes no part in matching


def match_batch(prepared: PreparedBatch, plan: Plan, fingerprints: bool, features: Tensor | None = None) -> Matches:
    """Match one chunk of images. The result has no ``ids`` yet.

    With ``fingerprints``, other ranks' images can be compared with these, by ``marks`` or else by the geometry's.
    """
    batch = prepared.batch
    preds, targets = batch.preds, batch.targets
    labels, object_labels = preds.columns["labels"], targets.columns["labels"]
    classes, (numbers, object_numbers) = _class_numbers([labels, object_labels], prepared.label_bound)
    image, object_image = prepared.detection_image, prepared.object_image
    group = torch.add(numbers, image, alpha=classes)
    pairing = Pairing(image, object_image, len(batch), image, object_image, len(batch))
    if not plan.measurement.across_classes:
        object_group = torch.add(object_numbers, object_image, alpha=classes)
        pairing = replace(pairing, detection_group=group, object_group=object_group, groups=len(batch) * classes)

    overlaps = plan.geometry.overlaps(batch, pairing, plan.measurement)
    broken = _either(overlaps.broken, prepared.unscored)
    evidence = Counter(overlaps.scale)
    objects, reusable = _object_standing(targets, overlaps, plan, evidence)
    detections = _detection_standing(preds, overlaps, broken, plan, evidence)
    if plan.protocol.federated:
        detections = replace(detections, area_bin=detections.area_bin * _checked_for(prepared, objects))

    counts = np.array([preds.counts, targets.counts], dtype=np.int32).reshape(2, len(batch))
    first = upload(np.cumsum(counts[0]) - counts[0], batch.device, np.int64)
    rank_in_image = positions(preds.row_count, image).sub_(take(first, image))
    matched, hit, edges = _match(overlaps.edges, prepared, plan, detections, objects, reusable, rank_in_image)
    has_match = matched.bool().any(1) if matched.shape[1] > 1 else matched.squeeze(1).bool()
    matched_lanes = (
        MatchedLanes(matched, hit).select(nonzero_rows(has_match)).map(lambda words: words.view(torch.int16))
    )

    longest = int(counts[0].max(initial=0))
    evidence["rounded targets"] += targets.rounded
    evidence["broken"] += broken is not None
    evidence["beyond cap"] += bool(plan.caps) and longest > plan.caps[-1]
    caps_exceeded = _tiers([cap for cap in plan.caps if cap < longest], plan, rank_in_image, numbers, classes, group)
    on_device = upload(counts, batch.device)
    broken_counts = torch.zeros_like(on_device[0]) if broken is None else tally(image, len(batch), broken).int()
    images = Images(on_device[0], on_device[1], broken_counts)
    if fingerprints:
        images = replace(
            images,
            fingerprint=target_fingerprints(
                overlaps.features if features is None else features, object_labels, object_image, len(batch)
            ),
            sketch=prediction_sketches(overlaps.detection_features, preds.columns["scores"], on_device[0]),
        )
    label_dtype = narrowest(prepared.label_bound)
    return Matches(
        images,
        Objects(object_labels.to(label_dtype), objects.area_bin),
        Detections(
            score=preds.columns["scores"],
            label=labels.to(label_dtype),
            area_bin=detections.area_bin,
            caps_exceeded=caps_exceeded,
            matched=has_match,
            precision=preds.columns.get("score_precision"),
        ),
        matched_lanes,
        edges,
        None,
        evidence,
    )


def _class_numbers(labels: list[Tensor], bound: int) -> tuple[int, list[Tensor]]:
    """Small numbers in place of labels, and how many there are."""
    if bound <= _DENSE_LABELS:
        return bound, labels
    classes, numbers = compact(labels, bound)
    return max(len(classes), 1), [column.long() for column in numbers]


def _either(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return a if b is None else b if a is None else a | b


def _areas(side: Instances, own: Tensor | None, evidence: Counter[str]) -> Tensor:
    """The supplied areas where they are usable, else the geometry's own."""
    supplied = side.columns["area"].double() if "area" in side.columns else None
    usable = None if supplied is None else supplied.isfinite() & (supplied >= 0)
    if own is None:
        evidence["unsized"] += bool(side.row_count) and (usable is None or not usable.all())
        own = torch.zeros_like(side.columns["labels"], dtype=torch.float64)
    return own if supplied is None or usable is None else torch.where(usable, supplied, own)


def _object_standing(
    targets: Instances, overlaps: Overlaps, plan: Plan, evidence: Counter[str]
) -> tuple[_Standing, Tensor]:
    """Also which objects can be matched any number of times."""
    rules = plan.protocol
    if "area" in targets.columns:
        raise_for_bad_targets(
            ~(targets.columns["area"] >= 0), targets, "area", "an area from 0 up", "Correct or leave it out."
        )
    areas = _areas(targets, overlaps.object_areas, evidence)
    crowd, flagged = (
        targets.columns[key] != 0 if key in targets.columns else None for key in ("iscrowd", rules.ignore_key)
    )
    absent = crowd if rules.crowds == "dropped" else None
    if rules.federated and overlaps.object_areas is not None:
        absent = _either(absent, areas <= 0)
    ignored = _either(_either(crowd, flagged), _either(absent, overlaps.ignored_objects))
    reusable = _either(crowd, flagged if rules.ignore_key == "difficult" else None)
    area_bin = plan.lanes.area_bins(areas)
    standing = _Standing(area_bin if ignored is None else area_bin.masked_fill_(ignored, 0), absent)
    return standing, torch.zeros_like(area_bin, dtype=torch.bool) if reusable is None else reusable


def _detection_standing(
    preds: Instances, overlaps: Overlaps, broken: Tensor | None, plan: Plan, evidence: Counter[str]
) -> _Standing:
    areas = _areas(preds, overlaps.detection_areas, evidence)
    area_bin = plan.lanes.area_bins(areas if broken is None else areas.masked_fill(broken, 0))
    if not plan.protocol.federated or overlaps.detection_areas is None:
        return _Standing(area_bin, broken)
    empty = areas <= 0
    return _Standing(area_bin.masked_fill_(empty if broken is None else empty & ~broken, 0), _either(broken, empty))


def _checked_for(prepared: PreparedBatch, objects: _Standing) -> Tensor:
    """LVIS: a detection can be false only if its class is fully labelled in its image, or known to be absent."""
    targets = prepared.batch.targets
    lists = [targets.class_lists[key] for key in CLASS_LISTS]
    listed = [side.columns["labels"].long() for side in lists]
    low, high = torch.stack(torch.cat([*listed, prepared.object_image.new_zeros(1)]).aminmax()).tolist()
    if low < 0:
        raise ValueError(f"targets: expected class ids from 0 up in {' and '.join(CLASS_LISTS)}, found {low}.")
    labels = [prepared.batch.preds.columns["labels"], targets.columns["labels"], *listed]
    classes, numbers = _class_numbers(labels, max(prepared.label_bound, high + 1))
    images = [prepared.detection_image, prepared.object_image, *(side.image_of_rows() for side in lists)]
    found, present, negative, incomplete = (torch.add(n, image, alpha=classes) for n, image in zip(numbers, images))
    if objects.absent is not None:
        present = take(present, nonzero_rows(~objects.absent))
    checked, excused = (
        lookup(found, keys, len(targets) * classes)[2] for keys in (torch.cat([present, negative]), incomplete)
    )
    return (checked > 0) & (excused == 0)


def _blocks(edges: Iterable[Edges], limit: int) -> Iterator[Edges]:
    """Join small blocks: the matcher takes as many rounds for few edges as for many."""
    pending: list[Edges] = []
    for block in edges:
        pending.append(block)
        if sum(map(len, pending)) >= limit:
            yield Edges.concat(pending)
            pending = []
    if pending:
        yield Edges.concat(pending)


def _match(
    blocks: Iterable[Edges],
    prepared: PreparedBatch,
    plan: Plan,
    detections: _Standing,
    objects: _Standing,
    reusable: Tensor,
    rank_in_image: Tensor,
) -> tuple[Tensor, Tensor, Edges | None]:
    """For each detection the words ``[D, W]`` of its matches and hits, and with diagnostics the edges."""
    batch, lanes = prepared.batch, plan.lanes
    counted = lanes.counted(objects.area_bin).T.contiguous()
    matchers = [Matcher(word, reusable, rank_in_image) for word in counted]
    matched, hit = rank_in_image.new_zeros(2, len(matchers), len(rank_in_image))
    kept = []
    for edges in _blocks(blocks, budget(batch.device).edges):
        absent = _either(
            None if detections.absent is None else take(detections.absent, edges.detection),
            None if objects.absent is None else take(objects.absent, edges.object),
        )
        edges = edges if absent is None else edges.select(nonzero_rows(~absent))
        if not len(edges):
            continue
        edges = in_greedy_order(edges, len(rank_in_image), plan.protocol.ties)
        rows = _contenders(edges, prepared, plan)
        playing = edges if rows is None else edges.select(rows)
        live = lanes.lanes_reached(lanes.levels(playing.similarity))
        matched_in = [matcher.match(playing.detection, playing.object, word) for matcher, word in zip(matchers, live.T)]
        for word, bits in enumerate(matched_in):
            matched[word].scatter_add_(0, playing.detection, bits)
            hit[word].scatter_add_(0, playing.detection, bits & take(counted[word], playing.object))
        if plan.measurement.across_classes and rows is not None:
            words = rank_in_image.new_zeros(len(edges), len(matched_in)).index_copy_(
                0, rows, torch.stack(matched_in, 1)
            )
            kept.append(replace(edges, matched_in=words.view(torch.int16)))
    if not plan.measurement.across_classes:
        return matched.T, hit.T, None
    none = replace(Edges.empty(batch.device), matched_in=rank_in_image.new_zeros(0, lanes.fields, dtype=torch.int16))
    return matched.T, hit.T, Edges.concat(kept or [none])


def _contenders(edges: Edges, prepared: PreparedBatch, plan: Plan) -> Tensor | None:
    """The edges that can become matches; ``None`` for all."""
    rows = None
    if plan.measurement.across_classes:
        own = take(prepared.batch.preds.columns["labels"], edges.detection)
        other = take(prepared.batch.targets.columns["labels"], edges.object)
        rows = nonzero_rows((own == other) & (edges.similarity >= plan.lanes.min_similarities[0]))
    if plan.protocol.matching == "best_only":
        detection = edges.detection if rows is None else take(edges.detection, rows)
        best = nonzero_rows(detection.diff(prepend=detection.new_full((1,), -1)))
        rows = best if rows is None else take(rows, best)
    return rows


def _tiers(caps: list[int], plan: Plan, rank_in_image: Tensor, numbers: Tensor, classes: int, group: Tensor) -> Tensor:
    """How many of the caps leave each detection out. A lower rank never changes a higher one's match."""
    caps_exceeded = torch.zeros_like(rank_in_image, dtype=torch.uint8)
    if not caps or plan.protocol.cap_per == "image" or classes == 1:
        for cap in caps:
            caps_exceeded += (rank_in_image >= cap).view(torch.uint8)
        return caps_exceeded
    order = stable_order(numbers, classes)  # by class, image and score
    ranked = take(group, order)
    for cap in caps:
        caps_exceeded[cap:].add_((ranked[cap:] == ranked[:-cap]).view(torch.uint8))
    return torch.empty_like(caps_exceeded).scatter_(0, order, caps_exceeded)
