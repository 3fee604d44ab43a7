"""Tabular Q-learning (Watkins and Dayan 1992), for observations that repeat exactly."""

from typing import Any

import numpy as np
import torch

from offtrail.agents import tabular_engine as engine
from offtrail.agents.base import Agent
from offtrail.agents.tabular_settings import QSettings
from offtrail.core.errors import InputError, RunError
from offtrail.core.memory import check_fits
from offtrail.core.spaces import Spaces
from offtrail.kernels.hashing import hash_rows
from offtrail.poter.index import make_slots, restore, snapshot
from offtrail.poter.wrapper import split_stages

LOG_LENGTH = 2**16


class QLearning(Agent):
    """It has a row for each observation seen, and a value for each combination of a discrete action.

    Under PotER there is a row for each stage too, and one more that learns from the task's reward alone.
    """

    settings: QSettings

    def __init__(self, spaces: Spaces, settings: QSettings, seed: int, device: torch.device) -> None:
        super().__init__(spaces, settings, seed, device)
        self._actions = self._every_action("q")
        if not self.observation_codec.discrete:
            what = "pictures" if self.observation_codec.kind == "picture" else "floating-point numbers"
            raise InputError(
                f"q needs observations that repeat exactly, but these hold {what}. Use dqn or ppo."
            )
        self.stream = self.rng.integers(2**63, size=1)
        head, rows = np.zeros(1, engine.HEAD), np.zeros(1, engine.ROW)
        for name in ("lr", "gamma", "initial", "count_bonus"):
            head[name] = getattr(settings, name)
        values, log = np.zeros((1, len(self._actions))), np.zeros(LOG_LENGTH, engine.ENTRY)
        self.table = engine.Table(head, rows, make_slots(rows, 0), values, log, np.full(1, -1))
        self.head = head[0]

    def prepare(self, num_envs: int, guided: bool) -> None:
        """Get ready to learn from so many envs, with or without PotER."""
        self.table = self.table._replace(tails=np.full(num_envs, -1))
        self.head["guided"] = guided
        self.head["replay"] = guided if self.settings.replay is None else self.settings.replay

    def read(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The key of each packed observation, and its stage."""
        rows, stages = split_stages(self.observation_codec, observations)
        return hash_rows(rows), stages

    def act(
        self, observations: np.ndarray, epsilons: np.ndarray, stream: np.ndarray | None = None
    ) -> np.ndarray:
        chosen = np.empty(len(observations), np.int64)
        stream = self.stream if stream is None else stream
        engine.act_all(self.table, *self.read(observations), epsilons, stream, chosen)
        return self._actions[chosen]

    def exploit(
        self, observations: np.ndarray, states: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.act(observations, np.zeros(len(observations)), rng.integers(2**63, size=1)), states

    def update(self, entries: np.ndarray) -> None:
        """Learn from one vector step, [env] of `ENTRY`."""
        self.make_room(len(entries))
        engine.learn_all(self.table, entries)

    def add_goal(self, goal: int, count: int, reward: float) -> None:
        """Learn from the shortest logged way from the last goal to the new one, as if that had paid."""
        log = self.table.log
        numbers = np.arange(max(self.head["floor"], self.head["logged"] - len(log)), self.head["logged"])
        found = numbers[(log["cell"][numbers % len(log)] == goal) & (log["since"][numbers % len(log)] > 0)]
        if len(found):
            number = int(found[log["since"][found % len(log)].argmin()])
            entry = log[number % len(log)]
            entry["reward"] += reward
            entry["next_stage"] = count
            self.make_room(1)
            engine.sweep(self.table, number, int(entry["since"]))
        self.head["floor"] = self.head["logged"]

    def drop_goals(self, count: int) -> None:
        """Only `count` goals remain: forget the way to the others."""
        used = self.head["rows"]
        self.table.values[:used][self.table.rows["stage"][:used] >= count] = self.settings.initial
        self.head["floor"] = self.head["logged"]

    def retire(self) -> None:
        """Act on the task's reward alone from now on."""
        self.head["retired"], self.head["replay"] = True, bool(self.settings.replay)

    def make_room(self, steps: int) -> None:
        """Grow the table so that it holds whatever so many steps can add."""
        if self.head["rows"] > self.settings.max_rows:
            raise RunError(
                f"The table has passed {self.settings.max_rows:,} rows, so observations seldom repeat. "
                "Use dqn or ppo, or raise q.max_rows."
            )
        table, needed = self.table, int(self.head["rows"]) + 4 * steps
        if needed > len(table.rows):
            size = needed + len(table.rows)
            check_fits(size * (table.values[0].nbytes + 40), f"A table of {size:,} rows", "Use dqn or ppo.")
            rows, values = np.zeros(size, engine.ROW), np.zeros((size, len(self._actions)))
            rows[: len(table.rows)], values[: len(table.rows)] = table.rows, table.values
            self.table = table._replace(
                rows=rows, values=values, slots=make_slots(rows, int(self.head["rows"]))
            )

    def state_dict(self) -> dict[str, Any]:
        table, used = self.table, self.head["rows"]
        arrays = {"head": table.head, "rows": table.rows[:used], "values": table.values[:used]}
        arrays |= {"log": table.log[: self.head["logged"]], "tails": table.tails, "stream": self.stream}
        return {name: snapshot(array) for name, array in arrays.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        size = max(1, len(state["values"]))
        rows, values = np.zeros(size, engine.ROW), np.zeros((size, len(self._actions)))
        table = self.table._replace(rows=rows, values=values, tails=np.full(len(state["tails"]), -1))
        for name in ("head", "rows", "values", "log", "tails"):
            restore(getattr(table, name), state[name])
        restore(self.stream, state["stream"])
        self.table = table._replace(slots=make_slots(rows, int(self.head["rows"])))
