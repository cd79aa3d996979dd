"""Predictions and targets share one layout: flat columns over many images."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor

from ..ops.arguments import as_list, as_python
from ..ops.devices import move, upload
from ..ops.indexing import host_ranges, owners, take, tally
from .edges import Edges
from .rows import join
from .score_precision import joined_precisions

# What an optional column holds for the rows of images that lack it. An infinite area means "ask the geometry".
ABSENT = {"iscrowd": 0, "difficult": 0, "ignore": 0, "repeated": 0, "area": math.inf, "boxes": math.nan}
ABSENT |= dict.fromkeys(("num_keypoints", "height", "vis_ratio", "diameter"), math.nan)
_FLAT = {"labels", "scores", "score_precision", *ABSENT} - {"boxes"}
_OF_ONE_SHAPE = _FLAT | {"boxes"}  # under one box format
POSITIVE_CLASSES, NEGATIVE_CLASSES = "pos_category_ids", "neg_category_ids"
CLASS_LISTS = (NEGATIVE_CLASSES, "not_exhaustive_category_ids")
ROUNDED = "computed_from_rounded"  # A target with this key has shapes that came from half precision.
INPUT_SIZE = "input_size"  # the height and width that the labels were resized and padded to
MASK_BOX, MASK_SIZE = "mask_box", "mask_size"  # What diagnostics keep of each mask, and of each image's.
UNPADDED_SIZE = "unpadded_size"  # those of the image within that, where a pixel mask shows them
CANVAS_SIZE = "canvas_size"  # what diagnostics keep of the frame that torchvision's boxes name


class NamedIds(list[int | str]):
    """Image ids that also know their ``file_names``, by which inputs can be checked. The state keeps only the ids."""

    def __init__(self, ids: Any, file_names: Sequence[str]) -> None:
        super().__init__(ids)
        self.file_names = file_names


@dataclass(frozen=True, eq=False)
class Instances:
    """Instances hold the predictions, or the targets, of I images as columns of N rows, image after image.

    ``len()`` counts images. An index gives one image as a dict, and a slice or a list of indexes gives instances. Use
    ``row_count`` for N, and ``column.split(counts)`` for each image's rows. Never change a tensor in place, since it
    may be the metric's state: use :meth:`with_columns`.

    In ``Geometry.reduce`` the rows are as they were given, and the label -1 marks padding. In ``Geometry.overlaps``
    padding is gone, labels are int64, and each image's detections descend by score.

    Attributes:
        columns: ``[N, ...]`` tensors on one device, by key: ``labels``, the predictions' ``scores``, and the key of
            each ``Field`` in the dtype that it came in. If N is 0, rely on neither the dtype nor the shape of a row.
        counts: The number of rows of each image.
        box_format: The format of ``columns["boxes"]``, if they were read as boxes. It overrides the metric's.
        masks: For each image, a ``[N, height, width]`` tensor on any device, a list of COCO run-length encodings,
            which may be empty, or another form that ``extend.dense_masks`` turns into pixels. A geometry of the
            ``shape_kind`` ``"masks"`` can read them only in ``reduce``.
        image_ids: An int or a string for each image, in runs of host values or of tensors. See :meth:`host_ids`.
        image_sizes: ``[I, 2]`` height and width in pixels, NaN where unknown. They are read where boxes are relative.
        class_lists: Lists of classes for each image, such as LVIS's two, each as the ``labels`` of further instances.
        image_columns: Further ``[I, 2]`` sizes and ``[I]`` numbers, NaN where unknown.
        rounded: Whether some coordinates came in half precision, which skips whole pixels from 256 (bfloat16) or
            2,048 (float16) on.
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

    @overload
    def __getitem__(self, images: int) -> OneImage: ...

    @overload
    def __getitem__(self, images: slice | Sequence[int] | np.ndarray) -> Instances: ...

    def __getitem__(self, images: Any) -> OneImage | Instances:
        if isinstance(images, slice):
            return self._select(np.array(range(len(self))[images], dtype=np.int64))
        index = np.asarray(as_python(images))
        if index.ndim > 1 or (index.size and index.dtype.kind not in "iu"):
            raise TypeError(f"Expected a position, a slice or a list of positions, found {images!r:.80}. See by_id().")
        if index.size and not -len(self) <= index.min() <= index.max() < len(self):
            raise IndexError(f"Expected positions among {len(self)} images, found {images!r:.80}. See by_id().")
        chosen = self._select(index.reshape(-1).astype(np.int64) % max(len(self), 1))
        return chosen if index.ndim else OneImage.of(chosen)

    def by_id(self, image_ids: Any) -> OneImage | Instances:
        """Return the image with this id as a dict, or given several ids, the instances of those images."""
        image_ids = as_python(image_ids)
        if isinstance(image_ids, (int, str)):
            return self[int(self.positions_of([image_ids])[0])]
        return self._select(self.positions_of(as_list(image_ids)))

    def positions_of(self, image_ids: Sequence[int | str]) -> np.ndarray:
        """Return where the images with these ids are. The number 7 and the text ``"7"`` are one id."""
        try:
            return np.array([self._position_by_id[str(image_id)] for image_id in image_ids], dtype=np.int64)
        except KeyError as error:
            unknown = next(image_id for image_id in image_ids if str(image_id) == error.args[0])
            known = ", ".join(map(repr, self._ids[:3].tolist())) + (", ..." if len(self) > 3 else "")
            raise ValueError(
                f"Expected the id of one of the ground truth's {len(self)} images ({known}), found {unknown!r:.80}. "
                "Check that both are of the same split, and that this is the file's id and not the data set's index."
            ) from None

    @cached_property
    def _ids(self) -> np.ndarray:
        return self.host_ids()

    @cached_property
    def _position_by_id(self) -> dict[str, int]:
        return {str(image_id): position for position, image_id in enumerate(self._ids.tolist())}

    @cached_property
    def _row_bounds(self) -> np.ndarray:
        return np.cumsum([0, *self.counts])

    def _select(self, images: np.ndarray) -> Instances:
        """Return copies of these images, so that keeping or pickling a few does not keep all."""
        first = self._row_bounds[images]
        counts = self._row_bounds[images + 1] - first
        rows: np.ndarray | slice
        if len(images) and (np.diff(images) == 1).all():
            rows = slice(first[0], first[-1] + counts[-1])
        else:
            rows = host_ranges(first, counts)

        def chosen(column: Tensor, index: np.ndarray | slice = images) -> Tensor:
            return column[index].clone() if isinstance(index, slice) else take(column, upload(index, column.device))

        ids = self.image_ids
        if ids is not None:
            run = ids[0] if len(ids) == 1 else None
            ids = [chosen(run) if isinstance(run, Tensor) else self._ids[images].tolist()]
            if isinstance(run, NamedIds):
                ids = [NamedIds(ids[0], [run.file_names[image] for image in images.tolist()])]
        return Instances(
            columns={key: chosen(column, rows) for key, column in self.columns.items()},
            counts=counts.tolist(),
            box_format=self.box_format,
            masks=None if self.masks is None else [self.masks[image] for image in images.tolist()],
            image_ids=ids,
            image_sizes=None if self.image_sizes is None else chosen(self.image_sizes),
            class_lists={key: lists._select(images) for key, lists in self.class_lists.items()},
            image_columns={key: chosen(column) for key, column in self.image_columns.items()},
            rounded=self.rounded,
        )

    @property
    def row_count(self) -> int:
        """Return N, the number of rows of all images."""
        return self.columns["labels"].shape[0]

    @property
    def device(self) -> torch.device:
        """Return the device of the columns."""
        return self.columns["labels"].device

    def image_of_rows(self) -> Tensor:
        """Return ``[N]``: the index of each row's image."""
        return owners(upload(self.counts, self.device, np.int64), self.row_count)

    def host_ids(self) -> np.ndarray:
        """Return the image ids as int64 or as strings. This is one host sync if any are on the device."""
        runs = self.image_ids or []
        tensors = [move(run, self.device) for run in runs if isinstance(run, Tensor)]
        ends = np.cumsum([len(run) for run in tensors])
        fetched = iter(np.split(join(tensors).cpu().numpy(), ends) if tensors else ())
        parts = [next(fetched) if isinstance(run, Tensor) else np.array(run) for run in runs if len(run)]
        return np.concatenate(parts) if parts else np.zeros(0, dtype=np.int64)

    def with_columns(self, **columns: Tensor) -> Instances:
        """Return the same instances with these ``[N, ...]`` columns added or replaced."""
        return replace(self, columns=self.columns | columns)

    def repeat_rows(self, copies: Tensor) -> Instances:
        """Return the same images with each row as often as the int64 ``copies [N]`` say. This is a host sync."""
        counts = tally(self.image_of_rows(), len(self), copies).tolist()
        rows = owners(copies, sum(counts))
        return replace(self, columns={key: take(column, rows) for key, column in self.columns.items()}, counts=counts)

    def map(self, function: Callable[[Tensor], Tensor]) -> Instances:
        """Return the same instances with ``function`` applied to each tensor but the masks."""
        ids = self.image_ids
        return replace(
            self,
            columns={key: function(column) for key, column in self.columns.items()},
            image_ids=None if ids is None else [function(run) if isinstance(run, Tensor) else [*run] for run in ids],
            image_sizes=None if self.image_sizes is None else function(self.image_sizes),
            class_lists={key: lists.map(function) for key, lists in self.class_lists.items()},
            image_columns={key: function(column) for key, column in self.image_columns.items()},
        )

    def to(self, device: torch.device | str) -> Instances:
        """Return the same instances on another device. Masks stay where they are."""
        return self.map(lambda tensor: move(tensor, torch.device(device)))

    def layout(self) -> tuple[Any, ...] | None:
        """Return what two sets of instances must share to be concatenated. ``None`` goes with anything."""
        if not any(self.counts):
            return None
        fixed = _OF_ONE_SHAPE if self.box_format else _FLAT
        if fixed.issuperset(self.columns):
            return self.box_format, None
        return self.box_format, {key: column.shape[1:] for key, column in self.columns.items() if key not in fixed}

    @staticmethod
    def concat(parts: Sequence[Instances]) -> Instances:
        """Return the images of all parts. Masks are not joined, and ids are kept only if every image has one."""
        if len(parts) == 1:
            return parts[0]
        filled = [part for part in parts if any(part.counts)] or parts[:1]
        if "scores" in filled[0].columns:
            scores = [part.columns["scores"] for part in filled]
            if precisions := joined_precisions(scores, [part.columns.get("score_precision") for part in filled]):
                filled = [part.with_columns(score_precision=own) for part, own in zip(filled, precisions)]
        columns: dict[str, Tensor] = {}
        for part in filled:
            columns.update(part.columns)
        for key, model in columns.items():
            pieces = [part.columns[key] if key in part.columns else part._absent(key, model) for part in filled]
            columns[key] = join(pieces)
        ids = [part.image_ids for part in parts if part.image_ids is not None]
        sizes = None
        if any(part.image_sizes is not None for part in parts):
            sizes = torch.cat([part.sizes() for part in parts])
        return Instances(
            columns=columns,
            counts=list(chain.from_iterable(part.counts for part in parts)),
            box_format=filled[0].box_format,
            image_ids=list(chain.from_iterable(ids)) if len(ids) == len(parts) else None,
            image_sizes=sizes,
            class_lists={
                key: Instances.concat([part.class_lists[key] for part in parts]) for key in parts[0].class_lists
            },
            image_columns={
                key: torch.cat([part.image_column(key, shape) for part in parts])
                for key, shape in {k: v.shape[1:] for part in parts for k, v in part.image_columns.items()}.items()
            },
            rounded=any(part.rounded for part in parts),
        )

    def _absent(self, key: str, model: Tensor) -> Tensor:
        """Return the filler for a column that these instances lack. Its rows are shaped like those of ``model``."""
        value = ABSENT.get(key, 0)
        dtype = torch.float64 if isinstance(value, float) else model.dtype
        return model.new_full((self.row_count, *model.shape[1:]), value, dtype=dtype)

    def sizes(self) -> Tensor:
        """Return ``image_sizes`` in float64, all NaN if there are none."""
        return self._known_or_nan(self.image_sizes)

    def image_column(self, key: str, shape: Sequence[int] = (2,)) -> Tensor:
        """Return one of ``image_columns`` in float64, all NaN if it is absent."""
        return self._known_or_nan(self.image_columns.get(key), shape)

    def _known_or_nan(self, sizes: Tensor | None, shape: Sequence[int] = (2,)) -> Tensor:
        if sizes is None:
            return torch.full((len(self), *shape), math.nan, dtype=torch.float64, device=self.device)
        return sizes.double()


class OneImage(dict[str, Any]):
    """One image of :class:`Instances`, with the keys that ``update()`` takes. Passed alone, it is a batch of one."""

    @staticmethod
    def of(image: Instances) -> OneImage:
        """Return the dict of instances that hold one image."""
        values = {
            "box_format": image.box_format,
            "masks": image.masks and image.masks[0],
            "image_id": image.image_ids and image.image_ids[0][0],
            "image_size": None if image.sizes().isnan().any() else image.sizes()[0],
            **{key: lists.columns["labels"] for key, lists in image.class_lists.items()},
            **{key: column[0] for key, column in image.image_columns.items() if column.ndim == 1},
        }
        return OneImage(image.columns | {key: value for key, value in values.items() if value is not None})


@dataclass(frozen=True, eq=False, kw_only=True)
class Batch:
    """A batch holds the predictions and targets of the same I images, which ``len()`` counts.

    A metric's state is a list of batches. They are frozen, so ``Geometry.reduce`` returns a changed copy, as made by
    ``dataclasses.replace``. Columns and edges that it adds reach ``Geometry.overlaps``, and follow their rows when
    batches are joined, padding is dropped and detections are sorted.

    Attributes:
        preds: The D detections.
        targets: The G objects, on the same device.
        edges: By geometry name, the edges that ``reduce`` has measured so that large shapes need not be kept. A
            geometry that stores edges must do so for every batch, with ``Edges.empty`` if there are none.
    """

    preds: Instances
    targets: Instances
    edges: dict[str, Edges] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.targets.counts)

    @property
    def row_count(self) -> int:
        """Return D + G, the number of rows of both sides."""
        return sum(self.preds.counts) + sum(self.targets.counts)

    @property
    def device(self) -> torch.device:
        """Return the device of both sides' columns."""
        return self.preds.device

    def to(self, device: torch.device) -> Batch:
        """Return the same batch on another device. Masks stay where they are."""
        if self.device == device:
            return self
        edges = {name: edges.map(lambda column: move(column, device)) for name, edges in self.edges.items()}
        return Batch(preds=self.preds.to(device), targets=self.targets.to(device), edges=edges)

    @staticmethod
    def concat(parts: Sequence[Batch]) -> Batch:
        """Return the images of all parts as one batch, with the edges renumbered."""
        if len(parts) == 1:
            return parts[0]
        edges = {}
        for name in parts[0].edges:
            rows = [(part.preds.row_count, part.targets.row_count) for part in parts]
            edges[name] = Edges.chained([part.edges[name] for part in parts], rows)
        return Batch(
            preds=Instances.concat([part.preds for part in parts]),
            targets=Instances.concat([part.targets for part in parts]),
            edges=edges,
        )
