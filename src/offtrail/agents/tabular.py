"""Tabular Q-learning (Watkins and Dayan 1992), for observations that repeat exactly."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from offtrail.agents import tabular_kernels as kernels
from offtrail.agents.base import Agent
from offtrail.agents.tabular_settings import QSettings
from offtrail.core.errors import InputError, RunError
from offtrail.core.memory import check_fits
from offtrail.core.spaces import Spaces
from offtrail.core.state import fill, snapshot
from offtrail.kernels.hash_table import make_slots
from offtrail.kernels.hashing import hash_rows
from offtrail.poter.wrapper import split_stages

HISTORY_LENGTH = 2**16
ROW_ARRAYS = ("rows", "values", "illegal")


class QLearning(Agent):
    """It has a row for each observation seen, and a value for each combination of a discrete action.

    Under PotER there is a row for each stage too, and one more that learns from the task's reward alone.

    Attributes:
        stream: The state of the SplitMix64 generator that compiled code draws from.
    """

    settings: QSettings

    def __init__(self, spaces: Spaces, settings: QSettings, seed: int, device: torch.device) -> None:
        super().__init__(spaces, settings, seed, device)
        self._actions = self._every_action("q")
        if any(part.kind == "picture" and part.integer for part in self.observation_codec.parts):
            raise _no_repeats("pictures")
        self.stream = self.rng.integers(2**63, size=1)
        status = np.zeros(1, kernels.STATUS)
        for name in ("lr", "gamma", "initial", "count_bonus"):
            status[name] = getattr(settings, name)
        history = np.zeros(HISTORY_LENGTH, kernels.TRANSITION)
        self.table = kernels.QTable(status, history=history, latest=np.full(1, -1), **self._row_arrays(1, {}))
        self.status = status[0]

    def prepare(self, num_envs: int, staged: bool) -> None:
        """Get ready to learn from so many envs, with or without PotER."""
        self.table = self.table._replace(latest=np.full(num_envs, -1))
        self.status["staged"] = staged
        self.status["replay"] = staged if self.settings.replay is None else self.settings.replay

    def check_repeatable(self, observations: np.ndarray) -> None:
        """Floats are accepted while they hold whole numbers, as one-hot codes do."""
        if not (self.observation_codec.discrete or self.observation_codec.whole(observations)):
            raise _no_repeats("fractions")

    def read(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The key of each packed observation, and its stage."""
        rows, stages = split_stages(self.observation_codec, observations)
        return hash_rows(rows), stages

    def explore(self, observations: np.ndarray, masks: np.ndarray | None, random: Any = False) -> np.ndarray:
        """Epsilon-greedy actions, and uniform ones where `random` [env] is true."""
        return self._act(observations, masks, np.where(random, 1.0, self.settings.epsilon), self.stream)

    def exploit(
        self,
        observations: np.ndarray,
        hidden_states: np.ndarray,
        rng: np.random.Generator,
        masks: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        stream = rng.integers(2**63, size=0 if deterministic else 1)
        return self._act(observations, masks, 0.0, stream), hidden_states

    def update(self, transitions: np.ndarray, next_masks: np.ndarray | None) -> None:
        """Learn from one vector step, [env] of `TRANSITION`."""
        self.make_room(len(transitions))
        kernels.learn_all(self.table, transitions, self._illegal(next_masks, 0))

    def add_goal(self, goal: int, count: int, reward: float) -> None:
        """Replay the shortest recorded way from the last goal to the new one, as if it were rewarded."""
        history, recorded = self.table.history, self.status["recorded"]
        numbers = np.arange(max(self.status["oldest"], recorded - len(history)), recorded)
        steps = history[numbers % len(history)]
        if (arrivals := (steps["cell"] == goal) & (steps["since"] > 0)).any():
            number = int(numbers[arrivals][steps["since"][arrivals].argmin()])
            step = history[number % len(history)]
            step["reward"] += reward
            step["next_stage"] = count
            self.make_room(1)
            kernels.replay_backwards(self.table, number, int(step["since"]))
        self.status["oldest"] = recorded

    def drop_goals(self, count: int) -> None:
        """Only `count` goals remain: forget the way to the others."""
        used = self.status["rows"]
        self.table.values[:used][self.table.rows["stage"][:used] >= count] = self.settings.initial
        self.status["oldest"] = self.status["recorded"]

    def retire(self) -> None:
        """Act on the task's reward alone from now on."""
        self.status["retired"], self.status["replay"] = True, bool(self.settings.replay)

    def make_room(self, steps: int) -> None:
        """Grow the table so that it holds whatever so many steps can add."""
        if self.status["rows"] > self.settings.max_rows:
            raise RunError(
                f"The table has passed {self.settings.max_rows:,} rows, so observations seldom repeat. "
                "Use dqn or ppo, or raise q.max_rows."
            )
        if (needed := int(self.status["rows"]) + 4 * steps) > len(self.table.rows):
            self.table = self.table._replace(**self._row_arrays(needed + len(self.table.rows), self._used()))

    def state_dict(self) -> dict[str, Any]:
        table = self.table
        arrays = {"status": table.status, "history": table.history[: self.status["recorded"]]}
        return snapshot(self._used() | arrays | {"latest": table.latest, "rng": self.stream})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.table = self.table._replace(
            latest=np.array(state["latest"]), **self._row_arrays(len(state["values"]) + 1, state)
        )
        fill(self.table.status, state["status"])
        fill(self.table.history, state["history"])
        fill(self.stream, state["rng"])

    def load_weights(self, state: Mapping[str, Any]) -> None:
        """Take another agent's values, with fresh visit counts."""
        self.table = self.table._replace(**self._row_arrays(len(state["values"]) + 1, state))
        self.status["rows"] = len(state["values"])
        self.table.rows["visits"] = 0

    def _act(
        self, observations: np.ndarray, masks: np.ndarray | None, epsilon: Any, stream: np.ndarray
    ) -> np.ndarray:
        chosen, illegal = np.empty(len(observations), np.int64), self._illegal(masks, len(observations))
        epsilons = np.full(len(observations), epsilon, float)
        kernels.act_all(self.table, *self.read(observations), illegal, epsilons, stream, chosen)
        return self._actions[chosen]

    def _illegal(self, masks: np.ndarray | None, count: int) -> np.ndarray:
        """The combinations [n, action] that `masks` rule out; without masks, `count` rows of none."""
        if masks is None:
            return np.zeros((count, len(self._actions)), bool)
        features = self._actions + np.cumsum([0, *self.action_codec.sizes[:-1]])
        return np.ascontiguousarray(~masks[:, features].all(-1))

    def _used(self) -> dict[str, np.ndarray]:
        return {name: getattr(self.table, name)[: self.status["rows"]] for name in ROW_ARRAYS}

    def _row_arrays(self, size: int, contents: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The table's arrays for `size` rows, of which the first are those of `contents`."""
        shape = size, len(self._actions)
        check_fits(size * (9 * shape[1] + 40), f"A table of {size:,} rows", "Use dqn or ppo.")
        arrays = {
            "rows": np.zeros(size, kernels.ROW),
            "values": np.zeros(shape),
            "illegal": np.zeros(shape, bool),
        }
        for name in ROW_ARRAYS if contents else ():
            fill(arrays[name], contents[name])
        return arrays | {"slots": make_slots(arrays["rows"]["key"].copy(), len(contents.get("values", ())))}


def _no_repeats(what: str) -> InputError:
    return InputError(f"q needs observations that repeat exactly, but these hold {what}. Use dqn or ppo.")
