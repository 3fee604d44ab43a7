"""The inverse covariance of each env's episode, in float64."""

import numpy as np
import torch

from offtrail.core.memory import check_room
from offtrail.core.numeric import Array, Portable, zeros
from offtrail.core.state import state_keys
from offtrail.kernels import ellipsoids
from offtrail.rewards.batch import Batch


class Ellipsoid(Portable):
    """C^-1 for each env, where C = ridge Id + the sum of e e' over the episode's states so far."""

    saved = state_keys("inverses")

    def __init__(self, width: int, ridge: float) -> None:
        self.width, self.ridge = width, ridge
        self.inverses: Array = np.zeros((0, width, width))

    def visit(self, batch: Batch, vectors: Array) -> Array:
        """e' C^-1 e [n] for each state reached, before it joins C. `vectors` has one per row of the table."""
        self.follow(vectors)
        if len(self.inverses) != batch.num_envs:
            working = 4 * ellipsoids.AT_ONCE if batch.on_device else 0
            size = 8.0 * batch.num_envs * self.width * (self.width + working)
            check_room(size, vectors, "The episodic memory", "Lower latent_dim or the number of envs.")
            self.inverses = zeros((batch.num_envs, self.width, self.width), vectors)
        before, after = batch.observations.index, batch.next_observations.index
        if batch.on_device:
            e = batch.interleave(
                vectors[before] * batch.starts[:, None], vectors[after] * batch.valid[:, None]
            )
            clears = batch.interleave(batch.starts, torch.zeros_like(batch.starts))
            return ellipsoids.plain_visit(self.inverses, e, clears, self.ridge)[:, 1::2].T.flatten()
        order = batch.env.argsort(kind="stable")  # one env at a time, so that its matrix stays in the cache
        return ellipsoids.visit(
            order, batch.env, batch.starts, before, after, vectors, self.inverses, self.ridge
        )
