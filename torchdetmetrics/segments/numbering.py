"""Finds the segments of one side of a histogram, and the segment that each of its rows belongs to."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .categories import VOID, Categories
from .maps import Maps

_VOID_IDS = (0, -1)  # unless they are listed: EoMT numbers its segments from 0


class Segments(NamedTuple):
    """The segments of a batch, image after image and within one in the order of any list."""

    image: np.ndarray
    label: np.ndarray
    crowd: np.ndarray
    stated_area: np.ndarray  # -1 if the pixels are to be counted
    of_row: np.ndarray  # [rows of the histogram] the row's segment, or VOID


def find_segments(maps: Maps, image: np.ndarray, values: np.ndarray, categories: Categories, true: bool) -> Segments:
    """Return the segments of the ``true`` or the predicted maps, which have these ``values`` in these images.

    Raises:
        ValueError: A map and its list do not agree, or a predicted category is unknown and that is not allowed.
    """
    if maps.listed is None:
        own_image, category, instance = image, values[:, 0], values[:, 1]
        crowd, merged, area = np.zeros_like(image), np.ones_like(image), np.full_like(image, -1)
    else:
        own_image, instance, category, crowd, merged, area = maps.listed
    label = categories.labels(category)
    known = np.flatnonzero(label != VOID)
    if len(known) < len(label) and not (true or categories.allow_unknown):
        raise ValueError(
            f"{maps.place(own_image[label == VOID][0])}: Unknown categories found: "
            f"{np.unique(category[label == VOID]).tolist()!r:.80}. Expected those of `things` and `stuffs`. To take "
            "others as void, pass allow_unknown_preds_category=True."
        )
    merged = (merged > crowd) & (label >= len(categories.things))
    own_number = instance if maps.listed is None else np.arange(len(label))
    first, number = _distinct([each[known] for each in (own_image, merged, np.where(merged, 0, own_number), label)])
    of_entry = np.full(len(label) + 1, VOID)
    of_entry[known], first = number, known[first]
    entry = slice(-1) if maps.listed is None else _listed_entries(maps, image, values[:, 0], true)
    return Segments(own_image[first], label[first], crowd[first] > 0, area[first], of_entry[entry])


def _distinct(columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return where each distinct row first stands, in ascending order of the rows, and each row's place among those."""
    order = np.lexsort(columns[::-1])
    ordered = np.stack(columns)[:, order]
    new = np.ones(len(order), dtype=bool)
    new[1:] = (ordered[:, 1:] != ordered[:, :-1]).any(0)
    number = np.empty_like(order)
    number[order] = np.cumsum(new) - 1
    return order[new], number


def _listed_entries(maps: Maps, image: np.ndarray, ids: np.ndarray, true: bool) -> np.ndarray:
    """Return where each id of an image stands in ``maps.listed``, or ``VOID``."""
    assert maps.listed is not None
    listed_image, listed_ids = maps.listed[:2]
    first, number = _distinct([np.concatenate([listed_image, image]), np.concatenate([listed_ids, ids])])
    entry = first[number[len(listed_ids) :]]
    entry[entry >= len(listed_ids)] = VOID
    if len(stray := np.flatnonzero((entry == VOID) & (ids != _VOID_IDS[0]) & (ids != _VOID_IDS[1]))):
        raise ValueError(
            f"{maps.place(image[stray[0]])}: expected each id of the map in 'segments_info', found {ids[stray[0]]} "
            "only in the map. List it, or set its pixels to 0 if they are void."
        )
    if not true and len(empty := np.flatnonzero(np.bincount(entry + 1, minlength=len(listed_ids) + 1)[1:] == 0)):
        raise ValueError(
            f"{maps.place(listed_image[empty[0]])}: expected each id of 'segments_info' in the map, found "
            f"{listed_ids[empty[0]]} only in the list. Leave out segments that have no pixels."
        )
    return entry
