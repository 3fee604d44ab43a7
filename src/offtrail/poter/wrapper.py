"""PotER around any Gymnasium vector env."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from offtrail.cells.base import CellFunction, Cells, arrays_of
from offtrail.cells.choice import CellChoice
from offtrail.cells.sampling import FIT_LENGTH, FIT_STEPS, first_episodes
from offtrail.core.arrays import own_info
from offtrail.core.errors import InputError
from offtrail.core.migration.poter import WRAPPER_FORMAT, upgrade_wrapper
from offtrail.core.observations import ObservationCodec
from offtrail.core.parts import Reading
from offtrail.core.settings import build
from offtrail.core.spaces import Spaces
from offtrail.core.transitions import Step
from offtrail.envs.autoreset import StepMaker, autoreset_mode
from offtrail.envs.collector import Collector
from offtrail.envs.task import Task
from offtrail.poter.cells import ForegroundCells
from offtrail.poter.choice import DeathFunction, choose_cell, choose_death, make_cells
from offtrail.poter.curriculum import Curriculum, GoalProgress
from offtrail.poter.settings import CurriculumSettings

Info = dict[str, Any]


class PotER(VectorWrapper):
    """Sets sub-goals for the envs, pays for reaching them, and shows how many have been reached.

    An observation becomes `{"observation": ..., "stage": k}`. The info of a step gains `task_reward`,
    `goal_reward` and `explore`, which is true where the next action should be a random one.

    Args:
        envs: In any autoreset mode.
        settings: By default `CurriculumSettings()`.
        cell: `cell(observation, info)` for one env gives whole numbers that name its place, or None.
        died: `died(reward, terminated, truncated, info)` for one env says whether the step was a death.
            By default a death is a lost `info["lives"]`, or a termination with no positive reward.
        task: The envs' task, which brings its suite's cells, and whose rule for deaths replaces that default.
        add_reward: Whether `step` returns the sum of both rewards, or the task's alone.
        reward_free: Whether goals are chosen without the task's rewards, as if all were 0.
        seed: Breaks ties between goals.

    Attributes:
        progress: What the last step meant for the goals.
        calibration_steps: The env steps that the first `reset` spent on fitting the cells.
    """

    progress: GoalProgress

    def __init__(
        self,
        envs: VectorEnv,
        settings: CurriculumSettings | None = None,
        *,
        cell: CellFunction | Cells | None = None,
        died: DeathFunction | None = None,
        task: Task | None = None,
        add_reward: bool = True,
        reward_free: bool = False,
        seed: int = 0,
    ) -> None:
        if not isinstance(envs, VectorEnv):
            raise InputError(f"PotER wraps a Gymnasium vector env, such as gym.make_vec gives, not {envs}.")
        super().__init__(envs)
        settings = build(
            CurriculumSettings, dataclasses.asdict(settings or CurriculumSettings()), "curriculum"
        )
        self._settings, self._env_id = settings, task.id if task else getattr(envs.spec, "id", "")
        codec = ObservationCodec.of(Spaces.of(envs))
        self._cell: CellChoice = cell or choose_cell(envs, codec, settings, self._env_id)
        self._read_with(None)
        self._died: Callable[..., Any] | None = died or choose_death(settings)
        if settings.influence is None:
            settings = dataclasses.replace(settings, influence=self.cells.influence)
        self.curriculum = Curriculum(settings, self.num_envs, seed)
        self.single_observation_space = staged_space(envs.single_observation_space, settings.max_goals)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.calibration_steps = 0
        self._task, self._add_reward, self._seed = task, add_reward, seed
        self._reward_free = reward_free
        self._solvable = (task is None or not task.open_ended) and not reward_free
        self._lives = np.zeros(self.num_envs, np.int64)

    @property
    def exploring(self) -> np.ndarray:
        """The envs whose next action should be uniformly random."""
        return self.curriculum.exploring & ~self._maker.filler & self.curriculum.settings.random_actions

    @property
    def has_default_deaths(self) -> bool:
        return self._died is None

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Info, Info]:
        if not self.cells.fitted:
            self._fit_cells(Collector(self.env, seed))
        mask = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))  # Gymnasium pops it
        observations, info = self.env.reset(seed=seed, options=options)
        self._maker.reset(observations, mask)
        self._begin(info, mask)
        return self._staged(observations), self._extended(info, explore=self.exploring)

    def step(self, actions: Any) -> tuple[Info, Any, Any, Any, Info]:
        observations, rewards, terminateds, truncateds, info = self.env.step(actions)
        step = self._maker.step(actions, observations, rewards, terminateds, truncateds, info)
        rows, ends, reached = step.next_observations, step.ends, arrays_of(info, step.ends)
        seen = np.zeros_like(step.rewards) if self._reward_free else step.rewards
        died = self._deaths(seen, step.terminateds, step.truncateds, info, reached) & step.valid
        located = self.cells.keys(rows, reached), self.cells.places(rows, reached)
        solved = step.terminateds & ~died & self._solvable
        self.progress = self.curriculum.step(*located, seen, died, solved, ends, step.valid)
        same_step = self._maker.mode is AutoresetMode.SAME_STEP
        if (starts := ends if same_step else ~step.valid).any():
            self._begin(info, starts)
        info = self._extended(
            info, task_reward=step.rewards, goal_reward=self.progress.rewards, explore=self.exploring
        )
        if same_step and ends.any():
            final = np.full(self.num_envs, None, object)
            for i in np.flatnonzero(ends):
                final[i] = {"observation": info["final_obs"][i], "stage": self.progress.next_stages[i]}
            info["final_obs"] = final
        rewards = rewards + self.progress.rewards if self._add_reward else rewards
        return self._staged(observations), rewards, terminateds, truncateds, info

    def goal_state(self) -> dict[str, Any]:
        """The goals and cells: all that a trained policy needs to know its stage. See `freeze`."""
        retired = self.curriculum.phase == "retired"
        return {
            "goals": self.curriculum.goals[: 0 if retired else None],
            "format": WRAPPER_FORMAT,
            "readings": self._maker.observation_codec.readings,
            "kind": self.cells.name,
            "cells": self.cells.state_dict(),
        }

    def freeze(self, goal_state: Mapping[str, Any]) -> None:
        """Follow the goals that another wrapper found and seek no others, as an evaluation must."""
        self.curriculum.freeze(self._load_cells(goal_state)["goals"])

    def state_dict(self) -> dict[str, Any]:
        """The curriculum and, if they have a `state_dict` too, the envs."""
        return self.goal_state() | {
            "curriculum": self.curriculum.state_dict(),
            "envs": getattr(self.env, "state_dict", lambda: None)(),
            "maker": self._maker.state_dict(),
            "lives": self._lives.copy(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> bool:
        """Returns whether the episodes go on. If not, call `reset` next."""
        state = self._load_cells(state)
        self.curriculum.load_state_dict(state["curriculum"])
        self._maker.load_state_dict(state["maker"])
        self._lives = np.asarray(state["lives"]).copy()
        return state["envs"] is not None and self.env.load_state_dict(state["envs"]) is not False  # type: ignore[attr-defined]

    def _read_with(self, readings: Sequence[Reading] | None) -> None:
        spaces = dataclasses.replace(Spaces.of(self.env), readings=readings)
        self._maker = StepMaker(spaces, self.num_envs, autoreset_mode(self.env))
        self.cells = make_cells(self._cell, self._maker.observation_codec, self._settings, self._env_id)

    def _fit_cells(self, collector: Collector) -> None:
        rng, steps, infos = np.random.default_rng(self._seed), [], []
        if isinstance(self.cells, ForegroundCells):
            self.cells.calibrate(collector, rng)
        else:
            for _ in range(max(FIT_LENGTH, FIT_STEPS // self.num_envs)):
                steps.append(collector.step(collector.maker.action_codec.sample(self.num_envs, rng)))
                infos.append(arrays_of(collector.info, steps[-1].ends))
            played = Step.stack(steps)
            starts = np.pad((played.ends | ~played.valid)[:-1], ((1, 0), (0, 0)), constant_values=True)
            info = {
                key: np.stack([own[key] for own in infos]) for key in self.cells.info_keys if key in infos[0]
            }
            self.cells.fit(first_episodes(played, starts & played.valid, info))
        self.calibration_steps = collector.steps

    def _load_cells(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        """Returns the upgraded state. Its goals are keys of its own kind of cells, as they were read then."""
        state = upgrade_wrapper(state, self.env.single_observation_space)
        named = isinstance(self._cell, str) and ":" not in self._cell + state["kind"]
        if other_kind := named and state["kind"] != self.cells.name:
            self._cell = state["kind"]
        if other_kind or state["readings"] != self._maker.observation_codec.readings:
            self._read_with(state["readings"])
        self.cells.load_state_dict(state["cells"])
        return state

    def _begin(self, info: Info, mask: np.ndarray) -> None:
        rows, arrays = (
            self._maker.observations[mask],
            {key: value[mask] for key, value in arrays_of(info).items()},
        )
        keys, places = np.zeros(self.num_envs, np.int64), np.zeros((self.num_envs, 2), np.int64)
        keys[mask], places[mask] = self.cells.keys(rows, arrays), self.cells.places(rows, arrays)
        self.curriculum.begin(keys, places, mask)
        self._lives[mask] = arrays.get("lives", 0)

    def _deaths(
        self, rewards: np.ndarray, terminateds: np.ndarray, truncateds: np.ndarray, info: Info, reached: Info
    ) -> np.ndarray:
        if self._died is not None:
            steps = enumerate(zip(rewards, terminateds, truncateds, strict=True))
            return np.array([bool(self._died(*step, own_info(reached, i))) for i, step in steps])
        if self._task is not None:
            return self._task.died(rewards, terminateds, truncateds, info)
        before, self._lives = self._lives, np.array(reached.get("lives", self._lives), np.int64)
        return (self._lives < before) | (terminateds & (rewards <= 0))

    def _staged(self, observations: Any) -> Info:
        return {"observation": observations, "stage": self.curriculum.stages}

    def _extended(self, info: Info, **arrays: np.ndarray) -> Info:
        return info | arrays | {f"_{name}": np.ones(self.num_envs, bool) for name in arrays}


def staged_space(space: gym.Space[Any], max_goals: int) -> gym.spaces.Dict:
    return gym.spaces.Dict([("observation", space), ("stage", gym.spaces.Discrete(max_goals + 1))])


def split_stages(codec: ObservationCodec, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Packed observations [..., width] without their stages, and those; all 0 outside a `staged_space`."""
    last = codec.parts[-1]
    if (
        last.path != ("stage",)
        or codec.parts[0].path[:1] != ("observation",)
        or last.given_shape
        or last.kind != "categories"
    ):
        return rows, np.zeros(rows.shape[:-1], np.int64)
    return rows[..., :-4], stage_column(rows).astype(np.int64)


def stage_column(rows: np.ndarray) -> np.ndarray:
    """A view of the stages in packed observations [..., width] of a `staged_space`."""
    return rows[..., -4:].view(np.int32)[..., 0]
