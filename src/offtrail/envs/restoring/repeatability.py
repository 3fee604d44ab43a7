"""Naming the reason why an env does not repeat itself."""

import random
import sys
from typing import Any

import numpy as np

from offtrail.core.errors import InputError
from offtrail.envs.restoring.single import Env, replay


class NotRepeatable(InputError):
    """The same seed and actions gave another episode, so the env cannot be returned to a state."""


def not_repeatable(difference: str, cause: str) -> NotRepeatable:
    return NotRepeatable(
        f"This env does not repeat itself: with the same seed and actions, {difference}. {cause} A search "
        "returns to a state by replaying it, so reset(seed=...) must decide all that is random."
    )


def find_cause(env: Env, request: tuple[int, Any]) -> str:
    """Replay a seed and actions, and watch which random generators the env uses."""
    before = _global_generators()
    replay(env, request)
    after = _global_generators()
    for name, state in before.items():
        if after[name] != state:
            return f"It draws from {name}, which reset does not seed: use self.np_random in its place."
    if env.unwrapped.np_random_seed != request[0]:
        return "Its reset ignores the seed: call super().reset(seed=seed), and draw from self.np_random."
    generators = np.random.Generator | np.random.RandomState | random.Random
    for name, value in vars(env.unwrapped).items():
        if isinstance(value, generators) and value is not env.unwrapped.np_random:
            return f"Its generator self.{name} may not be seeded by reset: use self.np_random in its place."
    return "It may keep something from earlier episodes, read the time, or use an unseeded generator."


def _global_generators() -> dict[str, Any]:
    state: Any = np.random.get_state()
    states = {"the global np.random": (state[1].tobytes(), *state[2:])}
    states["the global random module"] = random.getstate()
    if torch := sys.modules.get("torch"):
        states["PyTorch's global generator"] = torch.get_rng_state().numpy().tobytes()
    return states
