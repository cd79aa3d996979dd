"""LVIS's rule for a data set in which each image was checked for some classes only."""

from __future__ import annotations

import torch

from ..ops.indexing import lookup, nonzero_rows, small_numbers, take
from ..structures.instances import CLASS_LISTS
from .status import Chunk, Rule, Status


class Federated(Rule):
    """A detection can be a false positive only if its class is fully labeled in its image, or known to be absent."""

    class_lists = CLASS_LISTS

    def detection_status(self, chunk: Chunk, objects: Status) -> Status:
        lists = [chunk.targets.class_lists[key] for key in self.class_lists]
        listed = [side.columns["labels"].long() for side in lists]
        low, high = torch.stack(torch.cat([*listed, chunk.object_image.new_zeros(1)]).aminmax()).tolist()
        if low < 0:
            raise ValueError(f"targets: expected class ids from 0 up in {' and '.join(self.class_lists)}, found {low}.")
        labels = [chunk.preds.columns["labels"], chunk.targets.columns["labels"], *listed]
        classes, numbers = small_numbers(labels, max(chunk.label_bound, high + 1))
        images = [chunk.detection_image, chunk.object_image, *(side.image_of_rows() for side in lists)]
        detected, present, negative, incomplete = (image * classes + own for own, image in zip(numbers, images))
        if objects.excluded is not None:
            present = take(present, nonzero_rows(~objects.excluded))
        checked, excused = (
            lookup(detected, keys, len(chunk.targets) * classes)[2]
            for keys in (torch.cat([present, negative]), incomplete)
        )
        return Status(ignored=(checked == 0) | (excused > 0))
