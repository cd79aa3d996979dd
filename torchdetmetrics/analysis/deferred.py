"""A dict whose costly entries are made only when they are needed."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, Self

_USES_ALL_ENTRIES = (
    *("__contains__", "__delitem__", "__eq__", "__ior__", "__iter__", "__len__", "__ne__", "__or__", "__repr__"),
    *("__reversed__", "__ror__", "__setitem__", "clear", "copy", "get", "items", "keys", "pop", "popitem"),
    *("setdefault", "update", "values"),
)


class DeferredDict(dict):
    """It is a ``dict`` to every caller, and an ordinary one once it is copied or pickled."""

    _make: Callable[[], Mapping[Any, Any]] | None = None

    @classmethod
    def of(cls, make: Callable[[], Mapping[Any, Any]], **ready: Any) -> Self:
        """Return the ``ready`` entries, and those of ``make()``, which is called when more than these is asked for."""
        result = cls(ready)
        result._make = make
        return result

    @property
    def pending(self) -> bool:
        """Whether the deferred entries are yet to be made."""
        return self._make is not None

    def _fill(self) -> None:
        if self._make is not None:
            dict.update(self, self._make())
            self._make = None

    def __missing__(self, key: Any) -> Any:
        if not self.pending:
            raise KeyError(key)
        self._fill()
        return self[key]

    def __bool__(self) -> bool:
        return bool(dict.__len__(self) or len(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return OrderedDict, (), None, None, iter(self.items())  # torch.load refuses a call of dict itself.


def _after_filling(name: str) -> Callable[..., Any]:
    def method(self: DeferredDict, *args: Any, **kwargs: Any) -> Any:
        for each in (self, *args):
            if isinstance(each, DeferredDict):
                each._fill()
        return getattr(dict, name)(self, *args, **kwargs)

    return method


for _name in _USES_ALL_ENTRIES:
    setattr(DeferredDict, _name, _after_filling(_name))
