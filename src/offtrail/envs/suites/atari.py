"""Atari 2600 games, preprocessed as in Mnih et al. 2015, with sticky actions (Machado et al. 2018)."""

import copy
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from offtrail.cells.choice import CellChoice, Kinds
from offtrail.core.errors import InputError, require, unknown
from offtrail.core.settings import build, setting
from offtrail.envs.autoreset import successor_info
from offtrail.envs.simulators import SimulatorVectorEnv
from offtrail.envs.suites.atari_cells import cells_of
from offtrail.envs.task import Task

REPEAT, STACK, SIDE = 4, 4, 84
_STATE_BYTES = 12_288  # more than the state of any game


@dataclass(frozen=True)
class AtariOptions:
    ram: bool = setting(False, "Put the console's 128 bytes in info['ram']")
    repeat_action_probability: float = setting(0.25, "Chance that a frame keeps the last action", most=1)
    noop_max: int = setting(30, "A game starts with 1 to this many idle frames", most=1000)
    full_action_space: bool = setting(False, "All 18 actions, and not only those that the game reads")
    max_num_frames_per_episode: int = setting(108_000, "Frames until truncation", least=1, most=2**31 - 1)
    one_life: bool = setting(False, "A lost life ends the episode, and the next is a new game")
    memory: int = setting(0, "Above 0, observe the last two frames and three that far apart", most=32)


class AtariEnv(gym.Env[np.ndarray, Any]):
    """An episode is a whole game, and rewards are its true score.

    `info` has `lives`, and `life_lost` for the step just made. Sticky actions are drawn here, because the
    emulator leaves the held action out of its saved state. It observes the last `depth` frames, or with a
    depth of 0 the console's RAM.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 60 // REPEAT}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, game: str, options: AtariOptions, depth: int = STACK) -> None:
        self._ale_py, self._cv2 = require("ale_py", "atari"), require("cv2", "atari")
        self._options, self._depth = options, depth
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
        self._frames = np.zeros((depth, SIDE, SIDE), np.uint8)
        self.observation_space = gym.spaces.Box(0, 255, self._observe().shape, np.uint8)
        self.action_space = gym.spaces.Discrete(len(self._actions))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.ale.restoreState(self._switched_on)
        self.ale.reset_game()
        self._held = self._idle
        for _ in range(self.np_random.integers(self._options.noop_max) + 1 if self._options.noop_max else 0):
            self.ale.act(self._idle)
        self._frames = self._shrink(self.ale.getScreenGrayscale())[None].repeat(self._depth, 0)
        return self._observe(), self._info(life_lost=False)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        ale, lives, reward = self.ale, self.ale.lives(), 0.0
        for frame, draw in enumerate(self.np_random.random(REPEAT).tolist()):
            if draw >= self._options.repeat_action_probability:
                self._held = self._actions[action]
            reward += ale.act(self._held)  # does nothing once the game is over
            if frame >= REPEAT - 2 and self._depth:
                ale.getScreenGrayscale(self._screens[frame % 2])
        if self._depth:
            newest = self._shrink(np.maximum(*self._screens))
            self._frames = np.concatenate([self._frames[1:], newest[None]])
        terminated = ale.game_over(with_truncation=False)
        life_lost = ale.lives() < lives or (terminated and lives > 0)  # Freeway has no lives, only a clock
        terminated |= life_lost and self._options.one_life
        return self._observe(), reward, terminated, ale.game_truncated(), self._info(life_lost)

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

    def _observe(self) -> np.ndarray:
        return self._frames if self._depth else self.ale.getRAM()

    def _shrink(self, screen: np.ndarray) -> np.ndarray:
        return self._cv2.resize(screen, (SIDE, SIDE), interpolation=self._cv2.INTER_AREA)

    def _info(self, life_lost: bool) -> dict[str, Any]:
        info = {"lives": self.ale.lives(), "life_lost": life_lost}
        return info | {"ram": self.ale.getRAM()} if self._options.ram else info


class LeanAtariEnv(AtariEnv):
    """An env of depth 0 or 1, whose next observation does not depend on its frames. Its state is small.

    The state holds only the bytes in which the console differs from one that was just switched on.
    """

    def __init__(self, game: str, options: AtariOptions, depth: int) -> None:
        super().__init__(game, options, depth)
        self._reference = self._console()

    def state_dict(self) -> dict[str, Any]:
        console = self._console()
        where = np.flatnonzero(console != self._reference).astype(np.uint16)
        return {"where": where.tobytes(), "values": console[where].tobytes(), "held": self._held.value}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        console = self._reference.copy()
        console[np.frombuffer(state["where"], np.uint16)] = np.frombuffer(state["values"], np.uint8)
        size = int.from_bytes(console[:4].tobytes())
        self.ale.restoreState(self._ale_py.ALEState(console[4 : 4 + size].tobytes()))
        self._held = self._ale_py.Action(state["held"])

    def _console(self) -> np.ndarray:
        """The emulator's state after its length, padded to one size."""
        state = self.ale.cloneState().serialize()
        return np.frombuffer((len(state).to_bytes(4) + state).ljust(_STATE_BYTES, b"\0"), np.uint8)


class LongAtariEnv(AtariEnv):
    """It observes the frames of 3, 2 and 1 times `memory` steps ago, and the last two. They show slow cycles.

    Its state has all the frames in between, which compress to a small share of their size.
    """

    def __init__(self, game: str, options: AtariOptions) -> None:
        super().__init__(game, options, 3 * options.memory + 1)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"frames": zlib.compress(self._frames.data, 1)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        frames = np.frombuffer(zlib.decompress(state["frames"]), np.uint8).reshape(self._frames.shape)
        super().load_state_dict(state | {"frames": frames})

    def _observe(self) -> np.ndarray:
        return self._frames[[0, self._options.memory, 2 * self._options.memory, -2, -1]]


def _make_env(game: str, options: AtariOptions, depth: int = STACK) -> AtariEnv:
    if depth < STACK:
        return LeanAtariEnv(game, options, depth)
    return LongAtariEnv(game, options) if options.memory else AtariEnv(game, options)


class AtariTask(Task):
    """Agents learn from the signs of the rewards. A game has no notion of success."""

    ids = (
        *(f"ALE/{game}-v5" for game in ("Freeway", "Gravitar", "MontezumaRevenge", "PrivateEye", "Seaquest")),
        "ALE/Venture-v5",
        "any other ALE/<Game>-v5",
    )
    prefixes, clip_rewards, open_ended = ("ale/",), True, True
    cell_options: ClassVar[dict[str, Any]] = {"ram": True}
    defaults: ClassVar[dict[str, Any]] = {"log": {"eval_episodes": 10}}

    def __init__(self, id: str, options: Mapping[str, Any]) -> None:
        super().__init__(id, options)
        self._options = build(AtariOptions, options, "task.options")
        if self._options.max_num_frames_per_episode <= self._options.noop_max:
            raise InputError("task.options.max_num_frames_per_episode must be larger than noop_max.")
        require("ale_py", "atari")  # registers the ids
        if id not in gym.registry:
            raise unknown("Atari game", id, [name for name in gym.registry if name.startswith("ALE/")])
        self.game: str = gym.spec(id).kwargs["game"]
        self._make_one: Any = partial(_make_env, self.game, self._options)

    @classmethod
    def cells(cls, id: str) -> Kinds:
        return cells_of(id.partition("/")[2].partition("-")[0])

    def make(self, num_envs: int, seed: int, *, threads: int = 1, render: bool = False) -> VectorEnv:
        return SimulatorVectorEnv(self._make_one, num_envs, threads)

    def with_cells(self, cell: CellChoice = "auto", observed: bool = True) -> "AtariTask":
        """Frames cost, so a search with no policy reads one for `pixels`, and none for cells from RAM."""
        depths = dict.fromkeys(self.cells(self.id), 0) | {"pixels": 1}
        depth = STACK if observed or not isinstance(cell, str) else depths.get(cell.lower(), STACK)
        task = copy.copy(self)
        options = replace(self._options, ram=True)
        task._make_one = partial(_make_env, self.game, options, depth)
        return task

    def died(
        self, rewards: np.ndarray, terminateds: np.ndarray, truncateds: np.ndarray, info: Mapping[str, Any]
    ) -> np.ndarray:
        return successor_info(info, "life_lost", terminateds | truncateds)
