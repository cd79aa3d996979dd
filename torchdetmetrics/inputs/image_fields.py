"""Read what targets say about whole images: ids, sizes, other numbers and lists of classes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import chain
from numbers import Integral
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..structures.instances import Instances
from .fields import Field, as_numbers, as_tensor, is_usable
from .per_image import PerImageSource
from .source import Source

Ids = list[Tensor | list[int | str]]  # runs of image ids, on a device or on the host


def read_ids(source: Source, lenient: bool) -> Ids | None:
    """Return the image ids, if every image has one. With ``lenient``, an unusable id counts as none."""
    try:
        values = source.per_image("image_id") if "image_id" in source.keys else [None]
        if not isinstance(values, Tensor) and any(value is None for value in values):
            return None
        return as_ids(values, lambda image: source.place(image, "image_id"))
    except (TypeError, ValueError):
        if lenient:
            return None
        raise


def as_ids(values: Sequence[Any] | Tensor, place: Callable[[int], str]) -> Ids:
    """Return each image's id as one run. Tensors stay on their device where possible, which saves a host sync."""
    if isinstance(values, Tensor):
        if _are_ids(values, len(values)):
            return [values.reshape(-1).to(torch.int64, copy=True)]
    elif set(map(type, values)) <= {int} and max(map(abs, values), default=0) < 1 << 63:
        return [list(values)]
    elif all(isinstance(value, Tensor) and _are_ids(value, 1) for value in values):
        alike = len({(value.shape, value.device) for value in values}) == 1
        if alike:
            return [torch.stack(list(values)).view(-1).long()]
    return [[_host_id(value, place(image)) for image, value in enumerate(values)]]


def _are_ids(values: Tensor, count: int) -> bool:
    return is_usable(values) and values.numel() == count and not values.is_floating_point()


def _host_id(value: Any, place: str) -> int | str:
    if isinstance(value, (list, tuple)) and len(value) == 1:  # The default collate function wraps a string so.
        value = value[0]
    if isinstance(value, (Tensor, np.ndarray)) and math.prod(value.shape) == 1:
        value = (as_numbers(value, place) if isinstance(value, Tensor) else value).item()
    if isinstance(value, (str, PurePath)):
        return str(value)
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if whole and abs(int(value)) < 1 << 63:
        return int(value)
    raise TypeError(f"{place}: expected one 64-bit integer or a string, found {value!r:.60}. Pass it as a str.")


def read_sizes(source: Source, key: str) -> Tensor | None:
    """Return ``[I, 2]`` height and width, NaN for the images that give none, or ``None`` if none has the key."""
    return read_numbers(source, key, (2,), "(height, width)") if key in source.keys else None


def read_numbers(source: Source, key: str, shape: tuple[int, ...] = (), meaning: str = "one number") -> Tensor:
    """Return ``[I, *shape]`` numbers that describe each image, NaN for the images that give none."""
    values = source.per_image(key)
    if isinstance(values, Tensor) and values.shape[1:] == shape:
        return as_tensor(as_numbers(values, f"{source.side}[{key!r}]")).clone()
    tuples = set(map(type, values)) == {tuple} and set(map(len, values)) == set(shape)
    if tuples and set(map(type, chain.from_iterable(values))) == {int}:  # Sizes usually come so.
        return torch.from_numpy(np.array(values, dtype=np.float64))
    rows = []
    for image, value in enumerate(values):
        row = as_numbers(np.full(shape, math.nan) if value is None else value, source.place(image, key))
        if tuple(row.shape) not in (shape, shape or (1,)):
            raise ValueError(f"{source.place(image, key)}: expected {meaning}, found shape {list(row.shape)}.")
        rows.append(row if shape else row.reshape(()))
    if all(isinstance(row, Tensor) and row.device == rows[0].device for row in rows):
        return torch.stack([as_tensor(row) for row in rows])
    return torch.from_numpy(np.array([row.tolist() for row in rows], dtype=np.float64))


def read_class_list(source: Source, key: str) -> Instances:
    """Return a list of classes for each image. It is required, since its lack would change who is ignored."""
    values = list(source.per_image(key))
    for image, value in enumerate(values):
        if value is None:
            raise ValueError(
                f"{source.place(image, key)}: the protocol needs this list for every image, found none. "
                "Copy it from the image's record, or pass [] if it is empty."
            )
    lists = PerImageSource(source.side, [{key: value} for value in values])
    lists.count_rows(key)
    return Instances(columns={"labels": lists.column(Field(key))}, counts=lists.counts)
