"""The one way to add something to a training loop."""

from collections.abc import Callable, Mapping
from typing import IO, Any, ClassVar, NamedTuple, Protocol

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
    """What a strategy may read of its loop. It reports env steps of its own through `take_steps`."""

    collector: Collector
    progress: Progress
    agent: Any
    replays_search: bool
    budget: int
    reward_weight: float
    clip_rewards: bool
    env_codec: ObservationCodec

    def take_steps(
        self, count: int, explored: Explored | None = None, first_reward: int | None = None
    ) -> None: ...


class Effect(NamedTuple):
    """What a strategy makes of one vector step. Arrays are [env, ...]."""

    notes: Notes  # kept with the step in `Rollout.notes`
    rewards: np.ndarray | float = 0.0  # learned from, beside the task's and the bonus
    cut: np.ndarray | None = None  # the open episodes whose envs it has restarted
    terminated: np.ndarray | None = None  # the steps to learn from as if their episodes had terminated


class Reporter(Stateful):
    """A part of a loop that has something to say in the run's folder."""

    def metrics(self) -> Mapping[str, Any]:
        """Present values for a row of `metrics.jsonl`."""
        return {}

    def summary(self) -> Mapping[str, Any]:
        """Entries for `summary.json`."""
        return {}

    def files(self) -> Files:
        """Files for the run's folder: for each name, a function that writes it."""
        return {}


class Strategy(Reporter):
    """Five hooks, which a loop calls in the order given here. Strategies know nothing of each other.

    Attributes:
        name: The key of its state in a checkpoint.
        replayed: The notes that a replay buffer must keep for `relabel`.
        guides: Whether it starts episodes along a path.
    """

    name: ClassVar[str]
    replayed: ClassVar[tuple[str, ...]] = ()
    guides = False
    loop: Host

    def attach(self, loop: Host) -> None:
        """Called once, as the loop is built."""
        self.loop = loop

    def prepare(self) -> None:
        """Called before each rollout."""

    def override(self, actions: np.ndarray) -> np.ndarray | None:
        """Write actions of its own into the packed `actions` [env, width], and return where it did."""
        return None

    def observe(self, step: Step) -> Effect | None:
        """See a vector step. One that restarts envs must be the last of the strategies."""
        return None

    def relabel(
        self, observations: np.ndarray, next_observations: np.ndarray, notes: Notes, exists: np.ndarray
    ) -> np.ndarray | None:
        """The rewards [length, n] that replayed sequences earn now. It may rewrite their ends [n, width]."""
        return None

    def learn(self, rollout: Rollout) -> Mapping[str, float] | None:
        """Called after the agent has learned from the rollout. Returns metrics, whose means are logged."""
        return None

    def end_episodes(self) -> None:
        """The envs were reset on resuming, because their state could not be saved."""

    def close(self) -> None:
        """Release any envs of its own. The run is over."""
