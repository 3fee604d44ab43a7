"""The one way to add something to a training loop."""

from collections.abc import Callable, Mapping
from typing import IO, Any, ClassVar, Protocol

import numpy as np

from offtrail.core.observations import ObservationCodec
from offtrail.core.state import Stateful
from offtrail.core.transitions import Step
from offtrail.envs.collector import Collector
from offtrail.loops.progress import Progress
from offtrail.replay.rollout import Rollout
from offtrail.search.steps import Explored

Notes = Mapping[str, np.ndarray]
Files = Mapping[str, Callable[[IO[bytes]], Any]]


class Host(Protocol):
    """What a strategy may use of its loop.

    Attributes:
        env_codec: Reads the env's own observations, which lead each row. A strategy that appends entries
            to the observation sets it, so that the bonus does not see them.
    """

    collector: Collector
    progress: Progress
    agent: Any
    replays_search: bool
    guided: bool
    budget: int
    reward_weight: float
    clip_rewards: bool
    env_codec: ObservationCodec

    def take_steps(self, count: int, explored: Explored | None = None) -> None: ...


class Strategy(Stateful):
    """Hooks that a loop calls in the order given here. Each does nothing unless it is overridden.

    Attributes:
        name: The key of its state in a checkpoint.
        replayed: The notes that a replay buffer must keep for `relabel`.
    """

    name: ClassVar[str]
    replayed: ClassVar[tuple[str, ...]] = ()
    loop: Host

    def attach(self, loop: Host) -> None:
        """Called once, as the loop is built."""
        self.loop = loop

    def prepare(self) -> None:
        """Called before each rollout. Env steps taken here must be given to the loop's `take_steps`."""

    def override(self, actions: np.ndarray) -> np.ndarray | None:
        """Write actions of its own into the packed `actions` [env, width], and return where it did."""
        return None

    def observe(self, step: Step) -> Notes | None:
        """See a vector step, and return arrays [env, ...] to keep with it in `Rollout.notes`."""
        return None

    def choose_starts(self, step: Step) -> np.ndarray | None:
        """Restart envs through the collector, and return where that cut an open episode."""
        return None

    def reward(self, rollout: Rollout) -> np.ndarray | None:
        """Rewards [time, env] to learn from beside the task's and the bonus."""
        return None

    def review(self, rollout: Rollout) -> None:
        """See a rollout as soon as it is collected. With overlap, that is a rollout before `learn` does."""

    def learn(self, rollout: Rollout) -> Mapping[str, float] | None:
        """Called after the agent has learned from the rollout. Returns metrics, whose means are logged."""
        return None

    def relabel(
        self, observations: np.ndarray, next_observations: np.ndarray, notes: Notes, exists: np.ndarray
    ) -> np.ndarray | None:
        """The rewards [length, n] that replayed sequences earn now. It may rewrite their ends [n, width]."""
        return None

    def end_episodes(self) -> None:
        """The envs were reset on resuming, because their state could not be saved."""

    def close(self) -> None:
        """Release any envs of its own. The run is over."""

    def metrics(self) -> Mapping[str, Any]:
        """Present values for a row of `metrics.jsonl`."""
        return {}

    def summary(self) -> Mapping[str, Any]:
        """Entries for `summary.json`."""
        return {}

    def files(self) -> Files:
        """Files for the run's folder: for each name, a function that writes it."""
        return {}
