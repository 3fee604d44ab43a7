"""The settings of self-imitation."""

from dataclasses import dataclass
from typing import Literal

from offtrail.core.settings import setting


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
    rewarded_only: bool = setting(True, "sil: keep only episodes that succeed or earn a reward")
    local_weight: float = setting(0.1, "rapid: the weight of an episode's share of distinct observations")
    global_weight: float = setting(0.001, "rapid: the weight of its mean 1 / sqrt(lifetime visits)")
