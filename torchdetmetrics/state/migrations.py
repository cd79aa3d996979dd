"""Brings what earlier releases have stored up to the current format, one version at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

VERSION = 2
Stored = Mapping[str, Any]


def check_version(stored: Stored, what: str, newest: int) -> None:
    """Refuse what a later release has stored."""
    if stored.get("version") not in range(1, newest + 1):
        raise ValueError(
            f"This {what} was stored in format {stored.get('version')}, and this torchdetmetrics reads formats up to "
            f"{newest}. Upgrade torchdetmetrics."
        )


def _from_format_1(stored: Stored) -> Stored:
    """Format 1 had one column of mask areas for all geometries, and took a mask threshold that had no effect."""
    options = dict(stored["options"])
    kinds = options["iou_type"] if isinstance(options["iou_type"], (list, tuple)) else [options["iou_type"]]
    if "segm" not in kinds:
        options["mask_threshold"] = 0.5
    names = [
        getattr(kind, "name", kind) for kind in kinds if kind == "segm" or getattr(kind, "shape_kind", "") == "masks"
    ]

    def by_geometry(side: Stored) -> Stored:
        columns = {key: column for key, column in side["columns"].items() if key not in ("mask_area", "mask_mark")}
        return {**side, "columns": columns | {f"{name}.area": side["columns"]["mask_area"] for name in names}}

    batches = [(by_geometry(preds), by_geometry(targets), edges) for preds, targets, edges in stored.get("batches", ())]
    return {**stored, "options": options, "batches": batches}


# For each earlier version, the step to the next. A step takes a metric's or an evaluation's stored form.
_MIGRATIONS: dict[int, Callable[[Stored], Stored]] = {1: _from_format_1}


def migrated(stored: Stored, what: str) -> Stored:
    """Return a stored metric or evaluation in the current format."""
    check_version(stored, what, VERSION)
    for version in range(stored["version"], VERSION):
        stored = _MIGRATIONS[version](stored)
    return stored
