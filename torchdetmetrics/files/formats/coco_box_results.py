"""Reads the usual file of results, boxes with integer image ids, without visiting a record in Python.

Decoded records that hold only floats all have the same layout in MessagePack, from which NumPy reads whole columns.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from ..disk import checked, with_progress
from ..records import Records, factorize
from .coco_schema import cut_between_records

_EXACT = 1 << 53  # Floats hold every integer below this.
_SHORTEST_RECORD = len('{"image_id":0,"category_id":0,"score":0,"bbox":[0,0,0,0]}')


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


def _layout() -> tuple[int, list[int]]:
    """Return the size of an encoded record, and where each of its numbers lies, by looking for those of a sample."""
    sample = msgspec.msgpack.encode(_Result(0.1, 0.2, 0.3, _Box(0.4, 0.5, 0.6, 0.7)))
    return len(sample), [sample.index(np.array(tenths / 10, ">f8").tobytes()) for tenths in range(1, 8)]


def _columns(path: Path) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the image ids, category ids and scores as ``[3, N]`` and the ``[N, 4]`` boxes, if all records fit."""
    decoder, encoder, (size, offsets) = msgspec.json.Decoder(list[_Result]), msgspec.msgpack.Encoder(), _layout()
    room, count, packed = checked(path, "JSON").stat().st_size // _SHORTEST_RECORD, 0, bytearray()
    numbers, boxes = np.empty((3, room)), np.empty((room, 4))  # The room that is never touched takes no memory.
    for piece in with_progress(cut_between_records(path), "pieces"):
        rows = []
        with suppress(msgspec.DecodeError, ValueError, RecursionError):
            rows = decoder.decode(piece)
        if not 0 < len(rows) <= room - count:
            return None
        encoder.encode_into(rows, packed)
        first = len(packed) - len(rows) * size
        for column, offset in zip((*numbers, *boxes.T), offsets):
            column[count : count + len(rows)] = np.ndarray(len(rows), ">f8", packed, first + offset, (size,))
        count += len(rows)
    return numbers[:, :count], boxes[:count]


def box_results(path: Path) -> Records | None:
    """Return the records of a JSON list of such results. Anything else gives ``None``, faults included."""
    if (columns := _columns(path)) is None:
        return None
    (image_ids, labels, scores), boxes = columns
    heads = np.flatnonzero(np.concatenate([[True], image_ids[1:] != image_ids[:-1]]))
    image_ids = image_ids[heads]
    if labels.min() < 0 or max(labels.max(), np.abs(image_ids).max()) >= _EXACT:
        return None
    whole_ids, whole_labels = image_ids.astype(np.int64), labels.astype(np.int64)
    if (whole_ids != image_ids).any() or (whole_labels != labels).any():
        return None
    images, numbers = factorize(whole_ids.tolist())
    image, shapes = np.repeat(numbers, np.diff(heads, append=len(labels))), {"boxes": boxes, "scores": scores}
    return Records(path=path, images=images, image=image, labels=whole_labels, columns=shapes, box_format="xywh")
