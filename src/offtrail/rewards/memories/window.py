"""The latest transitions that `compute` saw, for methods that train on ordered experience."""

import numpy as np

from offtrail.rewards.batch import Batch, States
from offtrail.rewards.memories.ring import Ring, rows_that_fit


class Window(Ring):
    """Up to `capacity` transitions of observations `width` bytes wide, with their episodes."""

    def __init__(self, capacity: int, width: int) -> None:
        super().__init__(rows_that_fit(capacity, 2 * width))

    def record(self, batch: Batch, **more: np.ndarray) -> None:
        before, after = batch.observations.rows, batch.next_observations.rows
        self.add(before=before, after=after, actions=batch.actions, episode=batch.episode, **more)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """`count` slots at random; none comes twice before all have come once."""
        return np.resize(rng.choice(len(self), min(count, len(self)), replace=False), count)

    def ahead(self, slots: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The slots `steps` later in the same episodes, or their last ones in the window."""
        order = self.oldest_first()
        order = order[np.argsort(self["episode"][order], kind="stable")]
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order))
        last = self["episode"][order].searchsorted(self["episode"][slots], "right") - 1
        return order[np.minimum(rank[slots] + steps, last)]

    def batch(self, like: Batch, slots: np.ndarray, reached: np.ndarray) -> Batch:
        """A batch from the states acted in at `slots` to the states reached at `reached`."""
        before, after = States.of(self["before"][slots], self["after"][reached])
        return like.between(before, after, actions=self["actions"][slots])
