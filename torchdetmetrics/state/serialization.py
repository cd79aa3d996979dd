"""The stored form of metrics and evaluations: plain containers, tensors and public option objects.

Every stored key is spelled out in the tables below, so a field can be renamed by changing only the right-hand side.
A change to a key, or to what a stored number means (lanes, area bins, caps exceeded), takes a new ``VERSION`` and a
step in ``migrations.py``. Matches travel between ranks in the same form.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ..config.settings import Settings
from ..geometry.units import AngleStats, UnitStats
from ..masks.rle import as_text, compressed
from ..matching.matches import Detections, Findings, Images, MatchedLanes, Matches, Objects
from ..ops.devices import CPU, upload
from ..structures.edges import Edges
from ..structures.instances import Batch, Instances
from ..structures.rows import Rows
from .ground_truth import GroundTruth
from .migrations import VERSION, Stored, migrated
from .safe_loading import allow_in_torch_load

allow_in_torch_load()

# In each table, a stored key stands on the left and the field that it holds on the right. The public options are
# stored under their own names.
_PRIVATE_OPTIONS = {"all_overlaps": "all_overlaps", "lenient": "lenient", "max_kept_mask_bytes": "max_kept_mask_bytes"}
_INSTANCES = {
    "columns": "columns",
    "counts": "counts",
    "box_format": "box_format",
    "masks": "masks",
    "image_ids": "image_ids",
    "image_sizes": "image_sizes",
    "class_lists": "class_lists",
    "image_columns": "image_columns",
    "rounded": "rounded",
}
_COLUMNS: dict[type[Rows], dict[str, str]] = {
    Images: {
        "detections": "detections",
        "objects": "objects",
        "broken": "broken",
        "fingerprint": "fingerprint",
        "sketch": "sketch",
        "frame": "frame",
    },
    Objects: {"label": "label", "band": "area_bin", "place": "place", "outline": "outline"},
    Detections: {
        "score": "score",
        "label": "label",
        "band": "area_bin",
        "tier": "caps_exceeded",
        "matched": "matched",
        "precision": "precision",
        "place": "place",
        "outline": "outline",
    },
    MatchedLanes: {"matched": "matched", "hit": "true_positive"},
    Edges: {"detection": "detection", "object": "object", "similarity": "similarity", "won": "matched_in"},
}
_TABLES: dict[str, tuple[str, type[Rows]]] = {
    "images": ("images", Images),
    "objects": ("objects", Objects),
    "detections": ("detections", Detections),
    "outcomes": ("matched_lanes", MatchedLanes),
    "edges": ("edges", Edges),
}
_FINDINGS = {
    "broken": "may_have_broken",
    "beyond cap": "may_exceed_cap",
    "rounded targets": "rounded_targets",
    "guessed padding": "guessed_padding",
}
_UNITS = {
    "preds": "detections",
    "targets": "objects",
    "relative preds in pixels": "pixel_detections_stated_relative",
    "preds in pixels": "pixel_detections_beside_unit_objects",
    "pixel preds": "chunks_of_pixel_detections",
    "pixel targets": "chunks_of_pixel_objects",
    "large targets": "chunks_of_large_objects",
    "unsized": "chunks_without_sizes",
}
_ANGLE_SIDES = {"preds": "detection_angles", "targets": "object_angles"}
_ANGLES = {
    "degrees beyond a turn": "degrees_beyond_a_turn",
    "degrees like radians": "degrees_like_radians",
    "radians beyond a turn": "radians_beyond_a_turn",
}


def _to_keys(value: Any, table: Mapping[str, str], prefix: str = "") -> dict[str, Any]:
    return {prefix + key: getattr(value, name) for key, name in table.items()}


def _to_fields(stored: Stored, table: Mapping[str, str], prefix: str = "") -> dict[str, Any]:
    """A key that is absent leaves its field at the default."""
    return {name: stored[prefix + key] for key, name in table.items() if prefix + key in stored}


def _rows_to_stored(rows: Rows, prefix: str = "") -> dict[str, Tensor]:
    return {key: column for key, column in _to_keys(rows, _COLUMNS[type(rows)], prefix).items() if column is not None}


def _side_to_stored(side: Instances) -> dict[str, Any]:
    lists = {key: _side_to_stored(value) for key, value in side.class_lists.items()}
    plain = side.map(lambda tensor: tensor)  # Its ids are in plain lists, which ``torch.load`` opens.
    return _to_keys(plain, _INSTANCES) | {"class_lists": lists}


def _side_from_stored(stored: Stored) -> Instances:
    lists = {key: _side_from_stored(value) for key, value in stored["class_lists"].items()}
    return Instances(**_to_fields({**stored, "class_lists": lists}, _INSTANCES))


def settings_to_stored(settings: Settings) -> dict[str, Any]:
    """Return the options as plain values and public option objects."""
    public = {name: value for name, value in settings.options().items() if name not in _PRIVATE_OPTIONS.values()}
    return public | _to_keys(settings, _PRIVATE_OPTIONS)


def settings_from_stored(stored: Stored) -> Settings:
    """Return the settings that :func:`settings_to_stored` was given."""
    public = {name: value for name, value in stored.items() if name not in _PRIVATE_OPTIONS}
    return Settings(**public, **_to_fields(stored, _PRIVATE_OPTIONS))


def ground_truth_to_stored(truth: GroundTruth | None) -> dict[str, Any] | None:
    """Return the whole ground truth, so that what is stored needs no file."""
    if truth is None:
        return None
    masks = truth.targets.masks and [[as_text(compressed(mask)) for mask in image] for image in truth.targets.masks]
    return {"targets": _side_to_stored(truth.targets) | {"masks": masks}, "category_ids": truth.category_ids}


def ground_truth_from_stored(stored: Stored | None) -> GroundTruth | None:
    """Return the ground truth that :func:`ground_truth_to_stored` was given."""
    return None if stored is None else GroundTruth(_side_from_stored(stored["targets"]), stored["category_ids"])


def state_to_stored(batches: Sequence[Batch], settings: Settings, truth: GroundTruth | None) -> dict[str, Any]:
    """Return a metric's state. Its tensors stay on their device."""
    stored = [
        (
            _side_to_stored(batch.preds),
            _side_to_stored(batch.targets),
            {name: _rows_to_stored(edges) for name, edges in batch.edges.items()},
        )
        for batch in batches
    ]
    options = settings_to_stored(settings)
    return {"version": VERSION, "options": options, "batches": stored, "ground_truth": ground_truth_to_stored(truth)}


def state_from_stored(stored: Stored) -> tuple[Settings, list[Batch], GroundTruth | None]:
    """Return the settings, batches and ground truth of a metric that this or an earlier release has stored."""
    stored = migrated(stored, "metric")
    batches = [
        Batch(
            preds=_side_from_stored(preds),
            targets=_side_from_stored(targets),
            edges={name: Edges(**_to_fields(columns, _COLUMNS[Edges])) for name, columns in edges.items()},
        )
        for preds, targets, edges in stored["batches"]
    ]
    return settings_from_stored(stored["options"]), batches, ground_truth_from_stored(stored.get("ground_truth"))


def matches_to_stored(matches: Matches) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return matches as named tensors and JSON values."""
    tensors: dict[str, Tensor] = {}
    for key, (name, _) in _TABLES.items():
        if (rows := getattr(matches, name)) is not None:
            tensors |= _rows_to_stored(rows, f"{key}.")
    counts = _to_keys(matches.findings, _FINDINGS) | _to_keys(matches.findings.units, _UNITS)
    for key, name in _ANGLE_SIDES.items():
        counts |= _to_keys(getattr(matches.findings.units, name), _ANGLES, f"{key} ")
    values: dict[str, Any] = {"evidence": {key: count for key, count in counts.items() if count}}
    if matches.ids is not None and matches.ids.dtype.kind == "U":
        values["ids"] = matches.ids.tolist()
    elif matches.ids is not None:
        tensors["ids"] = upload(matches.ids, matches.device)
    return tensors, values


def matches_from_stored(tensors: Mapping[str, Tensor], values: Stored) -> Matches:
    """Return the matches that :func:`matches_to_stored` was given."""
    tables: dict[str, Any] = {}
    for key, (name, kind) in _TABLES.items():
        if columns := _to_fields(tensors, _COLUMNS[kind], f"{key}."):
            tables[name] = kind(**columns)
    counts = values["evidence"]
    angles: dict[str, Any] = {
        name: AngleStats(**_to_fields(counts, _ANGLES, f"{key} ")) for key, name in _ANGLE_SIDES.items()
    }
    units = UnitStats(**(_to_fields(counts, _UNITS) | angles))
    ids = tensors["ids"].cpu().numpy() if "ids" in tensors else None
    ids = np.array(values["ids"], dtype=str) if "ids" in values else ids
    return Matches(**tables, ids=ids, findings=Findings(units=units, **_to_fields(counts, _FINDINGS)))


def evaluation_to_stored(matches: Matches, settings: Settings, plan_index: int) -> dict[str, Any]:
    """Return an evaluation's state on the CPU, so that it opens on any machine."""
    tensors, values = matches_to_stored(matches)
    return {
        "version": VERSION,
        "options": settings_to_stored(settings),
        "geometry": plan_index,
        "tensors": {name: tensor.to(CPU, copy=True) for name, tensor in tensors.items()},
        "values": values,
    }


def evaluation_from_stored(stored: Stored) -> tuple[Matches, Settings, int]:
    """Return what :func:`evaluation_to_stored` was given, in this or an earlier release."""
    stored = migrated(stored, "evaluation")
    matches = matches_from_stored(stored["tensors"], stored["values"])
    return matches, settings_from_stored(stored["options"]), stored["geometry"]
