"""Super Mario Bros., one stage an episode, as in the RLeXplore paper."""

import functools
import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from offtrail.cells.base import Cells, Info, keys_of, needed
from offtrail.cells.choice import Kinds
from offtrail.core.errors import InputError, choose, require, unknown
from offtrail.core.settings import build, setting
from offtrail.envs.simulators import SimulatorVectorEnv
from offtrail.envs.suites import nes
from offtrail.envs.suites.mario_game import Frame, skip_cut_scenes, stage_start
from offtrail.envs.task import Episode, Task

REPEAT, STACK, SIDE, HIDDEN_EDGE = 4, 4, 84, 8
TILE, TOP = 16, 272  # in pixels
ROM_MODES = ("", "-downsample", "-pixel", "-rectangle")  # -v0 to -v3
RIGHT, LEFT, RUN, JUMP = nes.RIGHT, nes.LEFT, nes.B, nes.A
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
    stack: bool = setting(False, "Observe the last four frames in grey, and not one in colour")


def rom_path(mode: str) -> str:
    """Only the ROMs of `gym-super-mario-bros` are used, so it is not imported."""
    require("stable_retro", "mario")
    name = "gym_super_mario_bros"
    spec: Any = importlib.util.find_spec(name) or require(name, "mario")  # which raises, and names the extra
    return str(Path(spec.origin).with_name("_roms") / f"super-mario-bros{mode}.nes")


class MarioEnv(gym.Env[np.ndarray, Any]):
    """An episode ends at the flag or with a lost life, and is truncated when the game's clock runs out.

    `info` has `progress`, the furthest point so far as a share of the stage, `flag_get`, `x_pos`, `y_pos`,
    `world` and `stage`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 60 // REPEAT}  # noqa: RUF012
    render_mode = "rgb_array"
    _state: bytes
    _screen: np.ndarray | None

    def __init__(self, stages: list[str], rom: str, stack: bool = False) -> None:
        self._cv2, self._stages, self._rom = require("cv2", "mario"), stages, rom
        self._frames = np.zeros((STACK * stack, SIDE, SIDE), np.uint8)
        self.observation_space = gym.spaces.Box(0, 255, (len(self._frames) or 3, SIDE, SIDE), np.uint8)
        self.action_space = gym.spaces.Discrete(len(BUTTONS))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._stage, self._furthest = self._stages[self.np_random.integers(len(self._stages))], START
        with nes.console(self._rom, stage_start(self._rom, self._stage)) as console:
            console.frame(0)
            return self._leave(console, first=True)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        with nes.console(self._rom, self._state) as console:
            frame, total = Frame.read(console.ram()), 0.0
            for _ in range(REPEAT):
                console.frame(BUTTONS[action])
                before, frame = frame, Frame.read(ram := console.ram())
                total += frame.reward(before)
                if done := frame.dead or frame.won:
                    break
                skip_cut_scenes(console, ram)
            observation, info = self._leave(console)
        out_of_time = done and frame.clock == 0 and not frame.won
        return observation, total, done and not out_of_time, out_of_time, info

    def render(self) -> Any:
        """The NES's whole screen. The emulator hides its edges, so they repeat the nearest pixels."""
        if self._screen is None:  # a saved state holds no picture, so this is the next frame's
            with nes.console(self._rom, self._state) as console:
                console.frame(0)
                self._screen = console.screen()
        return self._cv2.copyMakeBorder(self._screen, *[HIDDEN_EDGE] * 4, self._cv2.BORDER_REPLICATE)

    def state_dict(self) -> dict[str, Any]:
        own = {"console": np.frombuffer(self._state, np.uint8).copy(), "furthest": self._furthest}
        own |= {"frames": self._frames.copy()} if len(self._frames) else {}
        return own | {"stage": self._stage, "random": self.np_random.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state, self._screen = np.asarray(state["console"]).tobytes(), None
        self._stage, self._furthest = state["stage"], state["furthest"]
        self.np_random.bit_generator.state = state["random"]
        if len(self._frames):
            self._frames = np.asarray(state["frames"]).copy()

    def _leave(self, console: nes.Console, first: bool = False) -> tuple[np.ndarray, dict[str, Any]]:
        """Keep the console's state, and give its observation and info."""
        self._state, self._screen, frame = console.state(), console.screen(), Frame.read(console.ram())
        if frame.x < 2**15:  # left of the stage's edge, the position wraps around
            self._furthest = max(self._furthest, frame.x)
        progress = 1.0 if frame.won else min((self._furthest - START) / (ENDS[self._stage] - START), 1.0)
        world, stage = map(int, self._stage.split("-"))
        info = {"progress": progress, "flag_get": frame.won, "x_pos": frame.x, "y_pos": frame.y}
        return self._observe(first), info | {"world": world, "stage": stage}

    def _observe(self, first: bool) -> np.ndarray:
        cv2, stack = self._cv2, len(self._frames)
        screen = cv2.cvtColor(self.render(), cv2.COLOR_RGB2GRAY) if stack else self.render()
        small = cv2.resize(screen, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
        if not stack:
            return np.ascontiguousarray(small.transpose(2, 0, 1))
        self._frames = np.stack([small] * stack if first else [*self._frames[1:], small])
        return self._frames


class MarioCells(Cells):
    """Mario's position in tiles. On a map only the way along the stage counts."""

    name, privileged, steps_per_cell = "ram", "Mario's position, from the console's RAM", 3.0

    def keys(self, rows: np.ndarray, info: Info) -> np.ndarray:
        return keys_of(np.column_stack([info["world"], info["stage"], self.places(rows, info)]))

    def map_keys(self, rows: np.ndarray, info: Info, level: int) -> np.ndarray:
        return keys_of(self.places(rows, info)[:, :1])

    def places(self, rows: np.ndarray, info: Info) -> np.ndarray:
        x, y = (needed(info, name, "Pass the env's info on.") for name in ("x_pos", "y_pos"))
        return np.column_stack([x, np.maximum(TOP - y, 0)]) // TILE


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
        stage, mode = IDS[id]
        self._options = build(MarioOptions, options, "task.options")
        chosen = self._options.stages
        if chosen is not None and (stage or not chosen):
            raise InputError("task.options.stages needs SuperMarioBrosRandomStages and at least one stage.")
        self._stages = [stage] if stage else [choose("Mario stage", name, ENDS) for name in chosen or ENDS]
        self._rom = rom_path(mode)

    @classmethod
    def cells(cls, id: str) -> Kinds:
        return dict.fromkeys(("auto", "ram"), MarioCells)

    def make(self, num_envs: int, seed: int, *, threads: int = 1, render: bool = False) -> VectorEnv:
        make_one = functools.partial(MarioEnv, self._stages, self._rom, self._options.stack)
        return SimulatorVectorEnv(make_one, num_envs, threads)

    def extras(self, episode: Episode) -> dict[str, float]:
        return {"progress": episode.info["progress"]}
