"""Playing fresh episodes with an agent that does not learn."""

import math
from collections.abc import Callable

import numpy as np
from gymnasium.vector import VectorEnv

from offtrail.agents.base import Agent
from offtrail.core.seeds import derive_seed
from offtrail.envs.collector import Collector
from offtrail.envs.episodes import Outcome
from offtrail.envs.task import Task

LONGEST_EPISODE = 30_000  # an episode is cut here, as a greedy agent may never end one


def play(
    agent: Agent,
    envs: VectorEnv,
    task: Task,
    episodes: int,
    seed: int,
    *,
    target: float = 0.0,
    on_step: Callable[[], None] | None = None,
) -> list[Outcome]:
    """The outcomes of `episodes` episodes; fewer as soon as a success rate of `target` is out of reach.

    Each env plays a share that is fixed beforehand, so short episodes are not favoured.
    """
    collector = Collector(envs, seed, task)
    rng = np.random.default_rng(derive_seed(seed, "actions"))
    owed = np.bincount(np.arange(episodes) % envs.num_envs, minlength=envs.num_envs)
    states = agent.first_states(envs.num_envs)
    actions = agent.action_codec.sample(envs.num_envs, rng)
    lengths = np.zeros(envs.num_envs, int)
    outcomes: list[Outcome] = []
    failures_left = math.floor((1 - target) * episodes + 1e-9)
    while owed.any() and failures_left >= 0:
        if on_step is not None:
            on_step()
        busy = owed > 0
        actions[busy], states[busy] = agent.exploit(collector.maker.observations[busy], states[busy], rng)
        step = collector.step(actions)
        states[step.ends | ~step.valid] = 0
        lengths = (lengths + 1) * ~step.ends
        finished = collector.finished
        if lengths[busy].max() >= LONGEST_EPISODE:
            stuck = np.flatnonzero(busy & (lengths >= LONGEST_EPISODE))
            finished = finished + [collector.tally.outcome(int(i), step, collector.info) for i in stuck]
            owed[stuck] = 1
        for outcome in finished:
            if owed[outcome["env"]]:
                owed[outcome["env"]] -= 1
                failures_left -= not outcome["success"]
                outcomes.append(outcome)
    return outcomes
