"""Measure the IoU of dense masks.

One pass counts each mask's pixels tile by tile. Those counts bound every intersection from above, which rules out
most pairs. The rest are intersected only in the tiles where both masks have pixels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..ops.devices import budget, slices_within, upload
from ..ops.indexing import positions, take
from ..structures.edges import Edges
from ..structures.instances import Batch, Instances
from .base import Measurement, overlap_ratio
from .candidates import all_pairs
from .mask_pixels import Tiles, not_masks, pixel_counts, raise_for_not_masks, word_sums


def measure_dense(
    batch: Batch, threshold: float, measurement: Measurement, assume_01: bool = True
) -> tuple[Edges, CountedMasks, CountedMasks]:
    """Return the edges of a batch, and the counted masks of its detections and objects. This takes two host syncs.

    With ``assume_01``, the bytes of predicted bool masks, the bulk of the work, are counted as they are. If one turns
    out to be above 1, the batch is measured again without that assumption.
    """
    sides = {"preds": batch.preds, "targets": batch.targets}
    tiles = [
        [Tiles(masks, threshold, assumed, batch.device) if len(masks) else None for masks in side.masks or []]
        for side, assumed in zip(sides.values(), (assume_01, False))
    ]
    max_tiles = max((each.per_mask for side in tiles for each in side if each), default=0)
    detections, objects = (
        CountedMasks.of(batch.preds, tiles[0], max_tiles),
        CountedMasks.of(batch.targets, tiles[1], max_tiles),
    )
    regions = measurement.regions(batch.targets)
    detection, object, allowed = all_pairs(batch, measurement.across_classes)
    areas = take(detections.areas, detection).double(), take(objects.areas, object).double()
    allowed &= overlap_ratio(torch.minimum(*areas), *areas, take(regions, object)) >= measurement.min_similarity

    flagged = [not_masks(own, side.counts, side.columns["labels"]) for own, side in zip(tiles, sides.values())]
    facts = [allowed.sum(), detections.largest_byte(), *(flags.sum() for flags in flagged if flags is not None)]
    size, largest_byte, *refused = torch.stack(facts).tolist()
    if any(refused):
        for (name, side), own, flags in zip(sides.items(), tiles, flagged):
            raise_for_not_masks(name, own, side.counts, flags)
    if largest_byte > 1:
        return measure_dense(batch, threshold, measurement, assume_01=False)

    rows = allowed.nonzero_static(size=size).squeeze(1)
    edges = _edges(
        batch, detections, objects, take(detection, rows), take(object, rows), regions, measurement.min_similarity
    )
    return edges, detections, objects


@dataclass(frozen=True, eq=False, kw_only=True)
class CountedMasks:
    """This record holds one side's masks with their pixel counts."""

    tiles: Sequence[Tiles | None]  # for each image
    counts: Tensor  # [N, max_tiles] set pixels, 0 beyond an image's own tiles
    areas: Tensor  # [N] int64
    first_tile: Tensor  # [N] the number, within its image, of each mask's first tile

    @staticmethod
    def of(side: Instances, tiles: Sequence[Tiles | None], max_tiles: int) -> CountedMasks:
        """Count the pixels of one side. ``max_tiles`` is the most tiles that a mask of the batch has."""
        filled = [(count, image) for count, image in zip(side.counts, tiles) if image]
        sums = [part for _, image in filled for part in image.sums()]
        counts = pixel_counts(sums).int() if sums else torch.zeros(0, dtype=torch.int32, device=side.device)
        if any(image.per_mask < max_tiles for _, image in filled):
            parts = zip(counts.split([count * image.per_mask for count, image in filled]), filled)
            counts = torch.cat([pad(part.view(n, -1), (0, max_tiles - image.per_mask)) for part, (n, image) in parts])
        counts = counts.view(side.row_count, max_tiles)
        first = [np.arange(count) * image.per_mask for count, image in filled]
        first_tile = upload(np.concatenate(first) if first else [], side.device, np.int64)
        return CountedMasks(tiles=tiles, counts=counts, areas=counts.sum(1), first_tile=first_tile)

    def largest_byte(self) -> Tensor:
        """Return the largest of all bytes that were counted as they are. Above 1, the counts are wrong."""
        peaks = [peak for image in self.tiles if image for peak in image.largest_bytes]
        return torch.stack(peaks).max().long() if peaks else self.areas.new_zeros(())

    def features(self) -> Tensor:
        """Return for each mask a number that changes when the mask moves."""
        across = [image.columns() for image in self.tiles if image]
        sums = [(columns * positions(columns.shape[1], columns)).sum(1) for columns in across]
        down = (self.counts * positions(self.counts.shape[1], self.counts)).sum(1)
        return down.mul_(8191).add_(torch.cat(sums)) if sums else down


def _edges(
    batch: Batch,
    detections: CountedMasks,
    objects: CountedMasks,
    detection: Tensor,
    object: Tensor,
    regions: Tensor,
    min_similarity: float,
) -> Edges:
    """Return the edges among these pairs, with one host sync.

    Some of them fall short of ``min_similarity``, since dropping those would take another.
    """
    if not len(detection):
        return Edges.empty(batch.device)
    limit, max_tiles = budget(batch.device).pixels, detections.counts.shape[1]

    def ratio(intersection: Tensor, detection: Tensor, object: Tensor) -> Tensor:
        areas = take(detections.areas, detection).double(), take(objects.areas, object).double()
        return overlap_ratio(intersection.double(), *areas, take(regions, object))

    def shared(detection: Tensor, object: Tensor) -> Tensor:
        return torch.minimum(take(detections.counts, detection), take(objects.counts, object))

    step = max(limit // (4 * max_tiles), 1)
    bounds = map(shared, detection.split(step), object.split(step))
    bound, shared_tiles = torch.cat([torch.stack([part.sum(1), part.count_nonzero(1)]) for part in bounds], 1)
    may_reach = ratio(bound, detection, object) >= min_similarity
    work = torch.zeros(2, len(batch), dtype=torch.int64, device=batch.device)
    work.index_add_(
        1, take(batch.preds.image_of_rows(), detection), torch.stack([may_reach.long(), shared_tiles * may_reach])
    )
    pair_counts, tile_counts = work.cpu().numpy()
    rows = may_reach.nonzero_static(size=int(pair_counts.sum())).squeeze(1)
    detection, object = take(detection, rows), take(object, rows)

    intersection = torch.zeros_like(detection)
    pair_ends = np.cumsum(pair_counts).tolist()
    for images in slices_within(pair_counts, step):
        pairs = slice(pair_ends[images.start] - int(pair_counts[images.start]), pair_ends[images.stop - 1])
        sizes = tile_counts[images].tolist()
        if not sum(sizes):
            continue
        pair, tile = shared(detection[pairs], object[pairs]).nonzero_static(size=sum(sizes)).unbind(1)
        own = take(take(detections.first_tile, detection[pairs]), pair).add_(tile).split(sizes)
        other = take(take(objects.first_tile, object[pairs]), pair).add_(tile).split(sizes)
        sums = [
            word_sums(a.select(mine).bitwise_and_(b.select(theirs)))
            for a, b, own_tiles, other_tiles in zip(detections.tiles[images], objects.tiles[images], own, other)
            if a and b and len(own_tiles)
            for mine, theirs in zip(
                *(numbers.split(max(limit // (4 * a.length), 1)) for numbers in (own_tiles, other_tiles))
            )
        ]
        intersection[pairs].scatter_add_(0, pair, pixel_counts(sums))
    return Edges(detection=detection, object=object, similarity=ratio(intersection, detection, object))
