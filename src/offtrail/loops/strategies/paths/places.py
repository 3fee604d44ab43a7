"""Where along a long path episodes fail, and the policy's own states from which to try again."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np

from offtrail.core.state import Stateful, state_keys

FIRST_HAZARD, HAZARD_STEP = 0.05, 0.1  # the second is how far one episode moves a hazard
AHEAD, FLOOR = 20, 0.1  # a start's weight is the chance of failing within so many moves, plus the floor
PLACES, STATES_A_PLACE = 256, 3


class Start(NamedTuple):
    """A copied state, its packed observation, its last cell, the return up to it, and its distance."""

    state: Any
    row: np.ndarray
    key: int
    score: float
    distance: int


class Places(Stateful):
    """Everything is indexed by the distance to the path's end, up to `farthest`.

    Attributes:
        hazards: The chance that an episode which gets this near gets no nearer.
    """

    saved = state_keys("hazards")

    def __init__(self, farthest: int) -> None:
        self.hazards = np.full(farthest + 1, FIRST_HAZARD)
        self._own = [deque[Start](maxlen=STATES_A_PLACE) for _ in range(PLACES)]

    def passed(self, before: int, after: int) -> None:
        self.hazards[after + 1 : before + 1] *= 1 - HAZARD_STEP

    def failed(self, distance: int) -> None:
        own = self.hazards[distance : distance + 1]
        own += HAZARD_STEP * (1 - own)

    def failures(self, farthest: int) -> np.ndarray:
        """For the distances from 1 to `farthest`, the chance of failing within the next moves."""
        logs = np.log1p(-self.hazards[1 : farthest + 1].clip(max=0.999))
        return -np.expm1(np.convolve(logs, np.ones(AHEAD))[: len(logs)])

    def weights(self, farthest: int) -> np.ndarray:
        """Of starts at those distances: high before failures, and lower the more failures come earlier."""
        earlier = self.hazards[farthest:0:-1].cumsum()[::-1]
        weights = (self.failures(farthest) + FLOOR) / np.sqrt(1 + earlier)
        return weights / weights.sum()

    def own(self, distance: int) -> deque[Start]:
        """The latest states that the policy has reached at about this distance."""
        return self._own[min(distance * PLACES // len(self.hazards), PLACES - 1)]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"own": [[tuple(start) for start in own] for own in self._own]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._own = [deque((Start(*start) for start in own), STATES_A_PLACE) for own in state["own"]]
