"""Find broken shapes, and raise the error that names a broken object."""

from __future__ import annotations

from torch import Tensor

from ..exceptions import BadRow
from ..ops.indexing import nonzero_rows
from .instances import Instances

LARGEST = 1e18  # A coordinate beyond this counts as infinite. Products of smaller ones fit even float32.


def not_finite(columns: Tensor) -> Tensor:
    """Return ``[N]`` bool: which of the shapes ``[C, N]`` hold NaN or an infinite value."""
    return (columns.abs() < LARGEST).all(0).logical_not_()


def broken_boxes(xywh: Tensor) -> Tensor:
    """Return ``[N]`` bool: which of the boxes ``[4, N]`` are not finite or have a negative size."""
    return not_finite(xywh) | (xywh[2:] < 0).any(0)


def raise_for_bad_targets(bad: Tensor, targets: Instances, key: str, expected: str, fix: str) -> None:
    """Raise for the first object that is flagged in ``bad [G]``, if any is. ``compute()`` adds which image it is in."""
    rows = nonzero_rows(bad)
    if len(rows):
        values = targets.columns[key][rows[0]].flatten().tolist()
        shown = ", ".join(f"{value:.6g}" for value in values[:9]) + (", ..." if len(values) > 9 else "")
        raise BadRow("targets", int(rows[0]), key, f"expected {expected}, found [{shown}]. {fix}")
