"""The things in an env that can change, and how each is read and written in place."""

import array
import sys
import types
from collections import deque
from functools import lru_cache
from typing import Any

import numpy as np

from offtrail.core.values import attributes_of, from_bytes, set_attributes, to_bytes

CONTAINERS = list, dict, set, deque, bytearray, array.array
_ABSTRACT = "abc", "typing", "collections.abc"
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8  # of `type.__flags__`


class Holder:
    """Something whose contents `read` gives and `write` puts back.

    Attributes:
        first: Its contents when it was found.
    """

    def __init__(self, live: Any) -> None:
        self.live = live
        self.first = self.read()

    def read(self) -> Any:
        raise NotImplementedError

    def write(self, contents: Any) -> None:
        raise NotImplementedError

    def changed(self) -> bool:
        return self.read() != self.first


class Saved(Holder):
    """A generator or an env with a `state_dict`, and the module whose `get_state` and `set_state` take it."""

    def __init__(self, live: Any, module: types.ModuleType) -> None:
        self._module = module
        super().__init__(live)

    def read(self) -> bytes:
        return to_bytes(self._module.get_state(self.live), "Its state_dict")

    def write(self, contents: bytes) -> None:
        self._module.set_state(self.live, from_bytes(contents))


class Memory(Holder):
    """An array's bytes, as a flat view."""

    def read(self) -> bytes:
        return self.live.tobytes()

    def write(self, contents: bytes) -> None:
        self.live.data[:] = contents


class Items(Holder):
    """The items of one of `CONTAINERS` or of an array of objects. A dict's keys come before its values."""

    def read(self) -> list[Any]:
        return [*self.live, *self.live.values()] if isinstance(self.live, dict) else list(self.live)

    def write(self, contents: list[Any]) -> None:
        live, half = self.live, len(contents) // 2
        if isinstance(live, np.ndarray):
            live[:] = np.fromiter(contents, object, len(contents))
        elif isinstance(live, dict):
            live.clear()
            live.update(dict(zip(contents[:half], contents[half:], strict=True)))
        elif isinstance(live, array.array):
            live[:] = array.array(live.typecode, contents)
        else:
            live.clear()
            (live.update if isinstance(live, set) else live.extend)(contents)

    def changed(self) -> bool:
        now = self.read()
        return len(now) != len(self.first) or any(a is not b for a, b in zip(now, self.first, strict=True))


class Attributes(Holder):
    """The attributes of an object, or the variable of a closure.

    Attributes:
        varying: The names of those that have been seen to change.
        left: The names of those that are no part of a state.
    """

    def __init__(self, live: Any, left: frozenset[str] = frozenset()) -> None:
        self.varying, self.left = set[str](), left
        super().__init__(live)

    def read(self) -> dict[str, Any]:
        found = attributes_of(self.live)
        for name in self.left:
            found.pop(name, None)
        return found

    def write(self, contents: dict[str, Any]) -> None:
        set_attributes(self.live, contents, self.read().keys() - contents.keys())

    def changed(self) -> bool:
        return any(self.differences())

    def differences(self) -> tuple[dict[str, Any], tuple[str, ...]]:
        """The values of the attributes that vary, and the names of those of them that are not there now."""
        now, first, varying = self.read(), self.first, self.varying
        values = {
            name: value for name, value in now.items() if name in varying or first.get(name, now) is not value
        }
        varying.update(values, first.keys() - now.keys())
        return values, tuple(varying - values.keys())

    def write_differences(self, values: dict[str, Any], absent: tuple[str, ...]) -> None:
        contents = self.first | values
        for name in (*absent, *self.left):
            contents.pop(name, None)
        self.varying.update(values.keys() - self.left, absent)
        self.write(contents)

    def leave(self, names: Any) -> None:
        self.left = self.left.union(names)
        self.varying -= self.left
        self.first = {name: value for name, value in self.first.items() if name not in self.left}


@lru_cache(1024)
def is_plain(cls: type) -> bool:
    """Whether attributes are all that its objects hold.

    That is not so for a class written in C. Nor for those of Python's own library, whose objects stand for
    processes, threads, files and the like.
    """
    return (
        cls.__module__.partition(".")[0] not in sys.stdlib_module_names
        and cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        and not isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)
        and all(base is object or base.__module__ in _ABSTRACT or is_plain(base) for base in cls.__bases__)
    )
