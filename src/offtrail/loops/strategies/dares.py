"""Force rarely tried actions once the policy has learned to avoid penalties."""

import numpy as np

from offtrail.core.actions import ActionCodec
from offtrail.core.observations import ObservationCodec
from offtrail.core.state import state_keys
from offtrail.kernels.compiling import compiled
from offtrail.loops.strategy import Strategy
from offtrail.replay.rollout import Rollout

MOST_ACTIONS = 32


class Dares(Strategy):
    """Has each action taken `times` times for each symbol at each place of the observation.

    Penalties teach a policy broad rules, such as to keep away from occupied squares, which can rule out a
    goal that it has never reached. It starts with the first penalty, and acts while rewards are rare. There
    are only so many symbols and places, so the penalties that it causes come to an end.
    """

    name = "dares"
    saved = state_keys(counts="_counts")

    def __init__(self, times: int) -> None:
        self._times, self._active = times, False
        self._counts: np.ndarray = np.zeros(0, np.uint8)  # [place, symbol, action] once it has started

    @staticmethod
    def suit(observations: ObservationCodec, actions: ActionCodec) -> bool:
        bytewise = all(part.dtype is np.uint8 for part in observations.parts if part.kind == "grid")
        return (
            bytewise
            and observations.discrete
            and len(actions.sizes) == 1
            and actions.features <= MOST_ACTIONS
        )

    def prepare(self) -> None:
        self._active = self._counts.size > 0 and self.loop.progress.rarely_rewarded

    def override(self, actions: np.ndarray) -> np.ndarray | None:
        if not self._active:
            return None
        collector = self.loop.collector
        masks = (
            np.ones((len(actions), self._counts.shape[2]), bool)
            if collector.masks is None
            else collector.masks
        )
        return force_least_tried(self._counts, self._times, collector.maker.observations, masks, actions)

    def summary(self) -> dict[str, bool]:
        return {"dares": self._counts.size > 0}

    def learn(self, rollout: Rollout) -> None:
        if not self._counts.size and rollout.steps.ends_in_penalty and self.loop.progress.rarely_rewarded:
            agent = self.loop.agent
            self._counts = np.zeros(
                (agent.observation_codec.width, 256, agent.action_codec.features), np.uint8
            )


@compiled
def force_least_tried(
    counts: np.ndarray, times: int, observations: np.ndarray, masks: np.ndarray, actions: np.ndarray
) -> np.ndarray:
    """Put the least tried legal action into `actions` [env, 1] where one is due, and return where."""
    forced = np.zeros(len(actions), np.bool_)
    for env, symbols in enumerate(observations):
        fewest = times
        for action in range(counts.shape[2]):
            for place, symbol in enumerate(symbols):
                if counts[place, symbol, action] < fewest and masks[env, action]:
                    fewest, actions[env, 0], forced[env] = counts[place, symbol, action], action, True
        for place, symbol in enumerate(symbols):
            if counts[place, symbol, actions[env, 0]] < times:
                counts[place, symbol, actions[env, 0]] += 1
    return forced
