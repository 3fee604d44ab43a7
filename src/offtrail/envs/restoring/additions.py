"""How a state writes what `core.values` cannot: the things of a survey, and those that an env made since."""

import bisect
import sys
import types
from typing import Any

import numpy as np

from offtrail.core.values import attributes_of, defined_as, set_attributes
from offtrail.envs.restoring.faults import NotCopyable
from offtrail.envs.restoring.holders import is_plain
from offtrail.envs.restoring.survey import Survey


class Additions:
    """A thing of the survey is written as its key, and a newer object as its class and attributes.

    No constructor is run and nothing is imported. A state can name only classes and functions of the
    packages that the env's own objects come from.

    Attributes:
        objects: The attributes of the newer objects that `split` has met. They come last in a state, and are
            filled in last, so that objects may hold each other.
    """

    def __init__(self, survey: Survey) -> None:
        self._survey, self._keys = survey, {id(thing): key for key, thing in survey.things.items()}
        spans = [(_address(flat), len(flat), key) for key, flat in survey.arrays.items()]
        self._spans = sorted([(0, 0, 0), *spans])
        self._named = {_name(cls): cls for cls in map(type, survey.things.values()) if is_plain(cls)}
        self._packages = {
            cls.__module__.partition(".")[0] for each in self._named.values() for cls in each.__mro__
        }
        self._packages -= sys.stdlib_module_names
        self.joins = {
            "thing": lambda parts: self._survey.things[parts[0]],
            "view": self._join_view,
            "object": self._join_object,
            "named": lambda parts: self._find(parts[0]),
            "method": lambda parts: types.MethodType(*parts),
        }
        self.begin()

    def begin(self) -> None:
        """Start on another state."""
        self.objects: list[Any] = []
        self._made: dict[int, Any] = {}

    def split(self, value: Any) -> tuple[Any, ...] | None:
        """The value's tag and parts, or None if `core.values` is to take it."""
        cls = type(value)
        named = (cls is types.FunctionType or issubclass(cls, type)) and "<" not in value.__qualname__
        if named and value.__module__.partition(".")[0] in self._packages:
            return "named", _name(value)
        if (key := self._keys.get(id(value))) is not None:
            return "thing", key
        if cls is np.ndarray:
            return None if value.base is None or value.dtype.kind not in "biufc" else self._split_view(value)
        if cls is types.MethodType:
            return "method", value.__func__, value.__self__
        if _can_be_made(cls):
            self._named[_name(cls)] = cls
            self.objects.append(attributes_of(value))
            return "object", _name(cls), len(self.objects) - 1
        return None

    def fill(self, objects: list[dict[str, Any]]) -> None:
        for number, attributes in enumerate(objects):
            set_attributes(self._made[number], attributes)

    def _split_view(self, view: np.ndarray) -> tuple[Any, ...] | None:
        address = _address(view)
        start, size, key = self._spans[bisect.bisect(self._spans, (address + 1,)) - 1]
        base: Any = key
        if not start <= address < start + size:
            base = view.base
            if type(base) is not np.ndarray or not base.flags.c_contiguous or base.dtype.hasobject:
                return None
            start = _address(base)
        return "view", base, view.shape, view.dtype.str, address - start, view.strides

    def _join_view(self, parts: list[Any]) -> np.ndarray:
        base, shape, dtype, offset, strides = parts
        base = self._survey.arrays[base] if type(base) is int else base
        if np.dtype(dtype).hasobject or base.dtype.hasobject:
            raise NotCopyable("A state holds a view of objects.")
        return np.ndarray(shape, dtype, base, offset, strides)

    def _join_object(self, parts: list[Any]) -> Any:
        if not _can_be_made(cls := self._find(parts[0])):
            raise NotCopyable(f"A state holds a {parts[0]}, which cannot be copied.")
        self._made[parts[1]] = object.__new__(cls)
        return self._made[parts[1]]

    def _find(self, name: str) -> Any:
        if name not in self._named:
            found: Any = next(defined_as(name), None)
            if getattr(found, "__module__", "").partition(".")[0] not in self._packages:
                raise NotCopyable(f"A state holds {name}, which is no part of this env.")
            self._named[name] = found
        return self._named[name]


def _can_be_made(cls: Any) -> bool:
    """One with a finalizer stands for a resource. One that is hashed by value cannot be filled in later."""
    frozen = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
    return is_plain(cls) and not (hasattr(cls, "__del__") or hasattr(cls, "_member_map_") or frozen)


def _name(named: Any) -> str:
    return f"{named.__module__}:{named.__qualname__}"


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]
