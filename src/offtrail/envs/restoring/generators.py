"""The random generators that an env may draw from: its own, and the global ones."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

DEPTH = 3  # how far into an env's attributes its generators are looked for
_KINDS = np.random.Generator, np.random.RandomState, random.Random


def own_generators(env: Any) -> dict[str, Any]:
    """Those that the env and its wrappers hold, by the name of the attribute."""
    found: dict[str, Any] = {}
    seen, holders = {id(env)}, [("self", env, DEPTH)]
    for path, holder, depth in holders:
        for name, value in vars(holder).items():
            if id(value) in seen or isinstance(value, gym.Space | ModuleType) or callable(value):
                continue
            seen.add(id(value))
            if isinstance(value, _KINDS) and not isinstance(value, random.SystemRandom):
                found[f"{path}.{name}"] = value
            elif isinstance(value, gym.Env):
                holders.append((path, value, depth))
            elif depth > 1 and hasattr(value, "__dict__"):
                holders.append((f"{path}.{name}", value, depth - 1))
    return found


def global_generators() -> dict[str, Any]:
    found: dict[str, Any] = {"the global np.random": np.random, "the global random module": random}
    if torch := sys.modules.get("torch"):
        found["PyTorch's global generator"] = torch.default_generator
    return found


def get_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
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
