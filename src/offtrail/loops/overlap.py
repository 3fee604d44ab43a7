"""Learning from one rollout while the envs step through the next."""

import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from offtrail.agents.base import Agent
from offtrail.core.state import Stateful
from offtrail.replay.rollout import Rollout


class Overlap(Stateful):
    """A copy of the agent acts, always one update behind, while the agent learns in a second thread.

    The two share no weights and no random generator, so the result does not depend on which is quicker.

    Attributes:
        actor: The copy.
        pending: The rollout that has been collected and not yet learned from.
    """

    def __init__(self, agent: Agent) -> None:
        self._agent, self.actor = agent, copy.deepcopy(agent)
        self.pending: Rollout | None = None

    def advance(self, collect: Callable[[], Rollout], learn: Callable[[Rollout], None]) -> Rollout | None:
        """Collect a rollout and learn from the one before, which is returned. The first call has none."""
        self.actor.load_weights(self._agent.weights())
        self.actor.rng = np.random.default_rng(self._agent.rng.integers(2**63))
        learned = self.pending
        with ThreadPoolExecutor(1, "offtrail-learner") as thread:
            learning = None if learned is None else thread.submit(learn, learned)
            self.pending = collect()
        if learning is not None:
            learning.result()
        return learned

    def state_dict(self) -> dict[str, Any]:
        return {"pending": self.pending and self.pending.to_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.pending = state["pending"] and Rollout.from_state(state["pending"], self._agent.device)
