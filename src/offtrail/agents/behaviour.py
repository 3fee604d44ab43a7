"""How an off-policy agent acts in training: now and then at random, and then for a while."""

from collections.abc import Callable

import numpy as np

from offtrail.agents.settings import OffPolicySettings
from offtrail.core.actions import ActionCodec
from offtrail.core.state import Stateful, state_keys


class Behaviour(Stateful):
    """Temporally extended epsilon-greedy (Dabney et al. 2021), with a rate for each env (Horgan et al. 2018).

    An action lasts for a *turn* of `repeat` steps. A random one is held for n turns, with P(n) ~ 1 / n^2.

    Attributes:
        random: Where the present action is a random one.
        turning: Where the present step begins a turn.
    """

    saved = state_keys("random", left="_left", actions="_actions")

    def __init__(self, settings: OffPolicySettings, codec: ActionCodec, num_envs: int) -> None:
        self._settings, self._codec = settings, codec
        places = (np.arange(num_envs) / (num_envs - 1)) if num_envs > 1 else np.array([0.5])
        self._rates = settings.epsilon / settings.epsilon_spread**places
        chances = np.cumsum(np.arange(1.0, settings.hold + 1) ** -2)
        self._holds = chances / chances[-1]
        self._left = np.zeros(num_envs, np.int64)  # the steps for which each action is still held
        self._actions: np.ndarray = np.zeros((num_envs, codec.width), codec.dtype)
        self.random, self.turning = np.zeros((2, num_envs), bool)

    def act(
        self, policy: Callable[[], np.ndarray], steps: int, masks: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        """The packed actions after `steps` env steps. `policy` gives the agent's own."""
        settings = self._settings
        if masks is not None:
            self._left *= self._codec.allows(self._actions, masks)
        self.turning = self._left % settings.repeat == 0
        if (due := self._left == 0).any():
            progress = min(steps / settings.epsilon_steps, 1) * (steps >= settings.learning_starts)
            random = due & (rng.random(len(due)) < 1 - (1 - self._rates) * progress)
            self.random = np.where(due, random, self.random)
            if (chosen := due & ~random).any():
                self._actions[chosen], self._left[chosen] = policy()[chosen], settings.repeat
            if count := int(np.count_nonzero(random)):
                self._actions[random] = self._sample(count, rng, None if masks is None else masks[random])
                self._left[random] = settings.repeat * (1 + self._holds.searchsorted(rng.random(count)))
        self._left -= 1
        return self._actions.copy()

    def _sample(self, count: int, rng: np.random.Generator, masks: np.ndarray | None) -> np.ndarray:
        actions, scale = self._codec.sample(count, rng, masks), getattr(self._settings, "action_scale", 1)
        return actions if scale == 1 else scale * actions + (1 - scale) * np.mean(self._codec.bounds(), 0)

    def release(self, envs: np.ndarray | slice) -> None:
        """These envs choose anew at the next step."""
        self._left[envs] = 0
