"""Finding everything that an env holds."""

import array
import datetime
import enum
import functools
import gc
import hashlib
import logging
import numbers
import operator
import pathlib
import re
import threading
import types
import uuid
import weakref
from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np

from offtrail.core.values import slots_of
from offtrail.envs import generators, saving
from offtrail.envs.restoring import physics
from offtrail.envs.restoring.faults import NotCopyable
from offtrail.envs.restoring.holders import CONTAINERS, Attributes, Holder, Items, Memory, Saved, is_plain

MOST_ITEMS, MOST_BYTES = 200_000, 4_000_000  # each copy looks at them all, which takes about a millisecond
_VALUES = (
    *(type(None), numbers.Number, str, bytes, range, slice, types.EllipsisType, enum.Enum),
    *(np.generic, np.dtype),
    *(datetime.date, datetime.time, datetime.timedelta, pathlib.PurePath, uuid.UUID),
)
_FIXTURES = (
    *(type, types.ModuleType, np.ufunc, np.random.SeedSequence, re.Pattern, logging.Logger),
    *(type(threading.Lock()), type(threading.RLock()), weakref.ref, *weakref.ProxyTypes),
    gym.envs.registration.EnvSpec,
)
_BOOKKEEPING = frozenset({*generators.NOT_OWN, "spec", "_cached_spec"})


class Survey:
    """Follows an env's attributes, containers and closures. Raises `NotCopyable` at what it cannot copy.

    Each thing has a key that comes from the way to it, and so is the same in another env of the task.

    Attributes:
        things: By key, all but plain values.
        holders: By key, those that can change.
        arrays: By key, the flat bytes of the arrays into which others may be views.
    """

    def __init__(self, env: Any) -> None:
        self.things: dict[int, Any] = {}
        self.holders: dict[int, Holder] = {}
        self.arrays: dict[int, np.ndarray] = {}
        self._items = self._bytes = 0
        self._borrowed: list[str] = []
        seen, waiting = set[int](), [("env", env)]
        for path, value in waiting:
            if id(value) not in seen:
                seen.add(id(value))
                self.things[key_of(path)] = value
                waiting += [
                    (path + step, part) for step, part in self._open(path, value) if not is_value(part)
                ]
        if self._borrowed and not any(type(each) is physics.Simulation for each in self.holders.values()):
            raise NotCopyable(f"{self._borrowed[0]} is an array in memory that is not its own.")

    def rewind(self) -> None:
        """Put everything back as it was found."""
        for holder in sorted(self.holders.values(), key=writing_order):
            if holder.changed():
                holder.write(holder.first)

    def _open(self, path: str, value: Any) -> Iterable[tuple[str, Any]]:
        """Note how `value` is read and written, and give what it holds, each with the step to it."""
        cls = type(value)
        if issubclass(cls, _FIXTURES) or cls is object:
            return ()
        if issubclass(cls, generators.KINDS) and generators.is_seeded(value):
            self.holders[key_of(path)] = Saved(value, generators)
            return ()
        if issubclass(cls, np.ndarray):
            return self._open_array(path, value)
        if issubclass(cls, CONTAINERS):
            own = self._open_object(f"{path}.", value) if getattr(value, "__dict__", None) else []
            return [*own, *self._open_items(path, value)]
        if issubclass(cls, tuple | frozenset):
            return _numbered(value)
        if cls is types.FunctionType:
            return _numbered((*(value.__closure__ or ()), *(value.__defaults__ or ())))
        if cls in (types.MethodType, types.BuiltinMethodType):
            return [(".__self__", value.__self__)]
        if cls is functools.partial:
            return _numbered((value.func, value.args, value.keywords))
        if issubclass(cls, gym.Env) and saving.has_state(value):
            self.holders[key_of(path)] = Saved(value, saving)
            return ()
        if cls in (types.CellType, types.SimpleNamespace) or is_plain(cls):  # type: ignore[arg-type]
            return self._open_object(path, value)
        if physics.is_mujoco(value, "MjModel"):
            for name, field in (physics.arrays_of(value) | physics.arrays_of(value.opt)).items():
                self._hold_memory(f"{path}.{name}", field)
            return ()
        if physics.is_mujoco(value, "MjData"):
            self.holders[key_of(path)] = physics.Simulation(value)
            fields = physics.arrays_of(value).items()
            self.arrays |= {key_of(f"{path}.{name}"): _flat(each) for name, each in fields if each.flags.forc}
            return [(".model", value.model)]
        raise NotCopyable(f"{path} is a {cls.__name__}, which cannot be copied.")

    def _open_object(self, path: str, value: Any) -> list[tuple[str, Any]]:
        left = _BOOKKEEPING if isinstance(value, gym.Env) else frozenset()
        holder = self.holders[key_of(path)] = Attributes(value, left)
        self._count(path, len(holder.first), 0)
        return [(f".{name}", holder.first[name]) for name in sorted(holder.first)]

    def _open_items(self, path: str, value: Any) -> Iterable[tuple[str, Any]]:
        self._count(path, len(value), 0)
        holder = self.holders[key_of(path)] = Items(value)
        return _numbered(holder.first)

    def _open_array(self, path: str, value: np.ndarray) -> Iterable[tuple[str, Any]]:
        if isinstance(value.base, np.ndarray):
            return [(".base", value.base)]
        if not value.flags.writeable:
            return ()
        if type(value.base).__name__ == "PyCapsule":  # as are MuJoCo's
            self._borrowed.append(path)
        elif value.base is not None and not isinstance(value.base, bytes | bytearray | array.array):
            raise NotCopyable(f"{path} is an array in memory that is not its own.")
        elif value.dtype.hasobject:
            return self._open_items(path, value.ravel("K"))
        else:
            self._hold_memory(path, value)
        return ()

    def _hold_memory(self, path: str, value: np.ndarray) -> None:
        self._count(path, 0, value.nbytes)
        self.arrays[key_of(path)] = flat = _flat(value)
        self.holders[key_of(path)] = Memory(flat)

    def _count(self, path: str, items: int, size: int) -> None:
        self._items, self._bytes = self._items + items, self._bytes + size
        if self._items > MOST_ITEMS or self._bytes > MOST_BYTES:
            raise NotCopyable(
                f"With {path}, it holds more than {MOST_ITEMS:,} items or {MOST_BYTES / 1e6:g} MB of "
                "writable arrays, which would take too long to copy."
            )


class Watch:
    """Tells in a few calls of C whether any of many holders has changed since the watch was made."""

    def __init__(self, holders: Iterable[Holder]) -> None:
        self._memory, self._containers, self._parents, self._others = (list[Any]() for _ in range(4))
        for holder in holders:
            if type(holder) is Memory:
                self._memory.append(holder.live.data)
            elif type(holder) is Attributes:
                self._containers.append(own := getattr(holder.live, "__dict__", {}))
                self._parents += [own, holder.live] if slots_of(type(holder.live)) else [own]  # type: ignore[arg-type]
            elif type(holder.live) in (list, dict, set):
                self._containers.append(holder.live)
                if not all(map(is_value, holder.first)):  # an equal part is not enough: it must be the same
                    self._parents.append(holder.live)
            else:
                self._others.append(holder)
        self._bytes, self._parts = b"".join(self._memory), gc.get_referents(*self._parents)
        self._copies = [container.copy() for container in self._containers]

    def quiet(self) -> bool:
        parts = gc.get_referents(*self._parents)
        if len(parts) != len(self._parts) or not all(map(operator.is_, parts, self._parts)):
            return False
        try:
            same = self._containers == self._copies and b"".join(self._memory) == self._bytes
        except Exception:  # an item has been replaced by an array, or by anything else with its own `==`
            return False
        return same and not any(holder.changed() for holder in self._others)


def key_of(path: str) -> int:
    return int.from_bytes(hashlib.blake2b(path.encode(), digest_size=6).digest())


def is_value(value: Any) -> bool:
    """Whether it can never change, and an equal one would do as well."""
    cls = type(value)
    return all(map(is_value, value)) if issubclass(cls, tuple | frozenset) else issubclass(cls, _VALUES)


def writing_order(holder: Holder) -> bool:
    return type(holder) is physics.Simulation


def _numbered(values: Iterable[Any]) -> Iterable[tuple[str, Any]]:
    return ((f"[{i}]", value) for i, value in enumerate(values))


def _flat(value: np.ndarray) -> np.ndarray:
    return np.asarray(value).ravel("K").view(np.uint8)
