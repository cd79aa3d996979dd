"""What it takes to write a geometry, a statistic, a protocol or a file format outside this package.

docs/extending.md has an example of each. An object can be passed as an option as it is, or by name once it is
registered. A file format must be registered, and is then asked about every path.
"""

from __future__ import annotations

from .files.formats.base import Format, ReadOptions
from .files.records import Records, factorize
from .geometry.base import Geometry, Measurement, Overlaps
from .geometry.candidates import Pairing, Windows, candidate_pairs
from .inputs.fields import Field
from .masks.export import dense_masks
from .matching.plan import Plan
from .protocols import Protocol
from .registries import FORMATS, GEOMETRIES, PROTOCOLS, STATISTICS
from .rules.status import Chunk, Rule, Status
from .statistics.base import Statistic
from .statistics.counts import Counts
from .statistics.query import Query, TruePositives
from .structures.edges import Edges
from .structures.instances import Batch, Instances
from .structures.validity import not_finite, raise_for_bad_targets

__all__ = [
    "Batch",
    "Chunk",
    "Counts",
    "Edges",
    "Field",
    "Format",
    "Geometry",
    "Instances",
    "Measurement",
    "Overlaps",
    "Pairing",
    "Plan",
    "Protocol",
    "Query",
    "ReadOptions",
    "Records",
    "Rule",
    "Statistic",
    "Status",
    "TruePositives",
    "Windows",
    "candidate_pairs",
    "dense_masks",
    "factorize",
    "not_finite",
    "raise_for_bad_targets",
    "register",
]

_REGISTRIES = {Geometry: GEOMETRIES, Statistic: STATISTICS, Protocol: PROTOCOLS, Format: FORMATS}


def register[Extension: Geometry | Statistic | Protocol | Format](extension: Extension) -> Extension:
    """Make an instance available under its ``name`` in this process, and return it.

    Registering under a name again replaces the earlier entry, as running a notebook cell twice does. The names of the
    built-in entries are refused, since stored metrics rely on them.
    """
    registry = next((each for kind, each in _REGISTRIES.items() if isinstance(extension, kind)), None)
    if registry is None or not isinstance(getattr(extension, "name", None), str):
        kinds = ", ".join(kind.__name__ for kind in _REGISTRIES)
        raise TypeError(f"register() expected an instance of one of {kinds} with a name, found {extension!r}.")
    if extension.name in registry.built_in:
        raise ValueError(f"register(): the name {extension.name!r} is built in. Give yours another.")
    registry[extension.name] = extension
    return extension
