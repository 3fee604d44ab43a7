"""The observation and action space of one env, read from whatever the user has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from offtrail.core.errors import InputError

ARRAY_SPACES = (gym.spaces.Box, gym.spaces.Discrete, gym.spaces.MultiDiscrete, gym.spaces.MultiBinary)


@dataclass(frozen=True)
class Spaces:
    """The spaces of a single env.

    Attributes:
        observation_space: The space of one observation.
        action_space: The space of one action.
        symbolic: Whether two- and three-dimensional integer observations are grids of categories
            (true) or pictures (false). By default their size and bounds decide.
        readings: How a stored run or reward read each part of the observation. They overrule `symbolic`.
    """

    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    symbolic: bool | None = None
    readings: Sequence[dict[str, Any]] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, source: Any) -> "Spaces":
        """Read the spaces of an env, a vector env or an SB3 `VecEnv`, without stepping or keeping it."""
        if isinstance(source, Spaces):
            return source
        for prefix in ("single_", ""):
            found = [_attribute(source, f"{prefix}{name}_space") for name in ("observation", "action")]
            if isinstance(found[0], gym.Space) and isinstance(found[1], gym.Space):
                return cls(found[0], found[1])
        raise InputError(
            "Expected a Gymnasium env or vector env, an SB3 VecEnv, or "
            f"offtrail.Spaces(observation_space, action_space), but got {type(source).__name__}."
        )


def _attribute(source: Any, name: str) -> Any:
    """None if it is missing. It looks inside Gymnasium's wrappers, which forward no attributes."""
    while not hasattr(source, name) and isinstance(source, gym.Wrapper):
        source = source.env
    return getattr(source, name, None)


def map_space(function: Callable[[Any, Any], Any], space: gym.Space[Any], path: tuple[Any, ...] = ()) -> Any:
    """`function(path, leaf)` for each leaf of a space, nested alike. A dict leaves out each None."""
    if isinstance(space, gym.spaces.Dict):
        children = {key: map_space(function, child, (*path, key)) for key, child in space.items()}
        return {key: child for key, child in children.items() if child is not None}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(map_space(function, child, (*path, i)) for i, child in enumerate(space))
    return function(path, space)


def describe(space: gym.Space[Any]) -> dict[str, Any]:
    """A space as plain data, for a checkpoint. Spaces that offtrail does not read become text."""
    match space:
        case gym.spaces.Dict():
            return {"type": "Dict", "spaces": {key: describe(child) for key, child in space.items()}}
        case gym.spaces.Tuple():
            return {"type": "Tuple", "spaces": [describe(child) for child in space]}
        case gym.spaces.Box():
            return {"type": "Box", "low": space.low.copy(), "high": space.high.copy()}
        case gym.spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case gym.spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "nvec": space.nvec.copy(), "start": space.start.copy()}
        case gym.spaces.MultiBinary():
            return {"type": "MultiBinary", "n": space.n}
    return {"type": "Text"}


def rebuild(data: dict[str, Any]) -> gym.Space[Any]:
    """The inverse of `describe`."""
    match data["type"]:
        case "Dict":
            return gym.spaces.Dict([(key, rebuild(child)) for key, child in data["spaces"].items()])
        case "Tuple":
            return gym.spaces.Tuple([rebuild(child) for child in data["spaces"]])
        case "Box":
            low, high = np.asarray(data["low"]), np.asarray(data["high"])
            return gym.spaces.Box(low, high, low.shape, low.dtype.type)
        case "Discrete":
            return gym.spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return gym.spaces.MultiDiscrete(np.asarray(data["nvec"]), start=np.asarray(data["start"]))
        case "MultiBinary":
            return gym.spaces.MultiBinary(data["n"])
    return gym.spaces.Text(1)
