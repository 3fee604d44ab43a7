"""Experience made up for `check_reward`, from a space's samples or from a user's own transitions."""

import copy
from typing import Any

import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.spaces import Spaces
from offtrail.core.transitions import Step, Transitions
from offtrail.rewards.batch import Batch
from offtrail.rewards.reading.samples import Reader

STATES = 24


class Probes:
    """Makes walks over a few distinct states."""

    def __init__(self, spaces: Spaces, samples: Any, seed: int) -> None:
        self.reader, self.rng = Reader(spaces), np.random.default_rng(seed)
        self.given = None if samples is None else self.reader.pack(samples)
        if self.given is None:
            space = copy.deepcopy(spaces.observation_space)  # seeding the env's own would change its draws
            space.seed(seed)
            rows = np.stack([self.reader.observations.pack(space.sample(), ()) for _ in range(4 * STATES)])
        else:
            rows = Batch.of(self.given).observations.table.rows
        self.states = self.rng.permutation(np.unique(rows, axis=0))[:STATES]
        if len(self.states) < 2:
            raise InputError("Checking a reward takes at least two different observations.")

    def walk(self, path: np.ndarray, ends: np.ndarray | None = None) -> Step:
        """The steps along `path` [time + 1, env], a list of states. Every other one of `ends` truncates."""
        rows, shape = self.states[path % len(self.states)], path[1:].shape
        actions = self.reader.actions.sample(path[1:].size, self.rng).reshape(*shape, -1)
        ends = np.zeros(shape, bool) if ends is None else ends
        truncateds = ends & (np.cumsum(ends).reshape(shape) % 2 == 0)
        return Step(
            rows[:-1],
            actions,
            np.zeros(shape),
            ends & ~truncateds,
            truncateds,
            rows[1:],
            np.ones(shape, bool),
        )

    def random(self, steps: int, envs: int = 3, end_rate: float = 0.15) -> Step:
        return self.walk(
            self.rng.integers(8, size=(steps + 1, envs)), self.rng.random((steps, envs)) < end_rate
        )

    def typical(self) -> Step:
        """The user's transitions if there are any, else a random walk."""
        return self.random(20) if self.given is None else self.given

    def samples(self, packed: Step, steps: Any = slice(None)) -> Transitions:
        """Some steps, in the spaces' own form and sharing no memory."""
        return self.reader.unpack(Step(*(field[steps].copy() for field in packed)))
