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


def configure(options: Options, caller: str, sources: Sequence[Any]) -> tuple[Settings, list[GroundTruth]]:
    """Return the settings of the options that a user passed to ``caller``, and the ground truth of each source.

    The first source supplies the class names and the protocol, unless the options name others.
    """
    own: Any = {name: value for name, value in options.items() if name not in ("ground_truth", "category_ids")}
    settings, category_ids = Settings.of(own, caller), options.get("category_ids")
    if not sources:
        if category_ids is not None:
            raise ValueError("category_ids maps labels to those of a ground_truth, and there is none. Pass both.")
        return settings, []
    from ..files import Files
    from ..files.ground_truth import load_ground_truth, read_ground_truth

    if category_ids is not None and settings.class_names and not settings.class_agnostic:
        by_position = not isinstance(options["class_names"], Mapping)
        names = _by_category_id(settings.names, as_category_ids("category_ids", category_ids), by_position)
        settings = replace(settings, class_names=names)
    loaded = [read_ground_truth(source, [plan.geometry for plan in settings.plans]) for source in sources]
    if isinstance(first := loaded[0], Files):
        implied = options.get("protocol") in (None, first.protocol.name)
        settings = replace(
            settings,
            protocol=first.protocol if implied else settings.protocol,
            class_names=settings.class_names or first.class_names or None,
        )
    elif first.class_lists and options.get("protocol") is None:
        settings = replace(settings, protocol="lvis")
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
