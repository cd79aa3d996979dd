"""Recovers the targets that a training framework rounded when it cast a whole batch to half precision."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..inputs.hugging_face import is_processed_batch, with_pixel_masks
from ..ops.devices import CPU, HALF_PRECISIONS, move
from ..structures.box_formats import own_format
from ..structures.instances import ROUNDED

_PIXEL_KEYS = ("masks", "pixel_mask")  # Rounding does them no harm, and they are large.
_LARGEST_TABLE = 1 << 20  # A tensor with more numbers is an image, and its rows are not searched.
_WIDEST_TABLE = 16  # Shapes may be some adjacent columns of a table that is at most this wide.
Path = tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Cast:
    """The float tensors of a batch before a cast, by their place in it, and the half precision of that cast, if any."""

    originals: dict[Path, Tensor]
    dtype: torch.dtype | None

    @staticmethod
    def record(batch: Any, convert: Callable[[Any], Any]) -> tuple[Cast, Any]:
        """Return what ``convert`` does to a batch, and its result."""
        originals = {path: tensor for path, tensor in _float_tensors(batch) if tensor.dtype not in HALF_PRECISIONS}
        converted = convert(batch)
        dtypes = (tensor.dtype for path, tensor in _float_tensors(converted) if path in originals)
        return Cast(originals, next((dtype for dtype in dtypes if dtype in HALF_PRECISIONS), None)), converted

    def undo(self, targets: Any, arrived: Any) -> Any:
        """Return the targets with each rounded tensor replaced by its original. Nothing that is passed in is changed.

        A hook may have changed a tensor since the cast, so an original is used only if rounding it gives the tensor
        that arrived. Comparing them is one host sync. Shapes that seem to be computed from rounded ones are marked,
        so that ``compute()`` warns of them.

        Args:
            arrived: The batch that the model got, from which the targets were taken.
        """
        targets = with_pixel_masks(targets["labels"], targets) if is_processed_batch(targets) else targets
        samples = [targets] if isinstance(targets, Mapping) else targets
        if not isinstance(samples, Sequence) or not all(isinstance(sample, Mapping) for sample in samples):
            return targets
        suspects = [
            (image, key, value, dtype)
            for image, sample in enumerate(samples)
            for key, value in sample.items()
            if key not in _PIXEL_KEYS and _holds_floats(value)
            if (dtype := value.dtype if value.dtype in HALF_PRECISIONS else self.dtype)
        ]
        if not suspects:
            return targets
        paths = {id(tensor): path for path, tensor in _float_tensors(arrived)}
        restored = [dict(sample) for sample in samples]
        for (image, key, given, dtype), values in zip(suspects, _on_host([suspect[2] for suspect in suspects])):
            source = self._source_of(values, dtype, paths.get(id(given)), key)
            if source is not None:
                restored[image][key] = source
                if key == "boxes" and (box_format := own_format(given)):
                    restored[image]["box_format"] = box_format
            elif values.ndim > 1 and self._held_shapes(values.shape[-1]):
                restored[image][ROUNDED] = True
        return restored[0] if isinstance(targets, Mapping) else restored

    def _source_of(self, values: Tensor, dtype: torch.dtype, path: Path | None, key: Any) -> Tensor | None:
        """Try the tensor that stood in the same place, then the rows under the same key, and then all rows."""
        in_place = None if path is None else self.originals.get(path)
        if in_place is not None and in_place.shape == values.shape:
            in_place = _plain(in_place).cpu()
            if _rounds_to(in_place, dtype, values):
                return in_place
        dtype = dtype if _rounds_to(values, dtype, values) else torch.float64  # Unrounded values may be originals.
        width = values.shape[-1] if values.ndim > 1 else 1
        tables = list(self._tables(width))
        for chosen in ([table for place, table in tables if key in place], [table for _, table in tables]):
            if chosen and (rows := _rows_of(values.reshape(-1, width), torch.cat(chosen), dtype)) is not None:
                return rows.view(values.shape)
        return None

    def _held_shapes(self, width: int) -> bool:
        """Return whether the batch held rows of this width, or a table that could hold them."""
        shapes = (tensor.shape for tensor in self.originals.values() if tensor.ndim > 1)
        return any(shape[-1] == width or (len(shape) == 2 and width < shape[-1] <= _WIDEST_TABLE) for shape in shapes)

    def _tables(self, width: int) -> Iterator[tuple[Path, Tensor]]:
        """Yield the originals' rows of this width as float64 on the host, each table with its place."""
        for path, tensor in self.originals.items():
            own = tensor.shape[-1] if tensor.ndim > 1 and width > 1 else 1
            fits = own == width or width < own <= _WIDEST_TABLE
            if fits and tensor.numel() <= _LARGEST_TABLE and (width > 1 or tensor.ndim <= 2):
                yield path, _plain(tensor).cpu().double().reshape(-1, own).unfold(1, width, 1).reshape(-1, width)


def _float_tensors(value: Any, path: Path = ()) -> Iterator[tuple[Path, Tensor]]:
    """Yield each floating-point tensor in nested containers, with the keys and indexes that lead to it."""
    if _holds_floats(value):
        yield path, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _float_tensors(item, (*path, key))
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            yield from _float_tensors(item, (*path, index))
    elif is_dataclass(value):
        for field in fields(value):
            yield from _float_tensors(getattr(value, field.name, None), (*path, field.name))


def _holds_floats(value: Any) -> bool:
    return (
        isinstance(value, Tensor) and value.is_floating_point() and value.layout == torch.strided and value.numel() > 0
    )


def _plain(tensor: Tensor) -> Tensor:
    return tensor.detach().as_subclass(Tensor)


def _rounds_to(source: Tensor, dtype: torch.dtype, values: Tensor) -> bool:
    return torch.allclose(source.to(dtype).double(), values, rtol=0, atol=0, equal_nan=True)


def _on_host(tensors: Sequence[Tensor]) -> list[Tensor]:
    device = next((tensor.device for tensor in tensors if not tensor.is_cpu), CPU)
    flat = torch.cat([move(_plain(tensor), device).reshape(-1) for tensor in tensors]).cpu().double()
    return [part.view(tensor.shape) for part, tensor in zip(flat.split([each.numel() for each in tensors]), tensors)]


def _rows_of(rows: Tensor, table: Tensor, dtype: torch.dtype) -> Tensor | None:
    """Return for each row the table's row that rounds to it, unless some row has none, or several that differ."""
    table = table.unique(dim=0)
    numbers = torch.cat([table.to(dtype).double(), rows]).unique(dim=0, return_inverse=True)[1].numpy()
    own, wanted = numbers[: len(table)], numbers[len(table) :]
    if (np.bincount(own, minlength=len(numbers))[wanted] != 1).any():
        return None
    order = np.argsort(own)
    return table[order[np.searchsorted(own, wanted, sorter=order)]]
