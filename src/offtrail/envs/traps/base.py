"""What the traps share: the episode's clock, `is_success`, and a plain picture."""

from typing import Any

import gymnasium as gym
import numpy as np

from offtrail.core.errors import InputError

FLOOR, WALL, AGENT, PRIZE, LURE, DANGER = range(6)
_COLOURS = np.array(
    [(245, 245, 240), (70, 70, 80), (40, 90, 220), (40, 170, 80), (240, 190, 40), (220, 70, 50)], np.uint8
)
_PICTURE_SIDE = 420
MOVES = ((1, 0), (-1, 0), (0, 1), (0, -1))


class Trap(gym.Env[Any, Any]):
    """A subclass gives `begin`, `move`, `observe` and `draw`. Traps cannot copy their state."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, time_limit: int, render_mode: str | None) -> None:
        self.time_limit, self.render_mode = whole("time_limit", time_limit, 1, 10**9), render_mode
        self.elapsed = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.elapsed = 0
        self.begin()
        return self.observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.elapsed += 1
        reward, terminated, success = self.move(action)
        truncated = self.elapsed >= self.time_limit and not terminated
        return self.observe(), float(reward), bool(terminated), truncated, {"is_success": bool(success)}

    def render(self) -> Any:
        tiles = self.draw()
        scale = max(1, _PICTURE_SIDE // max(tiles.shape))
        return _COLOURS[tiles].repeat(scale, 0).repeat(scale, 1)

    def begin(self) -> None:
        raise NotImplementedError

    def move(self, action: Any) -> tuple[float, bool, bool]:
        """The reward, whether the episode terminates, and whether it succeeded."""
        raise NotImplementedError

    def observe(self) -> Any:
        raise NotImplementedError

    def draw(self) -> np.ndarray:
        """The state as tiles [height, width]."""
        raise NotImplementedError


def whole(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, but is {value!r}.")
    return int(value)
