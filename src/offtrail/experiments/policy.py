"""A trained agent, loaded from its run folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from offtrail.agents.base import Agent
from offtrail.core.spaces import Spaces, rebuild
from offtrail.experiments.building import build_agent, check_trust
from offtrail.experiments.checkpoint import read_checkpoint, restoring
from offtrail.experiments.config import Config
from offtrail.experiments.folder import RunFolder
from offtrail.experiments.guidance import StageKeeper, saved_goals
from offtrail.nets.devices import choose_device


class Policy:
    """Acts in one env, as the agent does when it is evaluated."""

    def __init__(self, agent: Agent, seed: int | None, stages: StageKeeper | None = None) -> None:
        self.agent, self._stages = agent, stages
        self._rng = np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        """Forget the last episode. Call it at the start of each one."""
        self._states = self.agent.first_states(1)
        if self._stages is not None:
            self._stages.reset()

    def act(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """The action for one observation. A policy trained on MiniGrid also takes `minigrid`'s own dict.

        `info` is needed only by a PotER policy whose cells come from it.
        """
        codec = self._stages.codec if self._stages else self.agent.observation_codec
        if isinstance(observation, Mapping) and "image" in observation and not codec.parts[0].path:
            observation = observation["image"]
        if self._stages is not None:
            observation = self._stages.staged(observation, info)
        rows = self.agent.observation_codec.pack(observation, (), "observation")[None].copy()
        actions, self._states = self.agent.exploit(rows, self._states, self._rng)
        action = self.agent.action_codec.unpack(actions)[0]
        return action.item() if action.ndim == 0 and not self.agent.action_codec.continuous else action


def load(folder: str | Path, seed: int | None = 0, *, device: str = "cpu", trust: bool = False) -> Policy:
    """The policy in a run folder, with `seed` for its random actions. No env is built.

    `trust` allows the import of a PotER run's own cell function.
    """
    found = RunFolder(folder)
    config = Config.from_table(found.read_config())
    state = read_checkpoint(found.checkpoint)
    agent = load_agent(found, config, state, device)
    if (goals := saved_goals(config, state)) is None:
        return Policy(agent, seed)
    check_trust(goals["kind"].split(":")[:-1], trust)
    return Policy(agent, seed, StageKeeper(config, agent.observation_codec.space, goals))


def load_agent(folder: RunFolder, config: Config, state: Mapping[str, Any], device: str) -> Agent:
    with restoring(folder.checkpoint):
        agent = build_agent(config, Spaces(*map(rebuild, state["spaces"])), choose_device(device))  # type: ignore[arg-type]
        agent.load_state_dict(state["loop"]["agent"])
    return agent
