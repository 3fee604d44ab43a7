"""The settings of self-imitation."""

from dataclasses import dataclass
from typing import Literal

from offtrail.core.settings import build, setting

PUBLISHED = {
    "a2c": {"capacity": 100_000, "updates": 4, "batch_size": 512, "weight": 1.0, "entropy": 0.01},
    "ppo": {"capacity": 50_000, "updates": 10, "batch_size": 512, "weight": 0.1, "entropy": 0.0},
    "rapid": {"capacity": 10_000, "updates": 5, "batch_size": 256, "weight": 1.0, "entropy": 0.0},
}
"""The defaults of SIL for each agent, and those of RAPID."""


@dataclass(frozen=True)
class ImitationSettings:
    method: Literal["sil", "rapid"] = setting(
        "sil", "Imitate what beat its value, or the best-scored episodes"
    )
    capacity: int = setting(100_000, "Steps kept to imitate", least=1)
    longest: int = setting(5000, "Of a longer episode, only so many last steps are kept", least=1)
    updates: int = setting(4, "Gradient steps after each rollout (sil) or episode (rapid)", least=1)
    batch_size: int = setting(512, "Steps in each of them", least=1, most=2**20)
    weight: float = setting(1.0, "Multiplies the loss", positive=True)
    entropy: float = setting(0.01, "The weight of the entropy term")
    value_weight: float = setting(0.01, "sil: the weight of the value term")
    priority_alpha: float = setting(0.6, "sil: the exponent of the priorities")
    priority_beta: float = setting(0.1, "sil: the exponent of the weights that correct for them", most=1)
    rewarded_only: bool = setting(True, "sil: keep only episodes with a positive reward in them")
    local_weight: float = setting(0.1, "rapid: the weight of an episode's share of distinct observations")
    global_weight: float = setting(0.001, "rapid: the weight of its mean 1 / sqrt(lifetime visits)")


def late_settings(agent: str) -> ImitationSettings:
    """Those of SIL that sets in during a run. After 500 steps, the usual discount leaves 1% of a reward."""
    return build(ImitationSettings, PUBLISHED[agent] | {"longest": 500}, "imitation")
