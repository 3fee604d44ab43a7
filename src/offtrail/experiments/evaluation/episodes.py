"""Playing evaluation episodes within a budget of steps, and describing their results."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from offtrail.agents.base import Agent
from offtrail.core.errors import InputError
from offtrail.core.seeds import derive_seed
from offtrail.envs.collector import Collector
from offtrail.envs.episodes import Outcome, summarise
from offtrail.envs.task import Task
from offtrail.experiments.config import Config

LONGEST_EPISODE = 30_000  # a greedy agent may never end an episode
ASSUMED_LENGTH = 2500  # if no training episode has ended
COMPILED_ENVS = 1024
Z = 1.959964  # the normal quantile of a 95% interval


@dataclass(frozen=True)
class Budget:
    """What one evaluation of a run may cost.

    Attributes:
        envs: The copies of the env to build.
        steps: The env steps after which no new episode starts.
        longest: The length of the longest recent training episode, or 0 if none has ended.
        max_length: The user's limit on an episode's length.
    """

    envs: int
    steps: float
    longest: int
    max_length: int | None

    @classmethod
    def of(
        cls, config: Config, task: Task, episodes: int, trained: int, recent: Sequence[Outcome]
    ) -> "Budget":
        """The budget after `trained` steps. With long episodes it has few envs, so that they can end."""
        longest, max_length = max((o["length"] for o in recent), default=0), config.log.eval_max_length
        if task.compiled:
            return cls(min(episodes, COMPILED_ENVS), math.inf, longest, max_length)
        steps = max(trained // 2, 500 * episodes, 20_000)
        envs = min(episodes, config.task.num_envs, steps // (2 * longest or ASSUMED_LENGTH))
        return cls(max(envs, 1), steps, longest, max_length)

    def episode_limit(self, task: Task, num_envs: int) -> int:
        """The length at which an episode is cut."""
        share = min(max(self.steps / num_envs, 0 if self.longest else ASSUMED_LENGTH), LONGEST_EPISODE)
        declared = task.time_limit if task.time_limit and task.time_limit <= LONGEST_EPISODE else 0
        return self.max_length or int(max(share, 2 * self.longest, declared))


def play(
    agent: Agent,
    envs: VectorEnv,
    task: Task,
    episodes: int,
    seed: int,
    *,
    steps: float = math.inf,
    max_length: int = LONGEST_EPISODE,
    needs_masks: bool = False,
    on_step: Callable[[list[Outcome]], bool | None] = lambda outcomes: None,
) -> list[Outcome]:
    """The outcomes of `episodes` episodes, or of those that start within `steps` env steps.

    Each env plays a share that is fixed beforehand, and every episode that starts is counted, so short
    episodes are not favoured. One that reaches `max_length` is counted as it stands, with "cut" set.
    `on_step` gets the outcomes so far before each vector step, and ends the evaluation by returning True.
    With `needs_masks`, envs that give no action masks are refused.
    """
    count, rng = envs.num_envs, np.random.default_rng(derive_seed(seed, "actions"))
    outcomes: list[Outcome] = []
    while len(outcomes) < episodes and steps > 0:  # an env whose episode was cut waits for the next reset
        collector = Collector(envs, seed, task, readings=agent.observation_codec.readings)
        if needs_masks and collector.masks is None:
            raise InputError(
                "This policy was trained with action masks, and would take illegal actions in an env that "
                "gives none. Give the env an action_masks() method, with ones where every action is legal."
            )
        remaining = np.bincount(np.arange(episodes - len(outcomes)) % count, minlength=count)
        hidden, lengths = agent.first_states(count), np.zeros(count, int)
        actions = agent.action_codec.sample(count, rng)
        while remaining.any():
            if on_step(outcomes):
                return outcomes
            masks = collector.masks
            acting = remaining > 0 if masks is None else slice(None)  # idle envs too need legal actions
            observations = collector.maker.observations[acting]
            actions[acting], hidden[acting] = agent.exploit(observations, hidden[acting], rng, masks)
            step = collector.step(actions)
            hidden[step.ends | ~step.valid] = 0
            lengths, steps = (lengths + step.valid) * ~step.ends, steps - count
            finished = collector.finished + [
                collector.tally.outcome(int(i), step, collector.info) | {"cut": True}
                for i in np.flatnonzero((lengths >= max_length) & (remaining > 0))
            ]
            for outcome in finished:
                if remaining[i := outcome["env"]]:
                    remaining[i] = 0 if "cut" in outcome or steps <= 0 else remaining[i] - 1
                    outcomes.append(outcome)
        seed = derive_seed(seed, "again")
    return outcomes


def describe_outcomes(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """The means of evaluation episodes, with 95% intervals, and how many were cut."""
    result, scores = summarise(outcomes), np.array([outcome["score"] for outcome in outcomes])
    rate = result["success_rate"]
    return result | {
        "std_return": float(scores.std()),
        "return_interval": mean_interval(scores),
        "success_interval": None if rate is None else rate_interval(rate, len(outcomes)),
        "cut_episodes": sum("cut" in outcome for outcome in outcomes),
    }


def rate_interval(rate: float, n: int) -> list[float]:
    """Wilson's score interval."""
    centre, half = rate + Z**2 / (2 * n), Z * math.sqrt(rate * (1 - rate) / n + Z**2 / (4 * n**2))
    low, high = ((centre + sign * half) / (1 + Z**2 / n) for sign in (-1, 1))
    return [0.0 if rate == 0 else low, 1.0 if rate == 1 else high]


def mean_interval(values: np.ndarray) -> list[float] | None:
    """Student's t interval. The quantile is a Cornish-Fisher series, which spares importing SciPy."""
    if (df := len(values) - 1) < 1:
        return None
    t = {1: 12.706, 2: 4.303}.get(df, Z + 2.3723 / df + 2.8225 / df**2 + 2.5558 / df**3 + 1.5895 / df**4)
    half = t * values.std(ddof=1) / math.sqrt(len(values))
    return [float(values.mean() - half), float(values.mean() + half)]
