"""Trying what a frightened policy has ruled out."""

import numpy as np

from offtrail.core.actions import ActionCodec
from offtrail.core.observations import ObservationCodec
from offtrail.core.state import Stateful, state_keys
from offtrail.kernels.compiling import compiled

MOST_ACTIONS = 32


class Dares(Stateful):
    """Sees to it that each action is taken `times` times for each symbol at each place of the observation.

    Deaths teach a policy broad rules, such as to keep away from occupied squares, which can rule out the
    prize unseen. There are only so many symbols and places, so the deaths that dares cause come to an end.
    """

    saved = state_keys(
        "_counts",
    )

    def __init__(self, observations: ObservationCodec, actions: ActionCodec, times: int) -> None:
        self._times = times
        self._counts = np.zeros((observations.width, 256, actions.features), np.uint8)

    @staticmethod
    def suit(observations: ObservationCodec, actions: ActionCodec) -> bool:
        return observations.discrete and len(actions.sizes) == 1 and actions.features <= MOST_ACTIONS

    def force(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Put the least tried action into `actions` [env, 1] where one is due, and return where that is."""
        return _force(self._counts, self._times, observations, actions)


@compiled
def _force(counts: np.ndarray, times: int, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
    forced = np.zeros(len(actions), np.bool_)
    for env, symbols in enumerate(observations):
        fewest = times
        for action in range(counts.shape[2]):
            for place, symbol in enumerate(symbols):
                if counts[place, symbol, action] < fewest:
                    fewest, actions[env, 0], forced[env] = counts[place, symbol, action], action, True
        for place, symbol in enumerate(symbols):
            if counts[place, symbol, actions[env, 0]] < times:
                counts[place, symbol, actions[env, 0]] += 1
    return forced
