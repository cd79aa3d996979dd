"""Instance masks. They are reduced to areas and edges in ``update()``, so no pixel stays in the state.

One pass counts each mask's pixels tile by tile. Those counts bound every intersection from above, which rules out
most pairs; the rest are intersected only in the tiles where both masks have pixels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..inputs.fields import Field
from ..ops.arguments import as_number
from ..ops.devices import budget, slices_within, upload
from ..ops.indexing import positions, take
from ..structures.edges import Edges
from ..structures.instances import Batch, Instances
from . import mask_rle
from .base import Geometry, Measurement, Overlaps, overlap_ratio
from .candidates import Pairing, all_pairs
from .custom import with_edges
from .mask_pixels import DEFAULT_THRESHOLD, Tiles, not_masks, pixel_counts, raise_for_not_masks, word_sums


@dataclass(frozen=True)
class Masks(Geometry):
    """``iou_type="segm"``.

    Args:
        threshold: Pixels of float masks above it are set.
    """

    threshold: float = DEFAULT_THRESHOLD

    name = "segm"
    shape_kind = "masks"
    has_sizes = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "threshold", as_number("Masks(threshold)", self.threshold))

    def fields(self, side: str, keys: set[str]) -> list[Field]:
        return [Field("masks")]

    def reduce(self, batch: Batch, measurement: Measurement) -> Batch:
        found, objects = batch.preds.masks or [], batch.targets.masks or []
        for image, (a, b) in enumerate(zip(found, objects)):
            if len(a) and len(b) and _size(a) != _size(b):
                raise ValueError(
                    f"preds[{image}]['masks']: expected the size of the target masks, {_size(b)}, found {_size(a)}. "
                    "Resize predictions to the original image (Ultralytics: retina_masks=True)."
                )
        encoded = any(isinstance(masks, list) and masks for masks in (*found, *objects))
        return self._reduce_encoded(batch, measurement) if encoded else self._reduce_dense(batch, measurement)

    def overlaps(self, batch: Batch, pairing: Pairing, measurement: Measurement) -> Overlaps:
        areas, object_areas = (side.columns[f"{self.name}.area"].double() for side in (batch.preds, batch.targets))
        features = torch.stack([object_areas, batch.targets.columns.get(f"{self.name}.mark", object_areas).double()])
        edges = batch.edges[self.name]
        return Overlaps(
            edges=[edges.where(edges.similarity >= measurement.min_similarity)],
            detection_areas=areas,
            object_areas=object_areas,
            object_features=features,
            detection_features=areas.sqrt().unsqueeze(0),
        )

    def _with_areas(self, batch: Batch, areas: Tensor, object_areas: Tensor, features: Tensor | None) -> Batch:
        """The columns bear the geometry's name, since another mask geometry may measure the same pixels otherwise."""
        targets = {f"{self.name}.area": object_areas} | ({} if features is None else {f"{self.name}.mark": features})
        preds = batch.preds.with_columns(**{f"{self.name}.area": areas})
        return Batch(preds, batch.targets.with_columns(**targets), batch.edges)

    def _reduce_encoded(self, batch: Batch, measurement: Measurement) -> Batch:
        found, objects = (
            mask_rle.Encoded(name, side, self.threshold)
            for name, side in (("preds", batch.preds), ("targets", batch.targets))
        )
        matrices = found.iou(objects, measurement.regions(batch.targets).cpu().numpy())
        features = upload(objects.features, batch.device) if measurement.fingerprints else None
        batch = self._with_areas(
            batch, upload(found.areas, batch.device), upload(objects.areas, batch.device), features
        )
        return with_edges(batch, self.name, matrices, measurement)

    def _reduce_dense(self, batch: Batch, measurement: Measurement, assume_01: bool = True) -> Batch:
        """Waits for the device twice. Predicted bool masks, the bulk of the work, are first counted as they are."""
        sides = {"preds": batch.preds, "targets": batch.targets}
        tiles = [
            [Tiles(masks, self.threshold, assumed, batch.device) if len(masks) else None for masks in side.masks or []]
            for side, assumed in zip(sides.values(), (assume_01, False))
        ]
        width = max((each.per_mask for side in tiles for each in side if each), default=0)
        found, objects = _Counted.of(batch.preds, tiles[0], width), _Counted.of(batch.targets, tiles[1], width)
        regions = measurement.regions(batch.targets)
        detection, target, allowed = all_pairs(batch, measurement.across_classes)
        areas = take(found.areas, detection).double(), take(objects.areas, target).double()
        allowed &= overlap_ratio(torch.minimum(*areas), *areas, take(regions, target)) >= measurement.min_similarity

        flagged = [not_masks(own, side.counts, side.columns["labels"]) for own, side in zip(tiles, sides.values())]
        facts = [allowed.sum(), found.largest_byte(), *(flags.sum() for flags in flagged if flags is not None)]
        size, largest_byte, *refused = torch.stack(facts).tolist()
        for (name, side), own, flags in zip(sides.items(), tiles, flagged) if any(refused) else ():
            raise_for_not_masks(name, own, side.counts, flags)
        if largest_byte > 1:
            return self._reduce_dense(batch, measurement, assume_01=False)

        rows = allowed.nonzero_static(size=size).squeeze(1)
        edges = _edges(
            batch, found, objects, take(detection, rows), take(target, rows), regions, measurement.min_similarity
        )
        batch = self._with_areas(
            batch, found.areas, objects.areas, objects.features() if measurement.fingerprints else None
        )
        return replace(batch, edges=batch.edges | {self.name: edges})


def _size(masks: Any) -> str:
    height, width = masks.shape[1:] if isinstance(masks, Tensor) else mask_rle.size_of(masks[0])
    return f"{height}x{width}"


@dataclass(frozen=True, eq=False)
class _Counted:
    """One side's masks after the first pass."""

    tiles: Sequence[Tiles | None]  # for each image
    counts: Tensor  # [N, tiles] set pixels, 0 beyond an image's own tiles
    areas: Tensor  # [N] int64
    first_tile: Tensor  # [N] the number, within its image, of each mask's first tile

    @staticmethod
    def of(side: Instances, tiles: Sequence[Tiles | None], width: int) -> _Counted:
        filled = [(count, image) for count, image in zip(side.counts, tiles) if image]
        sums = [part for _, image in filled for part in image.sums()]
        counts = pixel_counts(sums).int() if sums else torch.zeros(0, dtype=torch.int32, device=side.device)
        if any(image.per_mask < width for _, image in filled):
            parts = zip(counts.split([count * image.per_mask for count, image in filled]), filled)
            counts = torch.cat([pad(part.view(n, -1), (0, width - image.per_mask)) for part, (n, image) in parts])
        counts = counts.view(side.row_count, width)
        first = [np.arange(count) * image.per_mask for count, image in filled]
        first_tile = upload(np.concatenate(first) if first else [], side.device, np.int64)
        return _Counted(tiles, counts, counts.sum(1), first_tile)

    def largest_byte(self) -> Tensor:
        """Return the largest of all bytes that were counted as they are. Above 1, the counts are wrong."""
        peaks = [peak for image in self.tiles if image for peak in image.largest_bytes]
        return torch.stack(peaks).max().long() if peaks else self.areas.new_zeros(())

    def features(self) -> Tensor:
        """A number that changes when a mask moves."""
        across = [image.columns() for image in self.tiles if image]
        sums = [(columns * positions(columns.shape[1], columns)).sum(1) for columns in across]
        down = (self.counts * positions(self.counts.shape[1], self.counts)).sum(1)
        return down.mul_(8191).add_(torch.cat(sums)) if sums else down


def _edges(
    batch: Batch,
    found: _Counted,
    objects: _Counted,
    detection: Tensor,
    target: Tensor,
    regions: Tensor,
    min_similarity: float,
) -> Edges:
    """Of these pairs, with one wait. Some of the edges fall short of the floor: dropping them would be another."""
    if not len(detection):
        return Edges.empty(batch.device)
    limit, width = budget(batch.device).pixels, found.counts.shape[1]

    def ratio(intersection: Tensor, detection: Tensor, target: Tensor) -> Tensor:
        areas = take(found.areas, detection).double(), take(objects.areas, target).double()
        return overlap_ratio(intersection.double(), *areas, take(regions, target))

    def shared(detection: Tensor, target: Tensor) -> Tensor:
        return torch.minimum(take(found.counts, detection), take(objects.counts, target))

    step = max(limit // (4 * width), 1)
    bounds = map(shared, detection.split(step), target.split(step))
    bound, busy = torch.cat([torch.stack([part.sum(1), part.count_nonzero(1)]) for part in bounds], 1)
    hopeful = ratio(bound, detection, target) >= min_similarity
    work = torch.zeros(2, len(batch), dtype=torch.int64, device=batch.device)
    work.index_add_(1, take(batch.preds.image_of_rows(), detection), torch.stack([hopeful.long(), busy * hopeful]))
    pair_counts, tile_counts = work.cpu().numpy()
    rows = hopeful.nonzero_static(size=int(pair_counts.sum())).squeeze(1)
    detection, target = take(detection, rows), take(target, rows)

    intersection = torch.zeros_like(detection)
    pair_ends = np.cumsum(pair_counts).tolist()
    for images in slices_within(pair_counts, step):
        pairs = slice(pair_ends[images.start] - int(pair_counts[images.start]), pair_ends[images.stop - 1])
        sizes = tile_counts[images].tolist()
        if not sum(sizes):
            continue
        pair, tile = shared(detection[pairs], target[pairs]).nonzero_static(size=sum(sizes)).unbind(1)
        own = take(take(found.first_tile, detection[pairs]), pair).add_(tile).split(sizes)
        other = take(take(objects.first_tile, target[pairs]), pair).add_(tile).split(sizes)
        sums = [
            word_sums(a.select(mine).bitwise_and_(b.select(theirs)))
            for a, b, own_tiles, other_tiles in zip(found.tiles[images], objects.tiles[images], own, other)
            if a and b and len(own_tiles)
            for mine, theirs in zip(
                *(numbers.split(max(limit // (4 * a.length), 1)) for numbers in (own_tiles, other_tiles))
            )
        ]
        intersection[pairs].scatter_add_(0, pair, pixel_counts(sums))
    return Edges(detection=detection, object=target, similarity=ratio(intersection, detection, target))
