"""Formats 1 and 2 of the networks: how they read observations, and what they did to grids."""

import re
from typing import Any

import gymnasium as gym
import numpy as np

from offtrail.core.parts import Part, Path, Reading, bounds, picture_shape
from offtrail.core.readings import leaves
from offtrail.core.spaces import rebuild


def from_format_2(checkpoint: dict[str, Any]) -> None:
    """DQN and SAC did not centre the features of grids, and their weights go on without."""
    loop = checkpoint.get("loop", {})
    for weights in loop["agent"].values() if "buffer" in loop else ():
        for key in list(weights) if isinstance(weights, dict) else ():
            if found := re.fullmatch(r"((?:0|features)\.)encoder\.branches\.\d+\.table", key):
                bias = weights[key.removesuffix("table") + "bias"]
                weights[f"{found[1]}centring.mean"] = bias.new_zeros(bias.shape)
                weights[f"{found[1]}centring.share"] = bias.new_zeros(())


def from_format_1(checkpoint: dict[str, Any]) -> None:
    checkpoint["readings"] = format_1_readings(rebuild(checkpoint["spaces"][0]))
    checkpoint["loop"]["collector"]["masked"] = False


def format_1_readings(space: gym.Space[Any], symbolic: bool | None = None) -> list[Reading]:
    """How format 1 read the parts of `space`. It standardised vectors only where no part had a plane."""
    readings = [_part(path, leaf, symbolic).reading for path, leaf in leaves(space)]
    flat = all(reading["kind"] in ("vector", "categories") for reading in readings)
    return [reading | {"normalise": flat and reading["kind"] == "vector"} for reading in readings]


def _part(path: Path, space: Any, symbolic: bool | None) -> Part:
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        return Part(path, space, "categories", np.int32)
    if isinstance(space, gym.spaces.MultiBinary) or not 2 <= len(space.shape) <= 4:
        return Part(path, space, "vector", np.float32)
    channels, height, width = picture_shape(space.shape)
    low, high = bounds(space)
    if symbolic is None:
        symbolic = high - low < 64 or (
            (low, high) == (0, 255) and channels % 3 == 0 and max(height, width) <= 25
        )
    if symbolic and space.dtype.kind in "biu" and high - low < 256:
        return Part(path, space, "grid", np.uint8)
    eight_bit = low == 0 and high in (1, 255)
    if min(height, width) < 8 or (len(space.shape) == 2 and not eight_bit):
        return Part(path, space, "vector", np.float32)
    if eight_bit:
        return Part(path, space, "picture", np.uint8, unit=255.0)
    return Part(path, space, "picture", np.float32)
