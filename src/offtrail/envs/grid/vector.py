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
from offtrail.envs.simulators import checked_actions, reset_mask

_VIEW_SHAPE = (c.VIEW, c.VIEW, 3)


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
        view = spaces.Box(0, 255, _VIEW_SHAPE, np.uint8)
        super().__init__(num_envs, view, 3 if task.obstacles else 7)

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
        mask = reset_mask(options, self.num_envs)
        if not mask.all():
            self._need_reset()
        if seed is not None:
            self._states[mask, c.RANDOM] = self._streams(seed)[mask]
            super().reset(seed=int(seed))
        self._lay_out(self._grids, self._states, mask.nonzero()[0])
        self._started = True
        return self.observe()

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        self._need_reset()
        grids, states = self._grids, self._states
        ended, views, rewards, terminated, truncated, positions, cells = self._step(
            grids, states, checked_actions(self, actions).astype(np.int64)
        )
        info = self._info(positions, cells, self._everyone)
        if ended:
            done = terminated | truncated
            info["final_obs"], info["_final_obs"] = views.copy(), done
            info["final_info"], info["_final_info"] = self._info(positions.copy(), cells.copy(), done), done
            which = done.nonzero()[0]
            self._lay_out(grids, states, which)
            engine.observe(grids, states, which, self._task.see_through, views, positions, cells)
        return views, rewards, terminated, truncated, info

    def observe(self) -> tuple[np.ndarray, Info]:
        """The current observations and info of all envs."""
        count = self.num_envs
        views = np.empty((count, *_VIEW_SHAPE), np.uint8)
        positions, cells = np.empty((count, 2), np.int64), np.empty(count, np.int64)
        which = np.arange(count)
        engine.observe(self._grids, self._states, which, self._task.see_through, views, positions, cells)
        return views, self._info(positions, cells, self._everyone)

    def step_without_reset(self, which: np.ndarray, actions: np.ndarray) -> tuple[Any, ...]:
        """`step` for the envs listed in order in `which`, with unchecked int64 actions."""
        some = len(which) < self.num_envs
        grids, states = (self._grids[which], self._states[which]) if some else (self._grids, self._states)
        _, *results, positions, cells = self._step(grids, states, actions)
        if some:
            self._grids[which], self._states[which] = grids, states
        return *results, {"position": positions, "cell": cells}

    def first_state(self, seed: int) -> np.ndarray:
        """The state in which `reset(seed=seed)` starts env 0."""
        grids, states = np.zeros_like(self._grids[:1]), np.zeros_like(self._states[:1])
        states[0, c.RANDOM] = self._streams(seed)[0]
        self._lay_out(grids, states, np.arange(1))
        return _as_bytes(grids, states)[0]

    def copy_states(self, which: np.ndarray) -> np.ndarray:
        """The states of the listed envs, as uint8 [n, size]."""
        return _as_bytes(self._grids[which], self._states[which])

    def set_states(
        self, which: np.ndarray, copies: np.ndarray, *, exact: bool = True, steps_left: int | None = None
    ) -> None:
        """Put envs into copied states. Unless `exact`, they keep their own random streams.

        With `steps_left`, the clock is set so that the episode has that many, or as many as a whole one.
        """
        size = self._states[0].nbytes
        states = copies[:, :size].copy().view(np.int64)
        if not exact:
            states[:, c.RANDOM] = self._states[which, c.RANDOM]
        if steps_left is not None:
            states[:, c.STEPS] = max(0, self._task.limit - steps_left)
        self._states[which], self._started = states, True
        self._grids[which] = copies[:, size:].copy().view(np.int16).reshape(-1, *self.grid_shape)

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

    def _step(self, grids: np.ndarray, states: np.ndarray, actions: np.ndarray) -> tuple[Any, ...]:
        """How many episodes ended, then the views, rewards, terminated, truncated, positions and cells."""
        count, task = len(actions), self._task
        views, rewards = np.empty((count, *_VIEW_SHAPE), np.uint8), np.zeros(count)
        terminated, truncated = np.empty(count, bool), np.empty(count, bool)
        positions, cells = np.empty((count, 2), np.int64), np.empty(count, np.int64)
        results = views, rewards, terminated, truncated, positions, cells
        rules = task.limit, task.see_through, task.noisy_tv
        return engine.step(grids, states, actions, *rules, *results), *results

    def _lay_out(self, grids: np.ndarray, states: np.ndarray, which: np.ndarray) -> None:
        """Put the listed worlds at the start of an episode."""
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


def _as_bytes(grids: np.ndarray, states: np.ndarray) -> np.ndarray:
    return np.concatenate([states.view(np.uint8), grids.reshape(len(grids), -1).view(np.uint8)], 1)
