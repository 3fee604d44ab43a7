"""The settings of hindsight relabelling."""

from dataclasses import dataclass

from offtrail.core.errors import InputError
from offtrail.core.settings import setting


@dataclass(frozen=True)
class HindsightSettings:
    future: float = setting(
        0.7, "The share of a batch that gets a goal which its episode reached later", most=1
    )
    others: float = setting(0.1, "The share that gets a goal which any episode reached", most=1)
    moving: float = setting(
        5.0, "How many times as often a step is replayed if the achieved goal still moves", least=1, most=1000
    )
    own_goals: float = setting(
        0.5,
        "The share of episodes that first go to the edge of what is known, if their goal is beyond",
        most=1,
    )

    progress: float = setting(
        0.0, "What a step earns for each unit of distance that it gains on the way to its goal"
    )

    def __post_init__(self) -> None:
        if self.future + self.others > 1:
            raise InputError("hindsight.future and hindsight.others are shares of one batch: lower one.")
