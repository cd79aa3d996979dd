"""The results of some images or classes, from the same matches."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..ops.arguments import as_list
from ..ops.devices import upload
from ..ops.indexing import nonzero_rows, take, tally
from .results import ClassKey, Results


def subset(results: Results, image_ids: Iterable[int | str] | None, classes: Iterable[ClassKey] | None) -> Results:
    """Return the results of these images and classes. ``None`` stands for all."""
    index, settings = results.index, results.settings
    matches = replace(results.matches, ids=results.image_ids)
    if classes is not None:
        indexes = [index.class_index(key) for key in as_list(classes)]
        chosen = upload(np.isin(np.arange(index.class_count), indexes), index.device)
        rows, object_rows = (nonzero_rows(take(chosen, of.int())) for of in (index.detection_class, index.object_class))
        images = replace(
            matches.images,
            detections=tally(take(index.detection_image, rows), len(matches.images)).int(),
            objects=tally(take(index.object_image, object_rows), len(matches.images)).int(),
        )
        matches = matches.select_rows(rows, object_rows, images)
        named = {index.class_ids[each]: key for each in indexes if isinstance(key := index.class_keys[each], str)}
        settings = replace(settings, class_names=named)
    if image_ids is not None:
        matches = matches.select_images(_positions(as_list(image_ids), results.image_ids))
    return Results(matches, settings, results.plan_index)


def _positions(wanted: list, ids: np.ndarray) -> np.ndarray:
    """Return the ascending positions of the ``wanted`` ids among ``ids``, and raise for an unknown one."""
    if any(isinstance(each, bool) for each in wanted):
        raise TypeError("image_ids: expected ids, found flags. Pass np.array(evaluation.image_ids)[flags].")
    wanted, known = list(map(str, wanted)) if ids.dtype.kind == "U" else wanted, set(ids.tolist())
    for each in wanted:
        if not isinstance(each, (str, int, float)) or each not in known:
            raise ValueError(f"image_ids: expected ids such as {ids[:3].tolist()}, found {each!r:.80}.")
    return np.flatnonzero(np.isin(ids, wanted))
