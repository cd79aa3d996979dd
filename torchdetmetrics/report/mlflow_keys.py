"""Makes metric keys fit for MLflow, whose Lightning logger deletes the characters that it does not know."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import urlparse

from ..analysis.results import Results, geometry_prefix

_UNKNOWN = re.compile(r"[^a-zA-Z0-9_/. -]")
_LONGEST_CLASS_NAME = 160  # MLflow's keys end at 250 characters.


def is_mlflow(logger: Any) -> bool:
    """Return whether this is MLflow's logger, from either Lightning package."""
    return any(kind.__name__ == "MLFlowLogger" for kind in type(logger).__mro__)


class MlflowKeys:
    """Renames the keys of ``compute()`` so that MLflow keeps a separate series for each, given these classes."""

    def __init__(self, tracking_uris: Iterable[str], results: Sequence[Results]) -> None:
        # A store in a folder makes a file of each key, so it cannot hold both "val_map" and "val_map/boat".
        addresses = map(urlparse, tracking_uris)
        separator = "_per_class/" if any(a.scheme == "file" or len(a.scheme) < 2 for a in addresses) else "/"
        self._per_class: dict[str, tuple[str, str]] = {}
        for each in results:
            index, before = each.index, geometry_prefix(each.plan.geometry.name, each.settings)
            names = _class_names(dict(zip(index.class_ids, map(str, index.class_keys))))
            for text, key in each.summary.per_class.items():
                assert key.class_index is not None
                self._per_class[before + text] = before + key.name, separator + names[key.class_index]

    def key(self, prefix: str, key: str) -> str:
        """Return the name for one key of ``compute()``."""
        statistic, of_class = self._per_class.get(key, (key, ""))
        return mlflow_text(prefix + statistic) + of_class


def mlflow_text(text: str) -> str:
    """Spell out each character that would be deleted, so that different prefixes and area names stay different."""
    return _UNKNOWN.sub(lambda match: f"u{ord(match[0]):04x}", text)


def _class_names(names: dict[int, str]) -> list[str]:
    """Return for each class id a distinct name that MLflow keeps as it is. A name that had to change gains the id."""
    folders = {name[:end] for name in names.values() for end, character in enumerate(name) if character == "/"}

    def fit(name: str) -> bool:
        is_path = posixpath.normpath(f"key/{name}") == f"key/{name}" and name not in folders
        return is_path and len(name) <= _LONGEST_CLASS_NAME and not _UNKNOWN.search(name)

    taken, result = set(filter(fit, names.values())), []
    for class_id, name in names.items():
        if not fit(name):
            name = " ".join(_UNKNOWN.sub("", name).replace("/", " ")[:_LONGEST_CLASS_NAME].split())
            name = f"{name} {class_id}".lstrip()
            while name in taken:
                name += "_"
            taken.add(name)
        result.append(name)
    return result
