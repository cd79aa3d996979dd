"""Read the most common input in one step: a list of plain dicts of well-formed tensors, with boxes in pixels.

A batch is small, so the calls of the general reader take almost as long as joining its tensors. This one only accepts
or declines. Whatever it declines goes to the general reader, which alone converts and raises.
"""

from __future__ import annotations

from itertools import compress
from operator import attrgetter, itemgetter
from typing import Any

import torch
from torch import Tensor

from .fields import is_usable

_FULL_PRECISIONS = (torch.float32, torch.float64)
_numel, _dtype = Tensor.numel, attrgetter("dtype")


def plain_columns(
    samples: list[dict[str, Any]], keys: list[str], box_width: int
) -> tuple[dict[str, Tensor], list[int]] | None:
    """Return the columns of these keys, the first being ``labels``, and each image's number of rows. Or decline."""
    columns: dict[str, Tensor] = {}
    counts: list[int] = []
    try:
        for key in keys:
            given = list(map(itemgetter(key), samples))
            sizes = list(map(_numel, given))
            # An empty tensor has no say in the dtype, and would make cat five times as slow.
            values = list(compress(given, sizes)) if 0 in sizes else given
            column = columns[key] = torch.cat(values)
            dtype = column.dtype
            if key == "labels":
                counts = sizes
                fits = dtype == torch.int64 and column.ndim == 1
                fits &= values is given or all(v.ndim == 1 and is_usable(v) for v, n in zip(given, sizes) if not n)
            elif key == "boxes":
                fits = sizes == [count * box_width for count in counts] and column.shape[1:] == (box_width,)
                fits &= dtype in _FULL_PRECISIONS and set(map(type, given)) == {Tensor}
            else:
                fits = sizes == counts and column.ndim == 1
            alike = (dtype == torch.int64 and key != "scores") or len(set(map(_dtype, values))) == 1
            if not (fits and alike and type(column) is Tensor and is_usable(column)):
                return None
    except (KeyError, TypeError, RuntimeError, ValueError):
        return None
    return columns, counts
