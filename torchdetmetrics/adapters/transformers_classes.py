"""Pairs a transformers model's ``id2label`` with the categories of a ground truth."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def label_names(model: Any) -> dict[int, str]:
    """Return the ``id2label`` of the outermost module that has one, or nothing."""
    for module in model.modules():
        if names := getattr(getattr(module, "config", None), "id2label", None):
            return {int(label): name for label, name in names.items()}
    return {}


def category_ids_by_name(labels: Mapping[int, str], categories: Mapping[int, str]) -> dict[int, int] | None:
    """Return the category id of each of the model's labels, or ``None`` if the labels are the ids themselves.

    A label that the ground truth has no category for gets -1, which drops its detections, as pycocotools does.

    Raises:
        ValueError: The numbers differ, and the names do not say how.
    """
    ids = {name: category for category, name in categories.items()}
    shared = {label: name for label, name in labels.items() if name in ids}
    agree = all(categories.get(label) == name for label, name in shared.items())
    if not labels or (agree and (shared or categories.keys() <= labels.keys())):
        return None
    unpaired = [name for name in ids if name not in shared.values()]
    if len(ids) == len(categories) and (len(shared) == len(labels) or not unpaired):
        return {label: ids.get(name, -1) for label, name in labels.items()}
    cause = f"the model has no label named {unpaired[0]!r}" if unpaired else "two categories have one name"
    raise ValueError(
        f"ground_truth: its category ids ({min(categories)} to {max(categories)}) are not the labels of the model's "
        f"id2label ({min(labels)} to {max(labels)}), and names cannot pair them, since {cause}. Pass category_ids, "
        "the category id of each label. If the model numbers the categories in their order, that is their sorted ids."
    )
