"""Read inputs that come as one dict of padded tensors for the whole batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .fields import Field, as_numbers, as_tensor
from .source import Source, box_field, length_of, wrong_shape


class PaddedSource(Source):
    """This source reads one dict of ``[I, N, ...]`` tensors. Padding rows are kept until ``compute()``."""

    def __init__(self, side: str, batch: Mapping[str, Any]) -> None:
        self.side, self._batch = side, batch
        self.keys = {key for key, value in batch.items() if value is not None}
        self.counts = []

    def place(self, image: int, key: str) -> str:
        return f"{self.side}[{key!r}][{image}]"

    def missing(self, image: int, key: str) -> ValueError:
        return self._missing(self.side, key, self.keys)

    def _tensor(self, key: str) -> Tensor:
        if key not in self.keys:
            raise self.missing(0, key)
        return as_tensor(as_numbers(self._batch[key], f"{self.side}[{key!r}]"))

    def count_rows(self, key: str) -> None:
        shape = self._tensor(key).shape
        if len(shape) < (2 if key.endswith("labels") else 3):
            raise ValueError(
                f"{self.side}[{key!r}]: one dict stands for a whole padded batch, so expected shape "
                f"[images, N, ...], found {list(shape)}. For a single image, wrap the dict in a list."
            )
        self.counts = [shape[1]] * shape[0]

    def per_image(self, key: str) -> Sequence[Any] | Tensor:
        images = len(self.counts) if self.counts else next(filter(None, map(length_of, self._batch.values())), 0)
        if key not in self.keys:
            return [None] * images
        value = self._batch[key]
        if (length := length_of(value)) != images:
            raise ValueError(
                f"{self.side}[{key!r}]: expected one entry for each of {images} images, "
                f"found {'a single value' if length is None else length}."
            )
        return value

    def column(self, field: Field) -> Tensor:
        value = self._tensor(field.key)
        row = field.row_shape(tuple(value.shape[2:]))
        leading = len(self.counts), max(self.counts, default=value.shape[1] if value.ndim > 1 else 0)
        if row is None or value.shape[:2] != leading or len(set(self.counts)) > 1:
            raise wrong_shape(f"{self.side}[{field.key!r}]", field.describe(*leading), value.shape, field)
        return value.clone(memory_format=torch.contiguous_format).view(sum(self.counts), *row)

    def boxes(self, default_format: str, required: bool) -> tuple[Tensor, str]:
        box_format = self._own_format(self._batch, default_format)
        return self.column(box_field(box_format, required)), box_format
