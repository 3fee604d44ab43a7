"""The settings of tabular Q-learning."""

from dataclasses import dataclass

from offtrail.core.settings import setting


@dataclass(frozen=True)
class QSettings:
    """The table `[q]` of a config."""

    lr: float = setting(0.1, "The learning rate", positive=True, most=1)
    gamma: float = setting(0.95, "The discount", most=1)
    epsilon: float = setting(0.1, "The share of random actions", most=1)
    initial: float = setting(
        0.0, "The value of what was never tried; 1 is optimistic", least=-1e30, most=1e30
    )
    count_bonus: float = setting(0.0, "Adds this over sqrt(visits to the next state), at compiled speed")
    replay: bool | None = setting(
        None,
        "Learn rewarded episodes, and the way to each new goal, again backwards; none does so under PotER",
    )
    max_rows: int = setting(5_000_000, "The most rows in the table", least=1, most=2**30)
