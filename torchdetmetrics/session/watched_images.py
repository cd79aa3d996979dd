"""The few images of a run that are drawn with their matches.

They are those whose id, or else whose content, has the lowest hash, and those without objects come last. So every run
over the same data picks the same ones, in any order, on any number of ranks and after a restart, and nothing is
remembered in between.
"""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..analysis.results import Results
from ..config.settings import Settings
from ..inputs.parse import read_batch
from ..masks.forms import size_of
from ..matching.matches import Matches
from ..ops.devices import CPU, no_grad_no_autocast
from ..report.drawing import as_pixels, grid_of
from ..report.drawn_shapes import drawing_settings, kept_image, matched_shapes
from ..report.style import Picture
from ..state.all_gather import RankPayload, exchange
from ..state.frame_choice import choose_frame
from ..state.ground_truth import GroundTruth
from ..state.local_matches import match_batches
from ..state.process_groups import usable_group, world_size
from ..state.serialization import state_from_stored, state_to_stored
from ..structures.instances import INPUT_SIZE, Batch, Instances
from .batch_pictures import contents, pictures_in, within_border, within_mask

_LONGEST_SIDE = 640  # of a kept picture, in pixels


@dataclass(frozen=True, eq=False, kw_only=True)
class _Kept:
    """One image, which shares no memory with its batch."""

    image_id: int | str | None
    pixels: np.ndarray  # [height, width, 3] uint8, perhaps scaled down
    size: tuple[int, int]  # the height and width before that
    sides: Batch


class WatchedImages:
    """Keeps at most ``count`` images of one loader during one run."""

    def __init__(self, count: int, settings: Settings) -> None:
        self._count, self._settings = count, drawing_settings(settings)
        self._kept: dict[str, _Kept] = {}  # by the keys that order them

    def add(
        self, preds: Any, targets: Any, outputs: Any, batch: Any, stored: Sequence[Batch], truth: GroundTruth | None
    ) -> None:
        """Look at the arguments of an ``update()``, of which the metric has just ``stored`` these batches."""
        if not (count := sum(map(len, stored))):
            return
        with no_grad_no_autocast(inference=True):
            pictures, masks = pictures_in(outputs, batch, count)
            ids = [each for part in stored for each in part.targets.host_ids().tolist()]
            places = {key: place for place, key in enumerate(_keys(pictures, ids, stored, truth))}
            lowest = sorted({*self._kept, *places})[: self._count]
            new = {key: places[key] for key in lowest if key not in self._kept}
            if not new:
                return
            self._kept = {key: self._kept[key] for key in lowest if key in self._kept}
            spec = self._settings.input_spec
            sides = read_batch(preds, targets, spec) if truth is None else truth.read(preds, targets, spec)
            for key, place in new.items():
                own = Batch(preds=sides.preds[[place]], targets=sides.targets[[place]])
                own = own if truth is None else truth.attach(own)
                picture = self._shown_part(pictures[place], None if masks is None else masks[place], own.targets)
                size = picture.shape[0], picture.shape[1]
                self._kept[key] = _Kept(
                    image_id=ids[place] if ids else None,
                    pixels=_thumbnail(picture),
                    size=size,
                    sides=kept_image(own.preds, own.targets, size, self._settings),
                )

    def _shown_part(self, picture: Tensor, mask: Any, targets: Instances) -> Tensor:
        """Return the part of a picture that the shapes' frame covers."""
        mask_size = size_of(targets.masks[0]) if self._settings.input_spec.masks and targets.masks else None
        if mask_size == picture.shape[:2]:  # The masks were padded along with it.
            return picture
        if mask is not None:
            return within_mask(picture, mask)
        frame = mask_size or targets.sizes()[0].tolist()
        if INPUT_SIZE in targets.image_columns:  # A processor's labels say what they are relative to.
            height, width = np.nan_to_num(targets.image_column(INPUT_SIZE)[0].tolist()).astype(int)
            return picture[: height or None, : width or None] if mask_size is None else picture
        return picture if np.isnan(frame).any() else within_border(picture, frame)

    def gather(self, group: Any) -> None:
        """Keep the lowest of all ranks' images, and send no others. This is a collective call."""
        group = usable_group(group)
        if world_size(group) == 1:
            return
        offers = exchange(RankPayload({}, {"keys": list(self._kept)}), group, CPU)
        lowest = sorted({key for offer in offers for key in offer.values["keys"]})[: self._count]
        own = {key: self._to_bytes(self._kept[key]) for key in lowest if key in self._kept}
        parts = exchange(RankPayload(own, {}), group, CPU)
        self._kept = {key: self._from_bytes(data) for part in reversed(parts) for key, data in part.tensors.items()}

    def _to_bytes(self, kept: _Kept) -> Tensor:
        file, batches = io.BytesIO(), state_to_stored([kept.sides], self._settings, None)["batches"]
        torch.save((kept.image_id, torch.from_numpy(kept.pixels), kept.size, batches), file)
        return torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8)

    def _from_bytes(self, data: Tensor) -> _Kept:
        image_id, pixels, size, batches = torch.load(io.BytesIO(data.numpy().tobytes()), weights_only=True)
        sides = state_from_stored(state_to_stored([], self._settings, None) | {"batches": batches})[1][0]
        return _Kept(image_id=image_id, pixels=pixels.numpy(), size=size, sides=sides)

    def figure(self, run: Results) -> Picture:
        """Draw the images at the score threshold of the whole ``run``."""
        kept, threshold = [self._kept[key] for key in sorted(self._kept)], run.score_threshold
        batches, sizes = [each.sides for each in kept], [each.size for each in kept]
        with no_grad_no_autocast():
            results = Results(self._matches(kept, run), self._settings, 0)
            shapes = matched_shapes(results, batches, sizes, threshold)
        titles = ["" if each.image_id is None else f"image {each.image_id}" for each in kept]
        figure = grid_of([each.pixels for each in kept], sizes, shapes, titles, named=True)
        figure.suptitle(f"score threshold {threshold:.3g}", fontsize=10)
        return figure

    def _matches(self, kept: Sequence[_Kept], run: Results) -> Matches:
        """Return the matches in the frame that the run has chosen, if padded labels leave a choice."""
        settings, lanes = self._settings, run.plan.lanes
        frames = match_batches([each.sides for each in kept], settings, CPU, None, False)
        if not frames.original or frames.original[0].findings.guessed_padding:
            return frames.padded[0]
        positions = {image_id: position for position, image_id in enumerate(run.image_ids.tolist())}
        if settings.prediction_frame or not all(each.image_id in positions for each in kept):
            return choose_frame(frames.padded, frames.original, settings.plans, settings.prediction_frame)[0]

        def found(matches: Matches) -> Tensor:
            return matches.true_positives_per_image(lanes, matches.images.objects).cpu()

        expected = found(run.matches)[[positions[each.image_id] for each in kept]]
        return min(*frames.padded, *frames.original, key=lambda matches: int((found(matches) - expected).abs().sum()))


def _keys(pictures: list[Tensor], ids: list[Any], stored: Sequence[Batch], truth: GroundTruth | None) -> list[str]:
    """Return for each image of a batch the text by which it is ordered."""
    names = [str(each).encode(errors="replace") for each in ids] or contents(pictures)
    if truth is None:
        objects = [count for part in stored for count in part.targets.counts]
    else:
        objects = [truth.targets.counts[position] for position in truth.targets.positions_of(ids)]
    return [f"{not count:d}{blake2b(name, digest_size=8).hexdigest()}" for name, count in zip(names, objects)]


def _thumbnail(picture: Tensor) -> np.ndarray:
    image = Image.fromarray((as_pixels(picture) * 255).round().astype(np.uint8))
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return np.array(image)
