"""Settles the protocol and the geometry, from what the user names and what the files imply."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..config.settings import Settings
from ..geometry.base import Geometry, ShapeKind
from ..geometry.keypoints import Keypoints
from ..geometry.ultralytics_oks import UltralyticsOKS
from ..protocols import COCO, Protocol
from ..registries import FORMATS, GEOMETRIES, PROTOCOLS
from .class_names import Skeleton
from .detect import Detected
from .formats.base import ReadOptions
from .records import Records


def named_protocol(given: str | Protocol | None) -> Protocol | None:
    """Return the protocol that the user gives, if any, by name or as data."""
    if given is None or isinstance(given, Protocol):
        return given
    if given not in PROTOCOLS:
        raise ValueError(f"protocol: expected one of {list(PROTOCOLS)} or a Protocol, found {given!r}.")
    return PROTOCOLS[given]


def geometry_of(iou_type: str | Geometry, protocol: Protocol | None) -> Geometry:
    """Return the one geometry that files are read for, as the protocol measures it."""
    plans = Settings(iou_type=iou_type, protocol=protocol or "coco").plans
    readable = {kind for each in FORMATS.values() for kind in each.shape_kinds}
    if len(plans) > 1 or plans[0].geometry.shape_kind not in readable:
        raise ValueError(f"read(iou_type): expected one geometry of {sorted(readable)}, found {iou_type!r}.")
    return plans[0].geometry


def settle(
    read_truth: Callable[[ShapeKind], Records],
    iou_type: str | Geometry | None,
    truth: Detected,
    preds: Sequence[Detected],
    options: ReadOptions,
    class_agnostic: bool,
) -> tuple[Records, Geometry, Protocol]:
    """Return the objects, the geometry and the protocol. A ground truth that asks for other shapes is read again."""

    def geometry_under(protocol: Protocol) -> Geometry:
        return geometry_of(iou_type or _default_iou_type(protocol, truth, preds, options), protocol)

    first = geometry_under(options.protocol or COCO)
    objects = read_truth(first.shape_kind)
    implied = truth.format.protocol(objects)
    protocol = options.protocol or implied
    geometry = geometry_under(protocol)
    if options.protocol:
        protocol = with_classes_of(implied, protocol, [geometry], class_agnostic)
    elif protocol.iou_type == "keypoints" != geometry.shape_kind:  # A protocol for poses is not meant for their boxes.
        protocol = COCO
    if (
        geometry.name != protocol.iou_type
        and geometry.name in GEOMETRIES
        and (protocol.iou_type != "bbox" or not iou_type)
    ):
        protocol = protocol.replace(iou_type=geometry.name)
    return objects if geometry.shape_kind == first.shape_kind else read_truth(geometry.shape_kind), geometry, protocol


def _default_iou_type(protocol: Protocol, truth: Detected, preds: Sequence[Detected], options: ReadOptions) -> str:
    """Return the protocol's geometry, unless the files have only upright boxes, or only points."""
    if truth.format.shape_kinds == ("points",) and protocol.iou_type == "bbox":
        return "center"
    if protocol.iou_type == "bbox":
        return "bbox"
    options = replace(options, shape_kind=geometry_of(protocol.iou_type, protocol).shape_kind)
    upright = (each.format.only_upright(each.path, replace(options, document=each.document)) for each in preds)
    return "bbox" if options.shape_kind in ("rotated boxes", "keypoints") and any(upright) else protocol.iou_type


def under_skeleton(
    skeleton: Skeleton, objects: Records, iou_type: str | Geometry | None, protocol: Protocol
) -> tuple[Geometry, Protocol]:
    """Return the geometry and the protocol with the sigmas of a data set's YAML file, unless the user has given any."""
    sigmas = skeleton.sigmas()
    protocol = _with_sigmas(protocol, sigmas)
    geometry = geometry_of(iou_type or protocol.iou_type, protocol)
    if sigmas and getattr(geometry, "sigmas", None) == sigmas:
        objects.notes.append(f"sigmas from {skeleton.source}")
    return geometry, protocol


def _with_sigmas(protocol: Protocol, sigmas: Sequence[float]) -> Protocol:
    """Return a protocol whose OKS has these sigmas in place of the default ones."""
    own = geometry_of("keypoints", protocol) if sigmas else None
    if not isinstance(own, Keypoints) or own not in GEOMETRIES.values():
        return protocol
    return protocol.replace(geometries=[replace(own, sigmas=sigmas), *protocol.geometries])


def with_classes_of(implied: Protocol, named: Protocol, geometries: Sequence[Geometry], agnostic: bool) -> Protocol:
    """Return a named protocol with what the files say of their classes, where it has nothing of its own."""
    changes: dict[str, object] = {}
    for geometry in implied.geometries:
        if type(geometry) in (Keypoints, UltralyticsOKS):
            named = _with_sigmas(named, geometry.sigmas)
    if implied.class_frequencies and named.class_frequencies is None and not agnostic:
        changes["class_frequencies"] = implied.class_frequencies
    takes_parents = not agnostic and all(each.shape_kind != "masks" for each in geometries)
    already_copied = implied.class_parents == {}
    if already_copied or (implied.class_parents and named.class_parents is None and takes_parents):
        changes["class_parents"] = implied.class_parents
    return named.replace(**changes) if changes else named
