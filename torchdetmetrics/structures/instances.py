"""The one layout of predictions and targets: flat columns over many images."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import move, upload
from ..ops.indexing import owners
from .edges import Edges
from .rows import join
from .score_precision import joined_precisions

# What an optional column holds for the rows of images that lack it. An infinite area means "ask the geometry".
ABSENT = {"iscrowd": 0, "difficult": 0, "ignore": 0, "area": math.inf, "boxes": math.nan}
_FLAT = {"labels", "scores", "score_precision", *ABSENT} - {"boxes"}
_OF_ONE_SHAPE = _FLAT | {"boxes"}  # under one box format
CLASS_LISTS = ("neg_category_ids", "not_exhaustive_category_ids")
ROUNDED = "computed_from_rounded"  # A target with this key has shapes that came from half precision.
INPUT_SIZE = "input_size"  # the height and width that the labels were resized and padded to
UNPADDED_SIZE = "unpadded_size"  # those of the image within that, where a pixel mask shows them


@dataclass(frozen=True, eq=False)
class Instances:
    """The predictions, or the targets, of several images. ``len()`` counts images, and slices select images.

    Attributes:
        columns: Tensors with one row an instance, image after image: ``labels``, ``boxes``, ``scores``, ...
        counts: The number of rows of each image.
        box_format: The format of ``columns["boxes"]``. It overrides the metric's.
        masks: For each image, a ``[N, H, W]`` tensor or a list of COCO run-length encodings.
        image_ids: For each image an int or a string, in runs of host values or of device tensors.
        image_sizes: ``[images, 2]`` height and width in pixels, NaN where unknown.
        class_lists: LVIS's two lists of classes for each image, each as the ``labels`` of further instances.
        image_columns: Further ``[images, 2]`` sizes, NaN where unknown.
        rounded: Whether some coordinates came in half precision, which misses whole pixels from 256 or 2,048 on.
    """

    columns: dict[str, Tensor]
    counts: list[int]
    box_format: str | None = None
    masks: Sequence[Any] | None = field(default=None, repr=False)
    image_ids: list[Tensor | list[int | str]] | None = field(default=None, repr=False)
    image_sizes: Tensor | None = None
    class_lists: dict[str, Instances] = field(default_factory=dict)
    image_columns: dict[str, Tensor] = field(default_factory=dict)
    rounded: bool = False

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, images: slice) -> Instances:
        if not isinstance(images, slice) or images.step not in (None, 1):
            raise TypeError(f"Instances take a slice of consecutive images, such as [3:4]; found {images!r}.")
        start, stop, _ = images.indices(len(self))
        first = sum(self.counts[:start])
        rows = slice(first, first + sum(self.counts[start:stop]))
        ids = self.image_ids
        return Instances(
            {key: column[rows] for key, column in self.columns.items()},
            self.counts[images],
            self.box_format,
            None if self.masks is None else self.masks[images],
            None if ids is None else [(ids[0] if len(ids) == 1 else self.host_ids().tolist())[images]],
            None if self.image_sizes is None else self.image_sizes[images],
            {key: lists[images] for key, lists in self.class_lists.items()},
            {key: column[images] for key, column in self.image_columns.items()},
            self.rounded,
        )

    @property
    def row_count(self) -> int:
        return self.columns["labels"].shape[0]

    @property
    def device(self) -> torch.device:
        return self.columns["labels"].device

    def image_of_rows(self) -> Tensor:
        return owners(upload(self.counts, self.device, np.int64), self.row_count)

    def host_ids(self) -> np.ndarray:
        """The image ids as int64 or as strings. Waits once for those that are on the device."""
        runs = self.image_ids or []
        tensors = [move(run, self.device) for run in runs if isinstance(run, Tensor)]
        fetched = iter(
            np.split(join(tensors).cpu().numpy(), np.cumsum([len(run) for run in tensors])) if tensors else ()
        )
        parts = [next(fetched) if isinstance(run, Tensor) else np.array(run) for run in runs if len(run)]
        return np.concatenate(parts) if parts else np.zeros(0, dtype=np.int64)

    def with_columns(self, **columns: Tensor) -> Instances:
        return replace(self, columns=self.columns | columns)

    def map(self, function: Callable[[Tensor], Tensor]) -> Instances:
        """The same instances with ``function`` applied to each tensor but the masks."""
        ids = self.image_ids
        return replace(
            self,
            columns={key: function(column) for key, column in self.columns.items()},
            image_ids=None if ids is None else [function(run) if isinstance(run, Tensor) else run for run in ids],
            image_sizes=None if self.image_sizes is None else function(self.image_sizes),
            class_lists={key: lists.map(function) for key, lists in self.class_lists.items()},
            image_columns={key: function(column) for key, column in self.image_columns.items()},
        )

    def to(self, device: torch.device | str) -> Instances:
        """The same instances on another device. Masks stay where they are."""
        return self.map(lambda tensor: move(tensor, torch.device(device)))

    def layout(self) -> tuple[Any, ...] | None:
        """What two sets of instances must share to be concatenated. ``None`` goes with anything."""
        if not any(self.counts):
            return None
        free = self.columns.keys() - _OF_ONE_SHAPE if self.box_format else self.columns.keys() - _FLAT
        return self.box_format, {key: self.columns[key].shape[1:] for key in free} if free else None

    @staticmethod
    def concat(parts: Sequence[Instances]) -> Instances:
        """The images of all parts, without their masks. Ids are kept only if every image has one."""
        if len(parts) == 1:
            return parts[0]
        filled = [part for part in parts if any(part.counts)] or parts[:1]
        if "scores" in filled[0].columns:
            scores, codes = ([part.columns.get(key) for part in filled] for key in ("scores", "score_precision"))
            if precisions := joined_precisions(cast("list[Tensor]", scores), codes):
                filled = [part.with_columns(score_precision=own) for part, own in zip(filled, precisions)]
        columns = {}
        for key, model in {key: column for part in filled for key, column in part.columns.items()}.items():
            columns[key] = join(
                [part.columns[key] if key in part.columns else part._absent(key, model) for part in filled]
            )
        ids = [part.image_ids for part in parts if part.image_ids is not None]
        sizes = None
        if any(part.image_sizes is not None for part in parts):
            sizes = torch.cat([part.sizes() for part in parts])
        return Instances(
            columns,
            list(chain.from_iterable(part.counts for part in parts)),
            filled[0].box_format,
            image_ids=list(chain.from_iterable(ids)) if len(ids) == len(parts) else None,
            image_sizes=sizes,
            class_lists={
                key: Instances.concat([part.class_lists[key] for part in parts]) for key in parts[0].class_lists
            },
            image_columns={
                key: torch.cat([part.image_column(key) for part in parts])
                for key in {key for part in parts for key in part.image_columns}
            },
            rounded=any(part.rounded for part in parts),
        )

    def _absent(self, key: str, model: Tensor) -> Tensor:
        value = ABSENT.get(key, 0)
        dtype = torch.float64 if isinstance(value, float) else model.dtype
        return model.new_full((self.row_count, *model.shape[1:]), value, dtype=dtype)

    def sizes(self) -> Tensor:
        """``image_sizes`` in float64, all NaN if there are none."""
        return self._known_or_nan(self.image_sizes)

    def image_column(self, key: str) -> Tensor:
        """One of ``image_columns`` in float64, all NaN if it is absent."""
        return self._known_or_nan(self.image_columns.get(key))

    def _known_or_nan(self, sizes: Tensor | None) -> Tensor:
        if sizes is None:
            return torch.full((len(self), 2), math.nan, dtype=torch.float64, device=self.device)
        return sizes.double()


@dataclass(frozen=True, eq=False)
class Batch:
    """Predictions and targets of the same images: the unit of a metric's state.

    ``edges`` holds, by geometry name, the overlaps that were measured at once so that no pixels need be kept.
    """

    preds: Instances
    targets: Instances
    edges: dict[str, Edges] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def row_count(self) -> int:
        return sum(self.preds.counts) + sum(self.targets.counts)

    @property
    def device(self) -> torch.device:
        return self.preds.device

    def to(self, device: torch.device) -> Batch:
        if self.device == device:
            return self
        edges = {name: edges.map(lambda column: move(column, device)) for name, edges in self.edges.items()}
        return Batch(self.preds.to(device), self.targets.to(device), edges)

    @staticmethod
    def concat(parts: Sequence[Batch]) -> Batch:
        if len(parts) == 1:
            return parts[0]
        edges = {}
        for name in parts[0].edges:
            rows = [(part.preds.row_count, part.targets.row_count) for part in parts]
            edges[name] = Edges.chained([part.edges[name] for part in parts], rows)
        return Batch(
            Instances.concat([part.preds for part in parts]), Instances.concat([part.targets for part in parts]), edges
        )
