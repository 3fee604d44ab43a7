"""Super Mario Bros., one stage an episode, as in the RLeXplore paper."""

import contextlib
import functools
import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from offtrail.core.errors import InputError, choose, require, unknown
from offtrail.core.settings import build, setting
from offtrail.envs.simulators import SimulatorVectorEnv
from offtrail.envs.task import Episode, Task

REPEAT, SIDE = 4, 84
ROM_MODES = ("vanilla", "downsample", "pixel", "rectangle")  # -v0 to -v3
RIGHT, LEFT, RUN, JUMP = 128, 64, 2, 1
BUTTONS = (0, RIGHT, RIGHT | JUMP, RIGHT | RUN, RIGHT | JUMP | RUN, JUMP, LEFT)

# Where Mario starts, and each stage's flagpole, axe or exit pipe, in pixels, from the game's level data.
START = 40
_ENDS = (
    (3168, 2656, 2432, 2256),
    (3200, 3024, 3600, 2256),
    (3200, 3344, 2416, 2256),
    (3600, 2992, 2352, 2768),
    (3184, 3200, 2432, 2256),
    (2976, 3456, 2672, 2256),
    (2864, 3024, 3600, 3280),
    (6016, 3456, 3424, 4816),
)
ENDS = {f"{w}-{s}": end for w, world in enumerate(_ENDS, 1) for s, end in enumerate(world, 1)}
_NAMES = {f"SuperMarioBros-{stage}": stage for stage in ENDS} | {"SuperMarioBrosRandomStages": None}
IDS = {f"{name}-v{v}": (stage, mode) for name, stage in _NAMES.items() for v, mode in enumerate(ROM_MODES)}


@dataclass(frozen=True)
class MarioOptions:
    stages: list[str] | None = setting(None, "Those that RandomStages draws, as ['1-1', '4-2']")


@functools.cache
def console_class() -> Any:
    """The simulator's env, mended where its sums of bytes overflow under NumPy 2."""
    with contextlib.redirect_stderr(io.StringIO()):  # the old `gym` that it imports prints a notice
        mario, rom = require("gym_super_mario_bros", "mario"), require("nes_py._rom", "mario").ROM
    rom.prg_rom_size = property(lambda self: 16 * int(self.header[4]))
    rom.chr_rom_size = property(lambda self: 8 * int(self.header[5]))

    class Console(mario.SuperMarioBrosEnv):  # type: ignore[name-defined]
        _x_position = property(lambda self: 256 * int(self.ram[0x6D]) + int(self.ram[0x86]))
        _y_pixel = property(lambda self: int(self.ram[0x3B8]))

    return Console


class MarioEnv(gym.Env[np.ndarray, Any]):
    """An episode ends at the flag or with a lost life, and is truncated when the game's clock runs out.

    `info` has `progress`, the furthest point so far as a share of the stage, `flag_get`, `x_pos`, `y_pos`,
    `world` and `stage`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 60 // REPEAT}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, stages: list[str], rom_mode: str) -> None:
        self._cv2 = require("cv2", "mario")
        self._stages, self._rom_mode = stages, rom_mode
        self._consoles: dict[str, Any] = {}  # each takes a third of a second to build
        self.observation_space = gym.spaces.Box(0, 255, (3, SIDE, SIDE), np.uint8)
        self.action_space = gym.spaces.Discrete(len(BUTTONS))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        stage = self._stages[self.np_random.integers(len(self._stages))]
        if stage not in self._consoles:
            target = tuple(map(int, stage.split("-")))
            self._consoles[stage] = console_class()(rom_mode=self._rom_mode, target=target)
        self.console, self._end, self._furthest = self._consoles[stage], ENDS[stage], START
        self.console.reset()
        return self._observe(), self._info(self.console._get_info())

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(REPEAT):
            _, reward, done, raw = self.console.step(BUTTONS[action])
            total += reward
            if done:
                break
        out_of_time = done and raw["time"] == 0 and not raw["flag_get"]
        return self._observe(), total, done and not out_of_time, out_of_time, self._info(raw)

    def render(self) -> Any:
        return self.console.screen.copy()

    def close(self) -> None:
        while self._consoles:
            self._consoles.popitem()[1].close()

    def _observe(self) -> np.ndarray:
        small = self._cv2.resize(self.render(), (SIDE, SIDE), interpolation=self._cv2.INTER_AREA)
        return np.ascontiguousarray(small.transpose(2, 0, 1))

    def _info(self, raw: dict[str, Any]) -> dict[str, Any]:
        if raw["x_pos"] < 2**15:  # left of the stage's edge, the position wraps around
            self._furthest = max(self._furthest, raw["x_pos"])
        progress = 1.0 if raw["flag_get"] else min((self._furthest - START) / (self._end - START), 1.0)
        numbers = {key: int(raw[key]) for key in ("x_pos", "y_pos", "world", "stage")}
        return {"progress": progress, "flag_get": bool(raw["flag_get"]), **numbers}


class MarioTask(Task):
    """Success is reaching the flag or the axe. `task/progress` is the share of the stage completed."""

    ids = ("SuperMarioBros-1-1-v3", "SuperMarioBrosRandomStages-v3", "any stage up to SuperMarioBros-8-4-v3")
    defaults: ClassVar[dict[str, Any]] = {"steps": 1_000_000, "log": {"eval_episodes": 8, "every": 2048}}
    prefixes, success_flag = ("supermariobros",), "flag_get"
    time_limit = 401 * 24 // REPEAT  # the clock counts down from 400, once in 24 frames

    def __init__(self, id: str, options: Mapping[str, Any]) -> None:
        super().__init__(id, options)
        if id not in IDS:
            version = id[-3:] if id[-3:] in ("-v0", "-v1", "-v2") else "-v3"
            raise unknown("Mario stage", id, [name + version for name in _NAMES])
        stage, self._rom_mode = IDS[id]
        chosen = build(MarioOptions, options, "task.options").stages
        if chosen is not None and (stage or not chosen):
            raise InputError("task.options.stages needs SuperMarioBrosRandomStages and at least one stage.")
        self._stages = [stage] if stage else [choose("Mario stage", name, ENDS) for name in chosen or ENDS]
        console_class()

    def make(self, num_envs: int, seed: int, *, threads: int = 1, render: bool = False) -> VectorEnv:
        make_one = functools.partial(MarioEnv, self._stages, self._rom_mode)
        return SimulatorVectorEnv(make_one, num_envs, threads)

    def extras(self, episode: Episode) -> dict[str, float]:
        return {"progress": episode.info["progress"]}
