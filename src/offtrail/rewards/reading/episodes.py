"""Which episode each transition belongs to. Memories learn of episode ends from here alone."""

import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.state import Stateful, state_keys
from offtrail.kernels.compiling import compiled
from offtrail.rewards.batch import Batch


class Episodes(Stateful):
    """Numbers the episodes of a stream of batches."""

    saved = state_keys("open", "begun")

    def __init__(self) -> None:
        self.open = np.zeros(0, np.int64)  # each env's episode, or -1 between two
        self.begun = 0

    def check(self, shape: tuple[int, ...]) -> None:
        """Refuse samples [time, env] with a new number of envs while an episode is under way."""
        if shape[1] != len(self.open) and (self.open >= 0).any():
            raise InputError(
                f"samples should have the shape {(shape[0], len(self.open))}, as earlier ones had "
                f"{len(self.open)} envs, but have {shape}. Call end_episodes() before changing the "
                "number of envs; replayed batches go to score() and update()."
            )

    def mark(self, batch: Batch) -> None:
        """Set the batch's `starts` and `episode`, and move on past it."""
        packed = batch.packed
        if len(self.open) != batch.num_envs:
            self.open = np.full(batch.num_envs, -1)
        ends = (packed.terminateds | packed.truncateds)[packed.valid]
        batch.starts, batch.episode, self.begun = _number(batch.env, ends, self.open, self.begun)

    def end(self, mask: np.ndarray) -> None:
        """End the episodes of the envs in `mask`. With another number of envs, none is open."""
        if len(mask) == len(self.open):
            self.open[mask] = -1


@compiled
def _number(
    env: np.ndarray, ends: np.ndarray, current: np.ndarray, begun: int
) -> tuple[np.ndarray, np.ndarray, int]:
    starts, episode = np.empty(len(env), np.bool_), np.empty(len(env), np.int64)
    for i in range(len(env)):
        starts[i] = current[env[i]] < 0
        if starts[i]:
            current[env[i]] = begun
            begun += 1
        episode[i] = current[env[i]]
        if ends[i]:
            current[env[i]] = -1
    return starts, episode, begun
