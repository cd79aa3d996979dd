"""Says so when an option applies to none of the files, so that it is never passed over in silence."""

from __future__ import annotations

from ..exceptions import warn
from ..registries import FORMATS
from .companions import Companions
from .detect import Detected
from .formats.label_folders import split_among
from .spelling import option


def check_columns(sources: list[Detected], prefix: str, columns: str | None, format: str | None) -> None:
    """Warn of columns that no file of a side has, and raise if its stated format has others.

    The ``prefix`` is that of the side's options.
    """
    if columns and sources and all("columns" in each.format.unused_options for each in sources):
        problem = (
            f"{sources[0].path}: {option(prefix + 'columns')} does not apply to the {sources[0].format.name} format."
        )
        if format:
            raise ValueError(
                f"{problem} Leave it out or, to read those columns, leave out {option(prefix + 'format')}."
            )
        warn(f"{problem} Leave it out.")


def check_companions(truth: Detected, companions: Companions) -> None:
    """Raise for a further file of the ground truth that its format does not have."""
    for name in companions.stated:
        if name not in truth.format.companions:
            owners = " or ".join(each.name for each in FORMATS.values() if name in each.companions)
            raise ValueError(
                f"{truth.path}: {option(name)} goes with the {owners} format, found {truth.format.name}. Leave it out."
            )


def check_split(truth: Detected, preds: list[Detected], split: str | None) -> None:
    """Object to a split if the ground truth is one file of another name. Folders of predictions may use it."""
    if not split or "split" not in truth.format.unused_options:
        return
    if not any(split_among(split, [name]) for name in (truth.path.stem, *truth.path.absolute().parts[-3:])):
        problem = f"{truth.path}: it is read whole, so {option('split', split)} chooses nothing in it."
        if all("split" in each.format.unused_options for each in preds):
            raise ValueError(f"{problem} Leave it out, and name the file of that split.")
        warn(f"{problem} Check that it is the file of that split.")
