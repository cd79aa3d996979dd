"""The rule for a data set in which each image was checked for some classes only, as in LVIS and Open Images."""

from __future__ import annotations

import torch

from ..ops.indexing import lookup, nonzero_rows, small_numbers, take
from ..structures.instances import CLASS_LISTS
from .status import Chunk, Rule, Status


class Federated(Rule):
    """A detection can be a false positive only if its image has objects of its class, or was checked for it.

    Args:
        checked: The keys of the lists of further classes that an image was checked for.
        incomplete: Those of the lists of classes that are not fully labeled, and so have no false positives.
    """

    def __init__(
        self, checked: tuple[str, ...] = CLASS_LISTS[:1], incomplete: tuple[str, ...] = CLASS_LISTS[1:]
    ) -> None:
        self.checked, self.class_lists = checked, (*checked, *incomplete)

    def detection_status(self, chunk: Chunk, objects: Status) -> Status:
        lists = [chunk.targets.class_lists[key] for key in self.class_lists]
        listed = [side.columns["labels"].long() for side in lists]
        low, high = torch.stack(torch.cat([*listed, chunk.object_image.new_zeros(1)]).aminmax()).tolist()
        if low < -1:
            raise ValueError(
                f"targets: expected class ids from 0 up in {' and '.join(self.class_lists)}, found {low}. "
                "Mark padding with -1."
            )
        listed_images = [side.image_of_rows() for side in lists]
        if low < 0:
            rows = [nonzero_rows(each >= 0) for each in listed]
            listed, listed_images = list(map(take, listed, rows)), list(map(take, listed_images, rows))
        labels = [chunk.preds.columns["labels"], chunk.targets.columns["labels"], *listed]
        classes, numbers = small_numbers(labels, max(chunk.label_bound, high + 1))
        images = [chunk.detection_image, chunk.object_image, *listed_images]
        detected, present, *keys = (image * classes + own for own, image in zip(numbers, images))
        if objects.excluded is not None:
            present = take(present, nonzero_rows(~objects.excluded))
        bound, checked = len(chunk.targets) * classes, len(self.checked)
        ignored = lookup(detected, torch.cat([present, *keys[:checked]]), bound)[2] == 0
        for incomplete in keys[checked:]:
            ignored |= lookup(detected, incomplete, bound)[2] > 0
        return Status(ignored=ignored)
