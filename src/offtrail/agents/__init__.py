"""Agents, which act and update and nothing else. Importing this loads no network code."""

import pkgutil
from typing import Any, NamedTuple

from offtrail.agents.settings import A2CSettings, DQNSettings, PPOSettings, SACSettings
from offtrail.agents.tabular_settings import QSettings


class AgentKind(NamedTuple):
    """An agent's settings, and where in this package its class lives, as `module:Class`."""

    description: str
    settings: type
    path: str

    def load(self) -> Any:
        return pkgutil.resolve_name(f"{__name__}.{self.path}")


AGENTS = {
    "ppo": AgentKind("Proximal policy optimisation; any actions", PPOSettings, "ppo:PPO"),
    "a2c": AgentKind("Advantage actor-critic; any actions", A2CSettings, "a2c:A2C"),
    "dqn": AgentKind("Deep Q-learning; discrete actions", DQNSettings, "dqn:DQN"),
    "sac": AgentKind("Soft actor-critic; bounded Box actions", SACSettings, "sac:SAC"),
    "q": AgentKind("Tabular Q-learning; discrete spaces", QSettings, "tabular:QLearning"),
}
