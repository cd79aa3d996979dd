"""Reads the usual file of results, boxes with integer image ids, without visiting a record in Python.

Decoded records that hold only floats all have the same layout in MessagePack, from which NumPy reads whole columns.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from ..disk import with_progress
from ..records import Records, factorize
from .coco_schema import cut_between_records

_EXACT = 1 << 53  # Floats hold every integer below this.


class _Box(msgspec.Struct, gc=False, array_like=True, forbid_unknown_fields=True):
    x: float
    y: float
    width: float
    height: float


class _Result(msgspec.Struct, gc=False, omit_defaults=True):
    image_id: float
    category_id: float
    score: float
    bbox: _Box
    file_name: None = None  # A record that has one does not fit.


def _layout() -> np.dtype:
    """Return the dtype of one encoded record, found by looking for known numbers in a sample."""
    sample = msgspec.msgpack.encode(_Result(0.1, 0.2, 0.3, _Box(0.4, 0.5, 0.6, 0.7)))
    offsets = [sample.index(np.array(tenths / 10, ">f8").tobytes()) for tenths in range(1, 8)]
    return np.dtype({"names": list("icsxywh"), "formats": [">f8"] * 7, "offsets": offsets, "itemsize": len(sample)})


def box_results(path: Path) -> Records | None:
    """Return the records of a JSON list of such results. Anything else gives ``None``, faults included."""
    decoder, encoder, layout = msgspec.json.Decoder(list[_Result]), msgspec.msgpack.Encoder(), _layout()
    parts = []
    for piece in with_progress(cut_between_records(path), "pieces"):
        rows = []
        with suppress(msgspec.DecodeError, ValueError, RecursionError):
            rows = decoder.decode(piece)
        packed = encoder.encode(rows)
        records = np.frombuffer(packed, layout, offset=len(packed) - len(rows) * layout.itemsize)
        ids = np.array([records["i"], records["c"]], dtype=np.float64)
        if not rows or np.abs(ids).max() >= _EXACT or (ids != np.floor(ids)).any() or ids[1].min() < 0:
            return None
        boxes = np.stack([records[name] for name in "xywh"], 1, dtype=np.float64)
        parts.append((*ids.astype(np.int64), records["s"].astype(np.float64), boxes))
    image_ids, labels, scores, boxes = map(np.concatenate, zip(*parts))
    heads = np.flatnonzero(np.diff(image_ids, prepend=image_ids[0] - 1))
    images, numbers = factorize(image_ids[heads].tolist())
    image, columns = np.repeat(numbers, np.diff(heads, append=len(labels))), {"boxes": boxes, "scores": scores}
    return Records(path=path, images=images, image=image, labels=labels, columns=columns, box_format="xywh")
