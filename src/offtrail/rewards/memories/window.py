"""The latest transitions that `compute` saw, for methods that train on ordered experience."""

from functools import partial

import numpy as np

from offtrail.core.numeric import Array, like, maximum, minimum, namespace, where
from offtrail.core.settings import setting
from offtrail.rewards.batch import Batch
from offtrail.rewards.memories.ring import Ring
from offtrail.rewards.memories.sizes import Size, store_capacity

WINDOW = setting("auto", "The latest transitions that it trains on, within 256 MiB", least=2)


class Window(Ring):
    """Up to `capacity` transitions of observations `width` bytes wide, with their episodes."""

    def __init__(self, capacity: Size, width: int) -> None:
        super().__init__(partial(store_capacity, capacity, 8192, 2 * width))

    def record(self, batch: Batch, **more: Array) -> None:
        before, after = batch.observations.rows, batch.next_observations.rows
        self.add(batch, before=before, after=after, actions=batch.actions, episode=batch.episode, **more)

    def draw(self, batch: Batch, rng: np.random.Generator) -> Array:
        """As many slots as the batch is long, at random; none comes twice before all have come once."""
        self.follow(batch.step)
        slots = np.resize(rng.choice(len(self), min(len(batch), len(self)), replace=False), len(batch))
        return like(slots, batch.step) % maximum(self.size, 1)

    def ahead(self, slots: Array, steps: Array) -> Array:
        """The slots `steps` later in the same episodes, or their last ones in the window."""
        xp, order = namespace(slots), self.oldest_first()
        episode = self["episode"] if self.filled is None else where(self.filled, self["episode"], -1)
        order = order[xp.argsort(episode[order], stable=True)]
        last = xp.searchsorted(episode[order], episode[slots], side="right") - 1
        return order[minimum(xp.argsort(order)[slots] + steps, last)]
