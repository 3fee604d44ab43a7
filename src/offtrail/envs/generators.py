"""The random generators that an env may draw from: its own, and the global ones."""

import gc
import random
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum
from functools import lru_cache
from logging import Logger
from types import FunctionType, ModuleType
from typing import Any
from weakref import ProxyType

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

COPIER = "_offtrail_copier"  # the attribute in which an env keeps its `Copier`
NOT_OWN = COPIER, "reset"  # `Starts` may stand in for its `reset`
KINDS = np.random.Generator, np.random.RandomState, random.Random
FEW = 8  # a longer container of containers is taken for a table, and not looked into
_CONTAINERS = list, tuple, dict, deque


def is_seeded(generator: Any) -> bool:
    return not isinstance(generator, random.SystemRandom)


@lru_cache(1024)
def _may_hold(cls: type) -> bool:
    """Whether its objects are generators, or have attributes that are the env's own."""
    if issubclass(cls, type | ModuleType | EnvSpec | Enum | Logger | ProxyType):
        return False
    return issubclass(cls, KINDS) or bool(cls.__dictoffset__ or getattr(cls, "__slots__", ()))


def own_generators(env: Any) -> dict[str, Any]:
    """Those that the env and its wrappers hold at any depth, by the name of the attribute."""
    found: dict[str, Any] = {}
    seen, waiting = {id(env)}, [("self", env)]
    for path, holder in waiting:
        for name, value in _parts(holder):
            cls: Any = type(value)
            if not (cls in _CONTAINERS or _may_hold(cls)) or id(value) in seen or name in NOT_OWN:
                continue
            seen.add(id(value))
            if not issubclass(cls, KINDS):
                waiting.append((path if issubclass(cls, gym.Env) else f"{path}.{name}", value))
            elif is_seeded(value):
                found[f"{path}.{name}"] = value
    return found


def _parts(holder: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(holder, _CONTAINERS):
        values = holder.values() if isinstance(holder, dict) else holder
        if len(holder) > FEW and not any(map(_may_hold, set(map(type, values)))):
            return ()
        return enumerate(values)
    if isinstance(holder, FunctionType):
        return enumerate(gc.get_referents(*holder.__closure__ or ()))
    return vars(holder).items() if type(holder).__dictoffset__ else enumerate(gc.get_referents(holder))


def global_generators() -> dict[str, Any]:
    found: dict[str, Any] = {"the global np.random": np.random, "the global random module": random}
    if torch := sys.modules.get("torch"):
        found["PyTorch's global generator"] = torch.default_generator
    return found


def get_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)


def draw_seed(generator: Any) -> int:
    """From a `Generator` or a `RandomState`."""
    return int.from_bytes(generator.bytes(4)) >> 1


def refresh(env: Any, seed: int) -> None:
    """Give the env new random draws from here on, and leave the rest of its state."""
    for i, generator in enumerate(own_generators(env).values()):
        if isinstance(generator, np.random.Generator):
            set_state(generator, type(generator.bit_generator)(seed + i).state)
        else:
            generator.seed(seed + i)


@contextmanager
def keeping_global_generators() -> Iterator[None]:
    """Undo a `reset` that seeds them, which would have every other env repeat that seed's draws."""
    states = [(generator, get_state(generator)) for generator in global_generators().values()]
    try:
        yield
    finally:
        for generator, state in states:
            set_state(generator, state)
