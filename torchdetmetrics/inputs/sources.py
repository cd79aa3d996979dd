"""The two shapes that tensors arrive in: one dict an image, or one dict of padded tensors for the whole batch.

Both give fresh, flat columns. They check keys, shapes and dtypes but read no value, so they never wait for the device.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import CPU, HALF_PRECISIONS, move, working_device
from ..structures.box_formats import FORMATS, UPRIGHT_FORMATS, is_relative, own_format, to_corners, to_xywh, width_of
from ..structures.instances import ABSENT, CLASS_LISTS
from ..structures.rows import join
from ..structures.score_precision import precision_code
from .fields import Array, Field, as_masks, as_numbers, as_tensor, is_usable

_IMAGE_KEYS = {"image_id", "image_size", "orig_size", "size", "pixel_mask", "box_format", *CLASS_LISTS}
_EXACT = (torch.int64, torch.float32, torch.float64)  # concatenating into these rounds no coordinate or score
_TRANSLATIONS = {"labels": " (or 'class_labels'), or pass class_agnostic=True"}
_numel = Tensor.numel


class Source(ABC):
    """One side of a batch. ``keys`` are those that some image has; ``counts`` is set by :meth:`count_rows`."""

    side: str
    keys: set[str]
    counts: list[int]

    @abstractmethod
    def count_rows(self, key: str) -> None:
        """Let ``key`` decide how many instances each image has."""

    def labels(self, field: Field) -> Tensor:
        """:meth:`count_rows` by the labels, and their column."""
        self.count_rows(field.key)
        return self.column(field)

    @abstractmethod
    def column(self, field: Field) -> Tensor: ...

    @abstractmethod
    def boxes(self, default_format: str, required: bool) -> tuple[Tensor, str]: ...

    @abstractmethod
    def per_image(self, key: str) -> Sequence[Any] | Tensor:
        """Each image's value as it was given, ``None`` where it has none."""

    def place(self, image: int, key: str) -> str:
        return f"{self.side}[{image}][{key!r}]"

    def score_precisions(self) -> np.ndarray | None:
        """Return each row's precision code if the images' scores differ in their dtype."""
        return None

    def in_half_precision(self, key: str) -> bool:
        """Return whether some image gave rows of this key as float16 or bfloat16 tensors."""
        values = self.per_image(key)
        parts = [values] if isinstance(values, Tensor) else compress(values, self.counts)
        return not {getattr(part, "dtype", None) for part in parts}.isdisjoint(HALF_PRECISIONS)

    def masks(self) -> list[Any]:
        masks = []
        for image, (value, count) in enumerate(zip(self.per_image("masks"), self.counts)):
            if value is None and count:
                raise self.missing(image, "masks")
            masks.append([] if value is None else as_masks(value, count, self.place(image, "masks")))
        return masks

    @abstractmethod
    def missing(self, image: int, key: str) -> ValueError: ...

    def _missing(self, place: str, key: str, found: Any) -> ValueError:
        return ValueError(
            f"{place}: expected the key {key!r}, found {sorted(map(str, found))}. Add it{_TRANSLATIONS.get(key, '')}."
        )

    def _own_format(self, holder: Mapping[str, Any], default: str) -> str:
        """A ``tv_tensors.BoundingBoxes`` knows its format, and a dict may name it."""
        name = own_format(holder.get("boxes")) or holder.get("box_format", default)
        if name not in FORMATS:
            raise ValueError(f"{self.side}: expected a 'box_format' among {FORMATS}, found {name!r}.")
        return name


@cache
def _box_field(box_format: str, required: bool) -> Field:
    return Field(
        "boxes",
        ((width_of(box_format),),),
        required,
        f"Give one box an instance, and check box_format ({box_format!r}).",
    )


def _wrong_shape(place: str, expected: str, found: Sequence[int], field: Field) -> ValueError:
    return ValueError(f"{place}: expected shape {expected}, found {list(found)}. {field.fix}")


class Samples(Source):
    """One dict an image. With ``lenient``, any of them may have stale columns, and not only torchvision's."""

    def __init__(
        self, side: str, samples: Sequence[Mapping[str, Any]], lenient: bool = False, class_lists: Sequence[str] = ()
    ) -> None:
        self._class_lists = class_lists
        self.side, self._samples, self._lenient = side, samples, lenient
        self.keys = set().union(*samples)

    def per_image(self, key: str) -> list[Any]:
        return [sample.get(key) for sample in self._samples]

    def missing(self, image: int, key: str) -> ValueError:
        return self._missing(f"{self.side}[{image}]", key, self._samples[image])

    def count_rows(self, key: str) -> None:
        self.counts = [self._count(image, key) for image in range(len(self._samples))]

    def labels(self, field: Field) -> Tensor:
        values = self.per_image(field.key)
        try:
            self.counts = list(map(_numel, values))
            column = torch.cat(values)
            if column.dtype == torch.int64 and is_usable(column) and column.ndim == 1:
                return column
        except (TypeError, RuntimeError, ValueError):
            pass
        return super().labels(field)

    def _count(self, image: int, key: str) -> int:
        sample = self._samples[image]
        if sample.get(key) is None:
            # An image without annotations may lack the key, but a misspelt key must not pass for that.
            if any(_length(value) for name, value in sample.items() if name not in (*_IMAGE_KEYS, *self._class_lists)):
                raise self.missing(image, key)
            return 0
        if isinstance(sample[key], Tensor):
            as_numbers(sample[key], self.place(image, key))
        if (length := _length(sample[key])) is None:
            raise _wrong_shape(self.place(image, key), "[N, ...]", (), Field(key))
        return length

    def column(self, field: Field) -> Tensor:
        values = self.per_image(field.key)
        column = self._regular(values, field)
        return self._irregular(values, field) if column is None else column

    def score_precisions(self) -> np.ndarray | None:
        values = self.per_image("scores")
        if len({getattr(value, "dtype", None) for value in values}) == 1:
            return None
        filled = list(compress(values, self.counts))
        codes = [precision_code(as_tensor(as_numbers(value, self.side)).dtype) for value in filled]
        return np.repeat(np.array(codes, np.uint8), list(filter(None, self.counts))) if len(set(codes)) > 1 else None

    def _regular(self, values: list[Any], field: Field) -> Tensor | None:
        """The usual case, checked at the cost of one ``numel`` an image. ``None`` if anything is unusual."""
        try:
            sizes = list(map(_numel, values))
            filled = list(compress(values, sizes)) if 0 in sizes else values  # empties have no say in the dtype
            column = torch.cat(filled)
        except (TypeError, RuntimeError, ValueError):
            return None
        if not is_usable(column):
            return None
        row = () if column.ndim == 1 else tuple(column.shape)[1:]
        if field.shapes is not None and row not in field.shapes:
            return None
        width = math.prod(row)
        if sizes != (self.counts if width == 1 else [count * width for count in self.counts]):
            return None
        exact = column.dtype in _EXACT and not field.key.endswith("labels")
        if not exact and len({value.dtype for value in filled}) > 1:
            return None
        return column if type(column) is Tensor else column.as_subclass(Tensor)

    def _irregular(self, values: list[Any], field: Field) -> Tensor:
        parts: list[Array] = []
        for image, (value, count) in enumerate(zip(values, self.counts)):
            if value is not None and self._is_stale(image, field.key, value):
                value = None
            if value is None and not count:
                continue
            if value is None and field.required:
                raise self.missing(image, field.key)
            if value is None:
                parts.append(np.full((count, *(field.shapes or [()])[0]), ABSENT.get(field.key, 0)))
                continue
            place = self.place(image, field.key)
            array = as_numbers(value, place)
            shape = tuple(array.shape)
            if not count and not math.prod(shape):
                continue
            row = field.row_shape(shape[1:])
            if row is None or shape[:1] != (count,):
                raise _wrong_shape(place, field.describe(count), shape, field)
            if parts and row != tuple(parts[0].shape[1:]):
                raise _wrong_shape(place, f"{[count, *parts[0].shape[1:]]}, like the images before", shape, field)
            parts.append(array if row == shape[1:] else array.reshape(count, *row))

        devices = [value.device for value in values if isinstance(value, Tensor) and value.device != CPU]
        device = working_device(devices[0]) if devices else CPU
        if not parts:
            return torch.zeros(0, *(field.shapes or [()])[0], dtype=torch.int64, device=device)
        if not any(isinstance(part, Tensor) for part in parts):
            return torch.from_numpy(np.concatenate(parts))
        tensors = [move(as_tensor(part), device) for part in parts]
        return join(tensors) if len(tensors) > 1 else tensors[0].clone()

    def _is_stale(self, image: int, key: str, value: Any) -> bool:
        """Return whether an optional column still has rows for objects that a transform has removed.

        torchvision's ``SanitizeBoundingBoxes`` filters only boxes, masks and labels, and nothing says which rows it
        took. So stale areas give way to the shapes' own, and stale flags can go only if none is set.
        """
        sanitized = self._lenient or own_format(self._samples[image].get("boxes"))
        if not sanitized or key not in ABSENT or key == "boxes" or (_length(value) or 0) <= self.counts[image]:
            return False
        if key != "area" and self.counts[image] and as_numbers(value, self.place(image, key)).any():
            raise ValueError(
                f"{self.place(image, key)}: expected {self.counts[image]} flags, found {len(value)} with some set, and "
                "nothing says which objects were removed. Filter the flags with the boxes: keep them in a tensor, and "
                f"pass SanitizeBoundingBoxes(labels_getter=lambda sample: (sample[1]['labels'], sample[1][{key!r}]))."
            )
        return True

    def boxes(self, default_format: str, required: bool) -> tuple[Tensor, str]:
        values = self.per_image("boxes")
        if "box_format" not in self.keys and set(map(type, values)) == {Tensor}:
            field = _box_field(default_format, required)
            column = self._regular(values, field)
            return self._irregular(values, field) if column is None else column, default_format

        formats = [self._own_format(sample, default_format) for sample in self._samples]
        used = {name for name, count in zip(formats, self.counts) if count} or {default_format}
        if len(used) > 1:
            return self._in_one_format(values, formats, used)
        box_format = used.pop()
        return self._irregular(values, _box_field(box_format, required)), box_format

    def _in_one_format(self, values: list[Any], formats: list[str], used: set[str]) -> tuple[Tensor, str]:
        if any(map(is_relative, used)):
            raise ValueError(f"{self.side}: expected relative or pixel boxes, found {sorted(used)} in one batch.")
        upright = used.issubset(UPRIGHT_FORMATS)
        converted = []
        for image, name in enumerate(formats):
            alone = Samples(f"{self.side}[{image}:]", [{"boxes": values[image]}])
            alone.counts = [self.counts[image]]
            boxes = alone.column(_box_field(name, True))
            converted.append(to_xywh(boxes, name).T if upright else to_corners(boxes, name).permute(2, 1, 0))
        box_format = "xywh" if upright else "xyxyxyxy"
        return self._irregular(converted, _box_field(box_format, True)), box_format


def _length(value: Any) -> int | None:
    """The number of rows, or ``None`` for a single value."""
    if isinstance(value, (str, bytes)) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0:
        return None
    return len(value)


class Padded(Source):
    """One dict of ``[B, N, ...]`` tensors."""

    def __init__(self, side: str, batch: Mapping[str, Any]) -> None:
        self.side, self._batch = side, batch
        self.keys = {key for key, value in batch.items() if value is not None}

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
        if len(shape) < (2 if key.endswith("labels") else 4 if key == "masks" else 3):
            raise ValueError(
                f"{self.side}[{key!r}]: one dict stands for a whole padded batch, so expected shape [B, N, ...], "
                f"found {list(shape)}. For a single image, wrap the dict in a list."
            )
        self._shape = shape[:2]
        self.counts = [shape[1]] * shape[0]

    def per_image(self, key: str) -> Sequence[Any] | Tensor:
        if key not in self.keys:
            return [None] * len(self.counts)
        value = self._batch[key]
        if (length := _length(value)) != len(self.counts):
            raise ValueError(
                f"{self.side}[{key!r}]: expected one entry for each of {len(self.counts)} images, "
                f"found {'a single value' if length is None else length}."
            )
        return value

    def column(self, field: Field) -> Tensor:
        value = self._tensor(field.key)
        row = field.row_shape(tuple(value.shape[2:]))
        if row is None or value.shape[:2] != self._shape:
            raise _wrong_shape(f"{self.side}[{field.key!r}]", field.describe(*self._shape), value.shape, field)
        return value.clone(memory_format=torch.contiguous_format).view(self._shape.numel(), *row)

    def boxes(self, default_format: str, required: bool) -> tuple[Tensor, str]:
        box_format = self._own_format(self._batch, default_format)
        return self.column(_box_field(box_format, required)), box_format
