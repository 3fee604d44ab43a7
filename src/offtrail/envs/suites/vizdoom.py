"""ViZDoom's MyWayHome: find the armour in a maze of eight rooms, seen in the first person."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from offtrail.core.errors import InputError, choose, require
from offtrail.envs.simulators import SimulatorVectorEnv
from offtrail.envs.suites.vizdoom_sweeper import Sweeper
from offtrail.envs.task import Episode, Task

ID = "ViZDoom/MyWayHome-v0"
REPEAT = 4
TIME_LIMIT = 2100 // REPEAT
BUTTONS = ("TURN_LEFT", "TURN_RIGHT", "MOVE_FORWARD")
_sweeper = Sweeper()


class MyWayHomeEnv(gym.Env[np.ndarray, Any]):
    """An action holds one of `BUTTONS` for four frames. `info` has the position `xy`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 35 // REPEAT}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self) -> None:
        doom = require("vizdoom", "vizdoom")
        self.observation_space = gym.spaces.Box(0, 255, (3, 60, 80), np.uint8)
        self.action_space = gym.spaces.Discrete(len(BUTTONS))
        self._presses = np.eye(len(BUTTONS)).tolist()
        self.game = game = doom.DoomGame()
        game.load_config(os.path.join(doom.scenarios_path, "my_way_home.cfg"))
        game.set_window_visible(False)
        game.set_screen_resolution(doom.ScreenResolution.RES_160X120)
        game.set_available_buttons([getattr(doom.Button, name) for name in BUTTONS])
        game.set_available_game_variables([doom.GameVariable.POSITION_X, doom.GameVariable.POSITION_Y])
        game.set_episode_timeout(0)  # the game's own time-out would hide the last picture
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(_sweeper.folder())
            stack.callback(game.close)
            with contextlib.chdir(folder):  # the engine writes its settings where it starts
                game.init()
            _sweeper.note(folder, game.get_instance_id())
            self._opened = stack.pop_all()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.game.set_seed(int(self.np_random.integers(2**31)))
        self.game.new_episode()
        self._steps = 0
        return self._observe()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = self.game.make_action(self._presses[action], REPEAT)
        self._steps += 1
        observation, info = self._observe()
        return observation, reward, self.game.is_episode_finished(), self._steps >= TIME_LIMIT, info

    def render(self) -> Any:
        return self._state.screen_buffer.transpose(1, 2, 0).copy()

    def close(self) -> None:
        self._opened.close()

    def _observe(self) -> tuple[np.ndarray, dict[str, Any]]:
        """The screen at half its size. The game draws none at the goal, so the one before stands."""
        self._state: Any = self.game.get_state() or self._state
        screen = self._state.screen_buffer
        lines = np.add(screen[:, ::2], screen[:, 1::2], dtype=np.uint16)
        return ((lines[..., ::2] + lines[..., 1::2] + 2) >> 2).astype(np.uint8), {
            "xy": self._state.game_variables
        }


class ViZDoomTask(Task):
    """Success is reaching the armour. Nothing counts as a death."""

    ids, prefixes = (ID,), ("vizdoom/",)
    defaults: ClassVar[dict[str, Any]] = {"steps": 3_000_000, "task": {"num_envs": 16}}
    time_limit = TIME_LIMIT

    def __init__(self, id: str, options: Mapping[str, Any]) -> None:
        super().__init__(choose("ViZDoom task", id, self.ids), options)
        if options:
            raise InputError(f"{ID} takes no options, but got {', '.join(options)}.")
        require("vizdoom", "vizdoom")

    def make(self, num_envs: int, seed: int, *, threads: int = 1, render: bool = False) -> VectorEnv:
        return SimulatorVectorEnv(MyWayHomeEnv, num_envs, threads)

    def success(self, episode: Episode) -> bool:
        return episode.terminated
