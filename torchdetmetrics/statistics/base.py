"""What a statistic declares and provides. docs/extending.md shows how to write one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from torch import Tensor

from ..matching.plan import Plan
from .query import Query


class Statistic(ABC):
    """Some keys of ``compute()``. ``value``, ``interval`` and ``compare`` work on every key that is declared here.

    A statistic is computed for V weightings of the images at once: one for the plain result, and many in a bootstrap.
    Instances are immutable and can be pickled.

    Attributes:
        name: Its name in the option ``statistics``.
        needs_similarities: Whether it reads the ``similarity`` of true positives, which matching then keeps.
        has_interval: Whether a bootstrap interval of its keys means anything.
    """

    name: str
    needs_similarities = False
    has_interval = True

    @abstractmethod
    def keys(self, plan: Plan) -> Sequence[str]:
        """Return the keys that it adds for one geometry, in their order."""

    @abstractmethod
    def compute(self, query: Query) -> Mapping[str, Tensor]:
        """Return ``[V]`` values by key, NaN where undefined. Keys that are not in ``query.wanted`` may be left out."""

    def class_keys(self, plan: Plan) -> Sequence[str]:
        """Return the keys that it also has for each class, as ``<key>/<class>``."""
        return ()

    def compute_per_class(self, query: Query) -> Mapping[str, Tensor]:
        """Return ``[V, K]`` values for each of :meth:`class_keys`."""
        return {}
