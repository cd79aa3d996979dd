"""Turns the records of one side into the ``Instances`` that ``update()`` takes."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ..geometry.base import Geometry
from ..masks.polygons import encode_shapes
from ..masks.rle import CheckedMasks
from ..structures.box_formats import is_relative
from ..structures.instances import Instances
from .records import Records
from .spelling import option, spelled


class Side:
    """Records with checked shapes. ``image [N]`` places each row among all images, whose ``sizes`` are ``[I, 2]``."""

    def __init__(self, records: Records, image: np.ndarray, sizes: np.ndarray, geometry: Geometry) -> None:
        self.records, self.image, self.sizes = records, image, sizes
        self._masks, self._columns = None, records.columns
        relative = is_relative(records.box_format or "")
        if geometry.shape_kind == "masks":
            if np.isnan(sizes).any():
                outlined = np.array([isinstance(shape, list) and bool(shape) for shape in records.shapes or ()], bool)
                self._raise_if_unsized(outlined, "drawing a polygon")
            self._masks = encode_shapes(records.shapes or [], sizes[image], relative, records.place_of)
        if geometry.shape_kind == "keypoints" and len(image):
            count, shapes = records.columns["keypoints"].shape[1], geometry.fields("preds", {"keypoints"})[0].shapes
            if shapes and all(shape[0] != count for shape in shapes):
                raise ValueError(
                    f"{records.path}: expected {shapes[0][0]} keypoints, found {count}. Give one sigma for each, as "
                    f"{spelled('iou_type=Keypoints(sigmas)', '--sigmas')}."
                )
            if relative:
                self._raise_if_unsized(True, "measuring distances between relative keypoints")
                poses = records.columns["keypoints"].copy()
                poses[..., :2] *= sizes[image, None, ::-1]
                self._columns = records.columns | {"keypoints": poses}

    def _raise_if_unsized(self, rows: np.ndarray | bool, purpose: str) -> None:
        problem = f"{purpose} needs the image's size, found none. Give {spelled('read() ', '')}{option('image_sizes')}."
        self.records.raise_for(rows & np.isnan(self.sizes[self.image]).any(1), lambda _: problem)

    def rows_of(self, images: np.ndarray) -> np.ndarray:
        """Return the rows of some images, image after image."""
        return self.in_order(np.flatnonzero(np.isin(self.image, images)))

    def in_order(self, rows: np.ndarray) -> np.ndarray:
        """Return these rows image after image."""
        return rows[np.argsort(self.image[rows], kind="stable")]

    def instances(self, labels: np.ndarray, rows: np.ndarray | None = None) -> Instances:
        """Return all rows with these ``labels [N]``, or only some that are :meth:`in_order`."""
        if rows is None and (np.diff(self.image) < 0).any():
            rows = np.argsort(self.image, kind="stable")
        order: Any = slice(None) if rows is None else rows
        counts = np.bincount(self.image[order], minlength=len(self.sizes))
        columns = {
            key: torch.from_numpy(np.ascontiguousarray(column[order]))
            for key, column in (self._columns | {"labels": labels}).items()
        }
        masks = None
        if self._masks is not None:
            encoded = self._masks if rows is None else [self._masks[row] for row in rows.tolist()]
            ends, sized = np.cumsum(counts).tolist(), np.isfinite(self.sizes).all(1).tolist()
            masks = [CheckedMasks(encoded[a:b]) if own else encoded[a:b] for a, b, own in zip([0, *ends], ends, sized)]
        box_format = self.records.box_format if "boxes" in columns else None
        return Instances(columns, counts.tolist(), box_format, masks, image_sizes=torch.from_numpy(self.sizes))
