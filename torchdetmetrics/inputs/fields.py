"""What a key must hold, and how one value is checked against that."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

Array = Tensor | np.ndarray
_USABLE = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_USABLE |= {torch.float16, torch.bfloat16, torch.float32, torch.float64}
_WIDENED = dict.fromkeys((torch.uint16, torch.uint32, torch.uint64), torch.int64) | dict.fromkeys(
    (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz), torch.float32
)


@dataclass(frozen=True)
class Field:
    """A key with one row an instance.

    ``shapes`` lists the accepted shapes of a row; ``None`` accepts any. The shape of ``boxes`` follows from their
    format, and ``masks`` have rules of their own.
    """

    key: str
    shapes: tuple[tuple[int, ...], ...] | None = ((),)
    required: bool = True
    fix: str = "Give every key one row an instance."  # the advice for a wrong shape

    def describe(self, *leading: object) -> str:
        shapes = self.shapes or [("...",)]
        return " or ".join(f"[{', '.join(map(str, (*leading, *shape)))}]" for shape in shapes)

    def row_shape(self, found: tuple[int, ...]) -> tuple[int, ...] | None:
        """The accepted shape that rows of shape ``found`` stand for. Rows may come flattened, or be wanted flat."""
        if self.shapes is None or found in self.shapes:
            return found
        fitting = (shape for shape in self.shapes if math.prod(shape) == math.prod(found))
        return next((shape for shape in fitting if min(len(shape), len(found)) <= 1), None)


BOXES = Field("boxes")


def is_usable(tensor: Tensor) -> bool:
    """Return whether a tensor is dense, holds data, and has a dtype that all operations take."""
    empty_shell = tensor.is_meta and type(tensor) is Tensor
    return tensor.dtype in _USABLE and tensor.layout == torch.strided and not tensor.is_nested and not empty_shell


def as_numbers(value: Any, place: str) -> Array:
    """A plain tensor or a NumPy array of real numbers, in a dtype that all operations take.

    Python floats stay float64.
    """
    if isinstance(value, Tensor):
        value = value.to(_WIDENED[value.dtype]) if value.dtype in _WIDENED else value
        if not is_usable(value):
            found = "nested" if value.is_nested else f"{value.layout} {value.dtype} on {value.device}"
            raise TypeError(
                f"{place}: expected a dense tensor of real numbers, found one that is {found}. "
                "Convert it first, as to_dense() does a sparse one."
            )
        return value if type(value) is Tensor else value.as_subclass(Tensor)
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise TypeError(
            f"{place}: expected a tensor, an array or a list of numbers, found a {type(value).__name__} that is "
            f"none of these ({error}). Stack its items into one tensor."
        ) from None
    if array.dtype.kind not in "biuf":
        found = "strings" if array.dtype.kind in "US" else f"a {type(value).__name__} of other things"
        fix = "Map names to integer ids, and pass the names as class_names." if "labels" in place else "Pass a tensor."
        raise TypeError(f"{place}: expected numbers, found {found}. {fix}")
    if array.dtype.kind == "u" and array.itemsize > 1:
        return array.astype(np.int64)
    return array.astype(np.float64 if array.itemsize > 8 else array.dtype.newbyteorder("="), copy=False)


def as_tensor(array: Array) -> Tensor:
    """Shares memory where torch can: it takes neither read-only arrays nor negative strides."""
    if isinstance(array, Tensor):
        return array
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if shareable else array.copy())


def as_masks(value: Any, count: int, place: str) -> Tensor | list[dict[str, Any]]:
    """One image's masks as ``[N, H, W]``, or as the list of run-length encodings that they are."""
    if isinstance(value, (list, tuple)) and value and isinstance(value[0], dict):
        masks: Tensor | list[dict[str, Any]] = list(value)
    else:
        masks = as_tensor(as_numbers(value, place))
        if masks.ndim == 4 and masks.shape[1] == 1:
            masks = masks.squeeze(1)
        if not masks.numel() and not count:
            return []
        if masks.ndim != 3 or not masks.numel():
            raise ValueError(
                f"{place}: expected shape [{count}, H, W] or [{count}, 1, H, W], found {list(masks.shape)}. "
                "Give one mask an instance, not a map of ids."
            )
    if len(masks) != count:
        raise ValueError(f"{place}: expected {count} masks, found {len(masks)}. Give every key one row an instance.")
    return masks
