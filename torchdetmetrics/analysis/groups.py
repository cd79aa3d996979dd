"""Splits results into groups of images, such as cameras or sites, that share one score threshold."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from ..ops.arguments import as_python
from .results import Results


def split(results: Results, groups: Any) -> dict[Hashable, Results]:
    """Return the results of each group, in ascending order, all at the score threshold of the whole set.

    Images without a group are left out, and so are ids that were not evaluated.
    """
    ids = results.image_ids.tolist()
    if hasattr(groups, "items"):  # The number 7 and the text "7" are one id.
        by_text: dict[str, Any] = {}
        for image_id, group in groups.items():  # A Series may hold an id several times.
            earlier = by_text.setdefault(str(as_python(image_id)), group)
            if earlier is not group and str(earlier) != str(group):
                raise ValueError(
                    f"group_by(): expected one group for image {image_id}, found {earlier!r:.40} and then "
                    f"{group!r:.40}. Keep one row for each image. For groups that overlap, call subset() for each."
                )
        of_images = [by_text.get(str(image_id)) for image_id in ids]
    elif callable(groups):
        of_images = list(map(groups, ids))
    else:
        raise TypeError(f"group_by(): expected {{image_id: group}} or a function of the id, found {groups!r:.80}.")
    members: dict[Hashable, list[int]] = {}
    for position, group in enumerate(map(as_python, of_images)):
        if not isinstance(group, Hashable):
            raise TypeError(
                f"group_by(): expected one group for image {ids[position]!r}, found {group!r:.80}. Pass a name, a "
                "number or a tuple. For groups that overlap, call subset() for each."
            )
        if group is not None and (group == group) is True:  # NaN and pandas' NA stand for none.
            members.setdefault(group, []).append(position)
    if not members:
        given = f" Its keys are such as {[*groups.keys()][:3]}." if hasattr(groups, "keys") else ""
        raise ValueError(f"group_by(): expected groups for image ids such as {ids[:3]}, found none.{given}")
    settings = replace(results.settings, score_threshold=results.score_threshold)
    matches = replace(results.matches, ids=results.image_ids)
    try:
        order = sorted(members)  # type: ignore[type-var]
    except TypeError:
        order = sorted(members, key=str)
    return {
        group: Results(matches.select_images(np.array(members[group])), settings, results.plan_index) for group in order
    }
