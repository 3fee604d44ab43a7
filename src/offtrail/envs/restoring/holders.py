"""The things in an env that can change, and how each is read and written in place."""

import array
import sys
import types
from collections import deque
from functools import lru_cache
from typing import Any

import numpy as np

from offtrail.core.values import slots_of
from offtrail.envs.restoring import generators

CONTAINERS = list, dict, set, deque, bytearray, array.array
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
        """Whether its contents may differ from `first`."""
        return True


class Generator(Holder):
    def read(self) -> Any:
        return generators.pack(self.live)

    def write(self, contents: Any) -> None:
        generators.unpack(self.live, contents)


class Memory(Holder):
    """An array's bytes, as a flat view."""

    def read(self) -> bytes:
        return self.live.tobytes()

    def write(self, contents: bytes) -> None:
        self.live.data[:] = contents

    def changed(self) -> bool:
        return self.read() != self.first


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
        self.slots = _slots(type(live))  # type: ignore[arg-type]
        self.dict: dict[str, Any] = getattr(live, "__dict__", {})
        super().__init__(live)

    def read(self) -> dict[str, Any]:
        found = dict(self.dict)
        for name, slot in self.slots.items():
            try:
                found[name] = slot.__get__(self.live)
            except (AttributeError, ValueError):  # an empty slot or cell
                continue
        for name in self.left:
            found.pop(name, None)
        return found

    def write(self, contents: dict[str, Any]) -> None:
        now = self.read()
        for name in now.keys() - contents.keys():
            self.slots[name].__delete__(self.live) if name in self.slots else self.dict.pop(name)
        if not self.slots:
            self.dict.update(contents)
            return
        for name, value in contents.items():
            if name in self.slots:
                self.slots[name].__set__(self.live, value)
            else:
                self.dict[name] = value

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
def _slots(cls: type) -> dict[str, Any]:
    if cls is types.CellType:
        return {"cell_contents": vars(cls)["cell_contents"]}
    return slots_of(cls) if hasattr(cls, "__slots__") else {}


@lru_cache(1024)
def is_plain(cls: type) -> bool:
    """Whether attributes are all that its objects hold.

    That is not so for a class written in C. Nor for those of Python's own library, whose objects stand for
    processes, threads, files and the like.
    """
    return cls.__module__.partition(".")[0] not in sys.stdlib_module_names and all(
        base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        and not isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        and (
            base.__module__ in ("abc", "typing", "collections.abc") or is_plain(base)
            if base is not cls
            else True
        )
        for base in cls.__mro__[:-1]
    )
