"""Turn the arguments of ``update()`` into a :class:`Batch` that shares no memory with them, but for its masks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..masks.forms import Logits, Outlines, tensor_of
from ..ops.devices import CPU, move, upload, working_device
from ..structures.box_formats import is_relative, width_of
from ..structures.instances import CANVAS_SIZE, INPUT_SIZE, ROUNDED, UNPADDED_SIZE, Batch, Instances, OneImage
from .fields import BOXES, Field, as_numbers, as_tensor
from .hugging_face import is_processed_batch, is_segmentation_batch, read_unpadded_sizes, with_pixel_masks
from .image_fields import read_class_list, read_ids, read_numbers, read_sizes
from .masks import read_masks, with_counts
from .padded import PaddedSource
from .per_image import PerImageSource
from .plain import plain_columns
from .source import Source, length_of
from .third_party import as_dict
from .ultralytics import raise_for_other_images

_LABELS, _SCORES, _AREA = Field("labels"), Field("scores"), Field("area", required=False)
_SPECIAL_KEYS = ("class_labels", "segments_info", "box_format", ROUNDED)  # These change how the other keys are read.


@dataclass(frozen=True, kw_only=True)
class InputSpec:
    """An input spec says what a metric reads from its inputs."""

    fields: Callable[[str, set[str]], list[Field]]  # the geometries' fields, given a side and the keys that it has
    box_format: str
    target_box_format: str | None
    rotated: bool
    masks: bool
    class_agnostic: bool
    flags: tuple[str, ...]  # keys that mark objects, such as "iscrowd"
    class_lists: tuple[str, ...]  # keys that hold a list of classes for each image
    image_keys: tuple[str, ...]  # keys that hold one number for each image
    sized: bool  # whether image sizes are read even for shapes in pixels
    keeps_sizes: bool  # whether any usable "image_size" is read all the same, so that pictures can be scaled
    detection_areas: bool  # whether the predictions' "area" is read
    lenient: bool  # whether to skip unusable ids and stale columns, which torchmetrics accepts

    @cached_property
    def optional(self) -> dict[str, list[Field]]:
        """Return, by side, the fields that are read if some image has them."""
        flags = [Field(key, required=False) for key in self.flags]
        return {"preds": [_SCORES, _AREA] if self.detection_areas else [_SCORES], "targets": [_AREA, *flags]}

    def plain_keys(self, side: str, keys: frozenset[str]) -> list[str] | None:
        """Return which of a side's ``keys`` to join, if ``plain.py`` may read dicts that have them."""
        last = self._last_plain_keys.get(side)
        if last is None or last[0] != keys:
            joined = ["labels", "boxes", *(field.key for field in self.optional[side] if field.key in keys)]
            relative = is_relative(self.box_format) or is_relative(self.target_box_format or "")
            of_images = self.class_lists or self.image_keys or (self.sized and "orig_size" in keys)
            special = relative or self.class_agnostic or of_images or not keys.isdisjoint(_SPECIAL_KEYS)
            plain = not special and self.fields(side, set(keys)) == [BOXES]
            last = self._last_plain_keys[side] = keys, joined if plain else None
        return last[1]

    @cached_property
    def _last_plain_keys(self) -> dict[str, tuple[frozenset[str], list[str] | None]]:
        return {}


def read_batch(given_preds: Any, given_targets: Any, input_spec: InputSpec) -> Batch:
    """Check and flatten both sides, and put them on one device: an accelerator, if any input is on one."""
    if given_targets is None:
        raise TypeError("Expected targets beside the predictions, found none. Pass them, or the option ground_truth.")
    preds = read_side("preds", given_preds, input_spec)
    relative = preds.box_format is not None and is_relative(preds.box_format)
    logits = any(isinstance(masks, (Logits, Outlines)) for masks in preds.masks or ())
    targets = read_side("targets", given_targets, input_spec, sized=relative or logits)
    raise_for_other_images(given_preds, given_targets if isinstance(given_targets, Instances) else targets)
    return paired(preds, targets, input_spec)


def paired(preds: Instances, targets: Instances, input_spec: InputSpec) -> Batch:
    """Return both sides of the same images on one device."""
    if len(preds) != len(targets):
        raise ValueError(
            f"Expected predictions and targets for the same images, found {len(preds)} and {len(targets)}. "
            "Give an image without detections or objects an empty dict."
        )
    tensors = [*preds.columns.values(), *targets.columns.values()]
    if input_spec.masks:
        tensors += [
            each for side in (preds, targets) for masks in side.masks or () if (each := tensor_of(masks)) is not None
        ]
    elsewhere = [tensor.device for tensor in tensors if not tensor.is_cpu]
    if not elsewhere and targets.image_sizes is None and not targets.class_lists and not targets.image_columns:
        return Batch(preds=preds, targets=targets)
    device = working_device(elsewhere[0]) if elsewhere else CPU
    return Batch(preds=preds.to(device), targets=targets.to(device))


def read_side(side: str, given: Any, input_spec: InputSpec, sized: bool = False) -> Instances:
    """Check and flatten ``"preds"`` or ``"targets"``. With ``sized``, read image sizes even for boxes in pixels."""
    if isinstance(given, Instances):
        instances = _from_instances(side, given, input_spec)
    else:
        plain = None if sized else _from_plain_dicts(side, given, input_spec)
        instances = plain if plain is not None else _from_source(_source(side, given, input_spec), input_spec, sized)
    labels = instances.columns["labels"]
    if input_spec.class_agnostic:  # All labels become 0, and -1 still marks padding.
        instances.columns["labels"] = labels.long().clamp(max=0)
    if side == "preds" and "scores" not in instances.columns:
        instances.columns["scores"] = torch.ones_like(labels, dtype=torch.float32)
    return instances


def _from_plain_dicts(side: str, given: Any, input_spec: InputSpec) -> Instances | None:
    if type(given) not in (list, tuple) or set(map(type, given)) != {dict}:
        return None
    keys = frozenset().union(*given)
    box_format = input_spec.box_format if side == "preds" else input_spec.target_box_format or input_spec.box_format
    joined = input_spec.plain_keys(side, keys)
    if joined is None or (plain := plain_columns(given, joined, width_of(box_format))) is None:
        return None
    has_ids = side == "targets" and "image_id" in keys
    ids = read_ids(PerImageSource(side, given), input_spec.lenient) if has_ids else None
    sizes = read_sizes(PerImageSource(side, given), "image_size") if input_spec.sized and side == "targets" else None
    if sizes is None and input_spec.keeps_sizes and side == "targets" and "image_size" in keys:
        sizes = _usable_sizes(PerImageSource(side, given))
    return Instances(*plain, box_format, image_ids=ids, image_sizes=sizes)


def _source(side: str, given: Any, input_spec: InputSpec) -> Source:
    if type(given) in (list, tuple) and set(map(type, given)) == {dict}:
        source = PerImageSource(side, given, input_spec.lenient, input_spec.class_lists)
        if "segments_info" not in source.keys:
            return source
    if side == "targets" and is_processed_batch(given):
        return PerImageSource(
            side, with_pixel_masks(given["labels"], given), input_spec.lenient, input_spec.class_lists
        )
    if is_segmentation_batch(given):
        given = [
            {"mask_labels": a, "class_labels": b}
            for a, b in zip(given["mask_labels"], given["class_labels"], strict=True)
        ]
    given = [given] if isinstance(given, OneImage) else given
    if isinstance(given, Mapping):
        return PaddedSource(side, given)
    if not isinstance(given, Sequence) or isinstance(given, (str, bytes)):
        fix = (
            "Pass list() of it, or of a batch from it"
            if isinstance(given, Iterator)
            else "For a single image, wrap it in a list"
        )
        raise TypeError(
            f"{side}: expected a list with one dict per image, or one dict of padded tensors, "
            f"found {type(given).__name__}. {fix}."
        )
    samples = [as_dict(sample, f"{side}[{i}]", input_spec.rotated, input_spec.masks) for i, sample in enumerate(given)]
    return PerImageSource(side, samples, input_spec.lenient, input_spec.class_lists)


def _from_source(source: Source, input_spec: InputSpec, sized: bool) -> Instances:
    side, keys = source.side, source.keys
    fields = input_spec.fields(side, keys)
    label_field = Field("class_labels") if "class_labels" in keys and "labels" not in keys else _LABELS
    masks = read_masks(source) if any(field.key == "masks" for field in fields) else None
    if not input_spec.class_agnostic or _has_numbers(source, label_field.key):
        labels = source.labels(label_field)
    else:
        labels = _one_class(source, fields[0].key, masks)
    hugging_face = side == "targets" and "class_labels" in keys and "orig_size" in keys

    columns: dict[str, Tensor] = {}
    box_format = None
    for field in fields:
        if field.key == "masks":
            masks = with_counts(masks or [], source, labels)
        elif field.key == "boxes" and field.shapes is not None:
            stated = input_spec.box_format if side == "preds" else input_spec.target_box_format
            default = stated or ("rel_cxcywh" if hugging_face else input_spec.box_format)
            if field.required or "boxes" in keys:
                columns["boxes"], box_format = source.boxes(default, field.required)
        elif field.required or field.key in keys:
            columns[field.key] = source.column(field)
    for field in input_spec.optional[side]:
        if field.key in keys:
            columns[field.key] = source.column(field)
    if "scores" in columns and (codes := source.score_precisions()) is not None:
        columns["score_precision"] = upload(codes, columns["scores"].device)

    if type(source) is PaddedSource and box_format is not None:  # A box of zeros is padding.
        labels = move(labels, columns["boxes"].device)
        labels = torch.where(columns["boxes"].any(1), labels if labels.is_signed() else labels.long(), -1)
    columns["labels"] = labels
    if side == "preds":
        return Instances(columns=columns, counts=source.counts, box_format=box_format, masks=masks)

    sizes, relative = None, box_format is not None and is_relative(box_format)
    if sized or input_spec.sized or hugging_face or relative or any(isinstance(each, Outlines) for each in masks or ()):
        sizes = read_sizes(source, "orig_size" if "orig_size" in keys and "image_size" not in keys else "image_size")
    elif input_spec.keeps_sizes:
        sizes = _usable_sizes(source)
    resized = _resized_sizes(source) if hugging_face or relative else {}
    if input_spec.keeps_sizes and (canvas := _canvas_sizes(source)) is not None:
        resized[CANVAS_SIZE] = canvas
    lists = {key: read_class_list(source, key) for key in input_spec.class_lists}
    rounded = ROUNDED in keys or any(
        source.in_half_precision(key) for key, column in columns.items() if column.ndim > 1 and len(column)
    )
    return Instances(
        columns=columns,
        counts=source.counts,
        box_format=box_format,
        masks=masks,
        image_ids=read_ids(source, input_spec.lenient),
        image_sizes=sizes,
        class_lists=lists,
        image_columns=resized | {key: read_numbers(source, key) for key in input_spec.image_keys if key in keys},
        rounded=rounded,
    )


def _usable_sizes(source: Source) -> Tensor | None:
    """Return the image sizes, unless the key holds something else. No number depends on them."""
    with suppress(TypeError, ValueError):
        return read_sizes(source, "image_size")
    return None


def _canvas_sizes(source: Source) -> Tensor | None:
    """Return the image sizes that ``tv_tensors.BoundingBoxes`` name, which follow each transform."""
    boxes = source.per_image("boxes") if isinstance(source, PerImageSource) else []
    sizes = [{"image_size": each.canvas_size} if hasattr(each, "canvas_size") else {} for each in boxes]
    return _usable_sizes(PerImageSource(source.side, sizes))


def _one_class(source: Source, key: str, masks: list[Any] | None) -> Tensor:
    """Count the rows by the shapes, and return labels of 0. A padded batch of maps has padding beyond their ids."""
    if masks is None:
        source.count_rows(key)
        return torch.zeros(sum(source.counts), dtype=torch.int64, device=CPU)
    source.counts = lengths = list(map(len, masks))
    if isinstance(source, PaddedSource) and "scores" in source.keys:
        source.counts = [max(*lengths, length_of(each) or 0) for each in source.per_image("scores")]
    rows = [np.arange(count) >= length for count, length in zip(source.counts, lengths)]
    return torch.from_numpy(np.concatenate([np.zeros(0, np.int64), *rows])).neg_()


def _has_numbers(source: Source, key: str) -> bool:
    """Return whether labels that are to be ignored can still mark padding: every image has them, and not as names."""
    if key not in source.keys:
        return False
    if isinstance(source, PaddedSource):
        return True
    return all(
        value is not None and not (isinstance(value, (list, tuple)) and value and isinstance(value[0], str))
        for value in source.per_image(key)
    )


def _resized_sizes(source: Source) -> dict[str, Tensor]:
    """Return the sizes that the labels were resized to, which DETR's data sets and Hugging Face call ``size``."""
    if "orig_size" not in source.keys or (input_sizes := read_sizes(source, "size")) is None:
        return {}
    unpadded = read_unpadded_sizes(source, input_sizes)
    return {INPUT_SIZE: input_sizes} | ({} if unpadded is None else {UNPADDED_SIZE: unpadded})


def _from_instances(side: str, given: Instances, input_spec: InputSpec) -> Instances:
    """Check instances that are flat already, and return a copy of the columns that the metric reads."""
    available = {*given.columns, *(["masks"] if given.masks is not None else [])}
    fields = [_LABELS, *input_spec.fields(side, available)]
    absent = [field.key for field in fields if field.required and field.key not in available]
    if side == "targets":
        absent += [key for key in input_spec.class_lists if key not in given.class_lists]
    if absent:
        raise ValueError(
            f"{side}: this iou_type and protocol need {absent[0]!r}, found {sorted(available)}. "
            "Read the files with the iou_type that the metric has; of several, with 'segm' or 'keypoints'."
        )
    columns = {}
    for field in (*fields, *input_spec.optional[side]):
        if (column := given.columns.get(field.key)) is not None:
            shape_free = field.shapes is None or field.key == "boxes" or not len(column)
            if len(column) != sum(given.counts) or not (shape_free or column.shape[1:] in (field.shapes or ())):
                expected = field.describe(sum(given.counts))
                raise ValueError(f"{side}[{field.key!r}]: expected shape {expected}, found {list(column.shape)}.")
            columns[field.key] = as_tensor(as_numbers(column, f"{side}[{field.key!r}]"))
    stated = input_spec.target_box_format if side == "targets" else None
    return replace(
        given,
        columns=columns,
        counts=list(given.counts),
        box_format=(given.box_format or stated or input_spec.box_format) if "boxes" in columns else None,
        masks=given.masks if input_spec.masks else None,
        class_lists={key: lists for key, lists in given.class_lists.items() if key in input_spec.class_lists},
    ).map(torch.clone)
