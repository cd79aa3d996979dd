"""Begin ``compute()``: check labels, drop padding and sort each image's detections by descending score."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import torch
from torch import Tensor

from ..exceptions import BadRow
from ..ops.indexing import descending_order, nonzero_rows, positions, stable_order, take, tally
from ..structures.instances import Batch, Instances


@dataclass(frozen=True, eq=False, kw_only=True)
class PreparedBatch:
    """The batch has int64 labels from 0 to ``label_bound - 1``, and float scores that descend within each image."""

    batch: Batch
    detection_image: Tensor  # [D] the index of each row's image
    object_image: Tensor  # [G] likewise
    label_bound: int
    unscored: Tensor | None = None  # [D] bool: the score was NaN, and is now -inf


def prepare(batch: Batch) -> PreparedBatch:
    """Return the batch ready for matching. This takes one host sync if there is nothing to drop or to sort."""
    scores = batch.preds.columns["scores"]
    scores = scores if scores.is_floating_point() else scores.double()
    preds = batch.preds.with_columns(labels=integer_labels(batch.preds, "preds"), scores=scores)
    targets = batch.targets.with_columns(labels=integer_labels(batch.targets, "targets"))
    image, object_image = preds.image_of_rows(), targets.image_of_rows()

    zero = image.new_zeros(())
    facts = [
        end
        for side in (preds, targets)
        for end in (side.columns["labels"].aminmax() if side.row_count else (zero, zero))
    ]
    rises = scores[1:].clone().gt_(scores[:-1])  # On a CPU, comparisons are vectorized only in place.
    # A rise counts only within an image.
    facts.append(rises.sub_(image.diff()).max().long() if len(rises) else zero)
    facts.append(scores.max().isnan().long() if preds.row_count else zero)
    lowest, highest, lowest_object, highest_object, rise, has_nan = torch.stack(facts).tolist()
    unsorted = rise > 0
    for name, side, low in (("preds", preds, lowest), ("targets", targets, lowest_object)):
        if low < -1:
            row = int(side.columns["labels"].argmin())
            raise BadRow(name, row, "labels", f"expected a class id from 0 up, found {low}. Mark padding with -1.")

    unscored = scores.isnan() if has_nan else None
    if unscored is not None:
        scores = scores.masked_fill(unscored, -torch.inf)
        preds = preds.with_columns(scores=scores)
    edges = batch.edges
    if unsorted or has_nan or min(lowest, lowest_object) < 0:
        rows = nonzero_rows(preds.columns["labels"] >= 0) if lowest < 0 else positions(preds.row_count, image)
        if unsorted or has_nan:
            rows = take(rows, descending_order(take(scores, rows)))
            rows = take(rows, stable_order(take(image, rows), len(batch)))
        object_rows = nonzero_rows(targets.columns["labels"] >= 0)
        edges = {
            name: each.following(rows, preds.row_count, object_rows, targets.row_count) for name, each in edges.items()
        }
        image, object_image = take(image, rows), take(object_image, object_rows)
        counts, object_counts = torch.stack([tally(image, len(batch)), tally(object_image, len(batch))]).tolist()
        preds, targets = _select(preds, rows, counts), _select(targets, object_rows, object_counts)
        unscored = None if unscored is None else take(unscored, rows)
    return PreparedBatch(
        batch=Batch(preds=preds, targets=targets, edges=edges),
        detection_image=image,
        object_image=object_image,
        label_bound=max(highest, highest_object, 0) + 1,
        unscored=unscored,
    )


def rewritten(prepared: PreparedBatch, rewrites: Sequence[Callable[[Batch], Batch]]) -> PreparedBatch:
    """Return the batch as these functions leave it, ready for matching again."""
    given = prepared.batch
    if prepared.unscored is not None:
        scores = given.preds.columns["scores"].masked_fill(prepared.unscored, torch.nan)
        given = replace(given, preds=given.preds.with_columns(scores=scores))
    batch = reduce(lambda batch, rewrite: rewrite(batch), rewrites, given)
    return prepared if batch is given else prepare(batch)


def _select(side: Instances, rows: Tensor, counts: list[int]) -> Instances:
    return replace(side, columns={key: take(column, rows) for key, column in side.columns.items()}, counts=counts)


def integer_labels(side: Instances, name: str) -> Tensor:
    """Return the labels of the side with this name as int64, and raise for a fraction."""
    labels = side.columns["labels"]
    if labels.is_floating_point() and len(bad := nonzero_rows(labels.frac() != 0)):
        problem = f"expected whole numbers, found {float(labels[bad[0]]):.6g}. Check that these are not the scores."
        raise BadRow(name, int(bad[0]), "labels", problem)
    return labels.long()
