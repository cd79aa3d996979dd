"""Declare what a key of the inputs must hold, and check single values against that."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

type Array = Tensor | np.ndarray
_USABLE = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_USABLE |= {torch.float16, torch.bfloat16, torch.float32, torch.float64}
_WIDENED = dict.fromkeys((torch.uint16, torch.uint32, torch.uint64), torch.int64) | dict.fromkeys(
    (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz), torch.float32
)


@dataclass(frozen=True)
class Field:
    """A field declares a key of the inputs that holds one row per detection or object.

    ``Geometry.fields`` returns these. ``update()`` then checks each image's tensor, array or list, and joins them into
    ``Instances.columns[key]``. For example, ``Field("spans", shapes=((2,),))`` reads ``[N, 2]``.

    Attributes:
        key: The key in the input dicts, and in the columns. Two are special: ``"boxes"`` get their shape from the box
            format unless ``shapes`` is ``None``, and ``"masks"`` go to ``Instances.masks``.
        shapes: The accepted shapes of one row, or ``None`` for any. The default is one number. The images of one call
            must use the same shape. Rows are reshaped if they have the right size, and either shape is flat.
        required: Whether every image with rows must have the key. If not, images without it get zeros (NaN for
            ``boxes``, infinity for ``area``) in the first of ``shapes``, so state that shape. The column is absent
            if no image has the key.
        fix: The advice that ends the error for a wrong shape.
    """

    key: str
    shapes: tuple[tuple[int, ...], ...] | None = ((),)
    required: bool = True
    fix: str = "Give every key one row per instance."

    def describe(self, *leading: object) -> str:
        """Return the accepted shapes as text for an error message, each with these leading dimensions."""
        shapes = self.shapes or [("...",)]
        return " or ".join(f"[{', '.join(map(str, (*leading, *shape)))}]" for shape in shapes)

    def row_shape(self, given: tuple[int, ...]) -> tuple[int, ...] | None:
        """Return the accepted shape that rows of the ``given`` shape stand for, or ``None`` if there is none."""
        if self.shapes is None or given in self.shapes:
            return given
        fitting = (shape for shape in self.shapes if math.prod(shape) == math.prod(given))
        return next((shape for shape in fitting if min(len(shape), len(given)) <= 1), None)


BOXES = Field("boxes")


def is_usable(tensor: Tensor) -> bool:
    """Return whether a tensor is dense, holds data, and has a dtype that all operations take."""
    without_data = tensor.is_meta and type(tensor) is Tensor
    return tensor.dtype in _USABLE and tensor.layout == torch.strided and not tensor.is_nested and not without_data


def as_numbers(value: Any, place: str) -> Array:
    """Return a plain tensor or a NumPy array of real numbers, in a dtype that all operations take.

    Python floats stay float64. ``place`` names the value in error messages.
    """
    if isinstance(value, Tensor):
        value = value.to(_WIDENED[value.dtype]) if value.dtype in _WIDENED else value
        if not is_usable(value):
            kind = "nested" if value.is_nested else f"{value.layout} {value.dtype} on {value.device}"
            raise TypeError(
                f"{place}: expected a dense tensor of real numbers, found one that is {kind}. "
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
        kind = "strings" if array.dtype.kind in "US" else f"a {type(value).__name__} of other things"
        fix = "Map names to integer ids, and pass the names as class_names." if "labels" in place else "Pass a tensor."
        raise TypeError(f"{place}: expected numbers, found {kind}. {fix}")
    if array.dtype.kind == "u" and array.itemsize > 1:
        return array.astype(np.int64)
    return array.astype(np.float64 if array.itemsize > 8 else array.dtype.newbyteorder("="), copy=False)


def as_tensor(array: Array) -> Tensor:
    """Return a tensor that shares the array's memory, unless that is read-only or has negative strides."""
    if isinstance(array, Tensor):
        return array
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if shareable else array.copy())
