"""``Files``, the result of ``read``, which can say what was read."""

from __future__ import annotations

from dataclasses import dataclass

from ..protocols import Protocol
from ..structures.instances import Instances


@dataclass(frozen=True, eq=False, repr=False)
class Files:
    """What was read. Every set of predictions covers the same images as ``targets``, in the same order.

    Attributes:
        targets: The ground truth for ``update()``. ``len()`` counts images. An index, a slice or ``by_id()`` selects
            some.
        predictions: The same for each path of predictions.
        class_names: ``{id: name}``, empty if the files name none.
        protocol: The one that was named, or else that the ground truth implies, with the files' frequency groups or
            hierarchy. Where a data set has a geometry of its own, its ``iou_type`` is the one that was read.
        image_ids: The id of each image.
        file_names: The name of each image, as the ground truth has it.
        description: A few lines on each side's format and counts, and on how they were paired. Printing shows it.
    """

    targets: Instances
    predictions: list[Instances]
    class_names: dict[int, str]
    protocol: Protocol
    image_ids: list[int | str]
    file_names: list[str]
    description: str = ""

    def __repr__(self) -> str:
        return self.description

    @property
    def preds(self) -> Instances:
        """The first set of predictions."""
        if not self.predictions:
            raise ValueError("No predictions were read. Pass their path to read() after the ground truth's.")
        return self.predictions[0]


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 class" or "1,203 classes"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"
