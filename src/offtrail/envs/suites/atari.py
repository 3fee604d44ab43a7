"""Atari 2600 games, preprocessed as in Mnih et al. 2015, with sticky actions (Machado et al. 2018)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from offtrail.core.errors import InputError, require, unknown
from offtrail.core.settings import build, setting
from offtrail.envs.autoreset import successor_info
from offtrail.envs.simulators import SimulatorVectorEnv
from offtrail.envs.task import Task

REPEAT, STACK, SIDE = 4, 4, 84


@dataclass(frozen=True)
class AtariOptions:
    ram: bool = setting(False, "Put the console's 128 bytes in info['ram']")
    repeat_action_probability: float = setting(0.25, "Chance that a frame keeps the last action", most=1)
    noop_max: int = setting(30, "A game starts with 1 to this many idle frames", most=1000)
    full_action_space: bool = setting(False, "All 18 actions, and not only those that the game reads")
    max_num_frames_per_episode: int = setting(108_000, "Frames until truncation", least=1, most=2**31 - 1)


class AtariEnv(gym.Env[np.ndarray, Any]):
    """An episode is a whole game, and rewards are its true score.

    `info` has `lives`, and `life_lost` for the step just made. Sticky actions are drawn here, because the
    emulator leaves the held action out of its saved state.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 60 // REPEAT}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, game: str, options: AtariOptions) -> None:
        self._ale_py, self._cv2 = require("ale_py", "atari"), require("cv2", "atari")
        self._options = options
        self._ale_py.ALEInterface.setLoggerMode(self._ale_py.LoggerMode.Error)
        self.ale = ale = self._ale_py.ALEInterface()
        ale.setInt("random_seed", 0)
        ale.setFloat("repeat_action_probability", 0.0)
        ale.setInt("max_num_frames_per_episode", options.max_num_frames_per_episode)
        ale.loadROM(self._ale_py.roms.get_rom_path(game))
        self._switched_on = ale.cloneState(include_rng=True)
        self._actions = ale.getLegalActionSet() if options.full_action_space else ale.getMinimalActionSet()
        self._held = self._idle = self._ale_py.Action.NOOP
        self._screens = np.zeros((2, *ale.getScreenDims()), np.uint8)
        self._frames = np.zeros((STACK, SIDE, SIDE), np.uint8)
        self.observation_space = gym.spaces.Box(0, 255, self._frames.shape, np.uint8)
        self.action_space = gym.spaces.Discrete(len(self._actions))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.ale.restoreState(self._switched_on)
        self.ale.reset_game()
        self._held = self._idle
        for _ in range(self.np_random.integers(self._options.noop_max) + 1 if self._options.noop_max else 0):
            self.ale.act(self._idle)
        self._frames = np.stack([self._shrink(self.ale.getScreenGrayscale())] * STACK)
        return self._frames, self._info(life_lost=False)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        ale, lives, reward = self.ale, self.ale.lives(), 0.0
        for frame, draw in enumerate(self.np_random.random(REPEAT).tolist()):
            if draw >= self._options.repeat_action_probability:
                self._held = self._actions[action]
            reward += ale.act(self._held)  # does nothing once the game is over
            if frame >= REPEAT - 2:
                ale.getScreenGrayscale(self._screens[frame % 2])
        newest = self._shrink(np.maximum(*self._screens))
        self._frames = np.concatenate([self._frames[1:], newest[None]])
        terminated = ale.game_over(with_truncation=False)
        life_lost = ale.lives() < lives or (terminated and lives > 0)  # Freeway has no lives, only a clock
        return self._frames, reward, terminated, ale.game_truncated(), self._info(life_lost)

    def render(self) -> Any:
        return self.ale.getScreenRGB()

    def state_dict(self) -> dict[str, Any]:
        return {
            "console": np.frombuffer(self.ale.cloneState(include_rng=True).serialize(), np.uint8).copy(),
            "held": self._held.value,
            "frames": self._frames.copy(),
            "random": self.np_random.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ale.restoreState(self._ale_py.ALEState(np.asarray(state["console"]).tobytes()))
        self._held, self._frames = self._ale_py.Action(state["held"]), np.asarray(state["frames"]).copy()
        self.np_random.bit_generator.state = state["random"]

    def _shrink(self, screen: np.ndarray) -> np.ndarray:
        return self._cv2.resize(screen, (SIDE, SIDE), interpolation=self._cv2.INTER_AREA)

    def _info(self, life_lost: bool) -> dict[str, Any]:
        info = {"lives": self.ale.lives(), "life_lost": life_lost}
        return info | {"ram": self.ale.getRAM()} if self._options.ram else info


class AtariTask(Task):
    """Agents learn from the signs of the rewards. A game has no notion of success."""

    ids = (
        *(f"ALE/{game}-v5" for game in ("Freeway", "Gravitar", "MontezumaRevenge", "PrivateEye", "Seaquest")),
        "ALE/Venture-v5",
        "any other ALE/<Game>-v5",
    )
    clip_rewards = True
    defaults: ClassVar[dict[str, Any]] = {"log": {"eval_episodes": 10}}

    def __init__(self, id: str, options: Mapping[str, Any]) -> None:
        super().__init__(id, options)
        self._options = build(AtariOptions, options, "task.options")
        if self._options.max_num_frames_per_episode <= self._options.noop_max:
            raise InputError("task.options.max_num_frames_per_episode must be larger than noop_max.")
        require("ale_py", "atari")  # registers the ids
        if id not in gym.registry:
            raise unknown("Atari game", id, [name for name in gym.registry if name.startswith("ALE/")])

    @classmethod
    def claims(cls, id: str) -> bool:
        return id.lower().startswith("ale/")

    def make(self, num_envs: int, seed: int, *, threads: int = 1, render: bool = False) -> VectorEnv:
        make_one = partial(AtariEnv, gym.spec(self.id).kwargs["game"], self._options)
        return SimulatorVectorEnv(make_one, num_envs, threads)

    def died(
        self, rewards: np.ndarray, terminateds: np.ndarray, truncateds: np.ndarray, info: Mapping[str, Any]
    ) -> np.ndarray:
        return successor_info(info, "life_lost", terminateds | truncateds)


TASK = AtariTask
