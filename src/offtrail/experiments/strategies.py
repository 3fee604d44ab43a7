"""The strategies that a run's config asks for."""

import dataclasses
from contextlib import closing
from functools import cache, partial

import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.settings import build
from offtrail.envs.collector import Collector
from offtrail.envs.task import Task
from offtrail.experiments.config import Config
from offtrail.experiments.config.strategy_defaults import strategy_tables
from offtrail.loops.strategies.dares import Dares
from offtrail.loops.strategies.imitation_settings import ImitationSettings
from offtrail.loops.strategies.paths.finder import PathFinder
from offtrail.loops.strategies.paths.settings import PathSettings
from offtrail.loops.strategies.rapid import Rapid
from offtrail.loops.strategies.sil import ImitationAfterPenalty, SelfImitation
from offtrail.loops.strategies.sub_goals import SubGoals
from offtrail.loops.strategies.visits import VisitMap
from offtrail.loops.strategy import Strategy
from offtrail.poter.wrapper import PotER

FEW_ENVS = 8
LAST_STEPS = 500  # of an episode, kept beside forced actions. The usual discount leaves 1% of a later reward
OPEN_STEPS = 2**21  # ... and fewer where all envs together would hold more than this


def build_strategies(config: Config, task: Task, collector: Collector) -> list[Strategy]:
    strategies: list[Strategy] = []
    goals = None
    if isinstance(wrapper := collector.envs, PotER):
        goals, background = wrapper.curriculum, cache(partial(_background, wrapper, task))
        strategies.append(SubGoals(wrapper, background, forces_actions=config.run.agent != "q"))
    if shape := getattr(collector.envs.unwrapped, "grid_shape", None):
        strategies.append(VisitMap(shape))
    if imitation := config.sections.get("imitation"):
        strategies.append((Rapid if imitation.method == "rapid" else SelfImitation)(imitation, goals))
    times, maker = getattr(config.learner, "dares", 0), collector.maker
    if times and config.task.reward_weight and Dares.suit(maker.observation_codec, maker.action_codec):
        strategies.append(Dares(times))
        if not imitation:
            table = strategy_tables()["sil"][config.run.agent]["imitation"]
            table = table | {"longest": min(LAST_STEPS, OPEN_STEPS // collector.num_envs)}
            strategies.append(ImitationAfterPenalty(build(ImitationSettings, table), goals))
    if search := config.sections.get("search"):
        strategies += _searching(config, task, collector, search)
    return strategies


def _searching(config: Config, task: Task, collector: Collector, settings: PathSettings) -> list[Strategy]:
    """A search that was asked for and cannot run is an error. An automatic one is left out."""
    run = config.run
    flag = "--demo" if run.demo else "--search"
    try:
        if run.poter or run.agent == "q":
            raise InputError(f"{flag} works with ppo, a2c, dqn and sac, and without --poter.")
        if not config.task.reward_weight:
            raise InputError(f"{flag} follows the task's rewards, so it needs task.reward_weight above 0.")
    except InputError:
        if settings.enabled is True or run.demo:
            raise
        return []
    if collector.num_envs < FEW_ENVS and not task.compiled:  # they may be heavy, so build no more than that
        count = max(2, collector.num_envs)  # two show whether they disturb each other, and so the learner's
        settings = dataclasses.replace(settings, explorers=settings.explorers or count)
    return [PathFinder(task, settings, run.seed, run.threads)]


def _background(wrapper: PotER, task: Task) -> np.ndarray | None:
    """The first frame of a task whose cells lie on its picture."""
    inner = wrapper.unwrapped
    if not wrapper.cells.screen and (not hasattr(inner, "grid_shape") or hasattr(inner, "backdrop")):
        return None
    with closing(task.make(1, 0, render=True)) as envs:
        envs.reset(seed=0)
        return np.asarray(envs.render()[0])  # type: ignore[index]
