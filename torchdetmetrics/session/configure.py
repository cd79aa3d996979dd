"""Turns a door's options into settings and ground truths, since a file supplies the defaults of some options."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..config.options import Options
from ..config.settings import Settings
from ..ops.arguments import as_category_ids
from ..state.accumulator import Accumulator
from ..state.ground_truth import GroundTruth
from ..structures.instances import POSITIVE_CLASSES


def configure(options: Options, caller: str, sources: Sequence[Any]) -> tuple[Settings, list[GroundTruth]]:
    """Return the settings of the options that a user passed to ``caller``, and the ground truth of each source.

    The first source supplies the class names, the protocol and its geometry, unless the options name others. What it
    says of its classes also reaches a protocol that they name.
    """
    own: Any = {name: value for name, value in options.items() if name not in ("ground_truth", "category_ids")}
    named, category_ids = own.get("protocol"), options.get("category_ids")
    # Which box formats are valid depends on the geometry, which a file may yet decide.
    waiting = ("box_format", "target_box_format") if sources and own.get("iou_type") is None else ()
    box_formats = {name: own.pop(name) for name in waiting if name in own}
    settings = Settings.of(own, caller)
    if not sources:
        if category_ids is not None:
            raise ValueError("category_ids maps labels to those of a ground_truth, and there is none. Pass both.")
        return settings, []
    from ..files import Files
    from ..files.ground_truth import load_ground_truth, read_ground_truth
    from ..files.implied import named_protocol, with_classes_of

    if category_ids is not None and settings.class_names and not settings.class_agnostic:
        by_position = not isinstance(options["class_names"], Mapping)
        names = _by_category_id(settings.names, as_category_ids("category_ids", category_ids), by_position)
        settings = replace(settings, class_names=names)
    loaded = [read_ground_truth(source, settings, named) for source in sources]
    protocol, class_names = settings.protocol, settings.class_names
    if isinstance(first := loaded[0], Files):
        protocol, class_names = first.protocol, class_names or first.class_names or None
        if first is sources[0] and named != protocol.name and (other := named_protocol(named)):
            geometries = [plan.geometry for plan in settings.plans]
            protocol = with_classes_of(protocol, other, geometries, settings.class_agnostic)
    elif POSITIVE_CLASSES in first.class_lists and named is None:
        raise ValueError(
            "ground_truth: Open Images' targets do not hold the hierarchy of classes. Pass the whole result of read(), "
            "or its protocol too."
        )
    elif first.class_lists and named is None:
        protocol = "lvis"
    settings = replace(settings, protocol=protocol, class_names=class_names, **box_formats)
    return settings, [load_ground_truth(each, settings, category_ids) for each in loaded]


def _by_category_id(names: dict[int, str], ids: dict[int, int], by_position: bool) -> dict[int, str]:
    """Return class names by category id. A list goes with the labels, and a dict with whichever its keys fit."""
    mapped = {ids[label]: name for label, name in names.items() if label in ids}
    fits_labels, fits_ids = (
        by_position or names.keys() <= ids.keys(),
        not by_position and names.keys() <= {*ids.values()},
    )
    if fits_labels == fits_ids and mapped != names:
        raise ValueError(
            "class_names: beside category_ids, its keys could be the predicted labels or the category ids. Pass a list "
            "in the order of the labels, or leave it out to use the ground truth's names."
        )
    return mapped if fits_labels else names


def new_accumulator(options: Options, caller: str) -> Accumulator:
    """Return an empty accumulator for the options of a door that scores one data set."""
    given = options.get("ground_truth")
    settings, truths = configure(options, caller, [] if given is None else [given])
    return Accumulator(settings, ground_truth=truths[0] if truths else None)
