"""Notices predictions that number their classes unlike the ground truth, by looking at what lies on each object."""

from __future__ import annotations

import numpy as np
import torch

from ...config.settings import Settings
from ...exceptions import BadRow, warn
from ...geometry.candidates import Pairing
from ...inputs.parse import read_batch
from ...ops.devices import no_grad_no_autocast
from ...structures.edges import Edges
from ..side import Side
from .classes import GIVE_NAMES, ClassList

_SAMPLED_IMAGES = 60
_OFFSETS = (0, 1, -1, 2, -2)  # Of those that fit equally well, the first is advised.

# Another numbering is held against the predictions only if it passes all of these.
_MIN_GAINED = 5  # objects that only it explains, unless the classes as read do not exist
_MIN_EXPLAINED_SHARE = 1 / 2
_GAINED_PER_LOST = 4
_MIN_NET_GAIN_SHARE = 1 / 4

# If none does, a warning is due when enough objects are covered and few of them by their own class.
_MIN_OBJECTS_TO_WARN = 20
_MAX_AGREEMENT_TO_WARN = 1 / 10


def check_class_shift(preds: Side, ids: np.ndarray, targets: Side, classes: ClassList, settings: Settings) -> None:
    """Raise if another numbering fits the objects far better than ``ids [D]`` do, and warn if none fits."""
    detection_rows, object_rows = _best_detections(preds, targets, settings)
    written, ids, wanted = preds.records.labels[detection_rows], ids[detection_rows], classes.labels[object_rows]
    fixes = {
        f"Pass class_offset={offset} (--class-offset {offset}), which is added to each.": written + offset
        for offset in _OFFSETS
    }
    fixes[f"They count the ground truth's classes from 0, without gaps. {GIVE_NAMES}"] = classes.by_position(written)
    fix = max(fixes, key=lambda fix: (fixes[fix] == wanted).sum())
    now, otherwise, count = ids == wanted, fixes[fix] == wanted, len(wanted)
    gained, lost = (otherwise & ~now).sum(), (now & ~otherwise).sum()
    without_objects = not np.isin(ids[otherwise], classes.labels).all()
    systematic = gained >= _MIN_GAINED and (without_objects or len(np.unique(wanted[otherwise])) > 1)
    undeclared = classes.declared and not np.isin(ids[otherwise], classes.known_ids).all()
    far_better = gained > _GAINED_PER_LOST * lost + _MIN_NET_GAIN_SHARE * count
    if (systematic or undeclared) and far_better and otherwise.sum() > _MIN_EXPLAINED_SHARE * count:
        raise ValueError(
            f"{preds.records.path}: its class ids seem shifted against those of {classes.path}. Of {count} objects "
            f"with a prediction on them, {now.sum()} have its class, and {otherwise.sum()} would otherwise. {fix}"
        )
    if count >= _MIN_OBJECTS_TO_WARN and now.mean() < _MAX_AGREEMENT_TO_WARN and np.isin(ids, classes.known_ids).any():
        warn(
            f"{preds.records.path}: of {count} objects with a prediction on them, only {now.sum()} have its class. "
            f"Unless the model is untrained, it numbers classes unlike {classes.path}. {GIVE_NAMES}"
        )


def _best_detections(preds: Side, targets: Side, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """Return rows in pairs: the best-scored detection that reaches an object at the loosest threshold, and that object.

    Classes play no part, and only some images from all over the data set are measured.
    """
    shared = np.intersect1d(np.flatnonzero(np.bincount(preds.image)), targets.image)
    sample = shared[:: max(len(shared) // _SAMPLED_IMAGES, 1)]
    sides, plan = (preds, targets), settings.plans[0]
    rows = [side.rows_of(sample) for side in sides]
    unlabeled = [side.instances(np.zeros_like(side.image), own) for side, own in zip(sides, rows)]
    with no_grad_no_autocast(inference=True):
        batch = plan.geometry.reduce(read_batch(unlabeled[0], unlabeled[1], settings.input_spec), plan.measurement)
        image, object_image = batch.preds.image_of_rows(), batch.targets.image_of_rows()
        pairing = Pairing(
            detection_group=image,
            object_group=object_image,
            groups=len(batch),
            detection_image=image,
            object_image=object_image,
            images=len(batch),
        )
        try:
            overlaps = plan.geometry.overlaps(batch, pairing, plan.measurement)
        except BadRow as bad:
            side, own = (preds, rows[0]) if bad.side == "preds" else (targets, rows[1])
            raise ValueError(f"{side.records.place_of(int(own[bad.row]))}, {bad.key!r}: {bad.problem}") from None
        edges = Edges.concat([Edges.empty(batch.device), *overlaps.edges])
        if overlaps.broken is not None:
            edges = edges.where(~overlaps.broken[edges.detection])
        by_score = torch.argsort(batch.preds.columns["scores"][edges.detection], descending=True, stable=True)
    objects, first = np.unique(edges.object[by_score].numpy(), return_index=True)
    return rows[0][edges.detection[by_score].numpy()[first]], rows[1][objects]
