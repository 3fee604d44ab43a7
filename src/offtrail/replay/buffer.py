"""The replay buffer of the off-policy agents."""

from typing import Any

import numpy as np

from offtrail.core.memory import check_fits
from offtrail.core.observations import ObservationCodec
from offtrail.core.state import Stateful
from offtrail.replay.columns import Columns, Layout, bytes_per_row
from offtrail.replay.observations import ObservationStore


class ReplayBuffer(Stateful):
    """A ring of the last `capacity` real transitions of any number of envs.

    Each transition links to the next one of its episode, which gives n-step returns.

    Attributes:
        columns: An array [capacity, ...] for each name in `layout`, such as the task's rewards and,
            apart from them, the bonus that was earned.
    """

    def __init__(
        self,
        codec: ObservationCodec,
        layout: Layout,
        capacity: int,
        num_envs: int,
    ) -> None:
        per_step = ObservationStore.bytes_per_step(codec, rows=2) + 8 + bytes_per_row(layout)
        check_fits(capacity * per_step, f"A replay buffer of {capacity:,} steps", "Lower buffer_size.")
        self.capacity = capacity
        self.added = 0
        self.columns = Columns(layout, capacity)
        self._store = ObservationStore(codec, 2 * capacity)
        self._links = np.zeros(capacity, np.int64)  # the index of the episode's next transition, or -1
        self._tails = np.full(num_envs, -1)  # `added` at the last step of each env's open episode

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(
        self,
        observations: np.ndarray,
        next_observations: np.ndarray,
        ends: np.ndarray,
        valid: np.ndarray,
        **columns: np.ndarray,
    ) -> np.ndarray:
        """Store the valid rows of one vector step, all [env, ...], and return their indices."""
        envs = valid.nonzero()[0]
        numbers = self.added + np.arange(len(envs))
        indices = self._append(observations[envs], next_observations[envs])
        self.columns.write(indices, columns, envs)
        tails = self._tails[envs]
        stored = tails >= max(0, self.added - self.capacity)
        self._links[tails[stored] % self.capacity] = indices[stored]
        self._tails[envs] = np.where(ends[envs], -1, numbers)
        return indices

    def extend(
        self,
        observations: np.ndarray,
        next_observations: np.ndarray,
        follows: np.ndarray,
        **columns: np.ndarray,
    ) -> np.ndarray:
        """Store up to `capacity` steps from elsewhere, and return their indices. Other columns get zeros.

        `follows` marks the steps that go on from the one before them.
        """
        indices = self._append(observations, next_observations)
        for column in self.columns.values():
            column[indices] = 0
        self.columns.write(indices, columns)
        self._links[indices[:-1][follows[1:]]] = indices[1:][follows[1:]]
        return indices

    def _append(self, observations: np.ndarray, next_observations: np.ndarray) -> np.ndarray:
        indices = (self.added + np.arange(len(observations))) % self.capacity
        self.added += len(indices)
        rows = np.concatenate([observations, next_observations])
        self._store.write(np.concatenate([2 * indices, 2 * indices + 1]), rows)
        self._links[indices] = -1
        return indices

    def end_episodes(self) -> None:
        """What is added next does not follow on from what is stored."""
        self._tails[:] = -1

    def follow(self, indices: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The indices [length, n] of the transitions from `indices` [n] on, and which of them exist.

        Past the end of an episode, or of what is stored of it, the last index repeats.
        """
        chain = np.empty((length, len(indices)), np.int64)
        exists = np.ones(chain.shape, bool)
        chain[0] = indices
        for i in range(1, length):
            links = self._links[chain[i - 1]]
            exists[i] = links >= 0
            chain[i] = np.where(exists[i], links, chain[i - 1])
        return chain, exists

    def observations(self, indices: np.ndarray) -> np.ndarray:
        return self._store.read(2 * indices)

    def next_observations(self, indices: np.ndarray) -> np.ndarray:
        return self._store.read(2 * indices + 1)

    def state_dict(self) -> dict[str, Any]:
        """Views of the part in use: write them out before the next `add`."""
        return {
            "added": self.added,
            "columns": self.columns.head(len(self)),
            "links": self._links[: len(self)],
            "tails": self._tails,
            "store": self._store.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added = state["added"]
        self.columns.write(slice(len(self)), state["columns"])
        self._links[: len(self)] = state["links"]
        self._tails[:] = state["tails"]
        self._store.load_state_dict(state["store"])
