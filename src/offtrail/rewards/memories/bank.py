"""The embeddings of each env's episode so far, and the nearest of them to each state reached."""

from typing import Any, Literal

import numpy as np

from offtrail.core.memory import check_room
from offtrail.core.numeric import Array, Portable, padded, zeros
from offtrail.core.state import state_keys
from offtrail.kernels import episodic_neighbours as kernel
from offtrail.rewards.batch import Batch
from offtrail.rewards.memories.sizes import Size, episode_capacity

Distance = Literal["squared", "quasimetric", "ratio"]
_KINDS = {"squared": kernel.SQUARED, "quasimetric": kernel.QUASIMETRIC, "ratio": kernel.RATIO}


class Bank(Portable):
    """A ring of `capacity` vectors for each env, emptied and seeded with s_0 when an episode starts.

    An exact repeat of a state is at distance 0, however the encoder was trained in between. A state
    takes one place however often it is visited, with its newest vector; under "ratio" each visit does.

    | distance from a stored x to y | with each vector in halves (u, v) |
    |---|---|
    | squared | the squared Euclidean distance |
    | quasimetric | max_k relu(u_k(x) - u_k(y)) + norm(v(x) - v(y)) |
    | ratio | norm(u(x) - u(y))^2 / (norm(v(x) - v(y)) + 1e-6) |
    """

    saved = state_keys("vectors", "keys", "visits", "stored")
    _used: int

    def __init__(self, width: int, capacity: Size = "auto", distance: Distance = "squared") -> None:
        self.width, self.capacity, self._kind = width, capacity, _KINDS[distance]
        self._state_bytes = 4 * width + 16
        self._empty(0, np.zeros(0))

    def nearest(
        self, batch: Batch, vectors: Array, k: int, places: tuple[Array, Array] | None = None
    ) -> Array:
        """The k smallest distances [n, k] from the episode's earlier states, ascending, padded with inf.

        `vectors` has a row for each state of the batch's table, unless `places` says in which rows the
        states acted in and the states reached lie.
        """
        self.follow(vectors)
        if len(self.stored) != batch.num_envs:
            self._empty(batch.num_envs, vectors)
        before, after = places or (batch.observations.index, batch.next_observations.index)
        keys = batch.observations.keys, batch.next_observations.keys
        capacity = episode_capacity(self.capacity, batch.num_envs, self._state_bytes)
        if batch.on_device:
            self._check(capacity)
            self._used = min(self._used + len(batch.packed.valid), batch.longest + 1, capacity)
            while self.keys.shape[1] < self._used:
                self._grow(capacity)
            rings = *(x[:, : self._used] for x in (self.vectors, self.keys, self.visits)), self.stored
            columns = batch.valid, batch.starts, vectors[before], vectors[after], *keys
            steps = tuple(x.unflatten(0, batch.packed.valid.shape) for x in columns)
            return kernel.plain_search(rings, steps, capacity, self._kind, k).flatten(0, 1)
        found, done = np.full((len(batch), k), np.inf, np.float32), 0
        order = batch.env.argsort(kind="stable")  # one env at a time, so that its ring stays in the cache
        steps = order, batch.env, batch.starts, before, after, *keys
        while True:
            rings = self.vectors, self.keys, self.visits, self.stored
            if (done := kernel.search(done, steps, vectors, rings, capacity, self._kind, found)) == len(
                found
            ):
                return found
            self._grow(capacity)

    def move(self, device: Any) -> None:
        super().move(device)
        self._used = self.keys.shape[1]  # on a device: no ring uses more places than this

    def _empty(self, num_envs: int, data: Array) -> None:
        self.vectors = zeros((num_envs, 2, self.width), data, "float32")
        self.keys, self.visits = zeros((2, num_envs, 2), data, "int64")
        self.stored, self._used = zeros(num_envs, data, "int64"), 2

    def _grow(self, capacity: int) -> None:
        self._check(room := min(2 * self.keys.shape[1], capacity))
        self.vectors, self.keys, self.visits = (
            padded(x, room, 1) for x in (self.vectors, self.keys, self.visits)
        )

    def _check(self, room: int) -> None:
        size = 2 * len(self.stored) * room * self._state_bytes  # the rings, and as much again to search them
        check_room(size, self.stored, "The episodic memory", "Lower capacity or the number of envs.")
