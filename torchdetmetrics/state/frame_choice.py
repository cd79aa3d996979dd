"""Decides in which frame a model predicts, given the matches of padded labels under both readings."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from ..matching.matches import Matches
from ..matching.plan import Plan

_LEAST_FOUND = 0.02  # of all objects and thresholds; below it a model is too weak to show its frame
_CLEAR_GAIN = 0.2  # of the objects and thresholds in the images where the readings differ
_BEYOND_LUCK = 3  # true positives over all thresholds; with more thresholds than that, those of one whole object


def choose_frame(
    padded: list[Matches], original: list[Matches], plans: Sequence[Plan], stated: str | None
) -> list[Matches]:
    """Return the matches, for each geometry, of the frame that the user has ``stated`` or that fits far better.

    Raises:
        ValueError: The predictions fit the original frame, but the padding could only be guessed.
    """
    guessed = any(matches.findings.guessed_padding for matches in original)
    if stated == "original" and not guessed:
        return original
    if stated == "padded" or not any(map(_fits_far_better, original, padded, plans)):
        return padded
    if guessed:
        raise ValueError(
            "targets: the boxes of these Hugging Face labels are relative to the padded batch, the predictions are in "
            "the original image, and no 'pixel_mask' says how much is padding. Pass the processor's whole batch as "
            "the targets, as in metric.update(preds, batch), or add each image's mask to its labels: "
            "[{**labels, 'pixel_mask': mask} for labels, mask in zip(batch['labels'], batch['pixel_mask'])]."
        )
    return original


def _fits_far_better(one: Matches, other: Matches, plan: Plan) -> bool:
    """Return whether one reading finds far more objects than the other.

    Only as many detections count as an image has objects, since hundreds of random ones would find some by luck.
    """
    objects = one.images.objects
    ours, theirs, possible = torch.stack(
        [*(each.true_positives_per_image(plan.lanes, objects) for each in (one, other)), objects * len(plan.thresholds)]
    ).cpu()
    change = ours - theirs
    gain, loss = int(change.clamp(min=0).sum()), int(-change.clamp(max=0).sum())
    clear = gain >= _CLEAR_GAIN * int(possible[change != 0].sum())
    beyond_luck = gain - loss >= max(len(plan.thresholds), _BEYOND_LUCK)
    return bool(ours.sum() >= _LEAST_FOUND * possible.sum()) and gain > 2 * loss and (clear or beyond_luck)
