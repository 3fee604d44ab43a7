"""PotER and self-imitation in a run: defaults, the wrapper, a loaded policy's stage, and the picture."""

import dataclasses
from collections.abc import Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.vector import VectorEnv

from offtrail.cells.base import arrays_of
from offtrail.cells.ram import game_of
from offtrail.core.errors import InputError
from offtrail.core.files import replace
from offtrail.core.observations import ObservationCodec
from offtrail.core.seeds import derive_seed
from offtrail.envs.suites.maze import MazeTask
from offtrail.envs.suites.minigrid import MiniGridTask
from offtrail.envs.task import Task
from offtrail.experiments.config import Config
from offtrail.experiments.config.tables import Table, merge
from offtrail.experiments.folder import RunFolder
from offtrail.loops.strategies.imitation_settings import PUBLISHED
from offtrail.poter.choice import make_cells
from offtrail.poter.pictures import draw
from offtrail.poter.wrapper import PotER

if TYPE_CHECKING:
    from offtrail.loops.base import Loop

Goals = Mapping[str, Any]  # a `PotER.goal_state`

# The next goal is near and soon changes, so in mazes and grids learners look less far ahead and adapt faster.
# Standardised advantages would blow up the noise before a new goal is found, and ruin PPO's entropy.
SHORT_HOPS: Table = {
    "task": {"num_envs": 16},
    "a2c": {"gamma": 0.95, "optimiser": "adam", "lr": 2e-3, "entropy": 0.03},
    "ppo": {
        "gamma": 0.95,
        "optimiser": "adam",
        "entropy_floor": 0.0,
        "rollout": 32,
        "advantage_norm": "none",
        "entropy": 0.05,
    },
    "by_kind": {"grid": {"ppo": {"hidden": 128, "minibatch": 512, "lr": 1e-3, "lr_schedule": "constant"}}},
    "dqn": {"gamma": 0.9, "lr": 2e-3, "target_every": 20, "buffer_size": 30_000, "epsilon_steps": 5000},
}
# RAPID does not learn with a memory, which can tell its few kept episodes apart.
# With so many small steps, Muon would double the time for no gain.
CLONING: Table = {"by_kind": {"grid": {"ppo": {"memory": "none", "optimiser": "adam", "lr": 5e-4}}}}


def defaults(chosen: Config, task: Task) -> Table:
    """The settings that follow from choosing PotER or self-imitation. They lie under the user's."""
    table: Table = {}
    if imitation := chosen.sections.get("imitation"):
        if chosen.run.agent not in ("a2c", "ppo"):
            raise InputError(f"Self-imitation (--sil) works with a2c and ppo, not with {chosen.run.agent}.")
        table["imitation"] = PUBLISHED["rapid" if imitation.method == "rapid" else chosen.run.agent]
        if imitation.method == "rapid":
            table |= CLONING
    if curriculum := chosen.sections.get("curriculum"):
        table |= {"bonus": "none", "ppo": {"imitate_after": "none", "dares": 0}}
        if isinstance(task, MazeTask | MiniGridTask) and chosen.run.agent in SHORT_HOPS:
            table = merge(table, SHORT_HOPS)
        own = ":" in curriculum.cell + curriculum.death and task.id.startswith("ALE/")
        if own or (game_of(task.id) and curriculum.cell.lower() in ("auto", "ram")):
            table["task"] = {"options": {"ram": True}}
    return table


def guided(envs: VectorEnv, config: Config, task: Task) -> VectorEnv:
    """The envs to train on. They pay the task's rewards alone, so that logs never hold those of goals."""
    if not config.run.poter:
        return envs
    seed = derive_seed(config.run.seed, "goals")
    return PotER(envs, config.sections["curriculum"], task=task, add_reward=False, seed=seed)


def following(envs: VectorEnv, config: Config, task: Task, goals: Goals | None) -> VectorEnv:
    """The envs to evaluate on: they show the stage along `goals`, and seek no others."""
    if goals is None:
        return envs
    settings = dataclasses.replace(config.sections["curriculum"], cell=goals["kind"], max_cells=16)
    wrapper = PotER(envs, settings, task=task, add_reward=False)
    wrapper.freeze(goals)
    return wrapper


def saved_goals(config: Config, checkpoint: Mapping[str, Any]) -> Goals | None:
    if not config.run.poter:
        return None
    goals = checkpoint["loop"]["collector"]["envs"]
    asked = config.sections["curriculum"].cell  # code is imported on the word of the config alone
    return goals | {"kind": asked} if ":" in asked + goals["kind"] else goals


class StageKeeper:
    """Counts the goals that one env's episode has reached, for a policy that acts outside the wrapper."""

    def __init__(self, config: Config, space: Any, goals: Goals) -> None:
        self.codec = ObservationCodec(space["observation"])
        self._cells = make_cells(goals["kind"], self.codec, config.sections["curriculum"], config.run.env)
        self._cells.load_state_dict(goals["cells"])
        self._goals = goals["goals"].tolist()
        self.reset()

    def reset(self) -> None:
        self._stage, self._started = 0, False

    def staged(self, observation: Any, info: Mapping[str, Any] | None) -> dict[str, Any]:
        if self._started and self._stage < len(self._goals):
            rows = self.codec.pack(observation, (), "observation")[None]
            batched = {name: np.asarray(value)[None] for name, value in (info or {}).items() if _plain(value)}
            self._stage += int(self._cells.keys(rows, arrays_of(batched))[0] == self._goals[self._stage])
        self._started = True
        return {"observation": observation, "stage": self._stage}


def _plain(value: Any) -> bool:
    return (
        np.isscalar(value)
        or isinstance(value, np.ndarray)
        or (isinstance(value, tuple | list) and all(map(np.isscalar, value)))
    )


def summary(loop: "Loop") -> dict[str, Any]:
    """What `summary.json` says of PotER, with any input that it had and the agent did not."""
    if (guide := loop.guide) is None:
        return {}
    curriculum, cells = guide.curriculum, guide.cells
    facts = {"cell": cells.name, "privileged": cells.privileged, "influence": curriculum.d_o}
    return {"poter": facts | {"phase": curriculum.phase, "goals": len(curriculum.goals)}}


def save_picture(folder: RunFolder, loop: "Loop", task: Task) -> None:
    """Write poter.png, if the cells have places."""
    if (guide := loop.guide) is None:
        return
    background, inner = None, guide.unwrapped
    if guide.cells.name == "ram" or (hasattr(inner, "grid_shape") and not hasattr(inner, "maze")):
        with closing(task.make(1, 0, render=True)) as envs:
            envs.reset(seed=0)
            background = np.asarray(envs.render()[0])  # type: ignore[index]
    if (figure := draw(guide, background)) is not None:
        replace(folder.path / "poter.png", lambda file: figure.savefig(file, format="png"))
