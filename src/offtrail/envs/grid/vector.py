"""The compiled MiniGrid tasks as a Gymnasium vector env."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from offtrail.core.errors import InputError, choose
from offtrail.envs.compiled import CompiledVectorEnv, Info
from offtrail.envs.grid import codes as c
from offtrail.envs.grid import engine
from offtrail.envs.grid.convert import picture, read_layout
from offtrail.envs.grid.reference import check_seed, make_reference
from offtrail.envs.grid.tasks import GRID_IDS, TASKS


class GridVectorEnv(CompiledVectorEnv):
    """`num_envs` worlds of one of `GRID_IDS`, each reset in the step that ends its episode.

    Args:
        seed: Used by the first `reset()` that is given none.
        layout_seed: Gives every env and episode the one layout that `minigrid` makes from this seed.
    """

    def __init__(
        self, env_id: str, num_envs: int, seed: int | None = None, layout_seed: int | None = None
    ) -> None:
        self.env_id = choose("compiled MiniGrid task", env_id, GRID_IDS)
        self.layout_seed = check_seed("layout_seed", layout_seed)
        self._task = task = TASKS[self.env_id]
        self.fixed_layout = task.fixed_layout or layout_seed is not None
        self.grid_shape = task.shape
        view = spaces.Box(0, 255, (c.VIEW, c.VIEW, 3), np.uint8)
        super().__init__(self.env_id, num_envs, view, 3 if task.obstacles else 7)
        self._views_shape = (self.num_envs, *view.shape)

        self._grids = np.zeros((self.num_envs, *task.shape), np.int16)
        self._states = np.zeros((self.num_envs, c.OBSTACLES + 2 * task.obstacles), np.int64)
        self._states[:, c.RANDOM] = self._streams(seed)
        self._started = False
        self._layout = None
        if self.layout_seed is not None:
            self._minigrid.reset(seed=self.layout_seed)
            self._layout = read_layout(self._minigrid)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        """Start new episodes: everywhere, or where the Boolean array `options["reset_mask"]` is true."""
        mask = self._reset_mask(options)
        if not mask.all():
            self._need_reset()
        if seed is not None:
            self._states[mask, c.RANDOM] = self._streams(seed)[mask]
            super().reset(seed=int(seed))
        views = np.empty(self._views_shape, np.uint8)
        positions, cells = np.empty((self.num_envs, 2), np.int64), np.empty(self.num_envs, np.int64)
        self._lay_out(mask.nonzero()[0])
        which = np.arange(self.num_envs)
        engine.observe(self._grids, self._states, which, self._task.see_through, views, positions, cells)
        self._started = True
        return views, self._info(positions, cells, self._everyone)

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        self._need_reset()
        count, task, actions = self.num_envs, self._task, self._checked(actions)
        views, rewards = np.empty(self._views_shape, np.uint8), np.zeros(count)
        terminated, truncated = np.empty(count, bool), np.empty(count, bool)
        positions, cells = np.empty((count, 2), np.int64), np.empty(count, np.int64)
        rules = task.limit, task.see_through, task.noisy_tv
        results = views, rewards, terminated, truncated, positions, cells
        ended = engine.step(self._grids, self._states, actions, *rules, *results)
        info = self._info(positions, cells, self._everyone)
        if ended:
            done = terminated | truncated
            info["final_obs"], info["_final_obs"] = views.copy(), done
            info["final_info"], info["_final_info"] = self._info(positions.copy(), cells.copy(), done), done
            which = done.nonzero()[0]
            self._lay_out(which)
            engine.observe(self._grids, self._states, which, task.see_through, views, positions, cells)
        return views, rewards, terminated, truncated, info

    def render(self) -> tuple[Any, ...]:
        """An RGB picture of each whole grid, drawn by `minigrid`."""
        self._need_reset()
        return tuple(picture(self._minigrid, *world) for world in zip(self._grids, self._states, strict=True))

    def state_dict(self) -> dict[str, Any]:
        """A snapshot from which `load_state_dict` continues exactly, random streams included."""
        arrays = {"grids": self._grids.copy(), "states": self._states.copy()}
        return self._identity() | arrays | {"started": self._started}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, value in self._identity().items():
            if state.get(name) != value:
                raise InputError(
                    f"This state has {name}={state.get(name)!r}, but the env has {name}={value!r}. "
                    "Load it into an env made with the same settings."
                )
        grids, states = np.asarray(state["grids"]), np.asarray(state["states"])
        if grids.shape != self._grids.shape or states.shape != self._states.shape:
            raise InputError(f"This state is damaged: its arrays do not have the shapes of {self.env_id}.")
        self._grids[:], self._states[:], self._started = grids, states, bool(state["started"])

    @cached_property
    def _minigrid(self) -> Any:
        return make_reference(self.env_id).unwrapped

    def _identity(self) -> dict[str, Any]:
        return {"env_id": self.env_id, "num_envs": self.num_envs, "layout_seed": self.layout_seed}

    def _streams(self, seed: int | None) -> np.ndarray:
        sequence = np.random.SeedSequence(check_seed("seed", seed))
        return sequence.generate_state(self.num_envs, np.uint64).view(np.int64)

    def _need_reset(self) -> None:
        if not self._started:
            raise ResetNeeded("Call reset() on every env first.")

    def _lay_out(self, which: np.ndarray) -> None:
        """Put the listed worlds at the start of an episode."""
        grids, states = self._grids, self._states
        if self._layout is None:
            for i in which.tolist():
                self._task.generate(grids[i], states[i], *self._task.arguments)
        else:
            streams = states[which, c.RANDOM]
            grids[which], states[which] = self._layout
            states[which, c.RANDOM] = streams
        engine.begin(grids, states, which)

    @staticmethod
    def _info(positions: np.ndarray, cells: np.ndarray, mask: np.ndarray) -> Info:
        return {"position": positions, "_position": mask, "cell": cells, "_cell": mask}
