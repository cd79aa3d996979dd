"""Rules that say which objects and detections count, and which take part in matching."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from ..structures.instances import Batch, Instances


def either(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    """Return the union of two sets of flags, where ``None`` flags nothing."""
    return a if b is None else b if a is None else a | b


@dataclass(frozen=True, eq=False, kw_only=True)
class Status:
    """What a rule says of the rows of one side, as ``[N]`` bool flags. ``None`` flags no row.

    Attributes:
        ignored: An ignored object is no false negative, and a detection that takes it counts neither way. An ignored
            detection is no false positive if it stays unmatched.
        excluded: These rows take no part in matching. An excluded object is ignored too.
        reusable: Any number of detections can take these objects.
        absorbing: A detection takes one of these objects only if no other that counts is free for it. If it is
            already taken, the detection counts neither way.
    """

    ignored: Tensor | None = None
    excluded: Tensor | None = None
    reusable: Tensor | None = None
    absorbing: Tensor | None = None

    def __or__(self, other: Status) -> Status:
        return Status(**{name: either(flags, getattr(other, name)) for name, flags in vars(self).items()})


@dataclass(frozen=True, eq=False, kw_only=True)
class Chunk:
    """Consecutive images as a rule sees them: D detections and G objects without padding, on one device.

    Attributes:
        preds: ``preds.columns`` has int64 ``labels``, ``scores`` and the shapes.
        targets: Likewise, with those of the rules' ``target_keys`` that some image has, and their ``class_lists``.
        detection_image: ``[D]`` the number of each detection's image within the chunk.
        object_image: ``[G]`` likewise.
        label_bound: All labels are below it.
        detection_areas: ``[D]`` float64, if the geometry has areas. A supplied ``area`` takes precedence.
        object_areas: ``[G]`` likewise.
        broken: ``[D]`` bool, the detections that cannot be measured, if there are any.
    """

    preds: Instances
    targets: Instances
    detection_image: Tensor
    object_image: Tensor
    label_bound: int
    detection_areas: Tensor | None
    object_areas: Tensor | None
    broken: Tensor | None


class Rule:
    """One of a protocol's rules on who counts. The flags of all rules are united. Instances are immutable.

    Attributes:
        target_keys: Optional keys of the targets that it reads, each with one number per object. Where an image
            lacks one that another image has, its objects get 0.
        class_lists: Keys of the targets that it requires, each with a list of class ids per image.
        image_keys: Optional keys of the targets that it reads, each with one number per image. They are in
            ``targets.image_column(key, ())``, as NaN where an image lacks one.
        needs_image_sizes: Whether the targets' ``image_size`` is read even for shapes in pixels.
    """

    target_keys: tuple[str, ...] = ()
    class_lists: tuple[str, ...] = ()
    image_keys: tuple[str, ...] = ()
    needs_image_sizes = False

    def rewrite(self, batch: Batch) -> Batch:
        """Return a changed copy of a chunk before it is measured, such as one with clipped boxes or further objects.

        The rows are those of ``Geometry.overlaps``. Masks have been measured by then, so their rows must stay.
        """
        return batch

    def range_values(self, chunk: Chunk) -> tuple[Tensor, Tensor] | None:
        """Return ``[D]`` and ``[G]`` float64 values from 0 up to which the ranges apply, if not to the areas."""
        return None

    def object_status(self, chunk: Chunk) -> Status:
        """Return what the rule says of the objects."""
        return Status()

    def detection_status(self, chunk: Chunk, objects: Status) -> Status:
        """Return what the rule says of the detections, given what all rules have said of the objects."""
        return Status()


class FlaggedObjects(Rule):
    """Ignores the objects for which a key of the targets is set, such as ``iscrowd`` or ``difficult``."""

    def __init__(self, key: str, *, reusable: bool = False, excluded: bool = False) -> None:
        self.target_keys, self.reusable, self.excluded = (key,), reusable, excluded

    def object_status(self, chunk: Chunk) -> Status:
        column = chunk.targets.columns.get(self.target_keys[0])
        flags = None if column is None else column != 0
        return Status(
            ignored=flags, excluded=flags if self.excluded else None, reusable=flags if self.reusable else None
        )


class Groups(Rule):
    """An ``iscrowd`` region is one object, which absorbs all detections inside it that find no other."""

    target_keys = ("iscrowd",)

    def object_status(self, chunk: Chunk) -> Status:
        column = chunk.targets.columns.get("iscrowd")
        return Status(absorbing=None if column is None else column != 0)


class NoEmptyShapes(Rule):
    """Leaves out every object and detection of zero area, as LVIS does. Broken detections stay false positives."""

    def object_status(self, chunk: Chunk) -> Status:
        return Status() if chunk.object_areas is None else Status(excluded=chunk.object_areas <= 0)

    def detection_status(self, chunk: Chunk, objects: Status) -> Status:
        return empty_detections(chunk)


def empty_detections(chunk: Chunk) -> Status:
    """Return the status that leaves out the detections of zero area."""
    if chunk.detection_areas is None:
        return Status()
    empty = chunk.detection_areas <= 0
    return Status(ignored=empty if chunk.broken is None else empty & ~chunk.broken, excluded=empty)
