"""Turns a door's options into settings and ground truths, since a file supplies the defaults of some options."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..config.options import Options
from ..config.settings import Settings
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


def new_accumulator(options: Options, caller: str) -> Accumulator:
    """Return an empty accumulator for the options of a door that scores one data set."""
    given = options.get("ground_truth")
    settings, truths = configure(options, caller, [] if given is None else [given])
    return Accumulator(settings, ground_truth=truths[0] if truths else None)
