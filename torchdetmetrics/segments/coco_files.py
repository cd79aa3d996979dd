"""Scores COCO's panoptic format: a JSON file that lists each image's segments, and a folder of PNG files of ids."""

from __future__ import annotations

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from pathlib import Path, PurePath
from typing import Any

import msgspec
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..exceptions import warn
from ..files.disk import read_bytes, with_progress
from ..ops.devices import no_grad_no_autocast, working_device
from .categories import Categories
from .maps import Maps, read_lists
from .outcomes import judge
from .quality import Quality
from .state import SegmentAccumulator

AnyPath = str | PathLike[str]
_BATCH_IMAGES = 16


class _Annotation(msgspec.Struct):
    image_id: int | str
    file_name: str
    segments_info: list[dict[str, Any]]


class _Category(msgspec.Struct):
    id: int
    isthing: int | bool
    name: str | None = None


class _Predictions(msgspec.Struct):
    annotations: list[_Annotation]


class _Truth(_Predictions):
    categories: list[_Category]


def quality_of_files(
    truth: AnyPath, predictions: AnyPath, truth_folder: AnyPath | None, prediction_folder: AnyPath | None, device: Any
) -> tuple[Quality, dict[int, str]]:
    """Return the sums and the categories' names. By default a folder has its file's name without the suffix."""
    truth, predictions, device = Path(truth), Path(predictions), working_device(torch.device(device))
    document = _decoded(truth, _Truth)
    true, predicted = _by_id(truth, document), _by_id(predictions, _decoded(predictions, _Predictions))
    if missing := [each for each in true if each not in predicted]:
        raise ValueError(
            f"{predictions}: expected a prediction for each image of {truth.name}, found none for {len(missing)} of "
            f"{len(true)}, such as image_id {missing[0]!r}."
        )
    if len(predicted) > len(true):
        warn(f"{predictions}: {len(predicted) - len(true)} images are not in {truth.name}, and are left out.")
    things, stuffs = ([each.id for each in document.categories if bool(each.isthing) == kind] for kind in (True, False))
    accumulator, ids = SegmentAccumulator(Categories(things, stuffs)), list(true)
    sides = [(predictions, prediction_folder, predicted), (truth, truth_folder, true)]
    for path, _, own in sides:
        _check_categories(path, [own[each] for each in ids], {*things, *stuffs})
    with ThreadPoolExecutor(torch.get_num_threads()) as pool, no_grad_no_autocast(inference=True):
        for first in with_progress(range(0, len(ids), _BATCH_IMAGES), "batches"):
            preds, target = (
                _maps(path, folder, [own[each] for each in ids[first : first + _BATCH_IMAGES]], own is true, pool)
                for path, folder, own in sides
            )
            accumulator.extend([judge(preds, target, accumulator.categories, device)])
    return accumulator.quality(), {each.id: each.name for each in document.categories if each.name}


def _decoded(path: Path, kind: type) -> Any:
    try:
        return msgspec.json.decode(read_bytes(path, "JSON").removeprefix(b"\xef\xbb\xbf"), type=kind)
    except msgspec.DecodeError as error:
        raise ValueError(f"{path}: expected COCO's panoptic JSON, found this: {error}.") from None


def _by_id(path: Path, document: _Predictions) -> dict[int | str, _Annotation]:
    by_id = {each.image_id: each for each in document.annotations}
    if len(by_id) < len(document.annotations):
        image_id, count = Counter(each.image_id for each in document.annotations).most_common(1)[0]
        raise ValueError(f"{path}: expected one annotation for each image, found {count} for image_id {image_id!r}.")
    return by_id


def _check_categories(path: Path, annotations: list[_Annotation], known: set[int]) -> None:
    for annotation in annotations:
        for segment in annotation.segments_info:
            if not isinstance(category := segment.get("category_id"), (int, float)) or category not in known:
                raise ValueError(
                    f"{path}, image_id {annotation.image_id!r}: expected a 'category_id' among the truth's "
                    f"'categories', found {category!r:.40}."
                )


def _maps(
    path: Path, folder: AnyPath | None, annotations: list[_Annotation], true: bool, pool: ThreadPoolExecutor
) -> Maps:
    def place(image: int) -> str:
        return f"{path}, image_id {annotations[image].image_id!r}"

    folder = Path(folder or path.with_suffix(""))
    if not folder.is_dir():
        raise ValueError(f"{folder}: expected the folder of the PNG files of {path.name}, found none. Name the folder.")
    for image, name in enumerate(PurePath(each.file_name) for each in annotations):
        if name.anchor or ".." in name.parts:
            raise ValueError(f"{place(image)}: expected a 'file_name' within {folder}, found {str(name)!r}.")
    values = list(pool.map(_ids, [folder / each.file_name for each in annotations]))
    return Maps(values, read_lists([each.segments_info for each in annotations], place, with_areas=true), place)


def _ids(file: Path) -> Tensor:
    """Return ``[height, width, 1]`` R + 256 G + 65536 B. Pillow holds a pixel as these bytes and a fourth."""
    try:
        with Image.open(file, formats=["PNG"]) as picture:
            if picture.mode not in ("RGB", "RGBA", "P"):
                raise ValueError(f"{file}: expected ids as R + 256 G + 65536 B, found the mode {picture.mode}.")
            colors = picture if picture.mode == "RGB" else picture.convert("RGB")
            words = np.frombuffer(colors.tobytes("raw", "RGBX"), "<i4")
            return torch.from_numpy((words & 0xFFFFFF).reshape(picture.height, picture.width, 1))
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError(f"{file}: expected a PNG file, found this: {error}.") from None
