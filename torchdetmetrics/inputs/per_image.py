"""Read inputs that come as a list with one dict per image."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import CPU, move, working_device
from ..structures.box_formats import UPRIGHT_FORMATS, is_relative, own_format, to_corners, to_xywh
from ..structures.instances import ABSENT, CLASS_LISTS
from ..structures.rows import join
from ..structures.score_precision import precision_code
from .fields import Array, Field, as_numbers, as_tensor, is_usable
from .source import Source, box_field, length_of, wrong_shape

_IMAGE_KEYS = {"image_id", "image_size", "orig_size", "size", "pixel_mask", "mask_region", "box_format", *CLASS_LISTS}
_EXACT = (torch.int64, torch.float32, torch.float64)  # Concatenating into these rounds no coordinate or score.
_numel = Tensor.numel


class PerImageSource(Source):
    """This source reads one dict per image.

    Stale columns (see :meth:`_is_stale`) are tolerated beside torchvision's boxes, and with ``lenient`` beside any.
    """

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
            # An image without annotations may lack the key, but a misspelled key must not pass for that.
            image_keys = (*_IMAGE_KEYS, *self._class_lists)
            if any(length_of(value) for name, value in sample.items() if name not in image_keys):
                raise self.missing(image, key)
            return 0
        if isinstance(sample[key], Tensor):
            as_numbers(sample[key], self.place(image, key))
        if (length := length_of(sample[key])) is None:
            raise wrong_shape(self.place(image, key), "[N, ...]", (), Field(key))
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
        """Join the usual case, well-formed tensors, at the cost of one ``numel`` per image. Else return ``None``."""
        try:
            sizes = list(map(_numel, values))
            filled = list(compress(values, sizes)) if 0 in sizes else values  # Empty values have no say in the dtype.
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
        """Join values of any form by checking each image, and raise for the first that is wrong."""
        parts: list[Array] = []
        for image, (value, count) in enumerate(zip(values, self.counts)):
            if value is not None and self._is_stale(image, field.key, value):
                value = None
            if value is None and not count:
                continue
            if value is None and field.required:
                raise self.missing(image, field.key)
            if value is None:
                given = (np.shape(each)[1:] for each, rows in zip(values, self.counts) if rows and each is not None)
                row_shape = field.shapes[0] if field.shapes else tuple(next(given, ()))
                parts.append(np.full((count, *row_shape), ABSENT.get(field.key, 0)))
                continue
            place = self.place(image, field.key)
            array = as_numbers(value, place)
            shape = tuple(array.shape)
            if not count and not math.prod(shape):
                continue
            row = field.row_shape(shape[1:])
            if row is None or shape[:1] != (count,):
                raise wrong_shape(place, field.describe(count), shape, field)
            if parts and row != tuple(parts[0].shape[1:]):
                raise wrong_shape(place, f"{[count, *parts[0].shape[1:]]}, like the images before", shape, field)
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
        if not sanitized or key not in ABSENT or key == "boxes" or (length_of(value) or 0) <= self.counts[image]:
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
            field = box_field(default_format, required)
            column = self._regular(values, field)
            return self._irregular(values, field) if column is None else column, default_format

        formats = [self._own_format(sample, default_format) for sample in self._samples]
        used = {name for name, count in zip(formats, self.counts) if count} or {default_format}
        if len(used) > 1:
            return self._in_one_format(values, formats, used)
        box_format = used.pop()
        return self._irregular(values, box_field(box_format, required)), box_format

    def _in_one_format(self, values: list[Any], formats: list[str], used: set[str]) -> tuple[Tensor, str]:
        """Convert boxes whose format differs between the images to one format, and join them."""
        if any(map(is_relative, used)):
            raise ValueError(f"{self.side}: expected relative or pixel boxes, found {sorted(used)} in one batch.")
        upright = used.issubset(UPRIGHT_FORMATS)
        converted = []
        for image, name in enumerate(formats):
            alone = PerImageSource(f"{self.side}[{image}:]", [{"boxes": values[image]}])
            alone.counts = [self.counts[image]]
            boxes = alone.column(box_field(name, True))
            converted.append(to_xywh(boxes, name).T if upright else to_corners(boxes, name).permute(2, 1, 0))
        box_format = "xywh" if upright else "xyxyxyxy"
        return self._irregular(converted, box_field(box_format, True)), box_format
