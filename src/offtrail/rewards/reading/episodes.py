"""Which episode each transition belongs to. Memories learn of episode ends from here alone."""

from typing import Any

import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.numeric import Array, Portable, Scalar, arange, like, where, zeros
from offtrail.core.state import state_keys
from offtrail.kernels.episodes import number, plain_number
from offtrail.rewards.batch import Batch

UNKNOWN = 2**40  # the length of an episode that began elsewhere


class Episodes(Portable):
    """Numbers the episodes of a stream of batches.

    Attributes:
        open: Each env's episode, or -1 between two.
        lengths: On a device, the vector steps since each open episode began.
        longest: None of those is more than this. Memories on a device search no further.
    """

    saved = state_keys("open", "begun")

    def __init__(self) -> None:
        self.open: Array = np.zeros(0, np.int64)
        self.begun: Scalar = 0
        self.lengths: Array = None
        self.longest = 0

    def check(self, shape: tuple[int, ...]) -> None:
        """Refuse samples [time, env] with a new number of envs while an episode is under way."""
        if (
            shape[1] != len(self.open)
            and self.longest
            and (getattr(self.open, "is_meta", False) or (self.open >= 0).any())
        ):
            raise InputError(
                f"samples should have the shape {(shape[0], len(self.open))}, as earlier ones had "
                f"{len(self.open)} envs, but have {tuple(shape)}. Call end_episodes() before changing the "
                "number of envs; replayed batches go to score() and update()."
            )

    def mark(self, batch: Batch) -> None:
        """Set the batch's `starts`, `episode` and `longest`, and move on past it."""
        valid: Array = batch.packed.valid
        ends: Array = batch.packed.ends
        self.follow(valid)
        if len(self.open) != valid.shape[1]:
            self.open, self.longest = zeros(valid.shape[1], valid, "int64") - 1, 0
            self.lengths = self.open + 1 if batch.on_device else None
        batch.longest = self.longest = self.longest + len(valid)
        if not batch.on_device:
            batch.starts, batch.episode, self.begun = number(valid, ends, self.open, self.begun)
            return
        starts, episode, self.begun = plain_number(valid, ends, self.open, self.begun)
        batch.starts, batch.episode = starts.flatten(), episode.flatten()
        since = (len(valid) - arange(len(valid), valid))[:, None].where(starts, self.lengths + len(valid))
        self.lengths = since.amin(0) * (self.open >= 0)

    def mark_one(self, valid: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Go on from a `mark` on the host by one vector step [1, env], and give its `starts`."""
        self.longest += 1
        starts, _, self.begun = number(valid, ends, self.open, self.begun)
        return starts

    def end(self, mask: Array, everywhere: bool = False) -> None:
        """End the episodes of the envs in `mask`. With another number of envs, none is open."""
        if len(mask) == len(self.open):
            self.open = where(like(mask, self.open), -1, self.open)
            self.longest = 0 if everywhere else self.longest

    def move(self, device: Any) -> None:
        super().move(device)
        self.lengths = None if device is None else UNKNOWN * (self.open >= 0)
        self.longest = UNKNOWN
