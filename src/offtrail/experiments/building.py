"""Building the parts of a run from its config."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from gymnasium.vector import VectorEnv

from offtrail import rewards
from offtrail.agents import AGENTS
from offtrail.agents.base import Agent
from offtrail.agents.off_policy import OffPolicyAgent
from offtrail.agents.on_policy import OnPolicyAgent
from offtrail.agents.tabular import QLearning
from offtrail.core.errors import InputError
from offtrail.core.imports import FROM_PYTHON
from offtrail.core.observations import ObservationCodec
from offtrail.core.seeds import derive_seed
from offtrail.core.spaces import Spaces
from offtrail.envs.collector import Collector
from offtrail.envs.task import Task
from offtrail.experiments import guidance
from offtrail.experiments.config import Config
from offtrail.experiments.config.sources import task_of
from offtrail.experiments.strategies import build_strategies
from offtrail.loops.base import Loop
from offtrail.loops.goal_loop import GoalLoop
from offtrail.loops.off_policy import OffPolicyLoop
from offtrail.loops.on_policy import OnPolicyLoop
from offtrail.loops.tabular import TabularLoop
from offtrail.nets.devices import choose_device

LOOPS: dict[type, type[Loop]] = {
    OnPolicyAgent: OnPolicyLoop,
    OffPolicyAgent: OffPolicyLoop,
    QLearning: TabularLoop,
}


def build_task(config: Config, env: Callable[..., Any] | Task | None = None) -> Task:
    task = task_of(config, env)
    return task.with_cells() if config.uses("search") else task


def build_agent(config: Config, spaces: Spaces, device: torch.device) -> Agent:
    return AGENTS[config.run.agent].load()(spaces, config.learner, config.run.seed, device)


def build_loop(
    config: Config, task: Task, envs: VectorEnv, seed: int, bonus: Any = None, readings: Any = None
) -> Loop:
    """The loop with its agent, bonus and strategies.

    `bonus` is a reward, or a function from spaces to one. `readings` are those that a stored run used.
    """
    device = choose_device(config.run.device)
    collector = Collector(guidance.guided(envs, config, task), seed, task, readings)
    collector.count(getattr(collector.envs, "calibration_steps", 0))
    agent = build_agent(config, collector.spaces, device)
    spaces = dataclasses.replace(Spaces.of(envs), readings=readings)
    if bonus is None and config.run.bonus.startswith(FROM_PYTHON):
        raise InputError(
            f"This run's bonus was a {config.run.bonus}: use offtrail.resume(folder, bonus=...)."
        )
    if bonus is None:
        bonus_seed = derive_seed(config.run.seed, "bonus")
        bonus = rewards.make(config.run.bonus, spaces, seed=bonus_seed, device=device, **config.reward)
    elif not isinstance(bonus, rewards.BaseReward):
        bonus = bonus(spaces, **config.reward)
    loop: Callable[..., Loop] = next(loop for kind, loop in LOOPS.items() if isinstance(agent, kind))
    if config.run.her:
        loop = partial(GoalLoop, settings=config.sections["hindsight"], task=task)
    own = collector.maker.observation_codec.readings
    env_codec = ObservationCodec.of(dataclasses.replace(spaces, readings=own)) if config.run.poter else None
    return loop(
        collector,
        agent,
        bonus,
        build_strategies(config, task, collector),
        budget=config.run.steps,
        reward_weight=config.task.reward_weight,
        clip_rewards=config.task.clip_rewards,
        overlap=config.run.overlap,
        env_codec=env_codec,
        cell=config.log.cell,
    )
