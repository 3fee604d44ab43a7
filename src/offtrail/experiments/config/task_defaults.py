"""The settings that follow from what a task declares: its spaces, goals, time limit and time step."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offtrail.agents.settings import MOST_ACTIONS, OffPolicySettings
from offtrail.core.actions import ActionCodec
from offtrail.core.errors import InputError
from offtrail.core.observations import ObservationCodec
from offtrail.core.tables import Table
from offtrail.envs.goals import NO_GOALS
from offtrail.envs.task import Task
from offtrail.experiments.config.schema import Config

Layers = Sequence[Mapping[str, Any]]
SHORT_STEP = 0.045  # seconds. SAC holds an action for two steps that are no longer than this
LEAST_DISCOUNT, MOST_DISCOUNT = 0.9, 0.99
HORIZON_SHARE = 0.04  # that n-step returns cover. Under another goal, later steps were not the policy's
FEW_ACTIONS, FEW_BYTES = 256, 2**14  # of an observation. With more of either, replay is slow
REPLAY_BYTES = 2**30


def action_repeat(task: Task) -> int:
    return 2 if (task.step_seconds or math.inf) <= SHORT_STEP else 1


def turn_defaults(task: Task) -> Table:
    """SAC's action repeat, and a discount for each turn that keeps the horizon in steps."""
    return {"repeat": (repeat := action_repeat(task)), "gamma": round(MOST_DISCOUNT**repeat, 2)}


def learner_defaults(chosen: Config, given: Mapping[str, Any], task: Task, codec: ObservationCodec) -> Table:
    """An agent that replays, for small vectors and categories, unless the user's settings speak of PPO."""
    small = codec.kind in ("vector", "categories") and codec.width <= FEW_BYTES
    agent = _agent_for(task, FEW_ACTIONS)
    return {"agent": agent} if agent and small and "ppo" not in given and chosen.task.reward_weight else {}


def fitting_replay(settings: Any, codec: ObservationCodec) -> Any:
    """An agent's settings, with a buffer that large vectors do not make too large."""
    if not isinstance(settings, OffPolicySettings) or codec.kind == "picture":
        return settings
    return dataclasses.replace(
        settings, buffer_size=min(settings.buffer_size, REPLAY_BYTES // (2 * codec.width))
    )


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


def goal_entries(config: Config, task: Task, codec: ObservationCodec) -> list[int]:
    """Where the two goals begin among the entries of all parts, and their length."""
    vectors = all(part.kind == "vector" for part in codec.parts) and config.learner.encoder in ("auto", "mlp")
    if task.goal_places is None or not vectors or config.run.poter:
        raise InputError(
            f"{config.run.agent}.heading needs an env with goals whose observation holds only vectors, the "
            "default encoder, and no --poter."
        )
    ends = np.cumsum([part.shape[0] for part in codec.parts]).tolist()
    entries = {
        part.path: range(end - part.shape[0], end) for part, end in zip(codec.parts, ends, strict=True)
    }
    achieved, desired = (entries[place.path][place.entries or slice(None)] for place in task.goal_places)
    return [achieved.start, desired.start, len(achieved)]


def _agent_for(task: Task, most_actions: int = MOST_ACTIONS) -> str | None:
    actions = ActionCodec(task.spaces.action_space)
    if actions.continuous:
        return "sac" if np.isfinite(actions.bounds()).all() else None
    return "dqn" if math.prod(actions.sizes) <= most_actions else None
