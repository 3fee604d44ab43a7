"""The settings that follow from what a task declares: its goals, its time limit and its time step."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from offtrail.agents.settings import MOST_ACTIONS
from offtrail.core.actions import ActionCodec
from offtrail.core.errors import InputError
from offtrail.core.tables import Table
from offtrail.envs.goals import NO_GOALS
from offtrail.envs.task import Task
from offtrail.experiments.config.schema import Config

Layers = Sequence[Mapping[str, Any]]
SHORT_STEP = 0.045  # seconds. SAC holds an action for two steps that are no longer than this
LEAST_DISCOUNT, MOST_DISCOUNT = 0.9, 0.99
HORIZON_SHARE = 0.04  # that n-step returns cover. Under another goal, later steps were not the policy's


def action_repeat(task: Task) -> int:
    return 2 if (task.step_seconds or math.inf) <= SHORT_STEP else 1


def wants_hindsight(chosen: Config, given: Mapping[str, Any], source: Config | None, task: Task) -> bool:
    """Whether the task has goals, and the user's settings leave the learner open.

    A run that starts from the weights of `source` follows that one.
    """
    decided = given.keys() & {"her", "agent", "ppo"} or chosen.searches or chosen.run.overlap
    if decided or not chosen.task.reward_weight or (source is not None and not source.run.her):
        return False
    return task.goal_places is not None and _agent_for(task) is not None


def goal_defaults(chosen: Config, layers: Layers, task: Task) -> Table:
    """An agent that replays, and whose horizon is the length of an episode."""
    if task.goal_places is None:
        raise InputError(NO_GOALS)
    if chosen.run.poter or not chosen.task.reward_weight:
        raise InputError("--her follows the task's own goals: leave out --poter and task.reward_weight=0.")
    agent = chosen.run.agent if any("agent" in layer for layer in layers) else _agent_for(task)
    if agent not in ("dqn", "sac"):
        raise InputError("--her needs replay: --agent sac for a bounded Box of actions, or --agent dqn.")
    turns = (task.time_limit or math.inf) / (action_repeat(task) if agent == "sac" else 1)
    gamma = min(max(1 - 1 / turns, LEAST_DISCOUNT), MOST_DISCOUNT)
    n_step = max(1, round(HORIZON_SHARE / (1 - gamma)))
    return {"her": True, "agent": agent, agent: {"gamma": round(gamma, 4), "n_step": n_step}}


def _agent_for(task: Task) -> str | None:
    actions = ActionCodec(task.spaces.action_space)
    if actions.continuous:
        return "sac" if actions.space.is_bounded() else None  # type: ignore[attr-defined]
    return "dqn" if math.prod(actions.sizes) <= MOST_ACTIONS else None
