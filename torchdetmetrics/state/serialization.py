"""The stored form of pickled metrics and evaluations: plain containers, tensors and public option objects.

The names of columns and fields are part of the format. A change to them, or to what a stored number means (lanes,
bands, tiers), takes a new version and a step in ``_MIGRATIONS``.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..config.settings import Settings
from ..geometry import Masks
from ..matching.matches import Matches
from ..ops.devices import CPU
from ..structures.instances import Batch, Instances
from ..structures.rows import Edges
from .safe_loading import allow_in_torch_load

VERSION = 2
CHECKPOINT_VERSION = 1  # of the callback's entry in a Lightning checkpoint
Stored = Mapping[str, Any]

allow_in_torch_load()


def check_version(stored: Stored, what: str, newest: int) -> None:
    """Refuse what a later release has stored."""
    if stored.get("version") not in range(1, newest + 1):
        raise ValueError(
            f"This {what} was stored in format {stored.get('version')}, and this torchdetmetrics reads formats up to "
            f"{newest}. Upgrade torchdetmetrics."
        )


def _from_format_1(stored: Stored) -> Stored:
    options = dict(stored["options"])
    kinds = options["iou_type"] if isinstance(options["iou_type"], (list, tuple)) else [options["iou_type"]]
    if "segm" not in kinds:  # Beside a Masks object the option had no effect, and is now refused.
        options["mask_threshold"] = 0.5
    names = [getattr(kind, "name", kind) for kind in kinds if kind == "segm" or isinstance(kind, Masks)]

    def by_geometry(side: Stored) -> Stored:
        columns = {key: column for key, column in side["columns"].items() if key not in ("mask_area", "mask_mark")}
        return {**side, "columns": columns | {f"{name}.area": side["columns"]["mask_area"] for name in names}}

    batches = [(by_geometry(preds), by_geometry(targets), edges) for preds, targets, edges in stored.get("batches", ())]
    return {**stored, "options": options, "batches": batches}


_MIGRATIONS = {1: _from_format_1}


def _migrated(stored: Stored, what: str) -> Stored:
    check_version(stored, what, VERSION)
    for version in range(stored["version"], VERSION):
        stored = _MIGRATIONS[version](stored)
    return stored


def _side_to_stored(side: Instances) -> dict[str, Any]:
    return vars(side) | {"class_lists": {key: _side_to_stored(lists) for key, lists in side.class_lists.items()}}


def _side_from_stored(stored: dict[str, Any]) -> Instances:
    lists = {key: _side_from_stored(value) for key, value in stored["class_lists"].items()}
    return replace(Instances(**stored), class_lists=lists)


def state_to_stored(batches: Sequence[Batch], settings: Settings) -> dict[str, Any]:
    stored = [
        (_side_to_stored(batch.preds), _side_to_stored(batch.targets), {k: v.columns() for k, v in batch.edges.items()})
        for batch in batches
    ]
    return {"version": VERSION, "options": settings.options(), "batches": stored}


def state_from_stored(stored: Mapping[str, Any]) -> tuple[list[Batch], Settings]:
    stored = _migrated(stored, "metric")
    batches = [
        Batch(_side_from_stored(preds), _side_from_stored(targets), {k: Edges(**v) for k, v in edges.items()})
        for preds, targets, edges in stored["batches"]
    ]
    return batches, Settings(**stored["options"])


def evaluation_to_stored(matches: Matches, settings: Settings, geometry: int) -> dict[str, Any]:
    """On the CPU, so that it opens on any machine."""
    tensors, values = matches.flatten()
    tensors = {name: tensor.to(CPU, copy=True) for name, tensor in tensors.items()}
    return {
        "version": VERSION,
        "options": settings.options(),
        "geometry": geometry,
        "tensors": tensors,
        "values": values,
    }


def evaluation_from_stored(stored: Mapping[str, Any]) -> tuple[Matches, Settings, int]:
    stored = _migrated(stored, "evaluation")
    return Matches.unflatten(stored["tensors"], stored["values"]), Settings(**stored["options"]), stored["geometry"]
