"""A source turns one side of a batch into flat columns. ``per_image.py`` and ``padded.py`` hold the two kinds.

Sources check keys, shapes and dtypes. They read no values but stale flags, so they normally cause no host sync.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import compress
from typing import Any

import numpy as np
from torch import Tensor

from ..ops.devices import HALF_PRECISIONS
from ..structures.box_formats import ALL_FORMATS, VOLUME_FORMAT, own_format, width_of
from .fields import Field

_ALTERNATIVES = {"labels": " (or 'class_labels'), or pass class_agnostic=True"}


class Source(ABC):
    """A source reads one side of a batch as new, flat columns.

    Attributes:
        side: ``"preds"`` or ``"targets"``.
        keys: The keys that some image has.
        counts: The number of rows of each image. :meth:`count_rows` or :meth:`labels` must set it first.
    """

    side: str
    keys: set[str]
    counts: list[int]

    @abstractmethod
    def count_rows(self, key: str) -> None:
        """Set ``counts`` to the number of rows that each image has under this key."""

    def labels(self, field: Field) -> Tensor:
        """Set ``counts`` by the labels, and return their column."""
        self.count_rows(field.key)
        return self.column(field)

    @abstractmethod
    def column(self, field: Field) -> Tensor:
        """Return a field's checked rows of all images as one new ``[N, ...]`` tensor."""

    @abstractmethod
    def boxes(self, default_format: str, required: bool) -> tuple[Tensor, str]:
        """Return the column of boxes and its format, which is the default unless the input names its own."""

    @abstractmethod
    def per_image(self, key: str) -> Sequence[Any] | Tensor:
        """Return each image's value as it was given, ``None`` where it has none."""

    def place(self, image: int, key: str) -> str:
        """Return how an error message names one image's value."""
        return f"{self.side}[{image}][{key!r}]"

    def score_precisions(self) -> np.ndarray | None:
        """Return each row's precision code if the images' scores differ in their dtype."""
        return None

    def in_half_precision(self, key: str) -> bool:
        """Return whether some image gave rows of this key as float16 or bfloat16 tensors."""
        values = self.per_image(key)
        parts = [values] if isinstance(values, Tensor) else compress(values, self.counts)
        return not {getattr(part, "dtype", None) for part in parts}.isdisjoint(HALF_PRECISIONS)

    @abstractmethod
    def missing(self, image: int, key: str) -> ValueError:
        """Return the error for an image that lacks a key."""

    def _missing(self, place: str, key: str, present: Any) -> ValueError:
        return ValueError(
            f"{place}: expected the key {key!r}, found {sorted(map(str, present))}. Add it{_ALTERNATIVES.get(key, '')}."
        )

    def _own_format(self, holder: Mapping[str, Any], default: str) -> str:
        """Return the box format of a dict. A ``tv_tensors.BoundingBoxes`` knows its own, and a dict may name one."""
        name = own_format(holder.get("boxes")) or holder.get("box_format", default)
        if name not in ALL_FORMATS:
            raise ValueError(f"{self.side}: expected a 'box_format' among {ALL_FORMATS}, found {name!r}.")
        return name


@cache
def box_field(box_format: str, required: bool) -> Field:
    fix = f"Give one box per instance, and check box_format ({box_format!r})."
    if box_format == "xyxy":
        fix += " Boxes with an angle take iou_type='rotated' and a box_format such as 'cxcywhr' or 'cxcywha'."
    elif box_format == VOLUME_FORMAT:
        fix = "Give one box per instance, as x0, y0, z0, x1, y1, z1. For flat boxes, pass iou_type='bbox'."
    return Field("boxes", shapes=((width_of(box_format),),), required=required, fix=fix)


def wrong_shape(place: str, expected: str, shape: Sequence[int], field: Field) -> ValueError:
    return ValueError(f"{place}: expected shape {expected}, found {list(shape)}. {field.fix}")


def length_of(value: Any) -> int | None:
    """Return the number of rows, or ``None`` for a single value."""
    if isinstance(value, (str, bytes)) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0:
        return None
    return len(value)
