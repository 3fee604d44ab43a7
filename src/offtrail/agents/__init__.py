"""Agents, which act and update, and the loops that feed them. Importing this loads no network code."""

import importlib
from typing import Any, NamedTuple

from offtrail.agents.settings import A2CSettings, DQNSettings, PPOSettings, SACSettings
from offtrail.agents.tabular_settings import QSettings


class AgentKind(NamedTuple):
    """An agent's settings, and where its class and the class of its loop live, as `module:Class`."""

    description: str
    settings: type
    agent: str
    loop: str

    def classes(self) -> tuple[Any, Any]:
        agent, loop = (
            getattr(importlib.import_module(f"offtrail.{module}"), name)
            for module, name in (self.agent.split(":"), self.loop.split(":"))
        )
        return agent, loop


AGENTS = {
    "ppo": AgentKind(
        "Proximal policy optimisation; any actions",
        PPOSettings,
        "agents.ppo:PPO",
        "loops.on_policy:OnPolicyLoop",
    ),
    "a2c": AgentKind(
        "Advantage actor-critic; any actions", A2CSettings, "agents.a2c:A2C", "loops.on_policy:OnPolicyLoop"
    ),
    "dqn": AgentKind(
        "Deep Q-learning; discrete actions", DQNSettings, "agents.dqn:DQN", "loops.off_policy:OffPolicyLoop"
    ),
    "sac": AgentKind(
        "Soft actor-critic; bounded Box actions",
        SACSettings,
        "agents.sac:SAC",
        "loops.off_policy:OffPolicyLoop",
    ),
    "q": AgentKind(
        "Tabular Q-learning; discrete spaces",
        QSettings,
        "agents.tabular:QLearning",
        "loops.tabular:TabularLoop",
    ),
}
