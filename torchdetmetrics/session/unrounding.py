"""Recovers the targets that a training framework rounded when it cast a whole batch to half precision."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import CPU, HALF_PRECISIONS, move
from ..structures.box_formats import own_format

_PIXEL_KEYS = ("masks", "pixel_mask")  # Rounding does them no harm, and they are large.
_LARGEST_TABLE = 1 << 20  # numbers in a tensor whose rows are searched; anything larger is an image
Path = tuple[Any, ...]


def unrounded_targets(targets: Any, arrived: Any, original: Any, cast_to: torch.dtype | None) -> Any:
    """Return the targets with each rounded tensor replaced by its original. Nothing that is passed in is changed.

    A hook may have changed a tensor since the cast, so an original is used only if rounding it gives the tensor that
    arrived. Comparing them is one host sync.

    Args:
        arrived: The batch that the model got, from which the targets were taken.
        original: The batch before the cast.
        cast_to: The half-precision dtype of the cast, if it made one.
    """
    samples = [targets] if isinstance(targets, Mapping) else targets
    if not isinstance(samples, Sequence) or not all(isinstance(sample, Mapping) for sample in samples):
        return targets
    suspects = [
        (image, key, value)
        for image, sample in enumerate(samples)
        for key, value in sample.items()
        if key not in _PIXEL_KEYS and _holds_floats(value) and (cast_to or value.dtype in HALF_PRECISIONS)
    ]
    if not suspects:
        return targets
    originals = {path: tensor for path, tensor in float_tensors(original) if tensor.dtype not in HALF_PRECISIONS}
    paths = {id(tensor): path for path, tensor in float_tensors(arrived)}
    restored = [dict(sample) for sample in samples]
    for (image, key, given), values in zip(suspects, _on_host([value for _, _, value in suspects])):
        dtype = given.dtype if given.dtype in HALF_PRECISIONS else cast_to
        assert dtype is not None
        source = _source_of(values, dtype, originals.get(paths.get(id(given), (None,))), originals, key)
        if source is not None:
            restored[image][key] = source
            if key == "boxes" and (box_format := own_format(given)):
                restored[image]["box_format"] = box_format
    return restored[0] if isinstance(targets, Mapping) else restored


def float_tensors(value: Any, path: Path = ()) -> Iterator[tuple[Path, Tensor]]:
    """Yield each floating-point tensor in nested containers, with the keys and indexes that lead to it."""
    if _holds_floats(value):
        yield path, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from float_tensors(item, (*path, key))
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            yield from float_tensors(item, (*path, index))
    elif is_dataclass(value):
        for field in fields(value):
            yield from float_tensors(getattr(value, field.name, None), (*path, field.name))


def _holds_floats(value: Any) -> bool:
    return (
        isinstance(value, Tensor) and value.is_floating_point() and value.layout == torch.strided and value.numel() > 0
    )


def _plain(tensor: Tensor) -> Tensor:
    return tensor.detach().as_subclass(Tensor)


def _on_host(tensors: Sequence[Tensor]) -> list[Tensor]:
    device = next((tensor.device for tensor in tensors if not tensor.is_cpu), CPU)
    flat = torch.cat([move(_plain(tensor), device).reshape(-1) for tensor in tensors]).cpu().double()
    return [part.view(tensor.shape) for part, tensor in zip(flat.split([t.numel() for t in tensors]), tensors)]


def _source_of(
    values: Tensor, dtype: torch.dtype, in_place: Tensor | None, originals: Mapping[Path, Tensor], key: Any
) -> Tensor | None:
    """Try the tensor that stood in the same place, then the rows under the same key, and then all rows."""
    if in_place is not None and in_place.shape == values.shape:
        source = _plain(in_place).cpu()
        if torch.allclose(source.to(dtype).double(), values, rtol=0, atol=0, equal_nan=True):
            return source
    if not torch.allclose(values.to(dtype).double(), values, rtol=0, atol=0, equal_nan=True):
        return None  # These were never rounded.
    width = values.shape[-1] if values.ndim > 1 else 1
    tables = {
        path: _plain(tensor).cpu().reshape(-1, width).double()
        for path, tensor in originals.items()
        if tensor.numel() <= _LARGEST_TABLE and (tensor.shape[-1:] == (width,) if width > 1 else tensor.ndim <= 2)
    }
    for chosen in ([table for path, table in tables.items() if key in path], list(tables.values())):
        if chosen and (rows := _rows_of(values.reshape(-1, width), torch.cat(chosen), dtype)) is not None:
            return rows.view(values.shape)
    return None


def _rows_of(rows: Tensor, table: Tensor, dtype: torch.dtype) -> Tensor | None:
    """Return for each row the table's row that rounds to it, unless some row has none, or several that differ."""
    table = table.unique(dim=0)
    numbers = torch.cat([table.to(dtype).double(), rows]).unique(dim=0, return_inverse=True)[1].numpy()
    own, wanted = numbers[: len(table)], numbers[len(table) :]
    if (np.bincount(own, minlength=len(numbers))[wanted] != 1).any():
        return None
    order = np.argsort(own)
    return table[order[np.searchsorted(own, wanted, sorter=order)]]
